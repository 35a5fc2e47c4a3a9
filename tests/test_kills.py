"""Runs that are killed again and again end as unbroken ones do.

Each attempt is a fork of a process that has done its imports, so it starts at once.
"""

import subprocess
import sys

import numpy as np
from PIL import Image

from cldps_lib import checkpoints
from cldps_lib.diffusion.prior import Prior
from cldps_lib.images.pictures import to_pixels
from cldps_lib.operators.convolution import Convolution
from cldps_lib.operators.kernels import disc_kernel
from cldps_lib.samples import sample_pictures

HARNESS = """
import os, random, signal, sys, time, torch
torch.set_num_threads(1)
{job}
start = time.monotonic()
job(sys.argv[2] + "/first")  # whatever is imported or loaded late
start = time.monotonic()
job(sys.argv[2] + "/whole")
span, kills = time.monotonic() - start, 0
random.seed(0)
while kills < 10:
    if not (child := os.fork()):
        job(sys.argv[2] + "/killed")
        os._exit(0)
    time.sleep(random.uniform(0, span / 7))
    os.kill(child, signal.SIGKILL)
    status = os.waitpid(child, 0)[1]
    assert status in (0, signal.SIGKILL), status
    kills += 1
job(sys.argv[2] + "/killed")
"""
TRAINING = """
from cldps_lib.diffusion.prior import Denoising, Prior
from cldps_lib.photos import Photos
from cldps_lib.training import Plan, train
def job(folder):
    torch.manual_seed(0)
    task = Denoising(Prior((8, 8), (1, 1)), Photos(sys.argv[1]), 4, 16)
    train(task, Plan(80), folder + "/a.safetensors", save_every=0, device="cpu", progress=False)
"""
FOLDER = """
from cldps_lib.cli import app
def job(folder):
    arguments = ["restore", sys.argv[1], "-o", folder, "--set", "steps=2", "--device", "cpu"]
    app(arguments, standalone_mode=False)
"""


def killed_and_whole(job, source, folder):
    subprocess.run([sys.executable, "-c", HARNESS.format(job=job), source, folder], check=True)
    return folder / "killed", folder / "whole"


def test_training(photos, tmp_path):
    killed, whole = (
        checkpoints.load(folder / "a.safetensors", Prior)
        for folder in killed_and_whole(TRAINING, photos, tmp_path)
    )
    assert checkpoints.fingerprint(killed) == checkpoints.fingerprint(whole)
    assert killed.history[0]["curves"] == whole.history[0]["curves"]
    assert sorted(path.name for path in (tmp_path / "killed").iterdir()) == [
        "a.resume",
        "a.safetensors",
    ]


def test_a_folder(tmp_path):
    (tmp_path / "in").mkdir()
    for name, x in sample_pictures(6, 64).items():
        for radius in (2, 3):
            pixels = 255 * to_pixels(Convolution(disc_kernel(radius))(x))
            Image.fromarray(pixels.astype(np.uint8)).save(tmp_path / "in" / f"{name}{radius}.png")
    killed, whole = (
        {path.name: path.read_bytes() for path in folder.iterdir()}
        for folder in killed_and_whole(FOLDER, tmp_path / "in", tmp_path)
    )
    assert len(whole) == 12
    assert killed == whole

"""Two CPU processes on loopback stand in for several GPUs."""

import os
import subprocess
import sys

import pandas as pd
import pytest
import torch

from cldps_lib import checkpoints
from cldps_lib.contrastive import load_encoder
from cldps_lib.evaluation import read_table

pytestmark = pytest.mark.slow


def torchrun(*arguments):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
    subprocess.run(
        [*launcher, *loopback, *map(str, arguments)], check=True, env=environment, timeout=300
    )


def test_sharded_evaluation_equals_one_process(command, photos, tmp_path):
    options = ["evaluate", photos, "--count", 3, "--size", 32, "--family", "zoom", "--no-lpips"]
    torchrun("-m", "cldps_lib", *options, "-o", tmp_path / "two")
    assert command(*options, "-o", tmp_path / "one", "--device", "cpu") == 0
    one, two = (
        read_table(tmp_path / n / "results.csv").drop(columns="seconds") for n in ("one", "two")
    )
    assert len(one) == 9
    pd.testing.assert_frame_equal(one, two, atol=1e-4)


DDP = """
import os, sys
from cldps_lib.recipes import train_recipe
photos, folder = sys.argv[1:]
for name in ("paper", "tower", "encoder"):
    extra = {"backbone": "small", "queue": 64, "batch": 4} if name == "paper" else {"batch": 2}
    network = train_recipe(name, photos, f"{folder}/{name}.safetensors", steps=3, size=64, **extra)
    with open(f"{folder}/{name}-{os.environ['RANK']}.txt", "w") as file:
        file.write(repr([p.double().sum().item() for p in network.parameters()]))
"""


def test_two_processes_train_one_network(photos, tmp_path):
    (tmp_path / "ddp.py").write_text(DDP)
    torchrun(tmp_path / "ddp.py", photos, tmp_path)
    for name in ("paper", "tower", "encoder"):
        assert (tmp_path / f"{name}-0.txt").read_text() == (tmp_path / f"{name}-1.txt").read_text()
        assert load_encoder(tmp_path / f"{name}.safetensors").history[-1]["processes"] == 2
    queue = checkpoints.read(tmp_path / "paper.resume")[0]["task/moco.queue"]
    assert not torch.equal(queue[:4], queue[4:8])  # each process brought its own batch
    assert (queue[:8] @ queue[0]).min() > 0.5 > (queue[24:] @ queue[0]).max()

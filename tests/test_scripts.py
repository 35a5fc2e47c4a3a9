"""`make weights` and `make gpu-check`, on a CPU and at a tiny budget."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from cldps_lib import checkpoints
from cldps_lib.checkpoints import SHIPPED

ROOT = Path(__file__).parent.parent
pytestmark = pytest.mark.slow


def make(*arguments):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "CUDA_VISIBLE_DEVICES": ""}
    subprocess.run(["make", "VENV=", *arguments], cwd=ROOT, env=environment, check=True)


def test_make_weights_trains_every_shipped_network_further(photos, tmp_path):
    options = f"OPTIONS=--small-prior {SHIPPED / 'prior.safetensors'} --samples 2"
    make(
        "weights",
        f"PHOTOS={photos}",
        "VOICES=data",
        "MINUTES=0.0001",
        f"OUTPUT={tmp_path}",
        options,
    )
    for shipped in SHIPPED.iterdir():
        old, new = (checkpoints.read(f / shipped.name)[1] for f in (SHIPPED, tmp_path / "weights"))
        assert old["kind"] == new["kind"] and old["config"].items() <= new["config"].items()
        assert len(new["training"]) > len(old["training"]) or shipped.stem == "paper32"


def test_make_weights_trains_wider_networks_on_request(photos, tmp_path):
    options = "OPTIONS=--only detector"
    make(
        "weights", f"PHOTOS={photos}", "MINUTES=0.0001", "WIDER=1.5", f"OUTPUT={tmp_path}", options
    )
    assert checkpoints.read(tmp_path / "weights/detector.safetensors")[1]["config"]["width"] == 96


def test_make_gpu_check_writes_its_table(tmp_path):
    make(
        "gpu-check",
        f"TABLE={tmp_path}/gpu.md",
        "OPTIONS=--size 64 --steps 1 --batch 1 --minutes 0.0001",
    )
    table = (tmp_path / "gpu.md").read_text()
    assert all(f"| {row}" in table for row in ("CL-DPS as printed", "blurfit", "training paper"))

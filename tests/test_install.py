"""The package, installed away from the checkout: make test-install."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from skimage.filters import gaussian, sobel_v
from skimage.io import imread

from cldps_lib.datasets.samples import CLOCK

ROOT = Path(__file__).parent.parent
PIP = [sys.executable, "-m", "pip", "--quiet"]


def steepest_edge(path):
    return abs(sobel_v(gaussian(imread(path), 2))).max()


@pytest.mark.install
@pytest.mark.parametrize("route", ["wheel", "git"])
def test_the_installed_command_sharpens_the_clock(route, tmp_path):
    source, site = f"git+{ROOT.as_uri()}", tmp_path / "site"
    if route == "wheel":
        subprocess.run([*PIP, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT], check=True)
        (source,) = tmp_path.glob("*.whl")
    subprocess.run([*PIP, "install", "--no-deps", "--target", site, source], check=True)
    there = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}, "check": True}
    where = [sys.executable, "-c", "import cldps_lib; print(cldps_lib.__file__)"]
    assert str(site) in subprocess.run(where, capture_output=True, text=True, **there).stdout
    subprocess.run([site / "bin" / "cldps", "restore", CLOCK, "-o", "sharp.png"], **there)
    assert steepest_edge(tmp_path / "sharp.png") > 1.3 * steepest_edge(CLOCK)

"""The package, installed away from the checkout: make test-install."""

import os
import shutil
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


def installed(route, tmp_path):
    """Install into `site`. Returns the options that run a process on that copy."""
    source, site = f"git+{ROOT.as_uri()}", tmp_path / "site"
    if route == "wheel":
        subprocess.run([*PIP, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT], check=True)
        (source,) = tmp_path.glob("*.whl")
    subprocess.run([*PIP, "install", "--no-deps", "--target", site, source], check=True)
    there = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}, "check": True}
    where = [sys.executable, "-c", "import cldps_lib; print(cldps_lib.__file__)"]
    assert str(site) in subprocess.run(where, capture_output=True, text=True, **there).stdout
    return there


@pytest.mark.install
@pytest.mark.parametrize("route", ["wheel", "git"])
def test_the_installed_command_sharpens_the_clock(route, tmp_path):
    there = installed(route, tmp_path)
    subprocess.run([tmp_path / "site/bin/cldps", "restore", CLOCK, "-o", "sharp.png"], **there)
    assert steepest_edge(tmp_path / "sharp.png") > 1.3 * steepest_edge(CLOCK)


@pytest.mark.install
def test_the_notebooks_that_read_committed_data_run_outside_a_clone(tmp_path):
    there = installed("wheel", tmp_path)
    for name in ("09_benchmark", "11_dereverberation"):
        notebook = shutil.copy(ROOT / f"notebooks/{name}.ipynb", tmp_path)
        options = [notebook, "out.ipynb", "-r", "scale", "smoke"]
        subprocess.run([sys.executable, "-m", "papermill", *options], **there)
        assert list(tmp_path.glob(f"figures/smoke-run/{name[:2]}_*"))

import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from cldps_lib import restore


def test_a_file_gives_what_the_library_gives(command, photos, tmp_path):
    assert command("restore", photos / "cat.png", "-o", tmp_path / "a.png", "--set", "steps=3") == 0
    expected = restore(photos / "cat.png", steps=3).image
    np.testing.assert_allclose(np.array(Image.open(tmp_path / "a.png")) / 255, expected, atol=0.002)


def test_nothing_is_overwritten_unasked_and_an_input_never(command, photos, tmp_path):
    source, other = shutil.copy(photos / "cat.png", tmp_path), tmp_path / "other.png"
    other.write_text("precious")
    assert "exists already" in command("restore", source, "-o", other)
    assert other.read_text() == "precious"
    for arguments in ((source, "-o", source), (source, "-o", tmp_path), (tmp_path, "-o", tmp_path)):
        assert "is an input" in command("restore", *arguments, "--overwrite")
    assert command("restore", source, "-o", other, "--overwrite") == 0
    assert Image.open(other).size == (96, 96)


def test_a_folder_survives_bad_files_and_resumes(command, photos, tmp_path, capsys):
    (tmp_path / "sub").mkdir()
    shutil.copy(photos / "cat.png", tmp_path / "sub")
    shutil.copy(photos / "coffee.png", tmp_path / "cat.png")
    (tmp_path / "broken.png").write_bytes((photos / "cat.png").read_bytes()[:999])
    (tmp_path / "notes.txt").write_text("not a picture")
    out = tmp_path / "sharp"
    assert "broken.png cannot be read" in command("restore", tmp_path, "-o", out)
    (tmp_path / "broken.png").unlink()
    (out / "cat.png").unlink()
    assert command("restore", tmp_path, "-o", out) == 0
    assert "Restored 1 into" in capsys.readouterr().out.splitlines()[-1]
    assert sorted(path.relative_to(out).as_posix() for path in out.rglob("*.png")) == [
        "cat.png",
        "sub/cat.png",
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["-o", "out.xyz"], "must end in"), (["-o", "out.png", "--method", "x"], "Unknown method")],
)
def test_mistakes_get_a_message(command, photos, arguments, message):
    assert message in command("restore", photos / "cat.png", *arguments)


@pytest.mark.slow
def test_the_library_needs_no_extra_and_the_command_starts_without_torch():
    script = """
import sys, cldps_lib.cli
assert "torch" not in sys.modules
import numpy, cldps_lib.restore
cldps_lib.restore(numpy.zeros((8, 8)))
extras = {"IPython", "ipywidgets", "matplotlib", "pandas", "deepinv", "diffusers", "torchvision"}
extras |= {"soundfile", "soxr", "nara_wpe", "cldps_lib.audio"}
assert not extras & set(sys.modules), extras & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


@pytest.mark.slow
def test_a_failure_prints_one_line_and_no_traceback(photos, tmp_path):
    (tmp_path / "prior.safetensors").write_text("damaged")
    arguments = [
        "restore",
        photos,
        "-o",
        tmp_path / "out",
        "--prior",
        tmp_path / "prior.safetensors",
    ]
    run = subprocess.run(
        [sys.executable, "-m", "cldps_lib", *arguments], capture_output=True, text=True, check=False
    )
    assert run.returncode == 1
    assert "prior.safetensors is damaged" in run.stderr.splitlines()[-1]
    assert "Traceback" not in run.stderr

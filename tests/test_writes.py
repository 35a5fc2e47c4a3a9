"""A write is whole or leaves the old file, and keeps who may read it."""

import os
import resource
import signal
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from cldps_lib import InputError, checkpoints, dereverberate, restore
from cldps_lib.evaluation import write_table
from cldps_lib.images.files import locked
from cldps_lib.workbook import Workbook

NOISE = np.random.default_rng(0).random((64, 64, 3))
PICTURE = restore(NOISE, "input")


def save_figure(path):
    book, figure = Workbook("00_test", "smoke"), Figure((1, 1))
    book.figures = path.parent
    figure.subplots().plot(NOISE[:, 0])
    book.show(figure, "figure")


WRITERS = {
    **{
        f"a.{suffix}": lambda path: PICTURE.save(path, overwrite=True)
        for suffix in ("jpg", "png", "tif", "bmp", "webp", "gif", "heic", "avif")
    },
    **{
        f"a.{suffix}": lambda path: dereverberate(NOISE[:20].ravel(), 16000).save(path, True)
        for suffix in ("flac", "wav")
    },
    "a.safetensors": lambda path: checkpoints.write(path, {}, {"notes": NOISE[0].tolist()}),
    "a.csv": lambda path: write_table(pd.DataFrame({"method": "a", "psnr": NOISE.ravel()}), path),
    "00_figure.png": save_figure,
}


def in_child(job):
    """The exit status of a job in a fork of this process: 7 if it raises InputError."""
    if not (child := os.fork()):
        status = 1
        try:
            job()
            status = 0
        except InputError:
            status = 7
        finally:
            os._exit(status)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("name", WRITERS)
def test_a_short_write_or_a_kill_leaves_the_old_file(name, tmp_path):
    path = tmp_path / name
    path.write_text("old")

    def cut(action):  # the disk is full after 500 bytes, or the process dies there
        signal.signal(signal.SIGXFSZ, action)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))
        WRITERS[name](path)

    assert in_child(lambda: cut(signal.SIG_IGN)) == 7
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])
    assert in_child(lambda: cut(signal.SIG_DFL)) == -signal.SIGXFSZ
    assert path.read_text() == "old"
    WRITERS[name](path)
    assert (path.stat().st_size > 500, list(tmp_path.iterdir())) == (True, [path])


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_overwriting_keeps_permissions_and_links(tmp_path):
    real, link = tmp_path / "real.png", tmp_path / "link.png"
    real.touch(0o600)
    link.symlink_to(real)
    PICTURE.save(link, overwrite=True)
    assert link.is_symlink()
    assert (mode(real), real.read_bytes()[1:4]) == (0o600, b"PNG")


def test_a_private_input_gives_a_private_result(command, tmp_path):
    private = tmp_path / "in" / "sub" / "a.png"
    PICTURE.save(private)
    PICTURE.save(tmp_path / "in" / "b.png")
    private.chmod(0o400)
    private.parent.chmod(0o700)
    (tmp_path / "old.png").touch(0o644)
    for name in ("new.png", "old.png"):
        restore(private, "input").save(tmp_path / name, overwrite=True)
    assert command("restore", tmp_path / "in", "-o", tmp_path / "out", "--method", "input") == 0
    modes = [mode(tmp_path / name) for name in ("new.png", "old.png", "out/sub/a.png", "out/sub")]
    assert modes == [0o600, 0o600, 0o600, 0o700]
    assert mode(tmp_path / "out/b.png") == mode(tmp_path / "in/b.png")


@pytest.mark.parametrize(
    ("lock", "arguments"),
    [
        ("out/.cldps", ["restore", "--method", "input", "-o", "out"]),
        ("out/.cldps", ["evaluate", "--no-lpips", "--size", 16, "-o", "out"]),
        ("a.resume", ["train", "prior", "--steps", 1, "-o", "a.safetensors"]),
    ],
)
def test_a_second_run_on_one_output_is_refused(
    lock, arguments, command, photos, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    with locked(lock), ThreadPoolExecutor(1) as other:
        assert "Another run is writing" in other.submit(command, *arguments, photos).result()
    assert not [path for path in Path().rglob("*") if path.is_file()]

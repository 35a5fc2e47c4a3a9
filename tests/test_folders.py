"""A folder run loses nothing, passes off nothing stale, and goes on past what it cannot do."""

import os
import shutil

import pytest
import torch

import cldps_lib
from cldps_lib.evaluation import read_table
from cldps_lib.images import files

QUICK = ("--method", "denoised")
SWEEP = ("--size", 16, "--family", "none", "--method", "input", "--no-lpips")


@pytest.fixture
def folder(photos, tmp_path):
    (tmp_path / "in").mkdir()
    for name in ("cat.png", "coffee.png"):
        shutil.copy(photos / name, tmp_path / "in")
    return tmp_path / "in"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.rglob("*.png")}


def test_an_original_inside_the_output_folder_is_never_replaced(command, folder):
    (folder / "sub").mkdir()
    original = shutil.copy(folder / "coffee.png", folder / "sub" / "other.png")
    assert command("restore", folder, "-o", folder / "sub", *QUICK) == 0
    shutil.copy(folder / "cat.png", folder / "other.png")
    assert "is an input" in command("restore", folder, "-o", folder / "sub", *QUICK, "--overwrite")
    assert original.read_bytes() == (folder / "coffee.png").read_bytes()


@pytest.mark.parametrize("change", ["emptied", "input", "method", "setting", "seed"])
def test_only_a_result_of_this_input_and_these_settings_is_kept(change, command, folder, capsys):
    out, options = folder.parent / "out", ["--method", "cldps", "--set", "steps=1"]
    assert command("restore", folder, "-o", out, *options) == 0
    assert command("restore", folder, "-o", out, *options) == 0
    assert "Restored 0 into" in capsys.readouterr().out.splitlines()[-1]
    if change == "emptied":
        (out / "cat.png").write_bytes(b"")
    elif change == "input":
        shutil.copy(folder / "coffee.png", folder / "cat.png")
    else:
        options = {"method": QUICK, "setting": options[:2], "seed": [*options, "--seed", 1]}[change]
    before = contents(out)
    assert "cat.png exists, and was not made from" in command(
        "restore", folder, "-o", out, *options
    )
    assert contents(out) == before
    assert command("restore", folder, "-o", out, *options, "--overwrite") == 0
    assert contents(out)["cat.png"] != before["cat.png"]


def test_a_run_that_dies_just_after_a_write_resumes(command, folder, monkeypatch):
    def dying(*arguments, write=files.write):
        write(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(files, "write", dying)
        assert command("restore", folder, "-o", folder.parent / "killed", *QUICK) == 130
    for name in ("killed", "whole"):
        assert command("restore", folder, "-o", folder.parent / name, *QUICK) == 0
    assert contents(folder.parent / "killed") == contents(folder.parent / "whole")


def test_results_inside_the_input_are_not_read_back(command, folder):
    for name in ("a", "b", "a"):
        assert command("restore", folder, "-o", folder / name, *QUICK) == 0
        assert command("evaluate", folder, "-o", folder / "scores", *SWEEP) == 0
        assert len(list((folder / name).rglob("*.png"))) == 2
        assert set(read_table(folder / "scores/results.csv")["picture"]) == {
            "cat.png",
            "coffee.png",
        }


def test_all_that_is_skipped_is_named(command, folder, photos, capsys):
    (folder / "linked").symlink_to(photos)
    (folder / ".hidden").mkdir()
    (folder / "clip.mov").touch()
    (folder / "shot.DNG").touch()
    assert command("restore", folder, "-o", folder.parent / "out", *QUICK) == 0
    said = capsys.readouterr().err
    assert all(f"{name}: it is" in said for name in ("linked", ".hidden", "clip.mov"))
    assert "shot.DNG: it is a camera's RAW" in said


def test_a_run_goes_on_past_memory_and_a_blocked_output(command, folder, monkeypatch):
    out, restore = folder.parent / "out", cldps_lib.restore
    (folder / "sub").mkdir()
    for name in ("a_huge.png", "b_blocked.png", "sub/c.png"):
        shutil.copy(folder / "cat.png", folder / name)
    (out / "b_blocked.png").mkdir(parents=True)
    (out / "sub").touch()

    def hungry(picture, *arguments, **options):
        torch.empty(2**60 if "huge" in picture.source.name else 1, dtype=torch.uint8)
        return restore(picture, *arguments, **options)

    monkeypatch.setattr(cldps_lib, "restore", hungry, raising=False)
    message = command("restore", folder, "-o", out, *QUICK, "--overwrite")
    assert all(name in message for name in ("a_huge.png", "b_blocked.png", "c.png"))
    assert all((out / name).is_file() for name in ("cat.png", "coffee.png"))


def test_names_that_are_not_utf8_work_everywhere(command, folder, capsys):
    odd = os.fsdecode(b"caf\xe9")
    folder = folder.rename(folder.with_name(odd))
    (folder / "cat.png").rename(folder / f"{odd}.png")
    (folder / f"{odd}.jpg").write_text("junk")
    out = folder.with_name(f"{odd} out")
    assert "cannot be read" in command("restore", folder, "-o", out, *QUICK)
    assert (out / f"{odd}.png").exists()
    assert command("evaluate", folder, "-o", out / "scores", *SWEEP) == 0
    assert "caf\\xe9.png" in set(read_table(out / "scores/results.csv")["picture"])
    assert "caf\\xe9.jpg cannot be read" in capsys.readouterr().err
    for steps in (1, 2):
        tiny = ("--steps", steps, "--set", "size=16", "--set", "batch=1")
        assert command("train", "prior", folder, "-o", out / f"{odd}.safetensors", *tiny) == 0


@pytest.mark.parametrize(
    ("name", "halves"), [("benchmark", ("blurred", "sharp")), ("evaluate", ("set/Input", "set/GT"))]
)
def test_pairs_are_not_blurred_again(name, halves, command, photos, tmp_path):
    for half in halves:
        shutil.copytree(photos, tmp_path / "pairs" / half)
    assert "blurred and sharp pairs" in command(name, tmp_path / "pairs", "-o", tmp_path / "out")


def test_the_size_to_evaluate_at_obeys_the_limit(command, folder):
    assert "64 megapixels" in command("evaluate", folder, "-o", folder / "out", "--size", 8001)

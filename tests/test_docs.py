"""Every code block of the README and the docs, on tiny files and at tiny budgets.

`api.md` is made of docstrings, whose examples run as doctests.
"""

import re
import runpy
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path
from unittest import mock

import numpy as np
import papermill
import pytest
import soundfile
import typer.main
from torch.distributed.run import get_args_parser

import cldps_lib
from cldps_lib import cli
from cldps_lib.evaluation import benchmark, load_pictures, simulate
from cldps_lib.images.pictures import Picture, save_picture, to_pixels
from cldps_lib.nn import resize
from cldps_lib.operators import FAMILIES
from cldps_lib.workbook import RESULTS

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parent.parent
PAGES = ["README.md", *sorted(f"docs/{p.name}" for p in ROOT.glob("docs/*.md") if p.stem != "api")]
BUDGETS = {  # of two values for one option, the last counts
    "train": ["--steps", "1", "--set", "batch=4"],
    "evaluate": ["--count", "1", "--no-lpips"],
    "benchmark": ["--count", "1", "--no-lpips"],
}


def code_of(page, language="python"):
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / page).read_text("utf-8"), re.S | re.M)
    return [code for kind, code in blocks if kind == language]


def commands_of(block):
    return [shlex.split(line, comments=True) for line in block.replace("\\\n", "").splitlines()]


SHELL = {f"{p}-{i}": commands_of(code) for p in PAGES for i, code in enumerate(code_of(p, ""))}
PAPERMILL = [words for block in SHELL.values() for words in block if words[0] == "papermill"]


@pytest.fixture
def names(tmp_path, monkeypatch):
    """Enters a folder with the files that the docs name, and gives the variables that they use."""
    monkeypatch.chdir(tmp_path)
    (case,) = simulate(load_pictures("", 1, 96), ["gaussian"])
    sharp = ["pairs/sharp", "faces", "FOLDER", "data/my_pictures", "data/test/faces"]
    files = {f"{folder}/a.png": case.x for folder in [*sharp, "data/ffhq/train", "data/ffhq/test"]}
    files |= dict.fromkeys(["blurred.jpg", "another.jpg", "photos/a.png"], case.y)
    files |= {"pairs/blurred/a.png": case.y, "street.jpg": resize(case.y, (360, 400))}
    files |= {"psf.png": case.x.new_ones(1, 3, 5, 7), "mask.png": case.x.new_zeros(1, 3, 360, 400)}
    files["mask.png"][..., :96, :96] = 1
    for name, x in files.items():
        save_picture(Picture(to_pixels(x)), name)
    voice, rate = soundfile.read(RESULTS.parent / "voice.flac")
    room = np.random.default_rng(0).normal(size=rate // 2) * np.geomspace(0.1, 1e-4, rate // 2)
    room[0] = 1
    wet = np.convolve(voice[:rate], room)[:rate] / 4
    sounds = {"wet.wav": wet, "FOLDER/a.wav": voice, "data/voices/test/a.wav": voice}
    for name, sound in (sounds | {"data/rooms/a.wav": room}).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(name, sound, rate)
    for folder in ("notebooks", "scripts", "cldps_lib"):
        Path(folder).symlink_to(ROOT / folder)
    tiny = to_pixels(resize(case.y, (32, 32)))
    return {"cldps_lib": cldps_lib, "audio": wet, "sample_rate": rate, "tiny": tiny}


@pytest.mark.parametrize("block", SHELL)
@mock.patch.dict(benchmark.ENTRIES, {"input": "input"}, clear=True)  # which restores their order
def test_a_shell_block_runs(block, names, command, monkeypatch):
    """What installs or takes minutes is checked only for the names that it uses."""
    for words in SHELL[block]:
        if words[0] == "torchrun":  # as one process; test_distributed starts several
            launch = get_args_parser().parse_args(words[1:])
            assert launch.module and launch.training_script == "cldps_lib"
            words = ["cldps", *launch.training_script_args]
        match ["prior" if word == "RECIPE" else word for word in words]:
            case ["cldps", "speed", *options]:
                typer.main.get_command(cli.app).commands["speed"].make_context("speed", options)
            case ["cldps", verb, *options]:
                small = ["--size", "32"] * (verb == "evaluate" and "pairs/" not in options)
                assert command(verb, *options, *BUDGETS.get(verb, []), *small) == 0
                assert Path(options[options.index("-o") + 1]).exists()
            case ["papermill", notebook, _, *options]:
                assert {*options[::3]} <= {"-p", "-r"}
                assert {*options[1::3]} <= papermill.inspect_notebook(notebook).keys()
            case ["python", script, _, target]:
                Path("sounds/en_US_f_A").mkdir(parents=True)
                Path("sounds/en_US_f_A/a.g722").write_bytes(bytes(range(256)))
                monkeypatch.setattr(sys, "argv", [script, "sounds", target])
                runpy.run_path(script, run_name="__main__")
                assert list(Path(target).glob("train/*/a.flac"))
            case ["python", script, *_]:  # which needs a model that is downloaded
                assert Path(script).is_file()
            case ["make", *arguments]:
                subprocess.run(["make", "--dry-run", "VENV=", *arguments], cwd=ROOT, check=True)
            case ["pip", "install", source]:
                project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
                assert {*re.findall(r"\w+", source)} <= project["optional-dependencies"].keys()
            case _:
                assert words[:3] == ["sudo", "apt", "install"], "No test runs such a command."


@pytest.mark.paper
@pytest.mark.parametrize("words", PAPERMILL, ids=lambda words: Path(words[1]).stem)
def test_a_papermill_command_runs(words, names, stand_ins, monkeypatch):
    monkeypatch.setenv("CLDPS_SCALE", "smoke")
    monkeypatch.setenv("CLDPS_REHEARSE", "1")
    Path("runs").mkdir()  # as in a clone
    given = {"data/ffhq_10m.pt": stand_ins["prior"], "FILE": stand_ins["encoder"], "ETA": "9"}
    few = ["-p", "steps", "2"] * ("steps" in papermill.inspect_notebook(words[1]))
    subprocess.run([sys.executable, "-m", *(given.get(w, w) for w in words), *few], check=True)
    assert list(Path("figures/rehearsal-run").iterdir())


OWN_TESTS = ("docs/cldps.md", "docs/deepinv.md", "docs/extending.md")


@pytest.mark.parametrize("page", [p for p in PAGES if code_of(p) and p not in OWN_TESTS])
def test_a_pages_python_runs(page, names):
    before = {*Path().iterdir()}
    exec("\n".join(code_of(page)), names)
    assert {*Path().iterdir()} > before


@pytest.mark.hub
def test_the_docs_example_of_the_scale_model_runs(names):
    exec("\n".join(code_of("docs/cldps.md")), names)
    assert names["result"].samples.shape == (8, 32, 32, 3)


def test_the_docs_examples_with_deepinv_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(code_of("docs/deepinv.md")), {})
    assert re.search(r"DiffPIR +1 .*\n +pnp +1", capsys.readouterr().out)


def test_the_docs_example_of_extending_runs(photos, tmp_path, monkeypatch, capsys):
    (code,) = code_of("docs/extending.md")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(FAMILIES, "ghost", None)  # so that it is removed afterwards
    exec(code, {"PICTURES": photos, "STEPS": 1})
    assert re.search(r"ghost +mine +2 .*\n +specialist +2", capsys.readouterr().out)

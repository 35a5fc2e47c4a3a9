import os
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import papermill
import pytest
from PIL import Image

from cldps_lib.workbook import Workbook

pytestmark = pytest.mark.slow

NOTEBOOKS = sorted((Path(__file__).parent.parent / "notebooks").glob("*.ipynb"))
each = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def run(path, folder, **parameters):
    parameters = {"scale": "smoke"} | parameters
    papermill.execute_notebook(path, folder / path.name, parameters, progress_bar=False, cwd=folder)


@each
def test_it_runs_alone_under_papermill(path, tmp_path):
    run(path, tmp_path)
    assert list((tmp_path / "figures/smoke-run").iterdir())


@each
@pytest.mark.paper
def test_its_paper_scale_runs_for_a_few_steps(path, stand_ins, tmp_path, monkeypatch):
    monkeypatch.setenv("CLDPS_REHEARSE", "1")
    declared = papermill.inspect_notebook(path)
    given = {name: value for name, value in (stand_ins | {"steps": 2}).items() if name in declared}
    run(path, tmp_path, scale="paper", **given)
    assert list((tmp_path / "figures/rehearsal-run").iterdir())


@each
def test_it_is_stored_as_run_and_clean(path):
    notebook = nbformat.read(path, as_version=4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
    assert code[0].metadata.tags == ["parameters"]
    assert {"scale", "interactive"} <= set(papermill.inspect_notebook(path))
    assert set(notebook.metadata) == {"kernelspec", "language_info"}
    assert notebook.metadata.kernelspec.name == "python3"
    assert any("assert " in cell.source or "book.check(" in cell.source for cell in code)


def test_the_first_notebook_takes_a_users_photo_and_keeps_earlier_results(photos, tmp_path):
    photo = shutil.copy(photos / "cat.png", tmp_path / "my $cat_$ 'é'.png")
    (tmp_path / "runs/00_restore").mkdir(parents=True)
    earlier = tmp_path / "runs/00_restore" / f"{photo.stem}-restored.png"
    earlier.write_text("precious")
    run(NOTEBOOKS[0], tmp_path, image=str(photo))
    assert earlier.read_text() == "precious"
    assert Image.open(earlier.with_stem(f"{earlier.stem}-2")).size == (96, 96)


def test_a_misspelt_parameter_fails(tmp_path):
    with pytest.raises(papermill.PapermillExecutionError, match="Unknown parameter 'imgae'"):
        run(NOTEBOOKS[0], tmp_path, imgae="photo.jpg")


def test_only_make_notebooks_writes_the_tracked_figures(tmp_path, monkeypatch):
    monkeypatch.setenv("CLDPS_OUTPUT", str(tmp_path))
    assert Workbook("00_restore", "cpu").figures.name == "cpu-run"
    monkeypatch.setenv("CLDPS_STORE", "1")
    assert Workbook("00_restore", "cpu").figures.name == "figures"


def test_a_rehearsal_keeps_the_sizes_and_cuts_the_budgets(monkeypatch):
    assert Workbook("02_train_encoder", "paper").budget(1, 200, 100_000) == 100_000
    monkeypatch.setenv("CLDPS_REHEARSE", "1")
    book = Workbook("02_train_encoder", "paper")
    assert (book.pick(32, 32, 256), book.budget(1, 200, 100_000)) == (256, 1)


def test_make_demo_takes_a_name_as_it_is(photos, tmp_path):
    name = os.fsdecode(b"cost$5 $(shell touch ran) `touch ran` '\"\\ caf\xe9.png")
    shutil.copy(photos / "cat.png", tmp_path / name)
    (tmp_path / "notebooks").symlink_to(NOTEBOOKS[0].parent)
    makefile = NOTEBOOKS[0].parent.parent / "Makefile"
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = ["make", "-f", makefile, "demo", "VENV=", f"IMAGE={name}"]
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"PATH": path}, check=True)
    assert (tmp_path / "runs/00_restore" / name.replace(".png", "-restored.png")).exists()
    assert not (tmp_path / "ran").exists()
    shown = [tmp_path / "runs/00_restore.ipynb", *tmp_path.glob("figures/cpu-run/*")]
    assert {path.stat().st_mode & 0o77 for path in shown} == {0}

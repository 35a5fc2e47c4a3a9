import re
import runpy
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import yaml

import cldps_lib
from cldps_lib.evaluation import read_table
from cldps_lib.evaluation.benchmark import report
from cldps_lib.workbook import RESULTS

ROOT = Path(__file__).parent.parent


def test_the_conda_environment_has_the_projects_python_and_all_that_the_notebooks_need():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    *conda, pip = yaml.safe_load((ROOT / "environment.yml").read_text())["dependencies"]
    version = (ROOT / ".python-version").read_text().strip()
    assert f"python={version}" in conda
    assert project["requires-python"] == f">={version}"
    extras = re.findall(r"\w+", pip["pip"][0].removeprefix("--editable"))
    assert {"notebooks", "rooms"} == {*extras} <= project["optional-dependencies"].keys()


def test_the_weights_fit_their_budget():
    assert sum(path.stat().st_size for path in (ROOT / "cldps_lib/weights").iterdir()) < 28 * 2**20


def test_the_docs_tables_come_from_the_committed_results():
    tables = report(read_table(ROOT / "data/results/benchmark.csv"))
    assert tables in (ROOT / "docs/tables.md").read_text(encoding="utf-8")


def test_the_api_reference_is_current():
    script = runpy.run_path(ROOT / "scripts/write_api.py")
    assert script["page"]() == script["PAGE"].read_text(encoding="utf-8")


def test_the_docs_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), (page.name, target)


def test_imports_point_one_way(tmp_path):
    """The contracts hold, and a kernel that imports the training loop breaks them."""
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    shutil.copytree(
        ROOT / "cldps_lib", tmp_path / "cldps_lib", ignore=shutil.ignore_patterns("weights")
    )
    command = [Path(sys.executable).with_name("lint-imports"), "--no-cache"]
    assert subprocess.run(command, cwd=tmp_path, check=False).returncode == 0
    (tmp_path / "cldps_lib/operators/kernels.py").write_text("import cldps_lib.training")
    assert subprocess.run(command, cwd=tmp_path, check=False).returncode == 1


def test_the_names_that_the_docs_show_import():
    from cldps_lib.checkpoints import SHIPPED, save
    from cldps_lib.evaluation import distances

    assert callable(save) and callable(distances) and SHIPPED.is_dir()
    assert callable(cldps_lib.evaluation.sweep) and (RESULTS / "benchmark.csv").exists()

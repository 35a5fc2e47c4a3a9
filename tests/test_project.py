import re
import tomllib
from pathlib import Path

import yaml

from cldps_lib.evaluation import read_table
from cldps_lib.evaluation.benchmark import report
from cldps_lib.operators.protocols import FAMILIES

ROOT = Path(__file__).parent.parent


def test_the_conda_environment_lists_what_pyproject_does():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    wanted = {*project["dependencies"], *extras["research"], *extras["notebooks"]} - {
        "cldps[research]"
    }
    *conda, pip = yaml.safe_load((ROOT / "environment.yml").read_text())["dependencies"]
    listed = {re.sub("^pytorch", "torch", name) for name in conda + pip["pip"]}
    assert listed - {"python=3.12", "make", "pip", "--editable ."} == wanted


def test_the_weights_fit_their_budget():
    assert sum(path.stat().st_size for path in (ROOT / "cldps_lib/weights").iterdir()) < 28 * 2**20


def test_the_docs_tables_come_from_the_committed_results():
    tables = report(read_table(ROOT / "data/results/benchmark.csv").drop(columns="settings"))
    assert tables in (ROOT / "docs/benchmark.md").read_text(encoding="utf-8")


def test_the_docs_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), (page.name, target)


def test_imports_point_one_way():
    layers = [{"diffusion", "operators"}, {"contrastive"}, {"methods"}, {"restore", "evaluation"}]
    for depth, layer in enumerate(layers):
        above = set().union(*layers[depth + 1 :])
        for path in (path for name in layer for path in ROOT.glob(f"cldps_lib/{name}/**/*.py")):
            imported = re.findall(r"from cldps_lib\.(\w+)", path.read_text(encoding="utf-8"))
            assert not above & set(imported), path.name


def test_the_docs_example_of_extending_runs(photos, tmp_path, monkeypatch, capsys):
    (code,) = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/extending.md").read_text(encoding="utf-8"), re.S
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(FAMILIES, "ghost", None)  # so that it is removed afterwards
    exec(code, {"PICTURES": photos, "STEPS": 1})
    assert re.search(r"ghost +mine +2 .*\n +specialist +2", capsys.readouterr().out)

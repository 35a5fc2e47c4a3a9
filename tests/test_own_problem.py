"""Real pairs, users' metrics and plugins, named runs, and output for a paper."""

import io
import shutil
import subprocess
from itertools import combinations

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import ndimage

from cldps_lib import InputError, plots
from cldps_lib.datasets.samples import sample_pictures
from cldps_lib.evaluation import compare_runs, load_pairs, load_run, save_run, sweep, to_latex
from cldps_lib.evaluation.metrics import METRICS
from cldps_lib.images.pictures import Picture, save_picture, to_pixels
from cldps_lib.methods import METHODS
from cldps_lib.operators import FAMILIES
from cldps_lib.operators.known import OPERATORS

PLUGIN = """
import numpy as np
from cldps_lib.operators import Convolution

OPERATORS = {"smear": np.ones((1, 5))}
FAMILIES = {"smear": lambda protocol, rng, size: Convolution(np.ones((1, 5)) / 5)}
METHODS = {"dim": lambda problem: 0.5 * problem.y}
METRICS = {"worst": lambda x, truth: (x - truth).abs().max()}
"""


@pytest.fixture
def pairs(tmp_path):
    """Sharp but shifted inputs, named as a data set might name them."""
    for name, x in sample_pictures(2, 128).items():
        moved = ndimage.shift(to_pixels(x), (7.4, -2.5, 0), mode="nearest").clip(0, 1)
        save_picture(Picture(0.9 * moved), tmp_path / f"pairs/Input/{name}_blur.png")
        save_picture(Picture(to_pixels(x)), tmp_path / f"pairs/GT/{name}.tif")
    return tmp_path / "pairs"


def mean_error(x, truth):
    return (x - truth).abs().mean()


def test_every_metric_of_a_real_pair_is_taken_after_registration(pairs, tmp_path):
    methods = {"input": "input", "a tensor": lambda problem: problem.y}
    table = sweep(
        methods, load_pairs(pairs), tmp_path / "out", metrics=["psnr", "ssim", mean_error]
    )
    assert len(table) == 4 and (table["psnr"] > 33).all() and (table["ssim"] > 0.96).all()
    assert table["mean_error"].between(1e-4, 0.015).all() and (table["gain"].abs() < 1e-3).all()


def test_a_broken_pair_is_named(pairs):
    small = Picture(np.zeros((8, 9), np.float32))
    save_picture(small, pairs / "GT/lone.png")
    with pytest.raises(InputError, match=r"no partner.*lone\.png"):
        load_pairs(pairs)
    save_picture(Picture(small.pixels.T), pairs / "Input/lone.png")
    with pytest.raises(InputError, match=r"lone\.png is 8×9 px, but .*lone\.png is 9×8"):
        load_pairs(pairs)


def test_the_command_scores_pairs_with_a_plugin_and_compares_named_runs(
    command, pairs, photos, tmp_path, monkeypatch, capsys
):
    for table, name in (
        (METHODS, "dim"),
        (METRICS, "worst"),
        (FAMILIES, "smear"),
        (OPERATORS, "smear"),
    ):
        monkeypatch.setitem(table, name, None)  # so that it is removed afterwards
    (plugin := tmp_path / "mine.py").write_text(PLUGIN)
    out, shared = tmp_path / "out", ["--plugin", plugin, "--no-lpips", "--method"]
    for name, steps in (("short", 1), ("long", 4)):
        arguments = [*shared, "dim", "--method", "cldps", "--set", f"steps={steps}", "--name", name]
        assert command("evaluate", pairs, "-o", out, *arguments) == 0
        assert {"comparison.pdf", "table.tex"} < {p.name for p in (out / "named" / name).iterdir()}
    assert set(load_run(out, "long")["method"]) == {"input", "denoised", "dim", "cldps"}
    assert "worst" in capsys.readouterr().out
    assert command("compare", out, "short", "long") == 0
    assert "cldps" in capsys.readouterr().out
    assert "has no run called x. It has: long, short" in command("compare", out, "x", "long")
    assert "cannot be called" in command("evaluate", pairs, "-o", out, "--name", "../up")
    assert "take no family" in command("evaluate", pairs, "-o", out, "--family", "zoom")
    simulated = ["--family", "smear", "--size", 48, "--count", 1, *shared, "pnp"]
    assert command("evaluate", photos, "-o", out, *simulated) == 0
    assert (
        command(
            "restore",
            photos / "cat.png",
            "-o",
            out / "a.png",
            "--operator",
            "smear",
            "--plugin",
            plugin,
        )
        == 0
    )


def rows(method, values, **columns):
    labels = {"dataset": "d", "protocol": "p", "family": "f", "noise": 0.0, "seed": 0, "truth": "t"}
    pictures = list(map(str, range(len(values))))
    keys = [f"{method}{value}" for value in values]
    own = {"method": method, "picture": pictures, "psnr": values, "key": keys, "settings": method}
    return pd.DataFrame(labels | own | columns)


def test_runs_are_compared_picture_by_picture_and_a_name_is_not_reused(tmp_path):
    before = pd.concat([rows("input", [10.0, 30, 20]), rows("old", [11.0, 31, 21])])
    after = pd.concat([rows("input", [10.0, 30]), rows("new", [11.5, 31.6])])
    change = compare_runs(before, after)
    assert change["verdict"].to_dict() == {"input": "no difference", "old → new": "higher"}
    assert change.loc["old → new", ["n", "change"]].tolist() == pytest.approx([2, 0.55])
    save_run(before, tmp_path, "a")
    save_run(before, tmp_path, "a")
    with pytest.raises(InputError, match="holds other results"):
        save_run(after, tmp_path, "a")


NASTY = ["[a]_b & 50% #1 $x$ {y} ~^\\input|<", "*Pan-ℓ0 λ 漢"]
TABLE = pd.concat([rows(NASTY[0], [20.0, 22], lpips=0.2), rows(NASTY[1], [19.0, 20], lpips=0.1)])


def test_the_latex_table_has_errors_bolds_the_best_and_escapes_text():
    first, second = to_latex(TABLE, ["psnr", "lpips"]).splitlines()[4:6]
    assert r"$\mathbf{21.00} \pm 1.00$ & $0.200" in first and r"$\mathbf{0.100}" in second
    assert first.startswith(r"{[a]\_b \& 50\% \#1 \$x\$ \{y\}") and r"\input" not in first
    assert (first + second).isascii()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_table_compiles(tmp_path):
    body = to_latex(pd.concat([TABLE, TABLE.assign(family="[g]")]), ["psnr", "lpips"])
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "t.tex").write_text(preamble + body + r"\end{document}")
    run = subprocess.run(
        ["pdflatex", "-halt-on-error", "t.tex"], cwd=tmp_path, stdin=subprocess.DEVNULL, check=False
    )
    assert run.returncode == 0


def test_the_figure_has_insets_its_own_metric_apart_titles_and_truetype_fonts(pairs, tmp_path):
    cases = load_pairs(pairs)
    methods = {f"a method with a long name, number {i}": "input" for i in range(3)}
    table = sweep(methods, cases, tmp_path / "out", metrics=[mean_error])
    figure = plots.comparison(table, cases, tmp_path / "out", inches=1.3, inset=True)
    figure.savefig(file := io.BytesIO(), format="pdf")
    assert b"FontFile2" in file.getvalue() and b"Type3" not in file.getvalue()
    figure.draw_without_rendering()
    assert all(len(ax.child_axes) == 1 for ax in figure.axes)
    assert "mean_error" in figure.axes[1].get_title()
    extents = [ax.title.get_window_extent() for ax in figure.axes]
    assert not any(a.overlaps(b) for a, b in combinations(extents, 2))
    plt.close(figure)

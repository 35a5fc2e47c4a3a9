"""A sweep's rows are current, and its tables pool only what belongs together."""

import shutil

import pandas as pd
import pytest
import torch
from torch import nn

from cldps_lib import InputError, plots
from cldps_lib.datasets.samples import sample_pictures
from cldps_lib.evaluation import paired, read_table, simulate, summarise, sweep, write_table
from cldps_lib.evaluation.benchmark import run_benchmark
from cldps_lib.images import identity
from cldps_lib.methods import Solution, configure


def test_a_users_changed_method_is_never_answered_from_old_rows(small_cases, tmp_path):
    class Mine:
        offset, layers = 0.0, nn.Sequential(nn.ReLU())

        def __call__(self, problem):
            return Solution(self.layers(problem.y) + self.offset)

    def score():
        return sweep({"mine": Mine()}, small_cases[:1], tmp_path)["psnr"][0]

    first = score()
    Mine.offset = 0.3
    second = score()
    Mine.layers = nn.Sequential(nn.Sigmoid())
    assert first > second + 3 > score() + 6


def test_a_prior_counts_by_its_structure_and_a_users_code_by_its_declared_version():
    def mine(problem): ...

    relu, again, tanh = (identity.digest(nn.Sequential(f())) for f in (nn.ReLU, nn.ReLU, nn.Tanh))
    assert relu == again != tanh
    assert identity.digest(mine) != identity.digest(mine)
    mine.cldps_version = 1
    first = identity.digest(mine)
    assert identity.digest(mine) == first
    mine.cldps_version = 2
    assert identity.digest(mine) != first


def test_any_change_to_the_librarys_code_or_weights_makes_rows_stale(
    small_cases, tmp_path, monkeypatch
):
    package = shutil.copytree(identity.PACKAGE, tmp_path / "package")
    monkeypatch.setattr(identity, "PACKAGE", package)
    keys = []
    for name in (
        None,
        None,
        "new_room/new.py",
        "operators/kernels.py",
        "weights/prior.safetensors",
    ):
        if name:
            (package / name).parent.mkdir(exist_ok=True)
            (package / name).write_text("changed = True")
        identity.library_version.cache_clear()
        keys += sweep({"a": "input"}, small_cases[:1], tmp_path / "out")["key"].tolist()
    identity.library_version.cache_clear()
    assert keys[0] == keys[1]
    assert len(set(keys)) == 4


def test_settings_sizes_and_pictures_are_kept_apart(tmp_path):
    for steps, size in ((1, 32), (2, 32), (1, 48)):
        cases = simulate(sample_pictures(2, size), ["gaussian", "gaussian"])
        methods = {"input": "input", "cldps": configure("cldps", steps=steps)}
        for metrics in (["psnr"], ["psnr", "ssim"]):
            sweep(methods, cases, tmp_path, metrics=metrics)
    table = read_table(tmp_path / "results.csv")
    assert table["options"].str.contains("sampler=dpmpp steps=2 noise_range=").any()
    variants = {
        ("32x32", "cldps [steps=1]"),
        ("32x32", "cldps [steps=2]"),
        ("48x48", "cldps [steps=1]"),
    }
    inputs = {("32x32", "input"), ("48x48", "input")}
    assert summarise(table, ["psnr"], ["method"])["n"].to_dict() == dict.fromkeys(
        variants | inputs, 2
    )
    assert paired(table, "input")["n"].to_dict() == dict.fromkeys(variants, 2)

    sweep(methods, simulate({"cat": torch.rand(1, 3, 48, 48)}, ["gaussian"]), tmp_path)
    with pytest.raises(InputError, match="different pictures under one name"):
        summarise(read_table(tmp_path / "results.csv"), ["psnr"])


def test_other_noise_levels_are_kept_apart_but_a_cameras_own_are_pooled(tmp_path):
    pictures = sample_pictures(2, 32)
    cases = [case for noise in (0.01, 0.03) for case in simulate(pictures, ["none"], noise=noise)]
    camera = simulate(pictures, ["none"], "camera")
    counts = (summarise(sweep({"a": "input"}, c, tmp_path), ["psnr"])["n"] for c in (cases, camera))
    assert [count.tolist() for count in counts] == [[2, 2], [2]]


@pytest.mark.parametrize("name", ["results.csv", "benchmark.csv", "benchmark.md"])
def test_a_users_own_file_in_the_output_folder_is_kept(name, small_cases, tmp_path):
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match=f"{name} is not as this run left it"):
        run_benchmark(small_cases, tmp_path, 1, {"input": "input"})
    assert (tmp_path / name).read_text() == "mine"


def test_an_edited_table_is_kept(small_cases, tmp_path):
    write_table(
        sweep({"a": "input"}, small_cases, tmp_path).assign(liked=1), tmp_path / "results.csv"
    )
    with pytest.raises(InputError, match="is not as this run left it"):
        sweep({"a": "input"}, small_cases, tmp_path)


def test_a_sweep_goes_on_past_a_failure_and_a_damaged_row(small_cases, tmp_path):
    def greedy(problem):
        if problem.seeds == [small_cases[0].seed]:
            raise MemoryError
        return Solution(problem.y)

    key = sweep({"a": "input"}, small_cases[:1], tmp_path)["key"][0]
    (tmp_path / "rows" / f"{key}.json").write_text("{")
    with pytest.raises(InputError, match="greedy on astronaut: there is not enough memory"):
        sweep({"greedy": greedy, "a": "input"}, small_cases, tmp_path)
    counts = read_table(tmp_path / "results.csv")["method"].value_counts()
    assert counts.to_dict() == {"a": 4, "greedy": 3}


def test_dollars_in_labels_stay_text(tmp_path):
    label = r"cost $\5_$ caf" + "\udce9"
    table = pd.DataFrame(
        {"method": [label] * 2, "steps": [1, 10], r"$\x$": 1.0, "change": 0, "error": 1}
    )
    figures = [
        plots.lines(table, "steps", [r"$\x$"], log_x=True, hue="method"),
        plots.changes(table.set_index("method"), label),
        plots.grid({label: torch.rand(4, 4)}),
    ]
    for figure in figures:
        figure.savefig(tmp_path / "a.png")
    assert figures[0].axes[0].get_legend().get_texts()[0].get_text().startswith(r"cost $\5_$")


def test_a_table_reads_the_same_after_a_user_has_tidied_it(tmp_path):
    (tmp_path / "t.csv").write_text("Method; PSNR ; Notes; Format;\na; 20.5; good; 1;\n")
    assert read_table(tmp_path / "t.csv").to_dict("records") == [
        {"method": "a", "psnr": 20.5, "Notes": "good"}
    ]

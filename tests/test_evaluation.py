import copy
import sys

import pandas as pd
import pytest
import torch
from scipy import ndimage

from cldps_lib import InputError, checkpoints
from cldps_lib.contrastive import load_encoder, shipped_encoder
from cldps_lib.datasets.samples import sample_pictures
from cldps_lib.evaluation import (
    aligned_psnr,
    load_pairs,
    metrics,
    paired,
    psnr,
    read_table,
    registered_psnr,
    simulate,
    sweep,
    write_table,
)
from cldps_lib.evaluation.benchmark import (
    ENTRIES,
    benchmark_cases,
    ranking,
    real_photos,
    run_benchmark,
    write_report,
)
from cldps_lib.evaluation.metrics import GAINS, distribution_distances, ssim
from cldps_lib.evaluation.runs import restored_picture
from cldps_lib.evaluation.tables import mean_and_error, to_markdown
from cldps_lib.images.pictures import Picture, save_picture, to_pixels
from cldps_lib.methods import Solution, configure
from cldps_lib.operators import Convolution, gaussian_kernel


def test_psnr_clamps_and_never_stretches():
    x = 0.8 * torch.rand(1, 3, 32, 32)
    assert psnr(x + 0.1, x) == pytest.approx(20)
    assert psnr(torch.full_like(x, 5), torch.full_like(x, 0.9)) == pytest.approx(20)


def test_ssim_has_its_papers_constants_and_window():
    dark, light = (
        torch.full((1, 3, 32, 32), 0.02).double(),
        torch.full((1, 3, 32, 32), 0.04).double(),
    )
    assert ssim(dark, light) == pytest.approx((2 * 0.02 * 0.04 + 1e-4) / (0.02**2 + 0.04**2 + 1e-4))
    from torchmetrics.functional.image import structural_similarity_index_measure as peer

    x = sample_pictures(1, 64)["astronaut"]
    y = (x + 0.1 * torch.randn_like(x)).clamp(0, 1)
    theirs = peer(y, x, data_range=1.0, return_full_image=True)[1][..., 5:-5, 5:-5].mean()
    assert ssim(y, x) == pytest.approx(theirs.item(), abs=1e-4)


def test_aligned_psnr_forgives_five_pixels_and_no_more():
    x = 0.8 * torch.rand(1, 3, 32, 32)
    assert aligned_psnr(x.roll((5, -3), (2, 3)) + 0.1, x) == pytest.approx(20)
    assert aligned_psnr(x.roll(6, 2) + 0.1, x) < 12


def test_fid_of_a_shifted_set_is_the_squared_shift():
    features = torch.rand(12, 2048)
    near, far = (distribution_distances(features + shift, features) for shift in (0, 0.1))
    assert (near["fid"], far["fid"]) == pytest.approx((0, 2048 * 0.01), abs=1e-3)
    assert far["kid"] > near["kid"]


def test_a_case_does_not_depend_on_its_neighbours(small_cases):
    (alone,) = simulate({"cat": sample_pictures(2, 48)["cat"]}, ["rotation"])
    assert torch.equal(alone.y, small_cases[3].y)


def test_a_killed_sweep_resumes_where_it_stopped(small_cases, tmp_path, monkeypatch):
    module, calls = sys.modules["cldps_lib.evaluation.runs"], []
    solve = module.solve

    def fragile(method, problem):
        calls.append(problem.seeds)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return solve(method, problem)

    monkeypatch.setattr(module, "solve", fragile)
    with pytest.raises(KeyboardInterrupt):
        sweep({"a": "denoised"}, small_cases, tmp_path)
    resumed = sweep({"a": "denoised"}, small_cases, tmp_path)
    assert len(calls) == len(small_cases) + 1
    whole = sweep({"a": "denoised"}, small_cases, tmp_path / "whole", batch=4)
    pd.testing.assert_frame_equal(*(t.drop(columns="seconds") for t in (resumed, whole)), atol=1e-4)
    saved = restored_picture(tmp_path, resumed["key"][0])
    assert psnr(saved, small_cases[0].x) == pytest.approx(resumed["psnr"][0], abs=0.02)


def test_other_settings_weights_or_pictures_never_reuse_a_row(small_cases, tmp_path):
    encoder, path = copy.deepcopy(load_encoder(shipped_encoder())), tmp_path / "e.safetensors"

    def key(cases=small_cases[:1], prior=None, **settings):
        method = configure("cldps", **{"encoder": str(path), "steps": 2} | settings)
        return sweep({"same label": method}, cases, tmp_path, prior=prior)["key"][0]

    checkpoints.save(encoder, path)
    other = simulate({"astronaut": small_cases[2].x}, ["gaussian"])
    keys = [key(), key(steps=1), key(other), key(prior=lambda x, sigma: x.clamp(0, 1))]
    assert key() == keys[0]
    encoder.critic.trust += 0.1
    checkpoints.save(encoder, path)
    assert len({*keys, key()}) == len(read_table(tmp_path / "results.csv")) == 5


def test_a_users_function_enters_the_benchmark_and_sees_no_truth(small_cases, tmp_path):
    def mine(problem):
        assert (problem.blur, problem.y.shape) == ("auto", (1, 3, 48, 48))
        (case,) = (case for case in small_cases if [case.seed] == problem.seeds)
        assert torch.equal(problem.y, case.y)
        assert set(vars(problem)) == {
            "y",
            "prior",
            "seeds",
            "blur",
            "callback",
            "progress",
            "marked",
            "operator",
            "noise",
        }
        assert problem.operator is problem.noise is None
        return Solution(problem.y + 0.2)

    entries = {name: ENTRIES[name] for name in ("input", "DDRM (true blur)")} | {"a|<b>": mine}
    table = run_benchmark(small_cases, tmp_path, slow=1, entries=entries)
    assert table.groupby("method").size().to_dict() == {
        "input": 4,
        "a|<b>": 2,
        "DDRM (true blur)": 1,
    }
    ranks = ranking(table, "psnr")
    assert ranks.loc["input", "gaussian (n=1)"] == f"{table['psnr'][0]:.2f}"
    assert r"a\|\<b\>" in write_report(table, tmp_path)


def test_names_stay_text_in_tables(small_cases, tmp_path):
    names = ["=1+1", "007", "NA", "'quoted", 'a,"b"\nc', "-café", "a\rb"]
    table = sweep(
        {"none": "input"}, simulate(dict.fromkeys(names, small_cases[0].x), ["none"]), tmp_path
    )
    write_table(table, tmp_path / "t.csv")
    assert ",'=1+1," in (tmp_path / "t.csv").read_text()
    pd.testing.assert_frame_equal(
        read_table(tmp_path / "t.csv"), table, check_dtype=False, rtol=1e-5
    )
    assert len(to_markdown(table).splitlines()) == 2 + len(names)
    (tmp_path / "t.csv").write_text("a,b\n1,2\n")
    with pytest.raises(InputError, match="not a results table"):
        read_table(tmp_path / "t.csv")


def test_a_difference_inside_its_error_bars_is_no_difference():
    scores = {"base": [20, 30, 25], "noisy": [21, 29.5, 25.1], "steady": [20.1, 30.11, 25.1]}
    labels = dict.fromkeys(["dataset", "protocol", "family", "noise"], "x")
    rows = [
        labels | {"method": method, "picture": i, "psnr": value}
        for method, values in scores.items()
        for i, value in enumerate(values)
    ]
    verdicts = paired(pd.DataFrame(rows), "base")["verdict"]
    assert verdicts.to_dict() == {"noisy": "no difference", "steady": "higher"}


def test_registered_psnr_forgives_a_shift_and_a_gain_but_not_a_blur():
    x = sample_pictures(1)["astronaut"]
    moved = torch.from_numpy(ndimage.shift(0.8 * x, (0, 0, 13.4, -20.7), mode="nearest"))
    assert registered_psnr(moved, x) > 35
    assert registered_psnr(Convolution(gaussian_kernel(2))(moved), x) < 26


def test_a_real_pair_is_registered_once(monkeypatch):
    x, calls, register = sample_pictures(1, 64)["astronaut"], [], metrics._register
    y = 0.8 * Convolution(gaussian_kernel(1))(x).roll(3, -1)
    alone = registered_psnr(y, x)
    monkeypatch.setattr(metrics, "_register", lambda *pair: calls.append(1) or register(*pair))
    found = metrics.scores(y, x, metrics.named(metrics.OFFLINE), register=True)
    assert len(calls) == 1 and found["registered_psnr"] == pytest.approx(alone, abs=1e-4)


def test_a_gain_is_over_the_input_and_an_error_is_the_means(small_cases, tmp_path):
    table = sweep({"input": "input", "denoised": "denoised"}, small_cases, tmp_path)
    before, after = (table[table["method"] == m].reset_index() for m in ("input", "denoised"))
    for name, gain in GAINS.items():
        assert after[gain].tolist() == pytest.approx((after[name] - before[name]).tolist(), abs=0.1)
    assert mean_and_error(pd.Series([1, 1, 1, 5]), "psnr") == "2.00 ± 1.00"


def test_real_pairs_enter_the_benchmark_and_lead_its_report(small_cases, tmp_path):
    case, pairs = small_cases[0], tmp_path / "data/pairs/test/phone"
    for x, folder in ((case.x, "../../../test/one"), (case.x, "sharp"), (case.y, "blurred")):
        (pairs / folder).resolve().mkdir(parents=True)
        save_picture(Picture(to_pixels(x)), (pairs / folder).resolve() / "a.png")
    real = benchmark_cases(tmp_path / "data")[-1]
    assert (real.dataset, real.picture, real.operator) == ("phone", "a.png", None)
    table = run_benchmark([case, real], tmp_path, 1, {"input": "input", "denoised": "denoised"})
    assert table["method"].tolist() == ["input", "denoised", "input"]
    score = registered_psnr(real.y, real.x)
    assert f"| phone | input | 1 | {score:.2f} |" in write_report(table, tmp_path).split("###")[1]

    with pytest.raises(InputError, match="needs the true blur"):
        sweep({"DPS": ENTRIES["DPS (true blur)"]}, [real], tmp_path / "told")
    (pairs / "sharp/a.png").rename(pairs / "sharp/b.png")
    with pytest.raises(InputError, match=r"a\.png"):
        load_pairs(pairs)


def test_a_set_of_real_photos_is_one_row_whatever_their_sizes():
    labels = {"dataset": "set", "protocol": "real", "family": "unknown", "method": "blurfit"}
    labels |= {"settings": "same", "noise": 0.01, "seed": 0}
    rows = {"picture": ["a", "b"], "truth": ["a", "b"], "size": ["8x8", "9x9"]}
    table = pd.DataFrame(rows | labels | {"registered_psnr": [20, 22], "registered_gain": [-1, 3]})
    assert real_photos(table).to_numpy().tolist() == [[2, "21.00 ± 1.00", "1.00 ± 2.00", -1]]

import math

import numpy as np
import pytest
import skimage.data
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from cldps_lib import restore
from cldps_lib.checkpoints import SHIPPED, load
from cldps_lib.datasets.developing import as_light, as_seen
from cldps_lib.datasets.samples import sample_pictures
from cldps_lib.diffusion import load_prior
from cldps_lib.diffusion.plug_and_play import Likelihood, iterates
from cldps_lib.estimation import restoration, selection
from cldps_lib.estimation.classification import classify
from cldps_lib.estimation.classifier import KINDS, Detector
from cldps_lib.estimation.fit import VIEWS, Fit
from cldps_lib.estimation.polar_search import refine_polar
from cldps_lib.estimation.search import Search
from cldps_lib.estimation.uniform_search import Found
from cldps_lib.evaluation import aligned_psnr, psnr, registered_psnr, simulate
from cldps_lib.images.pictures import to_pixels, to_tensor
from cldps_lib.methods import blurfit
from cldps_lib.nn import resize
from cldps_lib.nn.solvers import conjugate_gradients
from cldps_lib.operators import (
    Capture,
    Convolution,
    Exposure,
    Rotation,
    Zoom,
    disc_kernel,
    gaussian_kernel,
    plan,
    shake_kernel,
)

QUICK = {"rounds": 4, "steps": 6}
BLURS = [
    Rotation(17, (0.3, 0.6)),
    Zoom(2.2),
    Zoom(1.3, (0.2, 0.9), magnify=True),
    Convolution(shake_kernel(np.random.default_rng(0), 14, 21)),
    Convolution(torch.tensor([[0.1, 0.2], [0.3, 0.4]])),
]


@pytest.fixture(scope="module")
def sharp():
    return sample_pictures(1)["astronaut"]


def measured(blur, x, noise=0.01, quality=None):
    return Capture(blur, noise, quality).measure(x, np.random.default_rng(0))


def gain(result, y, x, metric=psnr):
    return metric(to_tensor(result.image), x) - metric(y, x)


@given(st.sampled_from(BLURS), st.integers(4, 40), st.integers(4, 40), st.integers(0, 12))
def test_a_plans_adjoint_is_exact(blur, height, width, margin):
    y = torch.randn(1, 2, height, width, dtype=torch.float64)
    planned = plan(blur, y, margin)
    x = torch.randn_like(planned.scene(y))
    assert (planned(x) * y).sum().item() == pytest.approx((x * planned.adjoint(y)).sum().item())


@pytest.mark.parametrize("blur", BLURS)
def test_a_plan_blurs_as_the_simulator_does(blur, sharp):
    x = sharp[..., :150, :]
    assert psnr(plan(blur, x)(x) + 1e-4, blur(x)) > 40


def test_conjugate_gradients_solves_a_small_system():
    matrix, b = torch.randn(6, 6).double(), torch.randn(6).double()
    matrix = matrix @ matrix.T + torch.eye(6)
    found = conjugate_gradients(
        lambda u: u @ matrix, lambda r: r / matrix.diag(), b.view(1, 1, 1, -1), None, 6
    ).flatten()
    torch.testing.assert_close(found, torch.linalg.solve(matrix, b), atol=1e-5, rtol=0)


def test_the_light_models_jacobian_is_its_derivative():
    x, step = 0.2 + 0.6 * torch.rand(2, 1, 3, 24, 24, dtype=torch.float64)
    blur = plan(BLURS[3], x)
    model = Likelihood(0 * x, blur, 2.2)
    (_, here, jvp, vjp), there = model.linearised(x), model.linearised(x + 1e-7 * step)[1]
    torch.testing.assert_close((here - there) / 1e-7, jvp(step), atol=1e-5, rtol=0)
    torch.testing.assert_close((jvp(step) * x).sum(), (step * vjp(x)).sum())


def test_the_detector_names_each_family():
    cases = simulate(sample_pictures(4))
    detector = load(SHIPPED / "detector.safetensors", Detector)
    assert [classify(detector, c.y, KINDS).family for c in cases] == [c.family for c in cases]


@pytest.mark.parametrize(
    ("family", "least"), [("rotation", 3), ("zoom", 6), ("motion", 5), ("gaussian", 2.5)]
)
def test_it_restores_each_family_told_nothing(family, least, sharp):
    (case,) = simulate({"astronaut": sharp}, [family])
    result = restore(to_pixels(case.y), **QUICK)
    assert (result.family, result.note) == (family, "")
    assert result.noise == pytest.approx(0.02, rel=0.15)
    assert gain(result, case.y, sharp, aligned_psnr) > least
    assert aligned_psnr(result.operator(sharp), case.operator(sharp)) > 33
    assert result.draw_blur().max() == pytest.approx(1)


def test_a_real_exposure_with_no_mirror_at_its_borders(sharp):
    blur = Exposure(Convolution(shake_kernel(np.random.default_rng(3), 16)), 2)
    x, y = (z[..., 24:-24, 24:-24] for z in (sharp, measured(blur, sharp, quality=88)))
    result = restore(to_pixels(y), **QUICK)
    assert isinstance(result.operator, Exposure)
    assert gain(result, y, x, aligned_psnr) > 3


def test_refinement_finds_a_lopsided_exposure_and_the_centre(sharp):
    ramp = torch.linspace(0.25, 1, VIEWS, dtype=torch.float64)
    truth = Rotation(6, (0.4, 0.55), ramp / ramp.sum())
    start = Fit(Rotation(6, (0.42, 0.53), torch.full_like(ramp, 1 / VIEWS)), 0.01)
    with torch.no_grad():
        found = refine_polar(load_prior(), measured(truth, sharp), start, 14).blur
    assert found.weights[-40:].sum() > 1.15 * found.weights[:40].sum()
    assert math.dist(found.centre, truth.centre) < 0.9 * math.dist(start.blur.centre, truth.centre)


@pytest.fixture(scope="module")
def shaken(sharp):
    blur = Exposure(Convolution(shake_kernel(np.random.default_rng(3), 16)))
    return measured(blur, sharp, 0.005, 92)


def framed(y):
    return F.pad(y, [2] * 4, value=1.0), (..., slice(2, -2), slice(2, -2))


def letterboxed(y):
    return F.pad(y, [0, 0, 32, 32]), (..., slice(32, -32), slice(None))


def captioned(y):
    y = y.clone()
    y[..., 236:248, 150:240:4] = 1
    return y, ...


def numbered(y):
    """With four large noughts, which are alike as lamps' streaks are."""
    y = y.clone()
    for left in range(20, 240, 60):
        y[..., 205:245, [left, left + 1, left + 28, left + 29]] = 1
        y[..., [205, 206, 243, 244], left : left + 30] = 1
    return y, ...


@pytest.mark.slow
@pytest.mark.parametrize("edit", [framed, letterboxed, captioned, numbered])
def test_what_was_added_after_the_blur_neither_hides_it_nor_changes(edit, shaken, sharp):
    y, inside = edit(shaken)
    x = to_tensor(restore(to_pixels(y), **QUICK).image)
    assert registered_psnr(x[inside], sharp) > registered_psnr(shaken, sharp) + 2
    added = ((y == 0) | (y == 1)).all(1, keepdim=True).expand_as(y)
    assert (x - y)[added].abs().mean() < 0.003


@pytest.mark.slow
def test_twelve_bits_in_sixteen_are_restored_like_any_picture(shaken, sharp):
    x = to_tensor(restore(to_pixels(shaken / 16), **QUICK).image)
    assert registered_psnr(16 * x, sharp) > registered_psnr(shaken, sharp) + 4


@pytest.mark.slow
def test_a_long_shake_is_found_coarse_to_fine():
    x = resize(to_tensor(skimage.data.astronaut() / np.float32(255)), [800, 800]).clamp(0, 1)
    y = measured(
        Exposure(Convolution(shake_kernel(np.random.default_rng(1), 64, 101))), x, 0.005, 92
    )
    assert gain(restore(to_pixels(y)), y, x, registered_psnr) > 2


@pytest.mark.slow
def test_a_curl_is_undone_the_right_way_round(sharp):
    kernel = shake_kernel(np.random.default_rng(3), 16, 25).float()
    y = measured(Exposure(Convolution(kernel)), sharp, 0.005)
    with torch.no_grad(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(selection, "TIE", math.inf)
        fit = selection.best_turn(load_prior(), y, Fit(Convolution(kernel.flip(0, 1)), 0.005))
    assert fit.blur.kernel.equal(kernel)
    assert fit.gamma > 1


@pytest.mark.slow
@pytest.mark.parametrize("softness", [0, 0.9])
def test_a_night_scene_is_sharpened_and_soft_lamps_lose_their_streaks(softness, sharp):
    x = 0.5 * sharp**2
    x[..., 30::50, 20::45] = x[..., 31::50, 20::45] = 12
    lens = Convolution(gaussian_kernel(softness, 7))
    light = lens(Convolution(shake_kernel(np.random.default_rng(3), 16))(as_light(x, 2.2)))
    y, x = measured(Convolution(torch.ones(1, 1)), as_seen(light, 2.2), 0.004, 95), x.clamp(max=1)
    result = restore(to_pixels(y))
    assert result.family == "motion"
    dim = F.max_pool2d(y.amax(1, keepdim=True), 9, 1, 4) < 0.6
    assert psnr(to_tensor(result.image) * dim, x * dim) > psnr(y * dim, x * dim) + 1
    if softness:  # lamps with hard edges pass for a caption
        assert registered_psnr(to_tensor(result.image), x) > registered_psnr(y, x) + 2


@pytest.mark.slow
def test_lamps_give_the_shake_away_beside_a_burnt_out_screen(sharp):
    x, kernel = 0.8 * sharp, shake_kernel(np.random.default_rng(3), 22)
    x[..., 10:90, 110:240] = 6
    x[:, 1, 215:217, 30:200:45] = 15
    seen = as_seen(Convolution(kernel)(as_light(x, 2.2)), 2.2)
    y = measured(Convolution(torch.ones(1, 1)), seen, 0.004)
    result = to_tensor(restore(to_pixels(y)).image)
    below = (..., slice(110, 200), slice(None))
    assert registered_psnr(result[below], x[below]) > registered_psnr(y[below], x[below]) + 2
    assert result[..., 20:80, 120:230].min() > 0.95


def test_sharp_stripes_come_back_as_they_were():
    x = torch.tensor([0.9, 0.2, 0.1]).view(1, 3, 1, 1) * (torch.arange(128) % 8 < 4) + 0.05
    x = x.expand(1, 3, 128, 128)
    assert psnr(to_tensor(restore(to_pixels(x)).image) + 1e-4, x) > 38


def test_a_clipped_pixel_is_only_a_lower_bound():
    y = torch.ones(1, 3, 8, 8)
    model = Likelihood(y, plan(Convolution(torch.ones(1, 1)), y))
    assert model.residual(1.5 * y).abs().max() == 0
    assert model.residual(0.5 * y).min() == pytest.approx(0.5)


def test_momentum_carries_on_in_the_last_steps_direction():
    steps = iterates(lambda x, sigma: x + 1, torch.zeros(()), 0.1, 0.05, 3, 0.5)
    assert [x.item() for x in steps] == [1, 2, 3.5]


def test_a_sharp_picture_comes_back_as_it_was():
    for x in sample_pictures().values():
        result = restore(to_pixels(x))
        assert result.family == "none"
        assert psnr(to_tensor(result.image) + 1e-4, x) > 38


@pytest.mark.parametrize("varying", [True, False])
def test_the_sharp_half_of_a_picture_stays_as_it_is(varying, sharp):
    y = measured(Convolution(torch.ones(1, 1)), sharp, 0.004)
    y[..., 128:] = measured(Convolution(disc_kernel(6)), sharp, 0.004)[..., 128:]
    result = restore(to_pixels(y), blur="gaussian", varying=varying, **QUICK)
    assert psnr(to_tensor(result.image)[..., :110] + 1e-4, y[..., :110]) > 35


def test_a_picture_that_its_blur_does_not_explain_gets_a_note(sharp, monkeypatch):
    wrong = Found("defocus", Fit(Convolution(disc_kernel(6, 15).float()), 0.004), 1)
    monkeypatch.setattr(Search, "__call__", lambda self, y: wrong)
    assert "does not explain" in restore(to_pixels(sharp), **QUICK).note


def test_caution_makes_the_result_gentler(sharp):
    y = to_pixels(measured(Convolution(gaussian_kernel(2)), sharp[..., :128, 64:192]))
    bold, gentle = (restore(y, caution=caution, **QUICK).image for caution in (1, 20))
    assert np.abs(gentle - y).mean() < np.abs(bold - y).mean()


def test_samples_follow_the_seed_and_spread_where_the_mean_errs(sharp):
    x = sharp[..., :128, 64:192]
    y = to_pixels(measured(Convolution(gaussian_kernel(2)), x))
    first, again, other = (restore(y, seed=seed, samples=3, **QUICK) for seed in (0, 0, 1))
    assert np.array_equal(first.samples, again.samples)
    assert not np.array_equal(first.samples, other.samples)
    assert np.array_equal(first.image, other.image)
    error = np.abs(first.image - to_pixels(x))
    assert np.corrcoef(first.spread.ravel(), error.ravel())[0, 1] > 0.15


def test_tiles_leave_no_seams(sharp, monkeypatch):
    y = to_pixels(measured(Exposure(Convolution(disc_kernel(3))), sharp, quality=90))
    whole = restore(y, **QUICK).image
    monkeypatch.setattr(restoration, "TILE", 160)
    difference = np.abs(restore(y, **QUICK).image - whole)
    assert 0 < max(difference.mean((0, 2)).max(), difference.mean((1, 2)).max()) < 0.01


@pytest.mark.parametrize(
    "blur", [Convolution(gaussian_kernel(9, 61)), Rotation(12)], ids=["kernel", "sweep"]
)
@pytest.mark.slow
def test_a_large_blur_is_fitted_once_at_a_smaller_scale(blur, sharp, monkeypatch):
    monkeypatch.setattr(blurfit, "POLAR_SIDE", 256)
    x = resize(sharp, [501, 640]).clamp(0, 1)
    y = measured(blur, x, 0.005)
    result = restore(to_pixels(y), **QUICK)
    assert gain(result, y, x) > 2
    assert psnr(result.operator(x), blur(x)) > 33

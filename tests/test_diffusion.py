import math
from itertools import pairwise

import pytest
import torch

from cldps_lib.datasets.samples import sample_pictures
from cldps_lib.diffusion import (
    SAMPLERS,
    Noise,
    alpha_bars,
    ddpm,
    ddpm_step,
    guided,
    karras_levels,
    load_prior,
    step_weight,
    to_vp,
)
from cldps_lib.diffusion.guidance import cosine_weight, score_weight
from cldps_lib.diffusion.plug_and_play import DataStep, Likelihood, data_guided
from cldps_lib.diffusion.published import TimestepPrior
from cldps_lib.diffusion.samplers import dpmpp
from cldps_lib.diffusion.schedules import ddpm_levels, vp_gain
from cldps_lib.evaluation import psnr, simulate
from cldps_lib.operators import plan

MEAN, STD = 0.3, 0.5


def exact(x, sigma):
    """The denoiser of N(MEAN, STD²)."""
    return MEAN + (x - MEAN) * STD**2 / (STD**2 + sigma**2)


class Constant:
    def __init__(self, value):
        self.like = lambda x: torch.full_like(x, value)


def scalar(value):
    return torch.full((1, 1, 1, 1), value, dtype=torch.float64)


@pytest.mark.parametrize("t", [1, 100, 500, 999])
def test_a_ddpm_step_has_the_posteriors_coefficients(t):
    now, before = alpha_bars()[t].item(), alpha_bars()[t - 1].item()
    sigma, after, beta = *ddpm_levels()[999 - t :][:2], 1 - now / before

    def step(x_t, x_0, z):
        state, estimate = scalar((x_t / math.sqrt(now) + 1) / 2), scalar((x_0 + 1) / 2)
        return to_vp(ddpm_step(state, estimate, sigma, after, Constant(z)), after).item()

    assert step(1, 0, 0) == pytest.approx(math.sqrt(1 - beta) * (1 - before) / (1 - now))
    assert step(0, 1, 0) == pytest.approx(math.sqrt(before) * beta / (1 - now))
    assert step(0, 0, 1) == pytest.approx(math.sqrt(beta * (1 - before) / (1 - now)))
    assert step(math.sqrt(now), 1, 0) == pytest.approx(math.sqrt(before))


@pytest.mark.parametrize("sampler", SAMPLERS.values())
def test_samplers_take_every_step_and_end_on_the_estimate(sampler):
    calls = []
    x = sampler(lambda x, s: calls.append(s) or scalar(0.25), scalar(9), ddpm_levels(), Noise([0]))
    assert len(calls) == 1000
    assert (2 * calls[0], 2 * calls[-1]) == pytest.approx((157.4, 0.01), rel=1e-3)
    assert x.item() == 0.25


def test_dpm_solver_is_second_order():
    def error(steps):
        levels = karras_levels(steps)[:-1]
        spreads = [math.hypot(STD, sigma) for sigma in (levels[0], levels[-1])]
        return abs(dpmpp(exact, scalar(MEAN + spreads[0]), levels, None).item() - MEAN - spreads[1])

    ratios = [a / b for a, b in pairwise(map(error, (50, 100, 200)))]
    assert ratios == pytest.approx([4, 4], abs=0.5)


def test_ddpm_is_first_order():
    def error(steps):
        variance, levels = STD**2 + 78.7**2, karras_levels(steps)[:-1]
        for sigma, after in pairwise(levels):
            gain, kick = (
                ddpm_step(x, exact(x, sigma), sigma, after, Constant(z)).item() - MEAN
                for x, z in ((scalar(MEAN + 1), 0), (scalar(MEAN), 1))
            )
            variance = gain**2 * variance + kick**2
        return abs(variance - STD**2 - levels[-1] ** 2)

    assert error(200) / error(400) == pytest.approx(2, abs=0.2)


@pytest.mark.parametrize(("name", "steps"), [("ddpm", 600), ("dpmpp", 100)])
def test_exact_guidance_samples_the_gaussian_posterior(name, steps):
    y, noise_std, noise, levels = 0.9, 0.3, Noise([0]), karras_levels(steps)

    def log_likelihood(x, sigma):
        spread = noise_std**2 + (STD * sigma) ** 2 / (STD**2 + sigma**2)
        return -((y - exact(x, sigma)) ** 2).sum((1, 2, 3)) / (2 * spread)

    start = levels[0] * noise.like(torch.empty(1, 1, 100, 100, dtype=torch.float64))
    x = SAMPLERS[name](
        guided(exact, log_likelihood, score_weight(1), "state"), start, levels, noise
    )
    variance = 1 / (STD**-2 + noise_std**-2)
    assert x.mean() == pytest.approx(variance * (MEAN / STD**2 + y / noise_std**2), abs=0.01)
    assert x.std() == pytest.approx(math.sqrt(variance), rel=0.03)


def test_the_three_guidance_points():
    def shift(point):
        denoise = guided(exact, lambda x, s: x.square().sum() / 2, lambda s: 1, point)
        return (denoise(scalar(2), STD) - exact(scalar(2), STD)).item()

    estimate = exact(2, STD)
    assert [shift(p) for p in ("state", "estimate", "through")] == [2, estimate, estimate / 2]


def test_algorithm_1_adds_eta_times_the_gradient_to_the_papers_state():
    levels = ddpm_levels(10)
    slope = guided(exact, lambda x, s: 3 * to_vp(x, s).sum(), step_weight(0.2, levels), "state")
    moved, plain = (ddpm(d, scalar(1), levels[4:6], Noise([0])) for d in (slope, exact))
    assert 2 * vp_gain(levels[5]) * (moved - plain).item() == pytest.approx(0.2 * 3)


def test_the_cosine_schedule_decays():
    levels = karras_levels(50)
    weight = cosine_weight(0.8, levels)
    assert weight(levels[0]) / levels[0] ** 2 == pytest.approx(0.8)
    assert weight(levels[-2]) == 0


@pytest.mark.parametrize("shape", [(32, 32), (5, 70), (50, 33)])
def test_a_fixed_size_network_tiles_any_picture(shape):
    def network(tile, t):
        assert tile.shape[-2:] == (32, 32)
        return tile

    x, prior = (
        torch.rand(2, 3, *shape),
        TimestepPrior(torch.nn.Identity(), network, alpha_bars(), 32, "sample"),
    )
    torch.testing.assert_close(prior(x, 0.1), (to_vp(x, 0.1) + 1) / 2)


def test_the_shipped_prior_denoises_and_its_tiles_leave_no_seam():
    prior, x = load_prior(), sample_pictures(1, 600)["astronaut"][..., 200:264, :]
    noisy = x + 0.1 * torch.randn_like(x)
    assert psnr(prior(noisy, 0.1), x) > 32
    tiled, whole = ((d(noisy, 0.1) - x).abs().mean((0, 1, 2)) for d in (prior, prior.prior))
    assert (tiled - whole).max() < 0.005  # in no column is the error clearly larger


@pytest.mark.parametrize("sampler", SAMPLERS.values())
def test_plug_and_play_guidance_fits_any_sampler(sampler):
    (case,) = simulate(sample_pictures(1, 64), ["rotation"])
    model = Likelihood(case.y, plan(case.operator, case.y))
    guide = data_guided(load_prior(), DataStep(model, case.noise))
    x = sampler(guide, case.y, karras_levels(8, 0.1, 0.02), Noise([0]))
    assert psnr(x, case.x) > psnr(case.y, case.x) + 1.5

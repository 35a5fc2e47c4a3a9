from itertools import product

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from cldps_lib import restore
from cldps_lib.datasets.samples import sample_pictures
from cldps_lib.diffusion import Noise, gradient, langevin, load_prior
from cldps_lib.diffusion.ddrm import Etas, ddrm_step, gibbs
from cldps_lib.estimation import deconvolution
from cldps_lib.estimation.kernel_fit import KernelFit
from cldps_lib.evaluation import aligned_psnr, psnr, simulate, sweep
from cldps_lib.images.pictures import to_pixels, to_tensor
from cldps_lib.methods import Problem, configure, solve
from cldps_lib.operators import Convolution, centred, centroid, gaussian_kernel, path_kernel, to_otf
from cldps_lib.operators.fourier import convolve_valid


class Circular:
    """A spectral model that is not the library's: circular convolution, fully observed."""

    def __init__(self, y, otf, noise_level):
        self.y, self.otf, self.noise_level, self.log = y, otf, torch.tensor(noise_level), []

    def transform(self, x):
        return torch.fft.rfft2(x, norm="ortho")

    def invert(self, coefficients):
        return torch.fft.irfft2(coefficients, norm="ortho")

    def measured(self, estimate, sigma, noise):
        return self.transform(self.y)

    def resample(self, estimate, sigma, noise):
        self.log.append(sigma)


def test_where_y_is_cleaner_than_the_state_ddrm_returns_y_with_the_missing_noise():
    y = torch.rand(1, 3, 128, 128)
    x = ddrm_step(Circular(y, torch.ones(1), 0.3), y * 0, y * 0, 0.5, Etas(), Noise([0]))
    assert (x - y).std() == pytest.approx(0.4, rel=0.02)


@pytest.mark.parametrize(
    ("gain", "expected"), [(0.0, 1 + 0.6 * 0.1 * 3), (0.5, 1 + 0.8 * 0.1 * (4 - 1) / 0.6)]
)
def test_ddrms_other_two_cases(gain, expected):
    one = torch.ones(1, 1, 128, 128)
    model = Circular(2 * one, torch.tensor([gain]), 0.3)
    x = ddrm_step(model, one, 3 * one, 0.1, Etas(null=0.8, weak=0.6), Noise([0]))
    assert (x.mean(), x.std()) == pytest.approx((expected, 0.06 if gain else 0.08), rel=0.02)


def test_rounds_and_cycles():
    y, levels = torch.rand(1, 1, 4, 4), [0.4, 0.2, 0.1, 0]
    collapsed, blocked = (Circular(y, torch.ones(1), 0.01) for _ in range(2))
    gibbs(
        lambda x, s: x, collapsed, y, levels, Noise([0]), Etas(), lambda s: 2 * (s < 0.3), cycles=2
    )
    gibbs(lambda x, s: x, blocked, y, levels, Noise([0]), Etas(), cycles=3)
    assert (collapsed.log, blocked.log) == ([0.1] * 4, [0, 0])


def test_the_official_preset_makes_310_network_calls_and_105000_langevin_steps(monkeypatch):
    calls, steps = [], []
    monkeypatch.setattr(deconvolution, "langevin", lambda g, k, xi, n, *rest: steps.append(n) or k)
    problem = Problem(torch.rand(1, 3, 8, 8), lambda x, s: calls.append(s) or x.clamp(0, 1), [0])
    solve(configure("gibbsddrm", "paper"), problem)
    assert (len(calls), sum(steps)) == (310, 105_000)
    assert 2 * calls[0] == pytest.approx(143.8, rel=1e-3)


@pytest.mark.parametrize("n", [7, 8])
def test_the_cached_kernel_gradient_is_autograds(n):
    (x, y), kernel = torch.rand(2, 2, 3, 24, 24).double(), torch.rand(2, n, n).double()
    fit = KernelFit(
        *(torch.fft.rfft2(z, norm="ortho") for z in (x, y)), torch.ones(()), (24, 24), n
    )

    def energy(k):
        taps = product(range(n), repeat=2)
        views = (
            k[:, i, j, None, None, None] * x.roll((i - n // 2, j - n // 2), (2, 3)) for i, j in taps
        )
        return (y - sum(views)).square().sum() / 2

    torch.testing.assert_close(fit.gradient(kernel), gradient(energy, kernel))


def test_the_kernel_sampler_matches_the_exact_gaussian_posterior():
    chains, noise_level, size = 2000, 0.5, (12, 12)
    x = F.avg_pool2d(torch.randn(1, 1, 13, 12, dtype=torch.float64), (2, 1), 1)
    design = torch.stack(
        [x.roll((i, j), (2, 3)).flatten() for i in (-1, 0, 1) for j in (-1, 0, 1)], 1
    )
    y = (design @ torch.rand(9).double()).view(x.shape) + noise_level * torch.randn_like(x)
    covariance = torch.linalg.inv(design.T @ design) * noise_level**2
    mean = covariance @ design.T @ y.flatten() / noise_level**2

    spectra = (torch.fft.rfft2(z, norm="ortho") for z in (x, y))
    fit = KernelFit(*spectra, torch.tensor(noise_level**-2), size, 3)
    largest = fit.largest_curvature(50)
    assert largest.item() == pytest.approx(
        1 / torch.linalg.eigvalsh(covariance)[0].item(), rel=0.02
    )
    start = torch.zeros(1, chains, 3, 3, dtype=torch.float64)
    draws = langevin(lambda k: fit.gradient(k[0])[None], start, 0.1 / largest, 1200, Noise([0]))[
        0
    ].flatten(1)
    whitened = torch.linalg.solve(torch.linalg.cholesky(covariance), (draws - mean).T)
    assert whitened.mean(1).abs().max() < 0.08
    assert (whitened.cov() - torch.eye(9)).abs().max() < 0.11


def test_without_data_the_walk_samples_the_laplace_prior():
    draws = langevin(
        torch.zeros_like, torch.zeros(1, 4000), torch.tensor(4e-4), 1000, Noise([0]), 10.0
    )
    assert draws.abs().mean() == pytest.approx(0.1, rel=0.08)


def test_centring():
    kernel = F.pad(gaussian_kernel(1, 9), (5, 1, 2, 4))[None]
    assert centroid(kernel)[0].tolist() == pytest.approx([-1, 2])
    assert centroid(centred(kernel)).abs().max() < 1e-6


@pytest.mark.slow
def test_our_ddrm_agrees_with_deepinvs(monkeypatch):
    """Step for step, with both samplers' random draws set to zero."""
    import deepinv

    x, kernel, prior = (
        sample_pictures(1, 64)["astronaut"],
        gaussian_kernel(1, 7).float(),
        load_prior(),
    )
    physics = deepinv.physics.BlurFFT(
        (3, 64, 64), kernel[None, None], noise_model=deepinv.physics.GaussianNoise(0.02)
    )
    y, levels = physics(x), np.geomspace(1, 0.01, 15)
    otf = to_otf(kernel[None], (64, 64))
    model = Circular(y, otf * (otf.abs() > 0.02), 0.02)  # deepinv drops otf below the noise
    monkeypatch.setattr(torch, "randn_like", torch.zeros_like)
    monkeypatch.setattr(Noise, "like", lambda self, x: torch.zeros_like(x))
    theirs = deepinv.sampling.DDRM(lambda x, s: prior(x, float(s)), levels)(y, physics)
    ours = gibbs(prior, model, torch.zeros_like(y), [*levels.tolist(), 0], Noise([0]), Etas())
    assert (ours - theirs).abs().max() < 2e-3
    assert psnr(ours, x) > psnr(y, x)


def test_gibbsddrm_finds_the_kernel_of_a_picture_with_real_borders():
    scene, kernel = (
        sample_pictures(1, 192)["astronaut"],
        path_kernel(np.random.default_rng(4), 0.6, 25).float(),
    )
    y, x = convolve_valid(scene, kernel), scene[..., 12:-12, 12:-12]
    result = restore(to_pixels(y + 0.01 * torch.randn_like(y)), "gibbsddrm")
    assert aligned_psnr(to_tensor(result.image), x) > aligned_psnr(y, x) + 3
    assert aligned_psnr(result.operator(x), y) > 31


@pytest.mark.slow
def test_every_baseline_improves_on_gaussian_blur(tmp_path):
    methods = {name: name for name in ("pan", "fastem", "blinddps")} | {
        "dps": "dps",
        "ddrm": "ddrm",
    }
    table = sweep(methods, simulate(sample_pictures(1, 128), ["gaussian"]), tmp_path)
    assert (table["aligned_gain"] > 0.3).all(), table[["method", "aligned_gain"]]


@pytest.mark.slow
def test_selfdeblur_fits_y_with_a_sharper_picture():
    x = sample_pictures(1, 64)["astronaut"].mean(1, keepdim=True).expand(1, 3, -1, -1)
    y = Convolution(gaussian_kernel(1.2, 9))(x)
    result = restore(to_pixels(y), "selfdeblur", size=9, first_width=1.2, smoothing=0)
    assert psnr(result.operator(to_tensor(result.image)), y) > 32
    assert aligned_psnr(to_tensor(result.image), x) > aligned_psnr(y, x) + 0.3


def test_a_gain_that_is_only_rounding_error_counts_as_zero():
    one = torch.ones(1, 1, 8, 8)
    model = Circular(2 * one, torch.tensor([1e-17]), 0.02)
    assert ddrm_step(model, one, 0 * one, 0.1, Etas(), Noise([0])).abs().max() < 2

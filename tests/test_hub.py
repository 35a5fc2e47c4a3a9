"""Tests that download models: make test-hub."""

import pytest
import torch

from cldps_lib.datasets.samples import sample_pictures
from cldps_lib.diffusion import load_prior
from cldps_lib.evaluation import distances, psnr, simulate, sweep
from cldps_lib.evaluation.metrics import lpips
from cldps_lib.methods import Problem, configure, solve
from cldps_lib.operators import Convolution, gaussian_kernel

pytestmark = pytest.mark.hub


def test_lpips_has_its_trained_backbone():
    x = sample_pictures(1, 96)["astronaut"]
    mild, heavy = (lpips(Convolution(gaussian_kernel(s))(x), x) for s in (1, 3))
    assert lpips(x, x) == 0
    assert 0.1 < mild < 0.35 < heavy < 0.8  # a random backbone scores both below 0.1


def test_cldps_lowers_lpips_and_fid(tmp_path):
    cases = simulate(sample_pictures(4, 192), ["gaussian"])
    table = sweep({"input": "input", "cldps": "cldps"}, cases, tmp_path, metrics=["lpips"])
    scores = distances(table, cases, tmp_path).join(table.groupby("method")["lpips"].mean())
    assert (scores.loc["cldps", ["lpips", "fid"]] < scores.loc["input", ["lpips", "fid"]]).all()


def test_a_published_diffusers_prior_denoises_and_restores():
    prior, x = (
        load_prior("google/ddpm-cifar10-32"),
        torch.cat(list(sample_pictures(3, 128).values())),
    )
    x = x[..., 48:80, 48:80]
    noisy = x + 0.1 * torch.randn_like(x)
    assert psnr(prior(noisy, 0.1), x) > psnr(noisy, x) + 5
    y = Convolution(gaussian_kernel(1.2))(x) + 0.02 * torch.randn_like(x)
    for method in ("cldps", configure("gibbsddrm", size=9, steps=4)):
        restored = solve(configure(method), Problem(y, prior, [0, 1, 2])).x
        assert (restored - x).square().mean() < 0.9 * (y - x).square().mean(), method

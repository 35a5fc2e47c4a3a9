"""The default CL-DPS: its critic, its loss, and that the prior and the guidance both do work."""

from itertools import product

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from cldps_lib import InputError, restore
from cldps_lib.checkpoints import SHIPPED
from cldps_lib.contrastive import shipped_encoder
from cldps_lib.contrastive.critic import Critic, contrast_loss, variance_loss
from cldps_lib.datasets import toy
from cldps_lib.datasets.drawn import CIFAR, drawn_pictures
from cldps_lib.datasets.samples import sample_pictures
from cldps_lib.diffusion import SAMPLERS, gradient
from cldps_lib.evaluation import load_pictures, simulate, sweep
from cldps_lib.evaluation.diagnostics import critic_check
from cldps_lib.images.pictures import to_pixels
from cldps_lib.methods import configure
from cldps_lib.methods.cldps import OBJECTS
from cldps_lib.training.toy import train_toy_critic


def box(x, sigma):
    return F.avg_pool2d(F.pad(x, [1] * 4, mode="replicate"), 3, 1)


def test_the_loss_is_info_nce_against_every_pattern_of_signs():
    positive, context, h, precision = torch.rand(4, 5, dtype=torch.float64)
    signs = torch.tensor(list(product((1, -1), repeat=5)))
    scores = -(precision * (h - context - signs * (positive - context)) ** 2).sum(1) / 2
    loss = contrast_loss(positive, context, h, precision)
    torch.testing.assert_close(5 * loss, -scores.log_softmax(0)[0])


def test_the_losses_are_least_at_the_true_precision_and_variance():
    context, added, left, noise = torch.randn(4, 200_000)
    estimate = context + 0.7 * added
    x = estimate + 0.3 * left
    trials = torch.tensor([0.5, 0.8, 1, 1.25, 2])
    contrasts = [contrast_loss(estimate, context, x + 0.4 * noise, t / 0.25) for t in trials]
    variances = [variance_loss(x - estimate, (t * 0.09).expand_as(x)) for t in trials]
    assert np.argmin(contrasts) == np.argmin(variances) == 2


def test_guidance_is_the_prior_variance_times_the_critics_gradient():
    critic, (x, y) = Critic().requires_grad_(False), torch.rand(2, 1, 3, 30, 41)
    _, v, r = critic.terms(key := critic.key(y, y), 0.05)  # untrained: the same everywhere

    def score(z):
        return -((key.coefficients - critic.coefficients(z)) ** 2 / (r + v)) / 2

    shift = critic.guidance(y, y)(x, 0.05)
    torch.testing.assert_close(shift, r.mean() * gradient(score, x), atol=1e-4, rtol=0)
    torch.testing.assert_close(x + critic.guidance(y, y, 1e9)(x, 0.05), y, atol=1e-4, rtol=0)


def test_sampling_starts_from_noise_that_does_not_depend_on_y():
    starts = []
    for x in sample_pictures(2, 32).values():
        frames = []
        restore(to_pixels(x), "cldps", steps=2, callback=lambda *f, into=frames: into.append(f))
        starts.append(frames[0][0])
    assert torch.equal(*starts) and starts[0].std() > 5


def test_samples_give_their_mean_and_spread_and_begin_with_the_single_one(small_cases):
    y = to_pixels(small_cases[1].y)
    one, several = restore(y, "cldps"), restore(y, "cldps", samples=3)
    np.testing.assert_allclose(several.samples[0], one.image, atol=2e-3)
    np.testing.assert_allclose(several.samples.mean(0), several.image, atol=1e-5)
    assert one.samples is None and several.spread.mean() > 0.005


@pytest.mark.slow
def test_a_box_filter_as_the_prior_costs_a_decibel_at_256_px(tmp_path):
    cases = simulate(sample_pictures(2))
    ours, boxed = (
        sweep({"": "cldps"}, cases, tmp_path, prior=p, metrics=["psnr"]) for p in (None, box)
    )
    assert ours["gain"].mean() > 2 and ours["psnr"].mean() > boxed["psnr"].mean() + 1


def test_the_priors_size_chooses_the_encoders(small_cases):
    def small(x, sigma):
        return box(x, sigma)

    small.size = 32
    assert shipped_encoder("auto", small).name == "encoder32.safetensors"
    assert shipped_encoder("auto", box).name == "encoder.safetensors"
    y = to_pixels(small_cases[0].y)
    assert restore(y, "cldps", prior=small, preset="paper", steps=2).image.shape == y.shape
    with pytest.raises(InputError, match="not shipped for this size"):
        restore(y, "cldps", preset="paper")


def test_a_users_sampler_runs_with_a_patch_encoder(small_cases, monkeypatch):
    monkeypatch.setitem(SAMPLERS, "mine", SAMPLERS["dpmpp"])
    y, given = to_pixels(small_cases[0].y), {"encoder": SHIPPED / "paper32.safetensors", "steps": 2}
    mine, usual = (
        restore(y, "cldps", preset="paper", sampler=s, **given) for s in ("mine", "dpmpp")
    )
    assert np.array_equal(mine.image, usual.image)


def test_the_small_reader_sharpens_every_family(tmp_path):
    cases = simulate(sample_pictures(6, 32), protocol="small")
    direct = configure("direct", encoder=SHIPPED / "encoder32.safetensors")
    table = sweep({"direct": direct}, cases, tmp_path, metrics=["psnr"], batch=8)
    assert (table.groupby("family")["gain"].mean() > 1.5).all()


@pytest.mark.slow
def test_a_contrast_over_x_points_closer_to_the_true_gradient(tmp_path):
    angles = {
        over: critic_check(train_toy_critic(over, 80, tmp_path / over), toy.timesteps(5), 4)[
            "angle"
        ]
        for over in "xy"
    }
    assert angles["x"].median() < 35 and angles["x"].mean() < angles["y"].mean() - 5


@pytest.mark.hub
def test_the_scale_model_needs_its_prior_and_the_printed_method_reaches_20_db(tmp_path):
    drawn_pictures(CIFAR, tmp_path / "drawn", 8)
    cases = simulate(load_pictures(tmp_path / "drawn", size=32), ["rotation"], "small")
    options = {"metrics": ["psnr"], "batch": 8}
    methods = {"default": "cldps", "printed": configure("cldps", "paper", steps=50)}
    means = sweep(methods, cases, tmp_path, prior=CIFAR, **options).groupby("method")["psnr"].mean()
    same = {"encoder": SHIPPED / "encoder32.safetensors", "noise_range": OBJECTS}
    boxed = sweep({"box": configure("cldps", **same)}, cases, tmp_path, prior=box, **options)
    assert means["printed"] > 20 and means["default"] > boxed["psnr"].mean() + 1

"""The restorer, and the data that it and the kernel estimator learn from."""

import numpy as np
import pytest
import torch

from cldps_lib.checkpoints import SHIPPED, load
from cldps_lib.datasets import mistakes
from cldps_lib.datasets.developing import like_jpeg
from cldps_lib.datasets.lots import Draws
from cldps_lib.datasets.photos import Photos
from cldps_lib.datasets.samples import sample_pictures
from cldps_lib.datasets.scenes import any_scene
from cldps_lib.datasets.supplies import supplies, taken
from cldps_lib.diffusion import Prior, load_prior
from cldps_lib.estimation.fit import LIGHT, Fit
from cldps_lib.estimation.restorer import Restorer, draft
from cldps_lib.estimation.selection import with_tone_curve
from cldps_lib.evaluation import psnr, simulate
from cldps_lib.nn import inherit
from cldps_lib.operators import Capture, Convolution, Exposure, line_kernel, shake_kernel
from cldps_lib.operators.camera import jpeg

SHAKE = Convolution(shake_kernel(np.random.default_rng(3), 16, 25).float())


@pytest.fixture(scope="module")
def sharp():
    return sample_pictures(1)["astronaut"][..., :160, 48:208]


@pytest.fixture(scope="module")
def restorer():
    return load(SHIPPED / "restorer.safetensors", Restorer)


def measured(blur, x):
    return Capture(blur, 0.005).measure(x, np.random.default_rng(0))


def test_a_new_restorer_gives_its_priors_estimate(sharp):
    prior = load(SHIPPED / "prior.safetensors", Prior)
    maps, facts, *_ = draft(prior, measured(SHAKE, sharp), Fit(SHAKE, 0.005, None, 0.01), 2)
    inherit(new := Restorer(**prior.config), prior)
    ours = new(maps, facts)
    assert psnr(ours + 1e-5, prior(maps[:, :3], facts[0, 0])) > 55


def test_a_wrong_kernel_gives_a_gentle_result_and_a_right_one_a_sharp_one(sharp, restorer):
    y, gains = measured(SHAKE, sharp), []
    for blur in (SHAKE, Convolution(line_kernel(21, 100, 25).float())):
        maps, facts, *_ = draft(load_prior(), y, Fit(blur, 0.005, None, 0.014), 4)
        x = restorer(maps, facts)
        gains.append([psnr(z, sharp) - psnr(y, sharp) for z in (maps[:, 3:6], x)])
    (_, right), (drafted, wrong) = gains
    assert right > 6
    assert drafted < -2
    assert wrong > -0.5


@pytest.mark.parametrize(("blur", "gamma"), [(SHAKE, 1), (Exposure(SHAKE), LIGHT)])
def test_the_tone_curve_is_told_from_the_picture(blur, gamma, sharp):
    y = measured(blur, sharp)
    assert with_tone_curve(load_prior(), y, Fit(SHAKE, 0.005)).gamma == gamma


def test_a_believed_kernel_that_is_only_shifted_explains_the_registered_scene(sharp):
    shifted = SHAKE.kernel.roll((2, -1), (0, 1))
    scene = mistakes._registered(sharp, SHAKE.kernel[None], shifted[None])
    inner = (..., slice(20, -20), slice(20, -20))
    assert psnr(Convolution(shifted)(scene)[inner] + 1e-5, SHAKE(sharp)[inner]) > 60


def test_mistakes_range_from_nearly_exact_to_useless(photos):
    draws = Draws(np.random.default_rng(0), 6, torch.device("cpu"))
    stream = supplies(Photos(photos), 32 + 2 * mistakes.MARGIN, 6, 1, 0, lambda: draws.device)
    lots = ([taken(stream, n, draws) for _ in range(2)] for n in range(8))
    errors = torch.cat([mistakes.any_mistakes(*lot, draws).errors for lot in lots])
    assert errors.quantile(0.15) < 0.005 < 0.02 < errors.max()


@pytest.mark.parametrize("quality", [75, 95])
def test_the_batched_jpeg_makes_the_errors_that_a_file_has(sharp, quality):
    ours, real = like_jpeg(sharp, torch.full((1, 1, 1, 1), quality)), jpeg(sharp, quality)
    assert (ours - real).std() < 0.6 * (real - sharp).std()
    assert 0.9 < (ours - sharp).std() / (real - sharp).std() < 1.1


def test_a_batch_with_a_kernel_each_is_drafted_as_its_pictures_are_alone(sharp):
    kernels = torch.stack([SHAKE.kernel, SHAKE.kernel.T])
    y = measured(Convolution(kernels), sharp.expand(2, -1, -1, -1))
    both = draft(load_prior(), y, Fit(Convolution(kernels), 0.005, None, 0.01), 2)
    second = draft(load_prior(), y[1:], Fit(Convolution(kernels[1]), 0.005, None, 0.01), 2)
    torch.testing.assert_close(both.maps[1:], second.maps, atol=2e-3, rtol=0)
    torch.testing.assert_close(both.facts[1:], second.facts)


def test_some_scenes_hold_more_light_than_a_sensor_does(photos):
    photos, rng = Photos(photos), np.random.default_rng(0)
    peaks = torch.stack([any_scene(photos, 48, rng, (1, 2)).max() for _ in range(30)])
    assert (peaks > 2).any()
    assert (peaks <= 1).any()


@pytest.mark.parametrize("family", ["motion", "rotation", "zoom"])
def test_a_cameras_frame_holds_light_from_outside_it(family):
    (case,) = simulate(sample_pictures(1), [family], "camera", noise=0)
    mirrored = (case.operator(case.x) - case.y).square()
    inside = mirrored[..., 64:-64, 64:-64].mean()
    assert inside < 0.015**2  # which JPEG leaves
    assert (mirrored.mean() - mirrored[..., 4:-4, 4:-4].mean() * (248 / 256) ** 2) * 16 > 2 * inside

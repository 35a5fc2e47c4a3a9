import numpy as np
import pytest
import torch
import torch.nn.functional as F

from cldps_lib.checkpoints import SHIPPED, load
from cldps_lib.datasets.developing import as_light, as_seen
from cldps_lib.datasets.samples import sample_pictures
from cldps_lib.estimation.fit import VIEWS, Fit
from cldps_lib.estimation.kernel_estimator import KernelEstimator
from cldps_lib.estimation.kernel_search import learnt_kernels
from cldps_lib.estimation.light_streaks import light_streak
from cldps_lib.estimation.noise import estimate_noise, processed
from cldps_lib.estimation.outliers import drawn, outliers
from cldps_lib.estimation.polar_search import polar_fit, refine_polar
from cldps_lib.estimation.ranking import local_evidence, rank_kernels
from cldps_lib.evaluation import psnr
from cldps_lib.nn import inpainted, power
from cldps_lib.operators import (
    Canvas,
    Capture,
    Convolution,
    Rotation,
    Zoom,
    disc_kernel,
    gaussian_kernel,
    line_kernel,
    shake_kernel,
    to_otf,
)
from cldps_lib.operators.fourier import cosines
from cldps_lib.operators.resampling import rms_radius

SHARP = sample_pictures(1)["astronaut"]


def measured(blur, noise=0.01, quality=None):
    return Capture(blur, noise, quality).measure(SHARP, np.random.default_rng(0))


def test_noise_that_jpeg_hides_is_still_found():
    y = measured(Convolution(disc_kernel(6)), 0.02, 70)
    assert estimate_noise(y[0]) == pytest.approx(0.02, rel=0.35)


def test_a_cameras_picture_is_told_from_one_with_white_noise():
    white, jpeg = (measured(Convolution(disc_kernel(4)), 0.02, q)[0] for q in (None, 90))
    assert [processed(y) for y in (white, jpeg, white[:1].expand(3, -1, -1))] == [False, True, None]


def test_the_true_kernel_ranks_first():
    true = shake_kernel(np.random.default_rng(0), 14, 21).float()
    rivals = [line_kernel(13, 40).float(), true.rot90(), true, disc_kernel(4).float()]
    best, support = rank_kernels(measured(Convolution(true)), rivals, 0.01, [1] * 4)
    assert best == 2
    assert support > 0.3


def test_a_scenes_margin_keeps_a_long_kernel_from_ringing():
    kernel = line_kernel(41, 30, 43).float()
    x, y = (z[..., 24:-24, 24:-24] for z in (SHARP, Convolution(kernel)(SHARP)))
    canvas = Canvas(y, len(kernel))
    otf = to_otf(kernel[None], canvas.size)
    gain = otf.conj() / (power(otf) + 0.005 * canvas.gradient_power)
    mirrored, explained = (
        psnr(canvas.invert(gain * canvas.completed(otf * start))[canvas.frame], x)
        for start in (canvas.transform(canvas.extended()), canvas.scene(otf))
    )
    assert explained > mirrored + 2


def test_a_shake_too_long_for_half_size_is_learnt_at_a_third():
    x, true = sample_pictures(1, 448)["astronaut"], line_kernel(80, 0, 83).float()
    y = Convolution(true)(x)[..., 24:-24, 24:-24]
    found = learnt_kernels(load(SHIPPED / "tracer.safetensors", KernelEstimator), y, 0.003)
    assert list(found) == ["learnt at 1/2", "learnt at 1/3"]
    assert 0.9 < rms_radius(found["learnt at 1/3"]) / rms_radius(true) < 1.1


def test_local_evidence_tells_rotation_zoom_and_defocus_apart():
    blurs = [Rotation(5), Zoom(1.2), Convolution(disc_kernel(4).float())]
    scores = [local_evidence(measured(blur), blurs, 0.01).mean((1, 2)) for blur in blurs]
    assert [own.argmax() for own in scores] == [0, 1, 2]


@pytest.mark.parametrize("magnify", [False, True])
def test_a_fading_zooms_direction_is_told_from_its_edges(magnify):
    y = measured(Zoom(1.6, magnify=magnify))
    assert polar_fit(y, 0.01, False, True, (0.5, 0.5), 0.1).blur.magnify == magnify


def test_only_what_no_blur_has_touched_is_an_outlier():
    y = measured(Convolution(disc_kernel(5)), 0.004)
    assert outliers(y) is None
    assert outliers(SHARP) is None or outliers(SHARP).float().mean() < 0.02
    stamped = y.clone()
    stamped[..., 100:108, 60:90] = 1
    mask = outliers(stamped)
    assert mask[..., 100:108, 60:90].all()
    assert mask.float().mean() < 0.02
    filled = inpainted(stamped, (~mask).float())
    assert torch.equal(filled[..., :90, :], y[..., :90, :])
    assert (filled - y).abs().sum() < (stamped - y).abs().sum() / 2


def lit(kernel):
    """A dim scene with six lamps, as a camera sees it through a blur."""
    x = 0.3 * SHARP
    x[..., 40:42, 30::40] = 10
    lens = Convolution(gaussian_kernel(0.9, 7))
    return as_seen(lens(Convolution(kernel)(as_light(x, 2.2))), 2.2)


def test_lamps_draw_the_kernel():
    true = shake_kernel(np.random.default_rng(3), 20, 31).float()
    likeness = cosines([light_streak(lit(true)), true, true.flip(0, 1)])[0]
    assert likeness[1] > max(0.9, likeness[2])
    assert light_streak(measured(Convolution(true))) is None


def test_lights_are_restored_but_captions_and_soft_frames_are_not():
    y = lit(shake_kernel(np.random.default_rng(3), 20, 31).float())
    assert drawn(y, outliers(y)) is None
    framed = Convolution(gaussian_kernel(0.7, 5))(F.pad(y, (0, 0, 20, 20), value=1.0))
    kept = drawn(framed, outliers(framed))
    assert kept[..., :20, :].all() and not kept[..., 40:-40, :].any()
    captioned = measured(Convolution(disc_kernel(5)), 0.004)
    captioned[..., 236:248, 150:240:4] = 1
    assert drawn(captioned, outliers(captioned))[..., 236:248, 150:240].all()
    y[..., 236:248, 150:240:4] = 1
    assert drawn(y, outliers(y))[0, 0].nonzero()[:, 0].min() > 200


@pytest.mark.parametrize("magnify", [False, True])
def test_a_lopsided_zoom_neither_enlarges_nor_shrinks_the_result(magnify):
    weights = torch.linspace(1, 3, VIEWS, dtype=torch.float64) / (2 * VIEWS)
    fit = Fit(Zoom(1.3, weights=weights, magnify=magnify, anchor=0.5), 0.01)
    blur = refine_polar(lambda x, sigma: x, SHARP, fit, 0).blur
    assert abs(weights @ fit.blur.positions()) > 0.01 > 1e-9 > abs(weights @ blur.positions())

"""Blur that varies across the picture: its operators, its simulator, and finding it."""

import math

import numpy as np
import pytest
import skimage.data
import torch
from hypothesis import given
from hypothesis import strategies as st

from cldps_lib import InputError, restore
from cldps_lib.checkpoints import SHIPPED, load
from cldps_lib.datasets.layers import any_layers
from cldps_lib.datasets.lots import Draws
from cldps_lib.datasets.photos import Photos
from cldps_lib.datasets.samples import sample_pictures
from cldps_lib.datasets.supplies import supplies, taken
from cldps_lib.estimation.field_estimator import FieldEstimator, LocalBlur
from cldps_lib.estimation.field_search import local_blur
from cldps_lib.estimation.ranking import local_evidence
from cldps_lib.evaluation import psnr, registered_psnr
from cldps_lib.evaluation.cases import Case, with_roll
from cldps_lib.images.pictures import to_pixels, to_tensor
from cldps_lib.nn import dihedral, resize
from cldps_lib.operators import (
    CameraPath,
    Capture,
    Convolution,
    Exposure,
    Field,
    Rotation,
    disc_kernel,
    line_kernel,
    plan,
    shake_kernel,
    shaky_path,
    streaks_and_discs,
)
from cldps_lib.operators.resampling import Splat
from cldps_lib.training.field_estimation import turned_maps


@pytest.fixture(scope="module")
def sharp():
    return sample_pictures(1)["astronaut"]


def measured(blur, x):
    return Capture(blur, 0.004).measure(x, np.random.default_rng(0)).clamp(0, 1)


def moments(kernel):
    axis = torch.arange(len(kernel)).to(kernel) - len(kernel) // 2
    return torch.stack([kernel.sum(1) @ axis**2, kernel.sum(0) @ axis**2, axis @ kernel @ axis])


@given(*[st.integers(1, 4)] * 2, *[st.integers(4, 40)] * 2, st.integers(0, 8))
def test_a_fields_adjoint_is_exact(rows, columns, height, width, margin):
    y = torch.randn(1, 2, height, width, dtype=torch.float64)
    planned = plan(Field(torch.rand(rows, columns, 7, 7)), y, margin)
    x = torch.randn_like(planned.scene(y))
    assert (planned(x) * y).sum().item() == pytest.approx((x * planned.adjoint(y)).sum().item())


@given(*[st.integers(1, 9)] * 2, *[st.integers(4, 60)] * 2)
def test_a_field_of_one_kernel_is_that_convolution(rows, columns, height, width):
    kernel, x = torch.rand(5, 5).double(), torch.rand(2, 1, height, width).double()
    torch.testing.assert_close(Field(kernel.expand(rows, columns, 5, 5))(x), Convolution(kernel)(x))


def test_a_field_needs_a_grid_of_odd_kernels():
    with pytest.raises(InputError, match="n odd"):
        Field(torch.ones(2, 2, 4, 4))


def test_streaks_and_discs_have_the_size_and_direction_asked_for():
    streaks = torch.tensor([[[0.0, 0], [-9, 9], [0, 0]]])
    field = streaks_and_discs(streaks, torch.tensor([[0.0, 0, 4]]))
    none, line, disc = map(moments, field.kernels[0])
    torch.testing.assert_close(none, torch.zeros(3), atol=1e-3, rtol=0)
    torch.testing.assert_close(line, moments(line_kernel(9 * 2**0.5, 45).float()), atol=0.3, rtol=0)
    torch.testing.assert_close(disc, moments(disc_kernel(4).float()), atol=1e-2, rtol=0)
    assert field.blurred((8, 90))[0, 0, 4, [15, 29, 60]].tolist() == [0, 0, 1]


def test_a_splats_adjoint_is_exact():
    splat, weights = Splat(5 * torch.randn(3, 20, 2).double()), torch.randn(20).double()
    kernels = torch.randn_like(splat(weights))
    torch.testing.assert_close((splat(weights) * kernels).sum(), weights @ splat.adjoint(kernels))


def test_a_path_that_only_rolls_is_a_rotation(sharp):
    weights = torch.linspace(0, 1, 21) / 10.5
    path = CameraPath(torch.zeros(21, 2), torch.linspace(-1, 1, 21).deg2rad(), weights)
    assert psnr(path(sharp), Rotation(1, (0.5, 0.5), weights.double())(sharp)) > 38


def test_a_paths_field_blurs_as_its_views_do(sharp):
    path = shaky_path(np.random.default_rng(0), 12, 3)
    one = Convolution(path.field((256, 256), 1).kernels[0, 0])
    assert psnr(path.field((256, 256))(sharp), path(sharp)) > 42 > psnr(one(sharp), path(sharp)) + 6


@pytest.mark.parametrize("way", range(8))
def test_a_turned_pictures_labels_are_those_of_the_turned_blur(way):
    def maps(kernel):
        blur = LocalBlur.from_moments(moments(kernel).view(1, 3, 1, 1))
        return torch.cat([blur.streaks, blur.discs, blur.discs], 1)

    kernel = line_kernel(15, 25).float()
    torch.testing.assert_close(turned_maps(maps(kernel), way), maps(dihedral(kernel, way)))


def test_layers_are_sharp_where_their_blur_has_no_spread(photos):
    draws = Draws(np.random.default_rng(0), 40, torch.device("cpu"))
    stream = supplies(Photos(photos), 96, 40, 1, 0, lambda: draws.device)
    scene, y, spread = any_layers([taken(stream, 0, draws)[0][:, :1] for _ in range(3)], draws)
    changes = (y - scene.clamp(max=1)).abs().mean((1, 2, 3))
    blurred = spread.amax((1, 2, 3)) > 1e-2
    assert changes[~blurred].median() < 1e-3 < changes[blurred].median()


def test_the_estimator_tells_a_streak_from_a_disc_and_both_from_no_blur():
    x = to_tensor(skimage.data.gravel() / np.float32(255))[..., :160, :480]
    motions = torch.tensor([[[10.0, 10], [0, 0], [0, 0]]])
    y = measured(streaks_and_discs(motions, torch.tensor([[0.0, 0, 3]])), x)
    found = local_blur(load(SHIPPED / "field.safetensors", FieldEstimator), y)
    assert math.dist(found.motions[2, 1].abs(), (10, 10)) < 4
    assert found.widths()[2, 5:7].max() == 0
    assert found.radii[2, 10].item() == pytest.approx(3, abs=0.8)


def test_each_window_prefers_its_own_blur(sharp):
    halves = streaks_and_discs(torch.tensor([[[14.0, 0], [0, 14]]]), torch.zeros(1, 2))
    blurs = [halves, Convolution(halves.kernels[0, 0])]
    field, one = local_evidence(measured(halves, sharp), blurs, 0.004)
    torch.testing.assert_close(field[:, :3], one[:, :3])
    assert (field - one)[:, -3:].mean() > 0.3


@pytest.fixture(scope="module")
def big():
    return resize(to_tensor(skimage.data.coffee() / np.float32(255)), [560, 800]).clamp(0, 1)


@pytest.mark.slow
def test_a_camera_that_rolled_gets_a_field_and_a_steady_one_a_kernel(big):
    rolled = shaky_path(np.random.default_rng(1), 20, 1.5)
    steady = Convolution(shake_kernel(np.random.default_rng(1), 20))
    for blur, kind in ((rolled, Field), (steady, Convolution)):
        y = measured(blur, big)
        result = restore(to_pixels(y))
        found = result.operator.blur if isinstance(result.operator, Exposure) else result.operator
        assert isinstance(found, kind)
        assert registered_psnr(to_tensor(result.image), big) > registered_psnr(y, big) + 4


@pytest.fixture(scope="module")
def scene():
    """A cat before gravel, and how far each pixel is from the middle."""
    cat = to_tensor(skimage.data.chelsea() / np.float32(255))[..., :288, 80:368]
    gravel = to_tensor(skimage.data.gravel() / np.float32(255))[..., :288, :288]
    axis = torch.arange(288) - 144.0
    far = torch.hypot(axis[:, None], axis)
    return torch.where(far < 115, cat, gravel), far


def test_a_soft_subject_is_sharpened_and_its_sharp_background_is_unchanged(scene):
    x, far = scene
    y = torch.where(far < 115, measured(Convolution(disc_kernel(3.5)), x), x)
    result = restore(to_pixels(y))
    ours = to_tensor(result.image)
    assert isinstance(result.operator, Field)
    assert (ours - x)[..., far < 70].std() < 0.9 * (y - x)[..., far < 70].std()
    assert (ours - y)[..., far > 160].abs().max() < 1 / 255
    assert result.draw_blur().max() == pytest.approx(1)


def test_a_soft_background_is_left_unless_it_is_marked(scene):
    x, far = scene
    y = torch.where(far < 115, x, measured(Convolution(disc_kernel(5)), x))
    assert psnr(to_tensor(restore(to_pixels(y)).image) + 1e-4, y) > 38
    marked = to_tensor(restore(to_pixels(y), region=(far > 120).numpy()).image)
    assert (marked - x)[..., far > 135].std() < 0.9 * (y - x)[..., far > 135].std()


def test_one_kernel_can_be_insisted_on(scene):
    x, far = scene
    y = torch.where(far < 115, measured(Convolution(disc_kernel(3.5)), x), x)
    assert not isinstance(restore(to_pixels(y), varying=False).operator, Field)


def test_the_benchmarks_roll_is_blind_and_keeps_the_frame(sharp):
    case = with_roll(Case("set", "real", "unknown", "a.png", sharp, sharp, None, 0, 0), 100)
    assert (case.protocol, case.operator, case.y.shape) == ("roll", None, (1, 3, 100, 100))
    assert 10 < psnr(case.y, case.x) < 25

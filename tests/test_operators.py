import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from cldps_lib import InputError
from cldps_lib.operators import (
    FAMILIES,
    PROTOCOLS,
    Convolution,
    Downsampling,
    Exposure,
    Inpainting,
    Rotation,
    Zoom,
    bell,
    disc_kernel,
    gaussian_kernel,
    line_kernel,
    path_kernel,
)
from cldps_lib.operators.camera import to_linear, to_srgb
from cldps_lib.operators.protocols import BENCHMARK, SUBSAMPLINGS

sides = st.integers(1, 40)


def pictures(*shape):
    return torch.rand(shape, dtype=torch.float64)


def dot(size, row, column):
    x = torch.zeros(1, 1, size, size, dtype=torch.float64)
    x[..., row, column] = 1
    return x


@pytest.mark.parametrize("operator", [Downsampling(2), Inpainting(torch.eye(8))])
def test_subsampling_has_an_exact_adjoint(operator):
    y = operator(x := pictures(1, 3, 8, 6))
    z = torch.rand_like(y)
    torch.testing.assert_close((y * z).sum(), (x * operator.adjoint(z)).sum())


@pytest.mark.parametrize("family", [name for name in FAMILIES if name not in SUBSAMPLINGS])
@given(height=sides, width=sides, camera=st.booleans(), seed=st.integers(0, 999))
def test_blurs_are_linear_batched_and_have_exact_adjoints(family, height, width, camera, seed):
    protocol = PROTOCOLS["camera" if camera else "benchmark"]
    blur = FAMILIES[family](protocol, np.random.default_rng(seed), max(height, width))
    x, z = pictures(2, 2, 3, height, width)
    torch.testing.assert_close(blur(2 * x - 3 * z), 2 * blur(x) - 3 * blur(z))
    torch.testing.assert_close((blur(x) * z).sum(), (x * blur.adjoint(z)).sum())
    torch.testing.assert_close(blur(x)[1:], blur(x[1:]))
    torch.testing.assert_close(blur(torch.ones_like(x)), torch.ones_like(x))


@pytest.mark.parametrize("shape", [(5, 5), (4, 7)])
def test_convolution_is_scipys_with_mirrored_borders(shape):
    x, kernel = pictures(1, 1, 12, 15), pictures(*shape)
    expected = ndimage.convolve(x[0, 0].numpy(), kernel.numpy(), mode="mirror")
    np.testing.assert_allclose(Convolution(kernel)(x)[0, 0], expected)


def test_an_impulse_returns_the_kernel_unflipped():
    kernel = pictures(5, 5)
    torch.testing.assert_close(Convolution(kernel)(dot(11, 5, 5))[0, 0, 3:8, 3:8], kernel)


def test_each_picture_can_have_its_own_kernel():
    x, kernels = pictures(2, 3, 9, 9), pictures(2, 3, 3)
    torch.testing.assert_close(Convolution(kernels)(x)[1:], Convolution(kernels[1])(x[1:]))


def test_rotation_is_the_weighted_sum_of_scipys_rotations():
    x = pictures(1, 1, 20, 31)
    views = [
        ndimage.rotate(x[0, 0].numpy(), angle, reshape=False, order=1, mode="mirror")
        for angle in np.linspace(-25, 25, 21)
    ]
    expected = np.tensordot(bell(-3), views, 1)
    np.testing.assert_allclose(Rotation(25)(x)[0, 0], expected, atol=1e-5)


def test_rotation_keeps_its_centre_and_has_the_papers_weights():
    x, weights = pictures(1, 3, 21, 41), bell(-3)
    torch.testing.assert_close(Rotation(30, (0.25, 0.75))(x)[..., 5, 30], x[..., 5, 30])
    torch.testing.assert_close(weights, weights.flip(0))
    assert weights.sum() == pytest.approx(1)
    assert (weights[10], weights[0]) == pytest.approx((0.1199, 0.00133), rel=5e-3)


def test_a_zoom_of_one_is_the_identity():
    x = pictures(1, 3, 9, 12)
    torch.testing.assert_close(Zoom(1)(x), x)
    with pytest.raises(InputError, match="at least 1"):
        Zoom(0.5)


@pytest.mark.parametrize(("magnify", "near", "far"), [(False, 10, 20), (True, 20, 40)])
def test_zoom_smears_a_dot_along_its_radius(magnify, near, far):
    radii = Zoom(2, magnify=magnify)(dot(141, 70, 90))[0, 0, 70, :125].nonzero() - 70
    assert (radii.min(), radii.max()) == pytest.approx((near, far), abs=1.5)


@pytest.mark.parametrize("make", [Rotation, Zoom, lambda s: Convolution(gaussian_kernel(s, 7))])
def test_blurs_are_differentiable_in_picture_and_parameter(make):
    x = pictures(1, 1, 6, 7).requires_grad_()
    parameter = torch.tensor(1.7321, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x, p: make(p)(x), (x, parameter), fast_mode=True)


def rms_radius(kernel):
    rows, columns = np.indices(kernel.shape)
    centre = ndimage.center_of_mass(kernel.numpy())
    return math.sqrt(
        (((rows - centre[0]) ** 2 + (columns - centre[1]) ** 2) * kernel.numpy()).sum()
    )


def test_kernels_have_their_stated_sizes():
    assert rms_radius(gaussian_kernel(3)) == pytest.approx(3 * math.sqrt(2))
    assert rms_radius(disc_kernel(8)) == pytest.approx(8 / math.sqrt(2), rel=0.01)
    assert rms_radius(line_kernel(30, 25)) == pytest.approx(30 / math.sqrt(12), rel=0.01)


def test_random_paths_match_the_reference_generators_statistics():
    rng = np.random.default_rng(0)
    kernels = [path_kernel(rng) for _ in range(400)]
    radii = np.percentile([rms_radius(k) for k in kernels], [10, 50, 90])
    assert radii == pytest.approx([4.4, 11.0, 17.7], abs=1)
    assert np.median([(k > 0).sum() for k in kernels]) == pytest.approx(143, rel=0.1)


def test_tiny_random_paths_are_kernels_too():
    rng = np.random.default_rng(0)
    assert all(path_kernel(rng, 0.9, 5).sum() == pytest.approx(1) for _ in range(200))


def test_the_noise_has_its_stated_size_on_the_unit_scale():
    rng, x = np.random.default_rng(0), pictures(1, 3, 128, 128)
    capture = BENCHMARK.draw("gaussian", rng)
    assert (capture.measure(x, rng) - capture.operator(x)).std() == pytest.approx(0.02, rel=0.02)


def test_an_exposure_is_nonlinear_and_highlights_leave_brighter_streaks():
    blur, (x, z) = Convolution(line_kernel(5, 0, 7)), pictures(2, 1, 3, 16, 16)
    torch.testing.assert_close(to_srgb(to_linear(x)), x)
    exposure = Exposure(blur)
    assert (exposure((x + z) / 2) - (exposure(x) + exposure(z)) / 2).abs().max() > 0.01
    lamp = dot(15, 7, 7)
    assert blur(lamp).max() < exposure(lamp).max() < Exposure(blur, 3)(lamp).max()
    assert Exposure(blur, 3)(torch.ones_like(x)).max() == pytest.approx(1)
    with pytest.raises(TypeError, match="nonlinear"):
        exposure.adjoint(x)


def test_the_camera_gives_8_bits_dense_views_and_both_zoom_directions():
    rng = np.random.default_rng(0)
    captures = [PROTOCOLS["camera"].draw("zoom", rng, 512) for _ in range(12)]
    assert {capture.operator.blur.magnify for capture in captures} == {True, False}
    assert max(len(capture.operator.blur.weights) for capture in captures) > 100
    y = 255 * captures[0].measure(pictures(1, 3, 16, 16), rng)
    torch.testing.assert_close(y, y.round())


def test_the_benchmarks_rotation_centres_fill_the_middle_half():
    rng = np.random.default_rng(0)
    draws = (PROTOCOLS["benchmark"].draw("rotation", rng, 256) for _ in range(200))
    centres = np.array([capture.operator.centre for capture in draws])
    assert [*centres.min(0), *centres.max(0)] == pytest.approx([0.25, 0.25, 0.75, 0.75], abs=0.02)

"""What workers make for a device to simulate blurred photos from: scenes, and kernels."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor

from cldps_lib.datasets.lots import Draws
from cldps_lib.datasets.photos import Photos
from cldps_lib.datasets.scenes import any_scene, log_uniform, smooth_noise
from cldps_lib.datasets.stream import Stream
from cldps_lib.nn import dihedral
from cldps_lib.operators import (
    Convolution,
    disc_kernel,
    gaussian_kernel,
    normalised,
    path_kernel,
    resampled,
)
from cldps_lib.operators.kernels import sway, traced

TAPS = 127  # of a kernel, two to a pixel
SHRINK = (0.8, 2.0)


def _shake(rng: np.random.Generator) -> Tensor:
    """A hand may tremble on its way, and merged frames leave separate views along it."""
    extent = rng.uniform(8, 120) if rng.random() < 0.65 else log_uniform(rng, 4, 60)
    path = sway(rng, 2, straight=rng.random() < 0.17)
    if rng.random() < 0.3:
        tremor = ndimage.gaussian_filter1d(rng.normal(size=path.shape), rng.uniform(7, 25))
        path = path + log_uniform(rng, 0.008, 0.07) * tremor / tremor.std()
    if extent < 70 and rng.random() < 0.08:
        path = path[:, np.linspace(0, path.shape[1] - 1, rng.integers(6, 14)).astype(int)]
    kernel = traced(extent * path, TAPS, log_uniform(rng, 0.5, 2.4)).float()
    if rng.random() < 0.25:
        kernel *= (rng.uniform(0, 0.6) * smooth_noise(rng, 1, TAPS, 24)[0]).exp()
    if rng.random() < 0.06:  # out of focus too
        kernel = Convolution(disc_kernel(rng.uniform(2, 7), 15))(kernel[None, None])[0, 0]
    return kernel.clamp(min=0)


def _path(rng: np.random.Generator) -> Tensor:
    usual = rng.random() < 0.6
    size = 61 if usual else int(rng.integers(15, 61)) | 1
    return resampled(path_kernel(rng, rng.uniform(0.2, 0.9), size).float(), 2, TAPS)


def _blob(rng: np.random.Generator) -> Tensor:
    std = log_uniform(rng, 1.5, 11)
    kernel = disc_kernel(2 * std, TAPS) if rng.random() < 0.55 else gaussian_kernel(std, TAPS)
    return torch.from_numpy(ndimage.gaussian_filter(kernel.numpy(), rng.uniform(0, 1.4)))


def any_kernel(rng: np.random.Generator, blobs: float) -> Tensor:
    """A shake, a path, no blur, or with the chance `blobs` a Gaussian or disc: (TAPS, TAPS)."""
    kind = rng.random()
    if kind < 0.03:
        return F.pad(torch.ones(1, 1), [TAPS // 2] * 4)
    draw = _blob if kind < 0.03 + blobs else _path if kind > 0.8 else _shake
    return normalised(draw(rng).float())


def _supply(photos: Photos, size: int, blobs: float, rng: np.random.Generator) -> list[Tensor]:
    scene = any_scene(photos, size, rng, SHRINK)
    if rng.random() < 0.3:  # the lens's own softness is part of the picture
        scene = Convolution(gaussian_kernel(rng.uniform(0.4, 0.9), 7))(scene)
    return [scene[0].half(), any_kernel(rng, blobs)]


def supplies(
    photos: Photos,
    size: int,
    batch: int,
    reuse: int,
    seed: int,
    device: Callable[[], torch.device],
    blobs: float = 0.1,
) -> Stream:
    """Scenes of `size` px and kernels, which are kept on the device."""

    def uploaded(parts: list[Tensor]) -> list[Tensor]:
        return [part.to(device(), non_blocking=True) for part in parts]

    return Stream(partial(_supply, photos, size, blobs), seed, batch, reuse, 16 * batch, uploaded)


def taken(stream: Stream, number: int, draws: Draws) -> tuple[Tensor, Tensor]:
    """Scenes (B, 3, ·, ·) and kernels (B, TAPS, TAPS) for a lot, paired and turned at random."""
    scenes, kernels = (
        dihedral(torch.stack([parts[i] for parts, _ in stream.draw(number, draws.rng)]), way)
        for i, way in enumerate(draws.rng.integers(8, size=2))
    )
    return scenes.float().contiguous(), kernels.contiguous()


def warped(kernels: Tensor, moves: Tensor) -> Tensor:
    """Kernels (B, n, n) that are read `moves` (B, 2, n, n) away, in halves of their side."""
    axis = torch.linspace(-1, 1, kernels.shape[-1], device=kernels.device)
    grid = torch.stack(torch.meshgrid(axis, axis, indexing="xy")) + moves
    read = F.grid_sample(kernels[:, None], grid.permute(0, 2, 3, 1), "bicubic", align_corners=True)
    return normalised(read[:, 0].clamp(min=0))


def stretched(kernels: Tensor, strain: Tensor) -> Tensor:
    """Kernels shrunk by the identity plus `strain` (B, 2, 2)."""
    axis = torch.linspace(-1, 1, kernels.shape[-1], device=kernels.device)
    return warped(kernels, strain[..., :1, None] * axis + strain[..., 1:, None] * axis[:, None])

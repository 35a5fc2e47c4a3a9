"""Random blurs: the ranges of each protocol, and one function that draws each family."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from cldps_lib.errors import check_choice
from cldps_lib.operators.base import Operator
from cldps_lib.operators.camera import Capture, Exposure
from cldps_lib.operators.convolution import Convolution
from cldps_lib.operators.kernels import disc_kernel, gaussian_kernel, line_kernel, path_kernel
from cldps_lib.operators.polar_blurs import Rotation, Zoom
from cldps_lib.operators.subsampling import Downsampling, Inpainting

Range = tuple[float, float]
KEPT = 0.3  # the share of the pixels that random inpainting is given


@dataclass(frozen=True)
class Protocol:
    """The ranges that parameters are drawn from, uniformly. The defaults are the benchmark's."""

    noise: Range = (0.02, 0.02)
    sigma: Range = (3, 3)  # Gaussian, px
    radius: Range = (2, 8)  # defocus, px
    intensity: Range = (0.5, 0.5)  # motion paths
    path_size: Range = (61, 61)
    line_share: float = 0.0  # of motion blurs that are straight lines
    line_length: Range = (3, 15)
    angle: Range = (10, 30)  # rotation, degrees each way
    factor: Range = (1, 3)  # zoom
    camera: bool = False  # dense views, any exposure and centre, linear light, clipping, JPEG

    def draw(self, family: str, rng: np.random.Generator, size: int = 256) -> Capture:
        """A random capture. `size`, the picture's longer side, sets a camera's view count."""
        check_choice("blur family", family, FAMILIES)
        blur, noise = FAMILIES[family](self, rng, size), rng.uniform(*self.noise)
        if not self.camera or family in SUBSAMPLINGS:
            return Capture(blur, noise)
        return Capture(Exposure(blur, rng.uniform(1, 3)), noise, int(rng.integers(75, 99)))


def random_weights(rng: np.random.Generator, streak: float) -> Tensor:
    """Flat or smoothly uneven weights, with a view for each pixel of the longest streak."""
    views = max(21, math.ceil(streak))
    knots = np.ones(5) if rng.random() < 0.5 else rng.uniform(0.2, 1, 5)
    weights = np.interp(np.linspace(0, 4, views), np.arange(5), knots)
    return torch.from_numpy(weights / weights.sum())


def _anywhere(rng: np.random.Generator, size: int) -> tuple[tuple[float, float], float]:
    """A centre anywhere in the picture, and its distance to the farthest corner in pixels."""
    row, column = rng.random(2)
    return (row, column), size * math.hypot(max(row, 1 - row), max(column, 1 - column))


def _rotation(protocol: Protocol, rng: np.random.Generator, size: int) -> Operator:
    angle = rng.uniform(*protocol.angle)
    if not protocol.camera:
        return Rotation(angle, (rng.uniform(0.25, 0.75), rng.uniform(0.25, 0.75)))
    centre, reach = _anywhere(rng, size)
    return Rotation(angle, centre, random_weights(rng, reach * math.radians(2 * angle)))


def _zoom(protocol: Protocol, rng: np.random.Generator, size: int) -> Operator:
    factor = rng.uniform(*protocol.factor)
    if not protocol.camera:
        return Zoom(factor)
    centre, reach = _anywhere(rng, size)
    weights, magnify = random_weights(rng, reach * (factor - 1)), rng.random() < 0.5
    return Zoom(factor, centre, weights, magnify, anchor=0.5)


def _motion(protocol: Protocol, rng: np.random.Generator, size: int) -> Operator:
    if rng.random() < protocol.line_share:
        return Convolution(line_kernel(rng.uniform(*protocol.line_length), rng.uniform(0, 180)))
    side = int(rng.uniform(*protocol.path_size)) | 1
    return Convolution(path_kernel(rng, rng.uniform(*protocol.intensity), side))


FAMILIES: dict[str, Callable[[Protocol, np.random.Generator, int], Operator]] = {
    "rotation": _rotation,
    "zoom": _zoom,
    "motion": _motion,
    "gaussian": lambda p, rng, size: Convolution(gaussian_kernel(rng.uniform(*p.sigma))),
    "defocus": lambda p, rng, size: Convolution(disc_kernel(rng.uniform(*p.radius))),
    "none": lambda p, rng, size: Convolution(torch.ones(1, 1)),
    "superresolution": lambda p, rng, size: Downsampling(4),
    "inpainting": lambda p, rng, size: Inpainting(
        torch.from_numpy(rng.random((size, size)) < KEPT)
    ),
}
"""Add an entry, and training and evaluation accept its name."""

SUBSAMPLINGS = ("superresolution", "inpainting")  # the families that are not blurs
PAPER_FAMILIES = ("rotation", "zoom", "motion", "gaussian")

BENCHMARK = Protocol()
PROTOCOLS = {
    "benchmark": BENCHMARK,
    "camera": Protocol(
        noise=(0.003, 0.03),
        sigma=(1, 4),
        intensity=(0.2, 0.9),
        path_size=(15, 45),
        angle=(2, 10),
        factor=(1.05, 1.35),
        camera=True,
    ),
    # The paper's training ranges, which leave out three of its four test settings.
    "paper": Protocol(noise=(0.005, 0.03), sigma=(0.6, 2.4), line_share=1, factor=(1.1, 1.6)),
    "wide": replace(
        BENCHMARK,
        noise=(0.003, 0.03),
        sigma=(0.6, 4),
        intensity=(0.2, 0.8),
        path_size=(41, 67),
        line_share=0.1,
        line_length=(3, 45),
        angle=(5, 32),
    ),
    # The scale model, for pictures of 32 px, and training ranges that contain it.
    "small": replace(BENCHMARK, sigma=(1, 1), path_size=(11, 11)),
    "small wide": replace(
        BENCHMARK, noise=(0.008, 0.032), sigma=(0.6, 1.3), path_size=(9, 12), intensity=(0.3, 0.7)
    ),
}

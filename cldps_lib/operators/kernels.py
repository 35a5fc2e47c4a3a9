"""Blur kernels: square, non-negative, centred, and summing to 1."""

import math

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFilter
from scipy.ndimage import gaussian_filter, gaussian_filter1d
from torch import Tensor

from cldps_lib.operators.resampling import normalised


def _offsets(size: int) -> tuple[Tensor, Tensor]:
    axis = torch.arange(size, dtype=torch.float64) - size // 2
    return axis[:, None], axis[None, :]


def gaussian_kernel(sigma: float | Tensor, size: int = 61) -> Tensor:
    """A Gaussian of std `sigma` px, as (size, size)."""
    rows, columns = _offsets(size)
    return normalised(torch.exp(-(rows**2 + columns**2) / (2 * sigma**2 + 1e-12)))


def disc_kernel(radius: float, size: int = 61) -> Tensor:
    """Defocus: a disc whose rim is one pixel soft."""
    return normalised((radius + 0.5 - torch.hypot(*_offsets(size))).clamp(0, 1))


def line_kernel(length: float, angle: float, size: int = 61) -> Tensor:
    """Steady motion over `length` px, `angle` degrees anticlockwise from the horizontal."""
    rows, columns = _offsets(size)
    cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
    along, across = columns * cos - rows * sin, columns * sin + rows * cos
    return normalised((length / 2 + 0.5 - along.abs()).clamp(0, 1) * (1 - across.abs()).clamp(0))


def _random_path(rng: np.random.Generator, diagonal: float, intensity: float) -> np.ndarray:
    """A shaky path's vertices, as complex numbers about their mean."""
    budget = 0.75 * diagonal * (rng.uniform(1e-3, 1) + rng.uniform(0, intensity**2))
    steps: list[float] = []
    while sum(steps) < budget:
        step = diagonal * (1.1 - intensity) * rng.beta(1, 30)
        if step < budget:
            steps.append(step)
    cap, flip = rng.uniform(0, intensity * math.pi), rng.beta(2, 20)
    first = rng.uniform(-cap, cap)
    flips = np.cumprod(np.where(rng.random(len(steps) - 1) < flip, -1, 1))
    sizes = rng.triangular(0, intensity * cap, cap + 0.1, len(steps) - 1)
    headings = np.append(first, math.copysign(1, first) * flips * sizes)
    vertices = np.cumsum(np.array(steps) * np.exp(1j * headings))
    return (vertices - vertices.mean()) * np.exp(1j * rng.uniform(0, math.pi))


def path_kernel(rng: np.random.Generator, intensity: float = 0.5, size: int = 61) -> Tensor:
    """Camera shake as the papers simulate it: a random path, drawn at twice the size and shrunk.

    `intensity`, in [0, 1], makes the path longer and more crooked.
    """
    diagonal = 2 * math.sqrt(2) * size
    path = _random_path(rng, diagonal, intensity) + complex(size, size)
    canvas = Image.new("L", (2 * size, 2 * size))
    points = [(point.real, point.imag) for point in path]
    ImageDraw.Draw(canvas).line(points, fill=255, width=max(1, int(diagonal / 150)))
    canvas = canvas.filter(ImageFilter.GaussianBlur(int(diagonal / 100)))
    kernel = np.array(canvas.resize((size, size), Image.Resampling.LANCZOS), dtype=np.float64)
    return normalised(torch.from_numpy(kernel))


def sway(rng: np.random.Generator, axes: int, straight: bool = False) -> np.ndarray:
    """A hand's smooth path (axes, 600) about 0. It spans 1 along its longest axis."""
    impulses = rng.normal(size=(axes, 1200))
    push = gaussian_filter1d(impulses, 600 * 10 ** rng.uniform(-1.4, -0.6))[:, 300:900]
    velocity = push / push.std() + rng.normal(size=(axes, 1)) * rng.uniform(0, 1.5)
    if straight:
        velocity = rng.normal(size=(axes, 1)) * np.exp(rng.uniform(0, 0.7) * push[:1] / push.std())
    path = velocity.cumsum(1)
    return (path - path.mean(1, keepdims=True)) / np.ptp(path, axis=1).max()


def traced(path: np.ndarray, size: int, width: float) -> Tensor:
    """The kernel of a path (2, views), which is shrunk if it must be. Its line has std `width`."""
    path = path * min(1, (size // 2 - 2) / np.abs(path).max())
    rows, columns = (1 - np.abs(path[..., None] + size // 2 - np.arange(size))).clip(min=0)
    return normalised(torch.from_numpy(gaussian_filter(rows.T @ columns, width)))


def shake_kernel(
    rng: np.random.Generator, extent: float, size: int = 61, straight: bool = False
) -> Tensor:
    """A hand's shake: a smooth path `extent` px across, brighter where it lingers."""
    return traced(extent * sway(rng, 2, straight), size, rng.uniform(0.3, 1.3))

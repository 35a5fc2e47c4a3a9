"""Sharp training scenes: photos, with the lamps, print and patterns that a small folder lacks."""

import string

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from cldps_lib.datasets.photos import Photos
from cldps_lib.nn import dihedral, recolour, resize
from cldps_lib.operators import Convolution, disc_kernel
from cldps_lib.operators.protocols import Range

LETTERS = list(3 * string.ascii_lowercase + string.ascii_uppercase + string.digits + 20 * " ")


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def smooth_noise(rng: np.random.Generator, channels: int, size: int, knots: int) -> Tensor:
    """Random fields (channels, size, size) of about unit variance, with so many bumps a side."""
    values = rng.standard_normal((1, channels, knots, knots), dtype=np.float32)
    return resize(torch.from_numpy(values), (size, size))[0]


def _colour(rng: np.random.Generator, low: float, high: float) -> Tensor:
    return torch.from_numpy(rng.uniform(low, high, (3, 1, 1))).float()


def _lines(rng: np.random.Generator, size: int) -> Tensor:
    """The ink (1, size, size) of lines of random letters."""
    page, height = Image.new("L", (size, size)), round(log_uniform(rng, 9, 48))
    font, pen = ImageFont.load_default(height), ImageDraw.Draw(page)
    for top in range(-int(rng.integers(height)), size, round(height * rng.uniform(1.1, 2))):
        line = "".join(rng.choice(LETTERS, 2 * size // height + 2))
        pen.text((rng.uniform(-height, height), top), line, 255, font)
    page = page.rotate(rng.normal(0, 6) * (rng.random() < 0.5), Image.Resampling.BICUBIC)
    return torch.from_numpy(np.array(page))[None] / 255


def _stripes(rng: np.random.Generator, size: int) -> Tensor:
    """The ink of stripes, or of the checks where two sets of them cross."""
    places, ink = torch.arange(size).float(), torch.ones(1, size, size)
    for _ in range(rng.integers(1, 3)):
        down, across = rng.normal(size=2) * log_uniform(rng, 0.1, 0.7)
        wave = torch.sin(down * places[:, None] + across * places) + rng.uniform(-0.5, 0.9)
        ink = ink * (wave / np.hypot(down, across) + 0.5).clamp(0, 1)
    return ink


def _printed(x: Tensor, rng: np.random.Generator) -> Tensor:
    """A page, or a sign within the photo."""
    size = x.shape[-1]
    ink = _lines(rng, size) if rng.random() < 0.75 else _stripes(rng, size)
    paper, dark = _colour(rng, 0.9, 1) * min(rng.uniform(0.55, 1.2), 1), _colour(rng, 0, 0.3)
    page = torch.lerp(*((paper, dark) if rng.random() < 0.8 else (dark, paper)), ink)
    if rng.random() < 0.5:
        return page
    return x.lerp(page, (30 * smooth_noise(rng, 1, size, 3)).clamp(0, 1))


def _lamps(rng: np.random.Generator, size: int) -> Tensor:
    """Points of light, alone or in rows, some of them far whiter than white."""
    groups, each = round(log_uniform(rng, 1, 25)), int(rng.choice([1, 1, 3, 8]))
    spacing = rng.normal(0, log_uniform(rng, 3, 15), (2, groups, 1)) * np.arange(each)
    places = (rng.uniform(0, size, (2, groups, 1)) + spacing).reshape(2, -1, 1)
    radii = rng.lognormal(rng.uniform(-0.3, 0.8), 0.5, groups).repeat(each)[:, None]
    rows, columns = np.exp(-(((np.arange(size) - places) / radii) ** 2).clip(max=30))
    power = log_uniform(rng, 1.5, 14) * rng.lognormal(0, 0.5, groups * each)
    tints = rng.uniform(0.3, 1, (3, groups)).repeat(each, 1) * power
    return torch.from_numpy((tints[:, None] * rows.T) @ columns).float()


def _at_night(x: Tensor, rng: np.random.Generator) -> Tensor:
    """Darkened, with lamps, glints and lit signs."""
    size, dark = x.shape[-1], F.relu(x ** rng.uniform(1.2, 3.5) - rng.uniform(-0.02, 0.05))
    night = dark * log_uniform(rng, 0.25, 3)
    if rng.random() < 0.5:  # its own brightest details shine
        level = dark[:, ::4, ::4].quantile(1 - log_uniform(rng, 0.003, 0.1))
        night += F.relu(dark - level) / (dark.max() - level + 0.03) * log_uniform(rng, 1, 10)
    if rng.random() < 0.25:
        sign = (30 * (smooth_noise(rng, 1, size, 4) - 0.8)).clamp(0, 1) * _lines(rng, size)
        night += sign * _colour(rng, 0.4, 1) * log_uniform(rng, 1, 6)
    return night + _lamps(rng, size) if rng.random() < 0.75 else night


def with_soft_background(x: Tensor, rng: np.random.Generator) -> Tensor:
    """A scene (1, C, size, size) whose middle alone is in focus, as in a portrait."""
    size = x.shape[-1]
    rows, columns = torch.linspace(-1, 1, size) - torch.from_numpy(rng.normal(0, 0.15, (2, 1)))
    far = torch.hypot(rows[:, None], columns).float() + 0.12 * smooth_noise(rng, 1, size, 5)
    soft = ((far - rng.uniform(0.35, 0.85)) * log_uniform(rng, 2, 50)).clamp(0, 1)
    return x.lerp(Convolution(disc_kernel(log_uniform(rng, 1, 9), 21))(x), soft)


def any_scene(photos: Photos, size: int, rng: np.random.Generator, shrink: Range) -> Tensor:
    """A scene (1, 3, size, size), in which values above 1 are more light than the sensor holds."""
    x, kind = dihedral(photos.crop(size, rng, shrink), rng.integers(8)), rng.random()
    x = recolour(x.contiguous(), rng) if rng.random() < 0.5 else x
    if kind < 0.11:
        x = _printed(x, rng)
    elif kind < 0.33:
        x = _at_night(x, rng)
    elif kind < 0.5:
        x = x * rng.uniform(1, 1.25) + rng.uniform(0, 6) * F.relu(x - 0.92)
    return x[None]

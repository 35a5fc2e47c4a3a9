"""A picture along its streaks, where rotation and zoom are plain convolutions.

The lines are circles for rotation, and rays in log radius for zoom.
"""

import math
from itertools import product
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from cldps_lib.diffusion import Noise
from cldps_lib.nn import alike, power, uploaded_once
from cldps_lib.operators import PolarBlur, fft_size
from cldps_lib.operators.polar import Point, farthest

# A sharp picture's spectrum along a line: its slope, and the least share that any blur passes.
SHAPES = torch.tensor(list(product((-0.3, 0, 0.3, 0.6), (1e-3, 1e-2))))


class Lines:
    """Lines about `centre`, `spacing` px apart, in pictures the size of `like`."""

    def __init__(self, like: Tensor, zoom: bool, centre: Point, spacing: float = 1) -> None:
        height, width = like.shape[-2:]
        row, column = centre[0] * (height - 1), centre[1] * (width - 1)
        self.zoom, self.far = zoom, farthest((row, column), (height, width))
        (count,) = fft_size(math.ceil((2.6 if zoom else 4.5) * self.far / spacing**0.5) + 4)
        self.step, along = (
            (3.2 if zoom else 2 * math.pi) / count,
            torch.arange(count, **alike(like)),
        )
        if zoom:
            self.radii = self.far * torch.exp(-self.step * along).flip(0)
            rays = int(2.5 * self.far / spacing) + 2
            turns = torch.linspace(0, 2 * math.pi, rays, **alike(like))[:, None]
        else:
            self.radii = torch.arange(self.far / 16, self.far, spacing, **alike(like))[:, None]
            turns = self.step * along
        across = (column + self.radii * turns.cos()) / (width - 1) * 2 - 1
        down = (row + self.radii * turns.sin()) / (height - 1) * 2 - 1
        self.grid = torch.stack([across, down], -1)[None]
        self.inside = (((1 - self.grid[0].abs()) * 6).clamp(0, 1).prod(-1) * math.pi / 2).sin()
        burnt = F.avg_pool2d(
            (like.amin(1, keepdim=True) > 0.95).to(like), 9, 1, 4
        )  # it looks sharp
        burnt = F.grid_sample((3 * burnt).clamp(max=1), self.grid, align_corners=True)[0, 0]
        self.inside *= 1 - burnt
        if zoom:
            self.inside = self.inside * (along * self.step / 0.5).clamp(max=1)
        self.waves = (
            torch.arange(1, count // 2 + 1, **alike(like)) * 2 * math.pi / count / self.step
        )

    def slopes(self, x: Tensor, mode: str = "bilinear") -> Tensor:
        """Differences (C, lines, samples) along the lines of x (1, C, H, W), 0 outside it."""
        lines = F.grid_sample(x, self.grid, mode, align_corners=True)[0]
        return (lines - lines.roll(1, -1)) * self.inside

    def spectra(self, x: Tensor) -> Tensor:
        return torch.fft.rfft(self.slopes(x))[..., 1:]

    def otf_power(self, *blurs: PolarBlur) -> Tensor:
        """The share of power (blurs, waves) that each blur leaves at each of the `waves`."""
        views = pad_sequence(
            [torch.stack([b.positions(), b.weights.double()], 1) for b in blurs], True
        )
        positions, weights = views.to(self.waves).unbind(2)
        phases = self.waves[:, None] * positions[:, None]
        return sum(
            (part @ weights[..., None])[..., 0] ** 2 for part in (phases.cos(), phases.sin())
        )  # type: ignore[return-value]


def right_way_round(lines: Lines, y: Tensor, blur: PolarBlur) -> bool:
    """Whether undoing a lopsided blur leaves fewer edges than undoing its mirror image does.

    The two have one power spectrum, but the wrong one smears each edge into a trail.
    """
    slopes = F.avg_pool2d(lines.slopes(y, "bicubic"), (2, 1))
    count = slopes.shape[-1]
    waves = torch.arange(count + 1) * math.pi / count / lines.step
    otf = (1j * waves[:, None] * blur.positions()).exp() @ blur.weights.to(torch.cdouble)
    gain = otf / (power(otf) + 0.01 * (1 + (waves / 30) ** 2) ** 2)
    spectra = torch.fft.rfft(slopes, 2 * count)
    gains = torch.stack([gain.conj(), gain]).to(spectra)[:, None, None]
    edges = torch.fft.irfft(spectra * gains)[..., :count].square().mean(1)
    inside = F.avg_pool2d(lines.inside[None], (2, 1))
    return bool(((edges + edges.mean()).log() * inside).sum((1, 2)).diff() > 0)


class Spectrum:
    """The power along the lines of a picture, and that of its noise, in bands of radius."""

    def __init__(self, lines: Lines, y: Tensor, noise: float) -> None:
        y = y.mean(1, keepdim=True)
        white = Noise([0]).like(y) * noise / 3**0.5
        slopes, self.lines = lines.slopes(torch.cat([y, white], 1), "bicubic"), lines
        if lines.zoom:
            outer = (((lines.radii / lines.far).log() + 1.6) / 0.6).clamp(0, 1)
            bands = ((1 - outer, 0.2), (outer, 0.6))
            parts: list[Any] = [(slopes * w, lines.inside * w, lines.far * r) for w, r in bands]
        else:
            radii = (band.mean() for band in lines.radii.chunk(6))
            parts = list(zip(slopes.chunk(6, 1), lines.inside.chunk(6), radii, strict=True))
        powers, weights = [], []
        for part, seen, radius in parts:
            band = power(torch.fft.rfft(F.avg_pool2d(part, (2, 1), ceil_mode=True)))[..., 1:]
            loudness = band[0].sum(1, keepdim=True)  # no one line may drown the rest
            band = (band / (loudness + loudness.mean() + 1e-12)).mean(1)
            band[1] = F.avg_pool1d(band[1:], 21, 1, 10, count_include_pad=False)[0]
            powers.append(band + 1e-12)
            weights.append(seen.sum() * radius * (lines.waves < 2 * radius) * (lines.waves > 3))
        self.power, self.noise_power = torch.stack(powers, 1)
        self.weights = torch.stack(weights) / (torch.stack(weights).sum() + 1e-9)

    def evidence(self, blurs: list[PolarBlur]) -> Tensor:
        """Whittle's log-likelihood of each, with the picture's spectrum that suits it best."""
        waves = self.lines.waves
        otf_power = self.lines.otf_power(*blurs)
        otf_power = F.avg_pool1d(otf_power, 3, 1, 1, count_include_pad=False)
        slopes, slack = uploaded_once(SHAPES, waves).T[..., None, None]
        shape = (otf_power[:, None, None] + slack) * (waves / 30) ** slopes
        level = self.power.mean(1, keepdim=True) / shape.mean(-1, keepdim=True)
        for _ in range(4):
            trust = self.weights * shape / (level * shape + self.noise_power) ** 2
            excess, total = (
                (trust * z).sum(-1, True) for z in (self.power - self.noise_power, shape)
            )
            level = (excess / (total + 1e-30)).clamp(min=1e-9)
        variance = level * shape + self.noise_power
        return -(self.weights * (variance.log() + self.power / variance)).sum((-2, -1)).amin(1)

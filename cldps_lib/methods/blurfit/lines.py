"""A picture along its streaks, where rotation and zoom are plain convolutions.

The lines are circles for rotation, and rays in log radius for zoom.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from cldps_lib.operators.convolution import fft_size
from cldps_lib.operators.polar import Point, farthest
from cldps_lib.operators.sweeps import Sweep


class Lines:
    """Lines about `centre`, `spacing` px apart, in pictures the size of `like`."""

    def __init__(self, like: Tensor, zoom: bool, centre: Point, spacing: float = 1) -> None:
        height, width = like.shape[-2:]
        row, column = centre[0] * (height - 1), centre[1] * (width - 1)
        self.zoom, self.far = zoom, farthest((row, column), (height, width))
        (count,) = fft_size(math.ceil((2.6 if zoom else 4.5) * self.far / spacing**0.5) + 4)
        self.step, along = (3.2 if zoom else 2 * math.pi) / count, torch.arange(count).to(like)
        if zoom:
            self.radii = self.far * torch.exp(-self.step * along).flip(0)
            turns = torch.linspace(0, 2 * math.pi, int(2.5 * self.far / spacing) + 2).to(like)[
                :, None
            ]
        else:
            self.radii = torch.arange(self.far / 16, self.far, spacing).to(like)[:, None]
            turns = self.step * along
        across = (column + self.radii * turns.cos()) / (width - 1) * 2 - 1
        down = (row + self.radii * turns.sin()) / (height - 1) * 2 - 1
        self.grid = torch.stack([across, down], -1)[None]
        self.inside = (((1 - self.grid[0].abs()) * 6).clamp(0, 1).prod(-1) * math.pi / 2).sin()
        burnt = F.avg_pool2d(
            (like.amin(1, keepdim=True) > 0.95).to(like), 9, 1, 4
        )  # clipping sharpens
        self.inside *= (
            1 - F.grid_sample((3 * burnt).clamp(max=1), self.grid, align_corners=True)[0, 0]
        )
        if zoom:
            self.inside = self.inside * (along * self.step / 0.5).clamp(max=1)
        self.waves = torch.arange(1, count // 2 + 1).to(like) * 2 * math.pi / count / self.step

    def slopes(self, x: Tensor, mode: str = "bilinear") -> Tensor:
        """Differences (C, lines, samples) along the lines of x (1, C, H, W), 0 outside it."""
        lines = F.grid_sample(x, self.grid, mode, align_corners=True)[0]
        return (lines - lines.roll(1, -1)) * self.inside

    def spectra(self, x: Tensor) -> Tensor:
        return torch.fft.rfft(self.slopes(x))[..., 1:]

    def passed(self, sweep: Sweep) -> Tensor:
        """The share of power that a sweep leaves at each of the `waves`."""
        phases, exposure = (
            self.waves[:, None] * sweep.positions().to(self.waves),
            sweep.exposure.to(self.waves),
        )
        return (phases.cos() @ exposure) ** 2 + (phases.sin() @ exposure) ** 2


class Spectrum:
    """The power along the lines of a picture, and that of its noise, in bands of radius."""

    def __init__(self, lines: Lines, y: Tensor, noise: float) -> None:
        y = y.mean(1, keepdim=True)
        hiss = (
            torch.randn(y.shape, generator=torch.Generator().manual_seed(0)).to(y) * noise / 3**0.5
        )
        slopes, self.lines = lines.slopes(torch.cat([y, hiss], 1), "bicubic"), lines
        if lines.zoom:
            outer = (((lines.radii / lines.far).log() + 1.6) / 0.6).clamp(0, 1)
            parts = [
                (slopes * w, lines.inside * w, lines.far * r)
                for w, r in ((1 - outer, 0.2), (outer, 0.6))
            ]
        else:
            radii = (band.mean().item() for band in lines.radii.chunk(6))
            parts = list(zip(slopes.chunk(6, 1), lines.inside.chunk(6), radii, strict=True))
        powers, weights = [], []
        for part, seen, radius in parts:
            power = (
                torch.fft.rfft(F.avg_pool2d(part, (2, 1), ceil_mode=True)).abs().square()[..., 1:]
            )
            loudness = power[0].sum(1, keepdim=True)  # no one line may drown the rest
            power = (power / (loudness + loudness.mean() + 1e-12)).mean(1)
            power[1] = F.avg_pool1d(power[1:], 21, 1, 10, count_include_pad=False)[0]
            powers.append(power + 1e-12)
            weights.append(seen.sum() * radius * (lines.waves < 2 * radius) * (lines.waves > 3))
        self.power, self.hiss = torch.stack(powers, 1)
        self.weights = torch.stack(weights) / (torch.stack(weights).sum() + 1e-9)

    def evidence(self, sweeps: list[Sweep]) -> Tensor:
        """Whittle's log-likelihood of each, with the picture's spectrum that suits it best."""
        waves = self.lines.waves
        passed = torch.stack([self.lines.passed(sweep) for sweep in sweeps])
        passed = F.avg_pool1d(passed, 3, 1, 1, count_include_pad=False)
        slopes, slack = torch.cartesian_prod(
            waves.new_tensor([-0.3, 0, 0.3, 0.6]), waves.new_tensor([1e-3, 1e-2])
        ).T[..., None, None]
        shape = (passed[:, None, None] + slack) * (waves / 30) ** slopes
        level = self.power.mean(1, keepdim=True) / shape.mean(-1, keepdim=True)
        for _ in range(4):
            trust = self.weights * shape / (level * shape + self.hiss) ** 2
            level = (trust * (self.power - self.hiss)).sum(-1, keepdim=True) / (
                (trust * shape).sum(-1, keepdim=True) + 1e-30
            )
            level = level.clamp(min=1e-9)
        variance = level * shape + self.hiss
        return -(self.weights * (variance.log() + self.power / variance)).sum((-2, -1)).amin(1)

"""Rotation and zoom blur: weighted sums of resampled views (CL-DPS, eq. 52 and 53).

Both are linear in the picture. They are not convolutions, because the streak at a pixel depends
on where it is. `weights` holds one weight for each of the evenly spaced views, and `centre` is
(row, column) as fractions of the picture, from its first pixel to its last.
"""

import math
from abc import abstractmethod
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor

from cldps_lib.errors import InputError
from cldps_lib.nn import alike, reflect, uploaded_once
from cldps_lib.operators.base import Operator


def bell(start: float, views: int = 21) -> Tensor:
    """Gaussian weights from `start` to 3 standard deviations: −3 for rotation and 0 for zoom."""
    return torch.softmax(-(torch.linspace(start, 3, views, dtype=torch.float64) ** 2) / 2, 0)


def _pair(values: tuple[float, float] | Tensor, x: Tensor) -> Tensor:
    """Two numbers as a tensor like x, which is made on its device."""
    if isinstance(values, Tensor):
        return uploaded_once(values, x)
    return torch.stack([x.new_full((), float(value)) for value in values])


class PolarBlur(Operator):
    """What rotation and zoom share: each is a convolution along one polar axis."""

    centre: tuple[float, float] | Tensor
    weights: Tensor

    @abstractmethod
    def positions(self) -> Tensor:
        """How far along that axis each view looks: in radians, or in log radius."""

    def spread(self) -> float:
        """The std of those positions."""
        positions = self.positions()
        return (self.weights @ (positions - self.weights @ positions) ** 2).sqrt().item()

    def centre_fractions(self) -> tuple[float, float]:
        return float(self.centre[0]), float(self.centre[1])

    def centre_pixel(self, shape: tuple[int, int]) -> tuple[float, float]:
        row, column = self.centre_fractions()
        return row * (shape[0] - 1), column * (shape[1] - 1)

    def _steps(self) -> Tensor:
        return torch.linspace(0, 1, len(self.weights), dtype=torch.float64)


@dataclass(frozen=True, eq=False)
class Rotation(PolarBlur):
    """Views from −`angle` to +`angle` degrees about `centre`, bilinear, with reflected borders."""

    angle: float | Tensor
    centre: tuple[float, float] | Tensor = (0.5, 0.5)
    weights: Tensor = field(default_factory=lambda: bell(-3), repr=False)

    def positions(self) -> Tensor:
        return (2 * self._steps() - 1) * math.radians(self.angle)

    def __call__(self, x: Tensor) -> Tensor:
        batch, channels, height, width = x.shape
        # Points are (column, row), as grid_sample wants them, which maps each axis to [−1, 1].
        half = _pair((width - 1, height - 1), x).clamp(min=1) / 2
        centre = 2 * _pair(self.centre, x).flip(0) - 1
        columns, rows = (torch.arange(side, **alike(x)) for side in (width, height))
        pixels = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1)
        outward = pixels / half - 1 - centre
        sideways = (outward * half).flip(-1) * _pair((-1, 1), x) / half

        angles = torch.linspace(-1, 1, len(self.weights), **alike(x)) * self.angle * math.pi / 180
        stack = x.reshape(1, batch * channels, height, width)
        total = torch.zeros_like(stack)
        for weight, angle in zip(uploaded_once(self.weights, x), angles, strict=True):
            grid = (centre + outward * angle.cos()).addcmul(sideways, angle.sin())
            view = F.grid_sample(stack, grid[None], padding_mode="reflection", align_corners=True)
            total = total.addcmul(view, weight)
        return total.view(x.shape)


def _rescale_rows(rows: Tensor, scale: Tensor, centre: float | Tensor) -> Tensor:
    """Row u becomes the mean of `rows` (N, M) over a box at c + scale·(u − c).

    The box is `scale` rows wide but never less than one, which is linear interpolation.
    """
    size = len(rows)
    centre = centre * (size - 1)
    width = scale.clamp(min=1)
    middle = centre + scale * (torch.arange(size, **alike(rows)) - centre)
    start = middle[:, None] + (1 - width) / 2
    taps = start.detach().floor() + torch.arange(math.ceil(width.item()) + 1, **alike(rows))
    overlap = (torch.minimum(taps + 1, start + width) - torch.maximum(taps, start)).clamp(min=0)
    index = reflect(taps.long(), size)
    return F.embedding_bag(index, rows, per_sample_weights=overlap / width, mode="sum")


@dataclass(frozen=True, eq=False)
class Zoom(PolarBlur):
    """Views at scales from 1 to `factor` about `centre`, with reflected borders.

    A dot at radius r smears over [r / factor, r], or over [r, r·factor] if `magnify`. With an
    `anchor`, the sharp picture is the view that far along: 0.5 is the middle one.
    """

    factor: float | Tensor
    centre: tuple[float, float] | Tensor = (0.5, 0.5)
    weights: Tensor = field(default_factory=lambda: bell(0), repr=False)
    magnify: bool = False
    anchor: float = 0.0

    def __post_init__(self) -> None:
        if not self.factor >= 1:
            raise InputError(f"A zoom factor is at least 1, not {self.factor}. See `magnify`.")

    def _scales(self) -> Tensor:
        scales = (1 + self._steps() * (self.factor - 1)) / (1 + self.anchor * (self.factor - 1))
        return 1 / scales if self.magnify else scales

    def positions(self) -> Tensor:
        return self._scales().detach().log()

    def __call__(self, x: Tensor) -> Tensor:
        batch, channels, height, width = x.shape
        rows = x.permute(2, 0, 1, 3).reshape(height, -1).contiguous()
        total = x.new_zeros(width, height * batch * channels)
        scales = self._scales().to(x.dtype)  # on the host, which needs them to count the taps
        for weight, step in zip(uploaded_once(self.weights, x), scales, strict=True):
            columns = _rescale_rows(rows, step, self.centre[0]).view(-1, width).T.contiguous()
            total = total.addcmul(_rescale_rows(columns, step, self.centre[1]), weight)
        return total.view(width, height, batch, channels).permute(2, 3, 1, 0).contiguous()

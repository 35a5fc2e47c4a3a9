"""A frame as a grid of overlapping cells, within each of which a blur is one kernel."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from cldps_lib.nn import overlap_add, reflect
from cldps_lib.operators.fourier import fft_size
from cldps_lib.operators.polar import Shape


def grid_of(shape: Sequence[int], cell: float) -> Shape:
    """How many rows and columns of cells of about `cell` px a frame has."""
    return max(round(shape[0] / cell), 1), max(round(shape[1] / cell), 1)


class Cells:
    """Cuts a frame of `shape` into patches (…, rows, columns, ·, ·), and joins them again.

    A patch is a cell with at least `room` px all round. `weights` cross-fade the cells, and add up
    to 1 at each pixel of the frame.
    """

    def __init__(self, shape: Shape, grid: Shape, room: int, like: Tensor) -> None:
        self.shape, self.grid = shape, grid
        self.hops = [math.ceil(side / count) for side, count in zip(shape, grid, strict=True)]
        self.size = fft_size(*(hop + hop // 2 + 2 * room for hop in self.hops))
        self.leads = [(size - hop) // 2 for size, hop in zip(self.size, self.hops, strict=True)]
        rows, columns = (self._shares(axis).to(like) for axis in (0, 1))
        self.weights = rows[:, None, :, None] * columns[:, None]

    def _shares(self, axis: int) -> Tensor:
        hop, count, fade = self.hops[axis], self.grid[axis], max(self.hops[axis] // 4 * 2, 1)
        at, first = torch.arange(self.size[axis]) - self.leads[axis], torch.arange(count)[:, None]
        rising, falling = (((z + 0.5) / fade + 0.5).clamp(0, 1) for z in (at, hop - 1 - at))
        inside = (first * hop + at >= 0) & (first * hop + at < self.shape[axis])
        return rising.where(first > 0, 1) * falling.where(first < count - 1, 1) * inside

    def places(self) -> Tensor:
        """The cells' middles (rows·columns, 2), in px from the frame's middle."""
        axes = zip(self.grid, self.hops, self.shape, strict=True)
        return torch.cartesian_prod(*((torch.arange(n) + 0.5) * h - s / 2 for n, h, s in axes))

    def _indices(self, axis: int, margin: int, like: Tensor) -> Tensor:
        """Those of a scene with this margin, mirrored, for every pixel that a patch covers."""
        length = (self.grid[axis] - 1) * self.hops[axis] + self.size[axis]
        at = torch.arange(length, device=like.device) - self.leads[axis] + margin
        return reflect(at, self.shape[axis] + 2 * margin)

    def cut(self, x: Tensor, margin: int = 0) -> Tensor:
        """The patches of a frame, or of a scene with a margin."""
        x = x.index_select(-2, self._indices(0, margin, x))[..., self._indices(1, margin, x)]
        return x.unfold(-2, self.size[0], self.hops[0]).unfold(-2, self.size[1], self.hops[1])

    def _added(self, patches: Tensor) -> Tensor:
        strips = overlap_add(patches[..., None].transpose(-4, -3), self.hops[1])
        return overlap_add(strips[..., 0], self.hops[0])

    def join(self, patches: Tensor) -> Tensor:
        """The sum of patches within the frame."""
        (top, left), (height, width) = self.leads, self.shape
        return self._added(patches)[..., top : top + height, left : left + width]

    def scatter(self, patches: Tensor, margin: int) -> Tensor:
        """The adjoint of `cut`."""
        x = self._added(patches)
        for axis in (0, 1):
            shape = list(x.shape)
            shape[axis - 2] = self.shape[axis] + 2 * margin
            x = x.new_zeros(shape).index_add_(axis - 2, self._indices(axis, margin, x), x)
        return x


def regridded(maps: Tensor, grid: Shape) -> Tensor:
    """Values (B, C, ·, ·) of one grid's cells, at those of another."""
    return F.interpolate(maps, grid, mode="bilinear", antialias=True)

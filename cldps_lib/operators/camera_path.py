"""A camera that turns about three axes while its shutter is open.

Whyte et al., "Non-uniform Deblurring for Shaken Images", DOI 10.1007/s11263-011-0502-7. Pitch and
yaw shift the picture, and roll turns it about its middle.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cldps_lib.nn import alike
from cldps_lib.operators.base import Operator
from cldps_lib.operators.cells import Cells, grid_of
from cldps_lib.operators.field import Field
from cldps_lib.operators.kernels import sway
from cldps_lib.operators.polar import Shape
from cldps_lib.operators.resampling import Splat, tangents


@dataclass(frozen=True, eq=False, repr=False)
class CameraPath(Operator):
    """The mean of views, with reflected borders. `field` is the same blur, and far faster."""

    shifts: Tensor  # (views, 2), px down and across
    rolls: Tensor  # (views,), radians anticlockwise; small ones
    weights: Tensor  # (views,), which sum to 1

    def points(self, places: Tensor) -> Tensor:
        """Where the views (places, views, 2) move each place, which is in px from the middle."""
        return self.shifts + self.rolls[:, None] * tangents(places.to(self.shifts))[:, None]

    def __call__(self, x: Tensor) -> Tensor:
        sides = x.new_tensor(x.shape[2:])
        places = torch.cartesian_prod(
            *(torch.arange(n, **alike(x)) + (1 - n) / 2 for n in x.shape[2:])
        )
        y, turned = torch.zeros_like(x), tangents(places)
        for shift, roll, weight in zip(self.shifts.to(x), self.rolls, self.weights, strict=True):
            grid = (2 * (places - shift - roll * turned) / (sides - 1).clamp(min=1)).flip(1)
            grid = grid.view(1, *x.shape[2:], 2).expand(len(x), -1, -1, -1)
            y = y + weight * F.grid_sample(x, grid, "bilinear", "reflection", align_corners=True)
        return y

    def scaled(self, factor: float) -> CameraPath:
        """For the picture magnified by `factor`."""
        return replace(self, shifts=factor * self.shifts)

    def field(self, shape: Shape, cells: int = 10) -> Field:
        """For a frame of this shape, with about so many cells to a side."""
        grid = grid_of(shape, math.sqrt(shape[0] * shape[1]) / cells)
        points = self.points(Cells(shape, grid, 0, self.shifts).places())
        return Field(Splat(points)(self.weights).unflatten(0, grid))

    def draw(self, shape: Shape = (256, 256)) -> Tensor:
        return self.field(shape, 7).draw()


def shaky_path(rng: np.random.Generator, extent: float, roll: float) -> CameraPath:
    """A hand's shake, `extent` px across, that also rolls through `roll` degrees."""
    views = np.linspace(0, 599, min(max(round(2.5 * extent + 25 * roll), 20), 600)).astype(int)
    shifts, rolls = (torch.from_numpy(sway(rng, axes)[:, views]).float() for axes in (2, 1))
    weights = torch.full((len(views),), 1 / len(views))
    return CameraPath(extent * shifts.T, math.radians(roll) * rolls[0], weights)

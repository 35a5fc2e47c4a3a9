"""Blur that varies across the picture: a grid of kernels, with a weight for each at each pixel.

Hirsch et al., "Efficient Filter Flow for Space-Variant Multiframe Blind Deconvolution",
DOI 10.1109/CVPR.2010.5540158. A camera's path fills the grid, or a streak and a disc in each cell.
"""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from cldps_lib.errors import InputError
from cldps_lib.nn import alike
from cldps_lib.operators.base import Operator
from cldps_lib.operators.cells import Cells
from cldps_lib.operators.fourier import convolve, fft_size, to_otf
from cldps_lib.operators.polar import Shape
from cldps_lib.operators.resampling import Splat, normalised, tangents


@dataclass(frozen=True, eq=False, repr=False)
class Field(Operator):
    """y = Σ wᵢ·(kᵢ ∗ x), with reflected borders. Each weight wᵢ is 1 in the middle of a cell.

    `kernels` is (rows, columns, n, n) with n odd, for a grid that spans the frame. With a batch
    axis before those, each picture has its own.

    >>> left, right = torch.eye(3)[1].outer(torch.eye(3)[1]), torch.full((3, 3), 1 / 9)
    >>> y = Field(torch.stack([left, right])[None])(torch.eye(32)[None, None])
    >>> round(y[0, 0, 4, 4].item(), 2), round(y[0, 0, 28, 28].item(), 2)
    (1.0, 0.33)
    """

    kernels: Tensor

    def __post_init__(self) -> None:
        shape = tuple(self.kernels.shape)
        if len(shape) not in (4, 5) or shape[-2] != shape[-1] or shape[-1] % 2 == 0:
            raise InputError(f"A field's kernels are (rows, columns, n, n), n odd, not {shape}.")

    @property
    def reach(self) -> int:
        return self.kernels.shape[-1] // 2

    def spectra(self, shape: Shape, like: Tensor) -> tuple[Cells, Tensor]:
        """Its cells in a frame of this shape, and their OTFs (B, 1, rows, columns, ·, ·)."""
        rows, columns = self.kernels.shape[-4:-2]
        cells = Cells(shape, (rows, columns), self.reach, like)
        otf = to_otf(self.kernels.to(like).flatten(0, -3), cells.size)
        return cells, otf.view(-1, 1, rows, columns, *otf.shape[2:])

    def __call__(self, x: Tensor) -> Tensor:
        cells, otf = self.spectra((x.shape[-2], x.shape[-1]), x)
        return cells.join(convolve(cells.cut(x), otf, cells.size) * cells.weights)

    def blurred(self, shape: Shape) -> Tensor:
        """A map (1, 1, H, W) that is 0 in the cells that it leaves sharp, and fades in to 1."""
        soft = self.kernels[None, None, :, :, self.reach, self.reach] < 0.999
        fine = F.interpolate(soft.to(self.kernels), scale_factor=4)
        fade = 2 * F.avg_pool2d(fine, 3, 1, 1, count_include_pad=False) - 1
        return F.interpolate(fade, shape, mode="bilinear").clamp(0, 1)

    def draw(self, shape: Shape = (256, 256)) -> Tensor:
        """The streaks or discs of up to 12 cells a side, each where it acts, with its peak at 1."""
        step = math.ceil(max(self.kernels.shape[:2]) / 12)
        shown = self.kernels[(step - 1) // 2 :: step, (step - 1) // 2 :: step]
        shown = F.pad(shown / shown.amax((2, 3), keepdim=True), [max(8 - self.reach, 1)] * 4)
        return shown.clamp(min=0).transpose(1, 2).flatten(2).flatten(0, 1)


def streaks_and_discs(streaks: Tensor, radii: Tensor, course: Tensor | None = None) -> Field:
    """A field of motions (rows, columns, 2), in px down and across, and of defocus radii in px.

    `course` (views, 2) has each view's place along its streak and beside it, as shares of the
    streak's length. Without one, the motion is straight and steady.
    """
    if course is None:
        views = math.ceil(1.5 * streaks.norm(dim=-1).max()) + 1
        course = F.pad((torch.arange(views, **alike(streaks))[:, None] + 0.5) / views - 0.5, (0, 1))
    along, radii = streaks[..., None, :], radii.flatten()[:, None, None]
    points = (course[..., :1] * along + course[..., 1:] * tangents(along)).flatten(0, -3)
    n = 2 * math.ceil((points.abs().amax((1, 2)) + radii.flatten()).max() + 1) + 1
    axis, size = torch.arange(n, **alike(radii)) - n // 2, fft_size(n, n)
    discs = (radii.clamp(min=0.5) + 0.5 - torch.hypot(axis[:, None], axis)).clamp(0, 1)
    lines = Splat(points, n)(course.new_ones(course.shape[-2]))
    kernels = convolve(lines, to_otf(discs, size)[:, 0], size)[:, :n, :n]
    return Field(normalised(kernels).unflatten(0, streaks.shape[:-1]))

"""Blurs planned for one size of picture, so that they and their adjoints are fast.

A plan maps a scene to the frame that was photographed. The scene has a margin all round, whose
light a real photo holds, and is mirrored beyond that.
"""

import math
from abc import abstractmethod

import torch
import torch.nn.functional as F
from torch import Tensor

from cldps_lib.nn import pad_reflect, power, reflect
from cldps_lib.operators.base import Operator
from cldps_lib.operators.camera_path import CameraPath
from cldps_lib.operators.convolution import Convolution
from cldps_lib.operators.field import Field
from cldps_lib.operators.fourier import convolve, fft_size
from cldps_lib.operators.polar import Shape, farthest, from_circles, to_circles
from cldps_lib.operators.polar_blurs import PolarBlur, Rotation


class Planned(Operator):
    shape: Shape  # of the frame
    margin: int
    preconditioned = False  # whether `precondition` does anything
    iterations = 3  # of conjugate gradients on AAᵀ that a solver needs at each step

    @abstractmethod
    def adjoint(self, y: Tensor) -> Tensor: ...

    def precondition(self, y: Tensor, ridge: float) -> Tensor:
        """Roughly (AAᵀ + ridge)⁻¹y, up to a factor, where that is cheap."""
        return y

    def scene(self, y: Tensor) -> Tensor:
        """A frame, mirrored into the margin."""
        return pad_reflect(y, (self.margin,) * 2, (self.margin,) * 2) if self.margin else y

    def frame(self, x: Tensor) -> Tensor:
        m, (height, width) = self.margin, self.shape
        return x[..., m : m + height, m : m + width]


class PlannedConvolution(Planned):
    preconditioned, iterations = True, 2

    def __init__(self, blur: Convolution, like: Tensor, margin: int) -> None:
        kernel = blur.kernel.to(like).reshape(-1, 1, *blur.kernel.shape[-2:])
        shape, (height, width) = (like.shape[-2], like.shape[-1]), kernel.shape[2:]
        self.shape, self.margin = shape, margin
        self.reach = reach = max(blur.radius, margin)
        top, left, side = reach - height // 2, reach - width // 2, 2 * reach + 1
        kernel = F.pad(kernel, (left, side - width - left, top, side - height - top))
        self.size = fft_size(*(length + 2 * reach for length in shape))
        self.otf = torch.fft.rfft2(kernel, self.size)
        self.conjugate, self.otf_power = self.otf.conj().resolve_conj(), power(self.otf)
        self.sides = [length + 2 * margin for length in shape]
        pad = reach - margin
        self.folds = [
            reflect(torch.arange(-pad, n + pad, device=kernel.device), n) for n in self.sides
        ]

    def __call__(self, x: Tensor) -> Tensor:
        skip, (height, width), pad = 2 * self.reach, self.shape, self.reach - self.margin
        blurred = convolve(
            pad_reflect(x, (pad, pad), (pad, pad)) if pad else x, self.otf, self.size
        )
        return blurred[..., skip : skip + height, skip : skip + width]

    def adjoint(self, y: Tensor) -> Tensor:
        skip, (height, width) = 2 * self.reach, self.shape
        padded = F.pad(y, (skip, self.size[1] - width - skip, skip, self.size[0] - height - skip))
        x = convolve(padded, self.conjugate, self.size)[..., : height + skip, : width + skip]
        if self.margin == self.reach:
            return x
        x = x.new_zeros(*x.shape[:2], self.sides[0], width + skip).index_add_(2, self.folds[0], x)
        return x.new_zeros(*x.shape[:2], *self.sides).index_add_(3, self.folds[1], x)

    def precondition(self, y: Tensor, ridge: float) -> Tensor:
        return convolve(y, 1 / (self.otf_power + ridge), self.size)[..., : y.shape[2], : y.shape[3]]


class _PlannedField(Planned):
    preconditioned, iterations = True, 2

    def __init__(self, field: Field, shape: Shape, margin: int, like: Tensor) -> None:
        self.shape, self.margin = shape, margin
        self.cells, self.otf = field.spectra(shape, like)
        self.taper = self.cells.weights.sqrt()
        self.conjugate, self.otf_power = self.otf.conj().resolve_conj(), power(self.otf)

    def __call__(self, x: Tensor) -> Tensor:
        cells = self.cells
        blurred = convolve(cells.cut(x, self.margin), self.otf, cells.size)
        return cells.join(blurred.mul_(cells.weights))

    def adjoint(self, y: Tensor) -> Tensor:
        cells = self.cells
        spread = convolve(cells.cut(y) * cells.weights, self.conjugate, cells.size)
        return cells.scatter(spread, self.margin)

    def precondition(self, y: Tensor, ridge: float) -> Tensor:
        cells, taper = self.cells, self.taper
        sharpened = convolve(cells.cut(y) * taper, 1 / (self.otf_power + ridge), cells.size)
        return cells.join(sharpened.mul_(taper))


class _PlannedPolar(Planned):
    """To circles about the centre, along or across them, and back: at any number of views."""

    def __init__(self, blur: PolarBlur, shape: Shape, margin: int, like: Tensor) -> None:
        self.shape, self.margin, centre = shape, margin, blur.centre_pixel(shape)
        far = farthest(centre, shape)
        (self.spokes,), self.rings = fft_size(math.ceil(4.2 * far) + 8), int(far) + 4
        positions, weights = blur.positions(), blur.weights.cpu()
        moved = positions.abs() > 1e-9  # a view that has not moved needs no resampling
        self.still = weights[~moved].sum().item()
        read = self.prepare(positions, weights * moved, like)
        self.sides = (shape[0] + 2 * margin, shape[1] + 2 * margin)
        within, kind = (centre[0] + margin, centre[1] + margin), (like.device, like.dtype)
        self.there = to_circles(self.sides, within, read, self.spokes, kind)
        self.back = from_circles(shape, centre, self.rings, self.spokes, kind)

    @abstractmethod
    def prepare(self, positions: Tensor, weights: Tensor, like: Tensor) -> int:
        """Prepare for these views, and return how many rings they read."""

    @abstractmethod
    def blur(self, circles: Tensor, transposed: bool) -> Tensor: ...

    def __call__(self, x: Tensor) -> Tensor:
        circles = self.there(x.flatten(0, 1).flatten(1)).unflatten(1, (-1, self.spokes))
        y = self.back(self.blur(circles, False).flatten(1)).view(*x.shape[:2], *self.shape)
        return y.add_(self.frame(x), alpha=self.still)

    def adjoint(self, y: Tensor) -> Tensor:
        circles = self.back(y.flatten(0, 1).flatten(1), True).unflatten(1, (-1, self.spokes))
        x = self.there(self.blur(circles, True).flatten(1), True).view(*y.shape[:2], *self.sides)
        self.frame(x).add_(y, alpha=self.still)
        return x


class _Rotation(_PlannedPolar):
    iterations = 5

    def prepare(self, positions: Tensor, weights: Tensor, like: Tensor) -> int:
        phases = torch.arange(self.spokes // 2 + 1)[:, None] * positions
        self.otf = ((1j * phases).exp() @ weights.to(torch.cdouble)).to(
            like.device, like.dtype.to_complex()
        )
        return self.rings

    def blur(self, circles: Tensor, transposed: bool) -> Tensor:
        otf = self.otf.conj() if transposed else self.otf
        return torch.fft.irfft(torch.fft.rfft(circles).mul_(otf), self.spokes)


class _Zoom(_PlannedPolar):
    def prepare(self, positions: Tensor, weights: Tensor, like: Tensor) -> int:
        scales = positions.exp()[:, None]
        box = (scales - 1).clamp(min=0) * torch.tensor([-0.4, 0, 0.4])  # a shrunken view averages
        radii = (torch.arange(self.rings) - 1)[:, None, None]
        at = (radii * scales + box + 1).clamp(min=0).flatten(1)
        low, shares = at.long(), weights.repeat_interleave(3) / 3
        matrix = at.new_zeros(self.rings, (int(low.max()) // 32 + 1) * 32 + 1)
        matrix.scatter_add_(1, low, (1 - at + low) * shares)
        self.matrix = matrix.scatter_add_(1, low + 1, (at - low) * shares).to(like)
        return matrix.shape[1]

    def blur(self, circles: Tensor, transposed: bool) -> Tensor:
        return (self.matrix.T if transposed else self.matrix) @ circles


class _Unplanned(Planned):
    """Any linear operator, as it is."""

    iterations = 4

    def __init__(self, operator: Operator, like: Tensor) -> None:
        self.operator, self.shape, self.margin = operator, operator.scene_size(like), 0

    def __call__(self, x: Tensor) -> Tensor:
        return self.operator(x)

    def adjoint(self, y: Tensor) -> Tensor:
        return self.operator.adjoint(y)


def _as_field(blur: Field | CameraPath, shape: Shape) -> Field:
    return blur if isinstance(blur, Field) else blur.field(shape)


def overhang(blur: Operator, like: Tensor) -> int:
    """The margin that holds most of what a blur brings into frames like this from outside."""
    if isinstance(blur, Convolution):
        return blur.radius
    if isinstance(blur, Field | CameraPath):
        return _as_field(blur, (like.shape[-2], like.shape[-1])).reach
    assert isinstance(blur, PolarBlur)
    shape, positions = (like.shape[-2], like.shape[-1]), blur.positions()
    outwards = positions.abs().max() if isinstance(blur, Rotation) else positions.max().expm1()
    typical = 0.7 * farthest(blur.centre_pixel(shape), shape)  # radius of a pixel on the border
    return math.ceil(min(typical * outwards.item(), min(shape) / 6))


def plan(blur: Operator, like: Tensor, margin: int = 0) -> Planned:
    """A blur's fast form, for frames of the size, type and device of `like`."""
    shape = (like.shape[-2], like.shape[-1])
    if isinstance(blur, Convolution):
        return PlannedConvolution(blur, like, margin)
    if isinstance(blur, Field | CameraPath):
        return _PlannedField(_as_field(blur, shape), shape, margin, like)
    if isinstance(blur, PolarBlur):
        return (_Rotation if isinstance(blur, Rotation) else _Zoom)(blur, shape, margin, like)
    return _Unplanned(blur, like)

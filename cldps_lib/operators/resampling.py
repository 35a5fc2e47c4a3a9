"""Moving and rescaling kernels."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from cldps_lib.nn import alike

Interpolation = Callable[[Tensor], Tensor]
"""The weight of a tap at each distance."""

FAINT = 0.004  # of a kernel's peak: taps below it would only widen the margin


def normalised(k: Tensor) -> Tensor:
    """Kernels (…, n, n) that sum to 1. One with nothing left in it becomes the identity."""
    total, identity = k.sum((-2, -1), keepdim=True), torch.zeros_like(k)
    identity[..., k.shape[-2] // 2, k.shape[-1] // 2] = 1
    return torch.where(total > 1e-8, k / total.clamp(min=1e-8), identity)


def pruned(k: Tensor, faint: float = FAINT) -> Tensor:
    return normalised(k * (k > faint * k.amax((-2, -1), keepdim=True)))


def centroid(k: Tensor) -> Tensor:
    """The (row, column) offsets (…, 2) of unit-sum kernels' centres of mass from their origin."""
    axis = torch.arange(k.shape[-1], **alike(k)) - k.shape[-1] // 2
    return torch.stack([k.sum(-1) @ axis, k.sum(-2) @ axis], -1)


def rms_radius(k: Tensor) -> Tensor:
    """The root mean square distance (…) of unit-sum kernels' taps from their centres of mass."""
    squares = (torch.arange(k.shape[-1], **alike(k)) - k.shape[-1] // 2) ** 2
    return ((k.sum(-1) + k.sum(-2)) @ squares - centroid(k).square().sum(-1)).clamp(min=0).sqrt()


def linear(distance: Tensor) -> Tensor:
    return (1 - distance.abs()).clamp(min=0)


def cubic(distance: Tensor, a: float = -0.5) -> Tensor:
    """Keys' interpolation weights. A lower `a` sharpens."""
    d = distance.abs().clamp(max=2)
    return torch.where(d < 1, ((a + 2) * d - a - 3) * d * d + 1, a * (d - 1) * (d - 2) ** 2)


def tangents(places: Tensor) -> Tensor:
    """How far places (…, 2), in px from the middle, move for each radian of roll."""
    return torch.stack([-places[..., 1], places[..., 0]], -1)


class Splat:
    """Draws weighted points (kernels, points, 2) as n×n kernels, and is linear in the weights."""

    def __init__(self, points: Tensor, n: int | None = None) -> None:
        n = n or 2 * math.ceil(points.abs().max()) + 3
        taps = points.floor()[..., None] + torch.arange(-1, 3, **alike(points))
        down, across = cubic(taps - points[..., None]).unbind(2)
        rows, columns = (taps.long() + n // 2).clamp(0, n - 1).unbind(2)
        self.n, self.shares = n, (down[..., None] * across[..., None, :]).flatten(2)
        self.taps = (n * rows[..., None] + columns[..., None, :]).flatten(1)

    def __call__(self, weights: Tensor) -> Tensor:
        kernels = weights.new_zeros(len(self.taps), self.n**2)
        kernels.scatter_add_(1, self.taps, (self.shares * weights[:, None]).flatten(1))
        return kernels.unflatten(1, (self.n, self.n))

    def adjoint(self, kernels: Tensor) -> Tensor:
        return (
            (kernels.flatten(1).gather(1, self.taps).view_as(self.shares) * self.shares)
            .sum(0)
            .sum(1)
        )


def resampled(
    k: Tensor, factor: float, n: int, shift: Tensor | None = None, weights: Interpolation = cubic
) -> Tensor:
    """Kernels (…, m, m), moved by `shift` (…, 2) taps and magnified by `factor`, as (…, n, n)."""
    before, after = (torch.arange(side, **alike(k)) - side // 2 for side in (k.shape[-1], n))
    moves = k.new_zeros(2) if shift is None else shift.to(k)
    distances = (after[:, None] - factor * (before + moves[..., None, None])) / max(factor, 1)
    rows, columns = weights(distances).unbind(-3)
    return normalised((rows @ k @ columns.mT).clamp(min=0))


def centred(k: Tensor, weights: Interpolation | None = linear) -> Tensor:
    """Kernels with their centroids at the origin. Without `weights`, they move by whole taps.

    >>> centred(torch.eye(3) * torch.tensor([1, 0, 0]))[1].tolist()
    [0.0, 1.0, 0.0]
    """
    shift = -centroid(k) if weights else -centroid(k).round()
    return resampled(k, 1, k.shape[-1], shift, weights or linear)


def trimmed(k: Tensor, room: int = 1) -> Tensor:
    """One kernel, centred, on the smallest grid that leaves `room` taps around it."""
    k = centred(k, None)
    return normalised(F.pad(k, [reach(k, 0.998) + room - len(k) // 2] * 4))


def reach(k: Tensor, share: float = 0.99) -> int:
    """The half side of the smallest square about its origin that holds a share of a kernel."""
    axis = (torch.arange(len(k), device=k.device) - len(k) // 2).abs()
    rings = k.new_zeros(len(k)).index_add_(
        0, torch.maximum(axis[:, None], axis).flatten(), k.flatten()
    )
    return int((rings.cumsum(0) < share).sum())

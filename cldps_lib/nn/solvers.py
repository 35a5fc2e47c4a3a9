"""Linear systems that are given only as functions."""

from collections.abc import Callable

import torch
from torch import Tensor

Map = Callable[[Tensor], Tensor]


def conjugate_gradients(
    apply: Map, precondition: Map, b: Tensor, u: Tensor | None, steps: int
) -> Tensor:
    """Improve u, or 0, as a solution of apply(u) = b, for each picture of a batch.

    `precondition` is roughly the inverse.
    """
    u, residual = (torch.zeros_like(b), b.clone()) if u is None else (u.clone(), b - apply(u))
    direction, before, each = torch.zeros_like(b), b.new_ones(()), (1, 2, 3)
    for _ in range(steps):
        scaled = precondition(residual)
        size = (residual * scaled).sum(each, keepdim=True)
        direction, before = scaled.addcmul(direction, size / (before + 1e-30)), size
        moved = apply(direction)
        stride = torch.where(size > 1e-12, size / (direction * moved).sum(each, keepdim=True), 0)
        u.addcmul_(direction, stride)
        residual.addcmul_(moved, -stride)
    return u

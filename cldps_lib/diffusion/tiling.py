"""Running a network over a picture in overlapping pieces."""

from collections.abc import Callable
from itertools import product

import torch
from torch import Tensor

from cldps_lib.operators.base import pad_reflect


def starts(length: int, size: int, stride: int) -> list[int]:
    """Where pieces of `size` begin. The last is flush with the end, so no pixel is missed."""
    last = max(length - size, 0)
    return [*range(0, last, stride), last]


def tiled(apply: Callable[[Tensor], Tensor], x: Tensor, size: int, overlap: int) -> Tensor:
    """Apply a shape-keeping function to tiles of at most `size` px, and cross-fade the results."""
    height, width = x.shape[-2:]
    if max(height, width) <= size:
        return apply(x)
    ramp = torch.arange(size).to(x) + 0.5
    fade = (torch.minimum(ramp, size - ramp) / overlap).clamp(max=1) ** 2
    total, weight = torch.zeros_like(x), x.new_zeros(height, width)
    for top, left in product(*(starts(side, size, size - overlap) for side in (height, width))):
        box = (..., slice(top, top + size), slice(left, left + size))
        window = fade[:height, None] * fade[:width]
        total[box] += window * apply(x[box])
        weight[box] += window
    return total / weight


def at_fixed_size(apply: Callable[[Tensor], Tensor], x: Tensor, size: int) -> Tensor:
    """Like `tiled`, for a function that takes squares of exactly `size` px."""
    height, width = x.shape[-2:]
    padded = pad_reflect(x, (0, max(size - height, 0)), (0, max(size - width, 0)))
    return tiled(apply, padded, size, size // 4)[..., :height, :width]

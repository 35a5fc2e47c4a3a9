"""Running a network over a picture in overlapping pieces."""

import math
from collections.abc import Callable, Sequence
from itertools import product

import torch
from torch import Tensor

from cldps_lib.operators.base import pad_reflect


def starts(length: int, size: int, stride: int) -> list[int]:
    """Where pieces of `size` begin. The last is flush with the end, so no pixel is missed."""
    last = max(length - size, 0)
    return [*range(0, last, stride), last]


def even_size(length: int, most: int, overlap: int) -> int:
    """The least size at which as few pieces cover a length as do at size `most`."""
    count = max(math.ceil((length - overlap) / (most - overlap)), 1)
    return min(math.ceil((length + (count - 1) * overlap) / count / 8) * 8, most)


def tiles(shape: Sequence[int], sizes: Sequence[int], overlap: int) -> list[tuple[slice, ...]]:
    """The rows and columns of each tile."""
    spans = (
        [slice(start, start + size) for start in starts(side, size, size - overlap)]
        if side > size
        else [slice(side)]
        for side, size in zip(shape, sizes, strict=True)
    )
    return list(product(*spans))


def tiled(
    apply: Callable[[Tensor], Tensor], x: Tensor, size: int, overlap: int, exact: bool = False
) -> Tensor:
    """Apply a function to tiles of at most `size` px, or `exact`ly that, and cross-fade them.

    It must keep a tile's height and width.
    """
    shape = x.shape[-2:]
    if max(shape) <= size:
        return apply(x)
    sizes = [size if exact else even_size(side, size, overlap) for side in shape]
    ramps = (torch.arange(min(pair)).to(x) + 0.5 for pair in zip(sizes, shape, strict=True))
    window = torch.outer(
        *((torch.minimum(r, r.flip(0)) / overlap).clamp(max=1) ** 2 for r in ramps)
    )
    total, weight = None, x.new_zeros(shape)
    for rows, columns in tiles(shape, sizes, overlap):
        piece = apply(x[..., rows, columns])
        total = x.new_zeros(*piece.shape[:-2], *shape) if total is None else total
        total[..., rows, columns] += window * piece
        weight[rows, columns] += window
    assert total is not None
    return total / weight


def at_fixed_size(apply: Callable[[Tensor], Tensor], x: Tensor, size: int) -> Tensor:
    """Like `tiled`, for a function that takes squares of exactly `size` px."""
    height, width = x.shape[-2:]
    padded = pad_reflect(x, (0, max(size - height, 0)), (0, max(size - width, 0)))
    return tiled(apply, padded, size, size // 4, exact=True)[..., :height, :width]

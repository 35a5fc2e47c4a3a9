"""Running a network over a picture in overlapping pieces."""

import math
from collections.abc import Callable, Sequence
from itertools import product

from torch import Tensor

from cldps_lib.nn.filters import ramp_window


def starts(length: int, size: int, stride: int) -> list[int]:
    """Where pieces of `size` begin. The last is flush with the end, so no pixel is missed.

    >>> starts(10, 4, 4)
    [0, 4, 6]
    """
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
    window = ramp_window([min(pair) for pair in zip(sizes, shape, strict=True)], overlap, x) ** 2
    total, weight = None, x.new_zeros(shape)
    for rows, columns in tiles(shape, sizes, overlap):
        piece = apply(x[..., rows, columns])
        total = x.new_zeros(*piece.shape[:-2], *shape) if total is None else total
        total[..., rows, columns] += window * piece
        weight[rows, columns] += window
    assert total is not None
    return total.div_(weight)

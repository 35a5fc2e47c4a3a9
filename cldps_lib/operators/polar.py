"""Resampling between a picture and circles about a point, as cached sparse matrices.

Ring i has radius i − 1, which gives the cubic its taps at the centre.
"""

import math
import warnings
from functools import lru_cache

import torch
from scipy import sparse
from torch import Tensor

from cldps_lib.nn import reflect
from cldps_lib.operators.resampling import cubic, linear

Shape = tuple[int, int]
Point = tuple[float, float]
Kind = tuple[torch.device, torch.dtype]
Taps = tuple[Tensor, Tensor]  # indices and weights, each (N, taps)


def farthest(centre: Point, shape: Shape) -> float:
    """The distance from a point to the farthest pixel."""
    return math.hypot(*(max(abs(c), abs(n - 1 - c)) for c, n in zip(centre, shape, strict=True)))


class Resampling:
    """Separable interpolation of flattened grids of `shape`, and its transpose."""

    def __init__(self, rows: Taps, columns: Taps, shape: Shape, kind: Kind) -> None:
        index = (rows[0].int()[:, :, None] * shape[1] + columns[0].int()[:, None]).flatten(1)
        weights = (rows[1][:, :, None] * columns[1][:, None]).flatten()
        starts = torch.arange(0, index.numel() + 1, index.shape[1], dtype=torch.int32)
        parts = (weights.numpy(), index.flatten().numpy(), starts.numpy())
        matrix = sparse.csr_array(parts, (len(index), shape[0] * shape[1]))
        matrix.sum_duplicates()  # a mirrored tap may land on its neighbour
        where = "cpu" if kind[0].type == "mps" else kind[0]  # which has no sparse products
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # "CSR is in beta"
            self.matrices = [
                torch.sparse_csr_tensor(m.indptr, m.indices, m.data, m.shape).to(where, kind[1])
                for m in (matrix, matrix.T.tocsr())
            ]

    def __call__(self, x: Tensor, transposed: bool = False) -> Tensor:
        matrix = self.matrices[transposed]
        out = x.new_empty(len(x), matrix.shape[0], device=matrix.device)
        for grid, result in zip(x.to(matrix.device), out, strict=True):
            torch.mv(matrix, grid, out=result)
        return out.to(x.device)


def _linear(at: Tensor, size: int) -> Taps:
    at = reflect(at.flatten(), size)
    taps = at.floor()[:, None] + torch.arange(2)
    return taps.int().clamp(max=size - 1), linear(taps - at[:, None])


def _cubic(at: Tensor) -> Taps:
    taps = at.floor().flatten()[:, None] + torch.arange(-1, 3)
    return taps.int(), cubic(taps - at.flatten()[:, None], -0.75)


@lru_cache(maxsize=2)
def to_circles(shape: Shape, centre: Point, rings: int, spokes: int, kind: Kind) -> Resampling:
    """Bilinear, from a picture that is mirrored outwards."""
    turns, radii = torch.arange(spokes) * (2 * math.pi / spokes), torch.arange(rings)[:, None] - 1.0
    rows = _linear(centre[0] + radii * turns.sin(), shape[0])
    return Resampling(rows, _linear(centre[1] + radii * turns.cos(), shape[1]), shape, kind)


@lru_cache(maxsize=2)
def from_circles(shape: Shape, centre: Point, rings: int, spokes: int, kind: Kind) -> Resampling:
    """Bicubic, so that the round trip softens a picture no more than one bilinear view does."""
    down, across = torch.arange(shape[0])[:, None] - centre[0], torch.arange(shape[1]) - centre[1]
    index, weights = _cubic(torch.atan2(down, across) * spokes / (2 * math.pi))
    outwards = _cubic(torch.hypot(down, across) + 1)
    return Resampling(outwards, (index % spokes, weights), (rings, spokes), kind)

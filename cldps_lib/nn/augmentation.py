"""Random changes to pictures that commute with a blur."""

import numpy as np
import torch
from torch import Tensor


def dihedral(x: Tensor, index: int | np.integer) -> Tensor:
    """One of the square's eight symmetries, applied to the last two axes.

    >>> dihedral(torch.tensor([[1, 2]]), 1).tolist()
    [[2], [1]]
    """
    return (x.flip(-1) if index >= 4 else x).rot90(int(index) % 4, (-2, -1))


def undo_dihedral(x: Tensor, index: int) -> Tensor:
    """Undo `dihedral`. A symmetry with a mirror in it is its own inverse."""
    return dihedral(x, index if index >= 4 else -index % 4)


def recolour(x: Tensor, rng: np.random.Generator) -> Tensor:
    """One random linear colour change for all of x (..., 3, H, W). It commutes with any blur."""
    order = rng.permutation(3) if rng.random() < 0.3 else np.arange(3)
    saturation = 0.0 if rng.random() < 0.05 else rng.uniform(0.6, 1.0)
    matrix = saturation * np.eye(3)[order] + (1 - saturation) / 3
    gains = rng.uniform(0.75, 1.0) * rng.uniform(0.88, 1.0, (3, 1)) ** (saturation > 0)
    matrix = gains * matrix
    lift = rng.uniform(0, 1 - gains.max())
    return (torch.from_numpy(matrix).to(x) @ x.flatten(-2)).view(x.shape) + lift

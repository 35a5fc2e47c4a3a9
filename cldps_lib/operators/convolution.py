"""Blur that is the same everywhere."""

from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cldps_lib.errors import InputError
from cldps_lib.nn import pad_reflect, uploaded_once
from cldps_lib.operators.base import Operator
from cldps_lib.operators.fourier import convolve_valid


class Convolution(Operator):
    """True convolution with reflected borders: an impulse comes back as the kernel, unflipped.

    `kernel` is (h, w), or (B, h, w) for one kernel a picture. Its origin is at (h // 2, w // 2).

    >>> impulse = torch.tensor([[[[0.0, 0, 1, 0, 0]]]])
    >>> Convolution(torch.tensor([[1.0, 2, 3]]))(impulse).round().int().flatten().tolist()
    [0, 1, 2, 3, 0]
    """

    def __init__(self, kernel: Tensor | np.ndarray) -> None:
        kernel = torch.as_tensor(kernel)
        if kernel.ndim not in (2, 3):
            raise InputError(f"A kernel is (h, w) or (B, h, w), not {tuple(kernel.shape)}.")
        self.kernel = kernel

    @cached_property
    def radius(self) -> int:
        """How far its farthest tap lies from the origin, along either axis."""
        sides, device = self.kernel.shape[-2:], self.kernel.device
        down, across = ((torch.arange(n, device=device) - n // 2).abs() for n in sides)
        return int((torch.maximum(down[:, None], across) * (self.kernel != 0)).max())

    def scene_size(self, y: Tensor) -> tuple[int, int]:
        return y.shape[2], y.shape[3]

    def draw(self, shape: tuple[int, int] = (256, 256)) -> Tensor:
        """The kernel, with its peak at 1."""
        kernel = self.kernel.reshape(-1, *self.kernel.shape[-2:])[0].clamp(min=0)
        return F.pad(kernel / kernel.max(), [max(15 - min(kernel.shape), 0) // 2] * 4)

    def __call__(self, x: Tensor) -> Tensor:
        h, w = self.kernel.shape[-2:]
        padded = pad_reflect(x, ((h - 1) // 2, h // 2), ((w - 1) // 2, w // 2))
        return convolve_valid(padded, uploaded_once(self.kernel, x))

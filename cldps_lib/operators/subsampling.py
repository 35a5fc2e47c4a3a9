"""Operators that keep only some of a picture: fewer pixels, or a random share of them."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from cldps_lib.errors import InputError
from cldps_lib.nn import resize, uploaded_once
from cldps_lib.operators.base import Operator


@dataclass(frozen=True, eq=False)
class Downsampling(Operator):
    """Bicubic shrinking by a whole `factor`, which super-resolution undoes.

    >>> Downsampling(4)(torch.ones(1, 3, 32, 16)).shape[2:]
    torch.Size([8, 4])
    """

    factor: int = 4

    def __call__(self, x: Tensor) -> Tensor:
        if any(side % self.factor for side in x.shape[2:]):
            raise InputError(
                f"{x.shape[3]}×{x.shape[2]} px cannot be shrunk {self.factor} times. "
                f"Choose sides that are multiples of {self.factor}."
            )
        return resize(x, [side // self.factor for side in x.shape[2:]])

    def scene_size(self, y: Tensor) -> tuple[int, int]:
        return self.factor * y.shape[2], self.factor * y.shape[3]


@dataclass(frozen=True, eq=False)
class Inpainting(Operator):
    """Keeps the pixels where `mask` (H, W) is above 0, and blackens the others."""

    mask: Tensor = field(repr=False)

    def __post_init__(self) -> None:
        vars(self)["mask"] = torch.as_tensor(self.mask) > 0
        if self.mask.ndim != 2:
            raise InputError(f"A mask is (height, width), not {tuple(self.mask.shape)}.")

    def __call__(self, x: Tensor) -> Tensor:
        return x * uploaded_once(self.mask, x)[: x.shape[2], : x.shape[3]]

    def draw(self, shape: tuple[int, int] = (256, 256)) -> Tensor:
        return self.mask.float()

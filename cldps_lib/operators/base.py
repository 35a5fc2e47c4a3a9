"""What every blur is."""

from abc import ABC, abstractmethod

import torch
import torch.nn.functional as F
from torch import Tensor


class Operator(ABC):
    """A differentiable blur of pictures (B, C, H, W) of any size, which keeps their shape.

    A subclass writes `__call__`. It holds fixed parameters; `protocols` draws random ones.
    """

    @abstractmethod
    def __call__(self, x: Tensor) -> Tensor: ...

    def draw(self, shape: tuple[int, int] = (256, 256)) -> Tensor:
        """A grey picture in [0, 1] of the streaks that dots leave in a frame of this shape."""
        height, width = (max(round(side * 256 / max(shape)), 2) for side in shape)
        dots = torch.zeros(1, 1, height, width)
        dots[..., min(16, height // 2) :: 32, min(16, width // 2) :: 32] = 1
        streaks = self(dots)[0, 0].clamp(min=0)
        nearby = F.max_pool2d(streaks[None], 15, 1, 7)[0]  # long streaks would be too faint to see
        return (streaks / nearby.clamp(min=0.01)).sqrt()

    def adjoint(self, y: Tensor) -> Tensor:
        """Aᵀy, exactly: for a linear map, that is the gradient of ⟨Ax, y⟩ at any x."""
        with torch.enable_grad():
            x = torch.zeros_like(y, requires_grad=True)
            return torch.autograd.grad(self(x), x, y, create_graph=y.requires_grad)[0]

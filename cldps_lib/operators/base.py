"""What every forward model is."""

from abc import ABC, abstractmethod

import torch
import torch.nn.functional as F
from torch import Tensor

from cldps_lib.images.files import PathLike
from cldps_lib.nn import inpainted, resize


class Operator(ABC):
    """A differentiable map of pictures (B, C, H, W), such as a blur. It may shrink them.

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

    def scene_size(self, y: Tensor) -> tuple[int, int]:
        """The height and width of the pictures that it maps to the size of y."""
        rows, columns = zip(y.shape[2:], self(y[:1].detach()).shape[2:], strict=True)
        return tuple(side * round(side / seen) for side, seen in (rows, columns))  # type: ignore[return-value]

    def first_guess(self, y: Tensor) -> Tensor:
        """y at the picture's size, and filled in where nothing of a picture would show."""
        size = self.scene_size(y)
        seen = self(y.new_ones(1, y.shape[1], *size)).amin(1, keepdim=True) > 0.01
        return resize(inpainted(y, seen.to(y)), size)

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        """Write a `.safetensors` file, which `restore` takes as its `operator`."""
        from cldps_lib.operators.storage import save_operator  # which knows the subclasses

        save_operator(self, path, overwrite)

    def adjoint(self, y: Tensor) -> Tensor:
        """Aᵀy, exactly: for a linear map, that is the gradient of ⟨Ax, y⟩ at any x."""
        with torch.enable_grad():
            x = y.new_zeros(*y.shape[:2], *self.scene_size(y), requires_grad=True)
            return torch.autograd.grad(self(x), x, y, create_graph=y.requires_grad)[0]

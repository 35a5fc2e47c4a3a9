"""What a camera adds to a blur: linear light, clipped highlights, noise, 8 bits and JPEG."""

import io
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from cldps_lib.operators.base import Operator


def to_linear(x: Tensor) -> Tensor:
    """sRGB values to amounts of light."""
    return torch.where(x > 0.04045, ((x.clamp(min=0.04) + 0.055) / 1.055) ** 2.4, x / 12.92)


def to_srgb(x: Tensor) -> Tensor:
    return torch.where(x > 0.0031308, 1.055 * x.clamp(min=0.003) ** (1 / 2.4) - 0.055, 12.92 * x)


@dataclass(frozen=True, eq=False)
class Exposure(Operator):
    """A blur of the light itself, which makes it nonlinear in the picture.

    White in the sharp picture stands for `highlights` times as much light as the sensor holds,
    so lamps and glints leave bright streaks, and the sum is clipped.
    """

    blur: Operator
    highlights: float = 1.0

    def __call__(self, x: Tensor) -> Tensor:
        light = to_linear(x)
        light = light + (self.highlights - 1) * ((light - 0.9) / 0.1).clamp(0, 1)
        return to_srgb(self.blur(light).clamp(max=1))

    def draw(self, shape: tuple[int, int] = (256, 256)) -> Tensor:
        return self.blur.draw(shape)

    def adjoint(self, y: Tensor) -> Tensor:
        raise TypeError("An exposure is nonlinear and has no adjoint. Use its `.blur.adjoint`.")


def jpeg(x: Tensor, quality: int) -> Tensor:
    """Pictures (B, 3, H, W) after being saved as 8-bit JPEG files and read again."""
    decoded = []
    for pixels in x.clamp(0, 1).mul(255).round().byte().permute(0, 2, 3, 1).cpu().numpy():
        file = io.BytesIO()
        Image.fromarray(pixels).save(file, "JPEG", quality=quality)
        decoded.append(np.array(Image.open(file)))
    return torch.from_numpy(np.stack(decoded)).permute(0, 3, 1, 2).to(x) / 255


@dataclass(frozen=True, eq=False)
class Capture:
    """One way to take a picture: a blur, white noise of std `noise` on [0, 1], perhaps JPEG."""

    operator: Operator
    noise: float
    quality: int | None = None

    def measure(self, x: Tensor, rng: np.random.Generator) -> Tensor:
        """The measurement y of pictures x. Only JPEG clamps it."""
        y = self.operator(x)
        noise = torch.from_numpy(rng.standard_normal(tuple(y.shape), dtype=np.float32))
        y = y + self.noise * noise.to(x)
        return y if self.quality is None else jpeg(y, self.quality)

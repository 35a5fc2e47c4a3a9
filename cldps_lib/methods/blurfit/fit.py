"""What blurfit believes about one picture, and the small tools that its stages share."""

from dataclasses import dataclass
from typing import TypeVar

import torch.nn.functional as F
from torch import Tensor

from cldps_lib.operators.base import Operator
from cldps_lib.operators.convolution import Convolution
from cldps_lib.operators.kernel_fit import resampled, unit_sum
from cldps_lib.operators.planned import Planned, overhang, plan

LIGHT = 2.2  # the γ of a blur that acted on light
TOE = 0.08  # light is (x + TOE)^γ, which keeps a slope in the blacks, as sRGB does
VIEWS = 129  # of a continuous exposure

B = TypeVar("B", bound=Operator)


@dataclass(frozen=True)
class Fit:
    """A blur, in the pixels of the picture that it was fitted to, and how far to trust it."""

    blur: Operator
    noise: float  # std of the picture's own noise
    camera: bool | None = None  # whether one processed the picture: see `noise.processed`
    doubt: float = 0.0  # std of the noise that would do as much harm as the blur's error
    gamma: float = 1.0  # 1 if pixel values were blurred, or LIGHT
    mirrored: bool = False  # whether the borders are a simulator's

    @property
    def tolerance(self) -> float:
        """How closely a restored picture should explain y."""
        return (self.noise**2 + self.doubt**2) ** 0.5

    def planned(self, y: Tensor, most: int = 10**6) -> Planned:
        return plan(self.blur, y, 0 if self.mirrored else min(overhang(self.blur, y), most))


def resized(y: Tensor, size: list[int]) -> Tensor:
    if list(y.shape[-2:]) == size:
        return y
    return F.interpolate(y, size, mode="bicubic", antialias=True)


def shrunk(y: Tensor, factor: float) -> Tensor:
    return resized(y, [max(round(side / factor), min(side, 4)) for side in y.shape[-2:]])


def tidied(kernel: Tensor) -> Tensor:
    """Without the faint taps, which would only widen the margin."""
    return unit_sum((kernel * (kernel > 0.004 * kernel.max()))[None])[0]


def halved(blur: B) -> B:
    """The same blur, for the picture at half size."""
    if not isinstance(blur, Convolution):
        return blur
    return Convolution(tidied(resampled(blur.kernel, 0.5, len(blur.kernel) // 2 + 2 | 1)))  # type: ignore[return-value]

"""The restorer: the prior, taught to take plug-and-play's last turn when the blur may be wrong.

Beside the last data step's result it sees y, a gentle deconvolution, the estimate before that step
and what that left unexplained. So it can fall back on any of them, place by place.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cldps_lib.checkpoints import Network
from cldps_lib.diffusion.guidance import Callback, watched
from cldps_lib.diffusion.plug_and_play import CLIPPED, DataStep, Likelihood, data_guided, solved
from cldps_lib.diffusion.prior import Denoiser, two_bands
from cldps_lib.estimation.fit import Fit
from cldps_lib.nn import UNet, mixed_precision, pad_to_multiple
from cldps_lib.operators import Convolution, Field, Operator, PolarBlur

MAPS, FACTS = 16, 6  # what it is shown
MOMENTUM = 0.6
GENTLE = 0.15  # the ridge of a deconvolution that cannot ring


class Restorer(Network):
    kind = "restorer"

    def __init__(self, widths: Sequence[int], depths: Sequence[int]) -> None:
        super().__init__(widths=list(widths), depths=list(depths))
        self.embed = nn.Sequential(nn.Linear(FACTS, 16), nn.SiLU(), nn.Linear(16, 16))
        self.unet = UNet(4 * MAPS, 4 * 3 + 3, widths, depths, context=16)

    def forward(self, maps: Tensor, facts: Tensor) -> Tensor:
        """Pictures (B, 3, H, W), from what a `Draft` has."""
        stepped, *others, cues = maps.split([3, 3, 3, 3, 4], 1)
        inputs, label, estimate, _ = two_bands(stepped, facts[:, :1, None, None])
        changes = ((20 * (stepped - x)).asinh() for x in others)
        cells = pad_to_multiple(torch.cat([inputs, *changes, cues], 1), 2 * self.unet.multiple)
        context = self.embed(torch.cat([label.flatten(1), facts[:, 1:]], 1))
        with mixed_precision(maps.device, cpu=True):
            out = self.unet(F.pixel_unshuffle(cells, 2), context).float().contiguous()
        frame = (..., slice(maps.shape[2]), slice(maps.shape[3]))
        smooth = F.interpolate(F.avg_pool2d(out[:, 12:], 2), scale_factor=4, mode="bilinear")
        x = estimate(F.pixel_shuffle(out[:, :12], 2)[frame])
        for other, share in zip(others, smooth[frame].split(1, 1), strict=True):
            x = x.lerp(other, share)
        return x


class Draft(NamedTuple):
    """Plug-and-play's work on pictures, up to the last call of the prior."""

    maps: Tensor  # (B, MAPS, H, W): three estimates, y, and four cues
    facts: Tensor  # (B, FACTS)
    scene: Tensor  # the prior's last estimate, with its margin
    gentle: Tensor  # a deconvolution that cannot ring
    likelihood: Likelihood
    residual: Tensor  # (B, 1, H, W): what that estimate leaves unexplained


def local_power(x: Tensor) -> Tensor:
    """The mean square (1, 1, H, W) of x's brightness within some 70 px."""
    power = F.avg_pool2d(x.mean(1, keepdim=True).square(), 8, ceil_mode=True)
    power = F.avg_pool2d(power, 9, 1, 4, count_include_pad=False)
    return F.interpolate(power, x.shape[2:], mode="bilinear")


def _level(x: Tensor) -> Tensor:
    return (local_power(x) / 0.01**2 + 0.02).log() / 2


def _kind(blur: Operator, y: Tensor) -> Tensor:
    """1 for a rotation or zoom, about 0 for a shake, −1 for a round kernel, and −2 for a field."""
    if not isinstance(blur, Convolution):
        return y.new_full((1,), 1 if isinstance(blur, PolarBlur) else -2 * isinstance(blur, Field))
    k, taps = blur.kernel.to(y), (-2, -1)
    return -(((k * k.rot90(1, taps)).sum(taps) / k.square().sum(taps)) ** 8)


def draft(
    denoise: Denoiser, y: Tensor, fit: Fit, steps: int, callback: Callback | None = None
) -> Draft:
    """Take so many data steps, from bold to gentle, with the prior between them."""
    data = DataStep(fit.likelihood(y), fit.tolerance)
    blur, last = data.likelihood.blur, data.last_sigma
    start, low = blur.scene(y), last * (0.1 / last) ** (1 / max(steps - 1, 1))
    guided = watched(data_guided(denoise, data), callback, blur.frame)
    scene = solved(guided, start, 0.1, low, steps - 1, MOMENTUM) if steps > 1 else start
    stepped, left = data(scene, last)
    gentle = y + blur.frame(blur.adjoint(blur.precondition(y - blur(start), GENTLE)))
    before, left = blur.frame(scene), left.mean(1, keepdim=True)
    clipped = (y > CLIPPED).to(y).mean(1, keepdim=True)
    cues = [(left / 0.01).asinh(), _level(left), _level(before - y) - 1, 2 * clipped]
    levels = [math.log(std / 0.01) for std in (fit.noise, fit.model_error)]
    shared = [last, *levels, fit.gamma != 1, bool(fit.camera)]
    kinds = _kind(fit.blur, y).view(-1, 1).expand(len(y), 1)
    facts = torch.cat([y.new_tensor(shared).expand(len(y), -1), kinds], 1)
    maps = torch.cat([blur.frame(stepped), before, gentle, y, *cues], 1)
    return Draft(maps, facts, scene, gentle, data.likelihood, left)

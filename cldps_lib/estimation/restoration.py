"""From a fitted blur to the whole picture, at any size."""

import math
from dataclasses import dataclass, replace
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from cldps_lib.diffusion import Callback, Denoiser, Noise
from cldps_lib.diffusion.plug_and_play import CLIPPED, DRAW_STEPS, posterior_draw
from cldps_lib.estimation.fit import Fit
from cldps_lib.estimation.noise import least_noise
from cldps_lib.estimation.restorer import Restorer, draft, local_power
from cldps_lib.nn import even_size, resize, tiled, tiles
from cldps_lib.operators import Convolution, Field, overhang

OUTLIER = 0.02  # a residual this far beyond the noise is more than a good kernel leaves
DISPUTE = 0.04  # an RMS correction this large says that the draft is wrong
FIELD_TRUST = 0.6  # real blurs stray from a field more than simulated ones: the rest is gentle
TILE = 1056  # px: a kernel is undone a tile at a time


def gently_denoised(denoise: Denoiser, y: Tensor) -> Tensor:
    """y without the noise that even its flattest parts have, if there is enough to see."""
    noise = least_noise(y[0])
    return denoise(y, noise) if noise > 0.006 else y


def _tempered(drafted: Tensor, restored: Tensor) -> Tensor:
    """The mean of the two where they nearly agree, which beats both. Elsewhere, the restorer's."""
    gap = local_power(restored - drafted)
    return drafted.lerp(restored, 0.5 + 0.5 * gap / (gap + DISPUTE**2))


@dataclass(frozen=True)
class Restoration:
    """The last stage, for a picture at the scale that its blur was fitted at."""

    restorer: Restorer
    denoise: Denoiser
    fit: Fit
    steps: int
    samples: int
    noise: Noise
    callback: Callback | None = None  # gets the frames of a picture that fits one tile

    def _piece(self, y: Tensor) -> Tensor:
        """The mean and then the samples, with the draft's squared residual as a fourth channel."""
        maps, facts, scene, gentle, model, left = draft(
            self.denoise, y, self.fit, self.steps, self.callback
        )
        restored = tiled(partial(self.restorer, facts=facts), maps, size=512, overlap=32)
        if isinstance(self.fit.blur, Field):
            misfit = local_power(left) / (self.fit.noise**2 + DISPUTE**2)
            frames = y.lerp(gentle.lerp(restored, FIELD_TRUST), 1 / (1 + misfit**2))
        else:
            frames = _tempered(model.blur.frame(scene), restored)
        left = left.square() * (y.amax(1, keepdim=True) < CLIPPED)
        if self.samples:
            model.blur.frame(scene).copy_(frames)
            std = self.fit.tolerance
            draws = [
                posterior_draw(self.denoise, model, scene, std, self.noise)
                for _ in range(self.samples)
            ]
            frames = torch.cat([frames, *draws])
        return torch.cat([frames, left.expand_as(frames[:, :1])], 1)

    def calls(self, y: Tensor) -> int:
        """How often the prior will be called."""
        overlap = self._overlap(y)
        sizes = [even_size(side, TILE, overlap) for side in y.shape[2:]]
        count = len(tiles(y.shape[2:], sizes, overlap)) if overlap else 1
        return count * (self.steps - 1 + DRAW_STEPS * self.samples)

    def _overlap(self, y: Tensor) -> int:
        """Between tiles, or 0 for a blur that varies, which cannot be cut up."""
        return 24 + overhang(self.fit.blur, y) if isinstance(self.fit.blur, Convolution) else 0

    def __call__(self, y: Tensor) -> tuple[Tensor, float]:
        """The mean and the samples, and the share of the picture that the blur fails to explain."""
        overlap = self._overlap(y)
        if overlap and max(y.shape[2:]) > TILE:
            both = tiled(replace(self, callback=None)._piece, y, TILE, overlap)
        else:
            both = self._piece(y)
        left = F.avg_pool2d(both[:1, 3:], 24, ceil_mode=True).sqrt()
        failed = left > math.hypot(self.fit.noise, OUTLIER)
        return both[:, :3].clamp_(0, 1), failed.float().mean().item()


def at_full_size(denoise: Denoiser, y: Tensor, small: Tensor, restored: Tensor) -> Tensor:
    """Add to y what restoring changed in its smaller copy. Finer detail than that's is kept."""
    if small.shape == y.shape:
        return restored
    change = restored - gently_denoised(denoise, small)
    return resize(change, y.shape[2:]).add_(gently_denoised(denoise, y))

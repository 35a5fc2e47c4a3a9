"""From a fitted blur to the whole picture, at any size, and without harm where the fit is wrong."""

import math
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from cldps_lib.diffusion import Denoiser, Noise
from cldps_lib.diffusion.plug_and_play import CLIPPED, DataGuided, Likelihood, solved
from cldps_lib.estimation.fit import Fit
from cldps_lib.estimation.noise import least_noise
from cldps_lib.nn import even_size, resize, tiled, tiles
from cldps_lib.operators import Convolution, overhang

OUTLIER = 0.015  # a residual this far beyond the noise is more than a kernel's error leaves
TILE = 1056  # px: a kernel is undone a tile at a time
SUSPECT, HOPELESS = 0.08, 0.3  # shares of a picture that its blur fails to explain


def gently_denoised(denoise: Denoiser, y: Tensor) -> Tensor:
    """y without the noise that even its flattest parts have, if there is enough to see."""
    noise = least_noise(y[0])
    return denoise(y, noise) if noise > 0.006 else y


def _smoothed(x: Tensor, size: int) -> Tensor:
    for window in ((size, 1), (1, size)):
        x = F.avg_pool2d(x, window, 1, [side // 2 for side in window], count_include_pad=False)
    return x


def _outliers(model: Likelihood, scene: Tensor, std: float) -> Tensor:
    """From 0 to 1 at each pixel: how surely y holds detail there that the blur cannot have left."""
    unburnt = model.y.amax(1, keepdim=True) < CLIPPED
    power = F.avg_pool2d(model.residual(scene).square() * unburnt, 4, ceil_mode=True)
    excess = _smoothed(power, 5).sqrt() / std
    outliers = _smoothed(F.max_pool2d(((excess - 1) / 0.6).clamp(0, 1), 5, 1, 2), 5)
    return F.interpolate(outliers, model.y.shape[2:], mode="bilinear")


def posterior_mean(guide: DataGuided, steps: int) -> Tensor:
    """A scene by steps without noise, which is a quick stand-in for the posterior's mean."""
    model, last = guide.likelihood, max(min(1.25 * guide.std, 0.04), 0.015)
    momentum = 0.75 if model.gamma == 1 else 0.6
    return solved(guide, model.blur.scene(model.y), 0.1, last, steps, momentum)


@dataclass(frozen=True)
class Restoration:
    """The last stage, for a picture at the scale that its blur was fitted at."""

    denoise: Denoiser
    fit: Fit
    steps: int
    samples: int
    noise: Noise

    def _piece(self, y: Tensor) -> Tensor:
        """The mean and then the samples, with the outliers as a fourth channel."""
        model, std = self.fit.likelihood(y), self.fit.tolerance
        guide = DataGuided(self.denoise, model, std)
        mean = posterior_mean(guide, self.steps)
        draws = (replace(guide, noise=self.noise) for _ in range(self.samples))
        scenes = [mean, *(solved(draw, mean, 0.2, 0.02, self.steps, 0) for draw in draws)]
        frames = model.blur.frame(torch.cat(scenes))
        outliers = _outliers(model, mean, math.hypot(self.fit.noise, OUTLIER))
        return torch.cat([frames, outliers.expand_as(frames[:, :1])], 1)

    def calls(self, y: Tensor) -> int:
        """How often the prior will be called."""
        overlap = self._overlap(y)
        sizes = [even_size(side, TILE, overlap) for side in y.shape[2:]]
        count = len(tiles(y.shape[2:], sizes, overlap)) if overlap else 1
        return count * self.steps * (1 + self.samples)

    def _overlap(self, y: Tensor) -> int:
        """Between tiles, or 0 for a rotation or zoom, which cannot be cut up."""
        return 24 + overhang(self.fit.blur, y) if isinstance(self.fit.blur, Convolution) else 0

    def __call__(self, y: Tensor) -> tuple[Tensor, float]:
        """The mean and the samples, and the share of the picture that the blur fails to explain."""
        overlap = self._overlap(y)
        both = tiled(self._piece, y, TILE, overlap) if overlap else self._piece(y)
        frames, outliers = both[:, :3].clamp_(0, 1), both[:1, 3:]
        failed = outliers.mean().item()  # where much fails, the blur is suspect everywhere
        suspicion = min(max((failed - SUSPECT) / (HOPELESS - SUSPECT), 0), 1)
        return frames.lerp_(y, outliers.clamp(min=suspicion)), failed


def at_full_size(denoise: Denoiser, y: Tensor, small: Tensor, restored: Tensor) -> Tensor:
    """Add to y what restoring changed in its smaller copy. Finer detail than that's is kept."""
    if small.shape == y.shape:
        return restored
    change = restored - gently_denoised(denoise, small)
    return resize(change, y.shape[2:]).add_(gently_denoised(denoise, y))

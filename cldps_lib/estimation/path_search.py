"""Whether a shaken camera also rolled, and if so, along which path."""

import math
from dataclasses import replace
from operator import itemgetter

from torch import Tensor

from cldps_lib.diffusion import Denoiser
from cldps_lib.estimation.fit import Fit, halved
from cldps_lib.estimation.kernel_estimator import KernelEstimator
from cldps_lib.estimation.kernel_refinement import FINE_POLISH
from cldps_lib.estimation.kernel_search import SHORT, learnt_kernel, without_noise
from cldps_lib.estimation.l0_kernel import standardised
from cldps_lib.estimation.noise import estimate_noise
from cldps_lib.estimation.path_fit import RollingKernel, tiles_of
from cldps_lib.estimation.ranking import cartoon_score
from cldps_lib.estimation.selection import with_tone_curve
from cldps_lib.nn import downscale
from cldps_lib.operators.resampling import Splat, reach

MIDDLE = 144  # px: so small a patch has nearly one kernel, even if the camera rolled
NARROWEST = 200  # px: a smaller picture has too few tiles to show a roll
LEAST_SWAY = 0.33  # px: a roll that moves the picture less than this is lost in the fit's errors
HOPELESS = 0.1  # a first fit that scores this far below the single kernel is dropped
SLIGHT = 0.03  # and a last fit that scores this far below it
EARNED = 0.045  # what the roll itself must add to the score: refitting improves the kernel too


def _sway(rolling: RollingKernel, y: Tensor) -> float:
    """How far the roll moves the pixels of y, RMS."""
    path = rolling.path()
    return (path.weights @ path.rolls**2).sqrt().item() * math.hypot(*y.shape[2:]) / 12**0.5


def find_roll(estimator: KernelEstimator, y: Tensor, kernel: Tensor) -> RollingKernel | None:
    """A path that explains y better than its best single kernel does, if there is one.

    A strong roll smears that kernel, so if it is short, a second start comes from the middle of y.
    """
    if min(y.shape[2:]) < NARROWEST:
        return None
    kernels = [kernel]
    if reach(kernel) <= SHORT + 2:
        top, left = ((side - MIDDLE) // 2 for side in y.shape[2:])
        middle = y[..., top : top + MIDDLE, left : left + MIDDLE]
        kernels.append(learnt_kernel(estimator, middle, estimate_noise(y[0]), 1, 8))
    starts, coarse = [RollingKernel.level(k) for k in kernels], downscale(y, 2)
    halves = [start.scaled(0.5).refitted(coarse, [3e-3] * 4, reweigh=False) for start in starts]
    rivals = [start.rolled(half) for start, half in zip(starts, halves, strict=True)]
    rivals = [rolling for rolling in rivals if _sway(rolling, y) > LEAST_SWAY]
    if not rivals:
        return None
    tiles, places = tiles_of(standardised(y), len(kernel))

    def score(rolling: RollingKernel) -> float:
        path = rolling.path()
        return cartoon_score(tiles, Splat(path.points(places))(path.weights))

    level, (first, best) = score(starts[0]), max(((score(r), r) for r in rivals), key=itemgetter(0))
    if first < level - HOPELESS:
        return None
    best = best.refitted(y, [2e-3] * 2, reweigh=False).refitted(y, [2e-3] * 3)
    needed = max(level - SLIGHT, score(RollingKernel.level(best.kernel)) + EARNED)
    return best if _sway(best, y) > LEAST_SWAY and score(best) > needed else None


def refined_path(denoise: Denoiser, y: Tensor, rolling: RollingKernel, camera: bool | None) -> Fit:
    """A path that was found in a smaller copy of y, polished; and whether it acted on light."""
    noise = estimate_noise(y[0])
    path = rolling.refitted(without_noise(denoise, y, noise), FINE_POLISH).path()
    fit = with_tone_curve(denoise, downscale(y, 2), Fit(halved(path), noise, camera))
    return replace(fit, blur=path)

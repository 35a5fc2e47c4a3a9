"""What a blur's spectrum cannot tell: which way round it is, and whether it acted on light.

The wrong choice leaves ringing, which the prior removes, and so more of y goes unexplained.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor

from cldps_lib.diffusion.prior import Denoiser
from cldps_lib.methods.blurfit.fit import LIGHT, Fit, halved, shrunk
from cldps_lib.methods.blurfit.solver import Descent, levels


def misfit(denoise: Denoiser, y: Tensor, fit: Fit) -> float:
    """The log of the detail that four steps with the prior, at half size, leave unexplained.

    It compares only blurs with the same power spectrum: a milder one always leaves less.
    """
    y, fit = shrunk(y, 2), replace(fit, blur=halved(fit.blur))
    descent = Descent(denoise, y, fit, fit.planned(y))
    for sigma in levels(0.08, 0.04, 4):
        descent.step(sigma, 0.012, 0.5)
    left = descent.misfit().masked_fill(y.amax(1, keepdim=True) > 0.98, 0)
    return math.log((left * descent.blur.whiten(left, 0.02)).mean().item() + 1e-12)


def best_of(denoise: Denoiser, y: Tensor, ways: Sequence[Fit], firmness: float) -> Fit:
    """The best of a blur's orientations, in light or in pixel values.

    A camera blurs light, and white noise is the mark of a simulator that does not. The other
    choice must beat that by `firmness`.
    """
    odds = {True: firmness, None: 0, False: -firmness}[ways[0].camera]
    expected, other = (LIGHT, 1) if odds > 0 else (1, LIGHT)
    ways = [replace(way, gamma=expected) for way in ways]
    scores = [misfit(denoise, y, way) for way in ways]
    # A mirrored scene has fewer unknowns, so it leaves a little more even when it is right.
    score, best = min(
        zip(scores, ways, strict=True), key=lambda pair: pair[0] - 0.12 * pair[1].mirrored
    )
    rival = replace(best, gamma=other)
    return rival if misfit(denoise, y, rival) + abs(odds) < score else best

"""What a blur's spectrum cannot tell: which way round it is, and whether it acted on light.

The candidate with the smaller denoising residual wins: a wrong one leaves ringing, which the prior
removes.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor

from cldps_lib.diffusion import Denoiser
from cldps_lib.diffusion.plug_and_play import CLIPPED, DataGuided, solved
from cldps_lib.estimation.fit import LIGHT, Fit, halved
from cldps_lib.nn import downscale


def denoising_residual(denoise: Denoiser, y: Tensor, fit: Fit) -> float:
    """The log of the detail that four steps with the prior, at half size, leave unexplained.

    It compares only blurs with the same power spectrum: a milder one always leaves less.
    """
    y, fit = downscale(y, 2), replace(fit, blur=halved(fit.blur))
    model = fit.likelihood(y)
    x = solved(DataGuided(denoise, model, 0.012), model.blur.scene(y), 0.08, 0.04, 4, 0.5)
    left = model.residual(x).masked_fill(y.amax(1, keepdim=True) > CLIPPED, 0)
    return math.log((left * model.blur.precondition(left, 0.02)).mean().item() + 1e-12)


def best_of(denoise: Denoiser, y: Tensor, ways: Sequence[Fit], firmness: float) -> Fit:
    """The best of a blur's orientations, in light or in pixel values.

    A camera blurs light, and white noise is the mark of a simulator that does not. The other
    choice must beat that by `firmness`.
    """
    odds = {True: firmness, None: 0, False: -firmness}[ways[0].camera]
    expected, other = (LIGHT, 1) if odds > 0 else (1, LIGHT)
    ways = [replace(way, gamma=expected) for way in ways]
    scores = [denoising_residual(denoise, y, way) for way in ways]
    # A mirrored scene has fewer unknowns, so it leaves a little more even when it is right.
    score, best = min(
        zip(scores, ways, strict=True), key=lambda pair: pair[0] - 0.12 * pair[1].mirrored
    )
    rival = replace(best, gamma=other)
    return rival if denoising_residual(denoise, y, rival) + abs(odds) < score else best

"""What a blur's spectrum cannot tell: which way round it is, and whether it acted on light.

The candidate with the smaller denoising residual wins: a wrong one leaves ringing, which the prior
removes.
"""

from dataclasses import replace
from typing import cast

import torch
from torch import Tensor

from cldps_lib.diffusion import Denoiser
from cldps_lib.diffusion.plug_and_play import CLIPPED, DataStep, data_guided, solved
from cldps_lib.estimation.fit import LIGHT, Fit, halved
from cldps_lib.estimation.l0_kernel import standardised
from cldps_lib.estimation.ranking import cartoon_score
from cldps_lib.nn import downscale
from cldps_lib.operators import Convolution

TIE, TURN = 0.04, 0.1  # a cartoon's score that decides nothing, and a half turn's handicap
ROUGHNESS = 4.0  # its weight against the residual


def denoising_residual(denoise: Denoiser, y: Tensor, fit: Fit) -> float:
    """The log of the detail that four steps with the prior leave unexplained.

    The log of the result's roughness is added: a wrong blur can explain y by ringing.
    It compares only blurs with the same power spectrum: a milder one always leaves less.
    """
    model = fit.likelihood(y)
    guided = data_guided(denoise, DataStep(model, 0.03))
    x = solved(guided, model.blur.scene(y), 0.08, 0.04, 4, 0.5)
    left = model.residual(x.clamp_(0, 1)).masked_fill(y.amax(1, keepdim=True) > CLIPPED, 0)
    residual = (left * model.blur.precondition(left, 0.02)).mean() + 1e-12
    slopes = (model.blur.frame(x).diff(dim=axis).abs() + 1e-3 for axis in (2, 3))
    roughness = torch.stack([s.sqrt().mean() for s in slopes]).sum()
    return (residual.log() + ROUGHNESS * roughness.log()).item()


def _at_half_size(denoise: Denoiser, y: Tensor, fit: Fit) -> float:
    return denoising_residual(denoise, downscale(y, 2), replace(fit, blur=halved(fit.blur)))


def best_turn(denoise: Denoiser, y: Tensor, fit: Fit) -> Fit:
    """A shake's fit, with its kernel's half turn as a rival if a cartoon cannot tell the two apart.

    The tone curve is chosen with it, since the wrong one hides the difference.
    """
    kernel, grey = cast(Convolution, fit.blur).kernel, standardised(y)
    turned, ways = kernel.flip(0, 1), [(fit.blur, 0.0)]
    if cartoon_score(grey, kernel[None]) - cartoon_score(grey, turned[None]) < TIE:
        ways.append((Convolution(turned), TURN))
    fits = [(replace(fit, blur=b, gamma=gamma), cost) for b, cost in ways for gamma in (1, LIGHT)]
    return min(fits, key=lambda pair: _at_half_size(denoise, y, pair[0]) + pair[1])[0]


def with_tone_curve(denoise: Denoiser, y: Tensor, fit: Fit, handicap: float = 0) -> Fit:
    """The same blur, in light or in pixel values.

    Light's log residual gets the `handicap`, unless a camera made the picture: most of those blur
    light, so then it is the other's.
    """
    rival, handicap = replace(fit, gamma=LIGHT), -handicap if fit.camera else handicap
    ours, theirs = (_at_half_size(denoise, y, one) for one in (fit, rival))
    return rival if theirs + handicap < ours else fit

"""Estimating a rotation or a zoom: its extent from the spectrum, and the rest with the prior."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cldps_lib.diffusion import Denoiser
from cldps_lib.diffusion.plug_and_play import Likelihood
from cldps_lib.estimation.fit import VIEWS, Fit, refined
from cldps_lib.estimation.polar_spectrum import Lines, Spectrum, right_way_round
from cldps_lib.operators import Operator, PolarBlur, Rotation, Zoom, bell, plan
from cldps_lib.operators.polar import Point

KNOTS = 7  # at which a continuous exposure's brightness is free
MIDDLE = (0.5, 0.5)
STRIDE = 1.5  # the picture takes up part of any error in the blur, so steps fall short without it


def _with_spread(blur: PolarBlur, spread: float) -> PolarBlur:
    if isinstance(blur, Rotation):
        return replace(blur, angle=min(blur.angle * spread / blur.spread(), 90))
    assert isinstance(blur, Zoom)
    for _ in range(3):
        blur = replace(blur, factor=min(blur.factor ** (spread / blur.spread()), 6))
    return blur


def _likeliest(
    spectrum: Spectrum, shape: PolarBlur, spread: float, errors: Tensor
) -> tuple[PolarBlur, float]:
    """An exposure at its best extent, and the evidence. `errors` are in the log of `spread`."""
    for _ in range(2):
        blurs = [_with_spread(shape, spread * math.exp(error)) for error in errors.tolist()]
        scores = spectrum.evidence(blurs).cpu() - 0.2 * errors**2
        errors = errors[scores.argmax()] + (errors[1] - errors[0]) * torch.linspace(-0.8, 0.8, 9)
    return blurs[scores.argmax()], scores.max().item()


def polar_fit(
    y: Tensor, noise: float, camera: bool | None, zoom: bool, centre: Point, spread: float
) -> Fit:
    """The exposure and extent that best suit the spectrum along the streaks.

    It starts flat, as a steady hand makes it, or as a bell: whole, or in 21 separate views.
    The sharp picture is the view that it dwelt on most, or the middle one if it is flat.
    """
    if zoom and math.dist(centre, MIDDLE) < (0.025 if camera else 0.06):  # as a lens does
        centre = MIDDLE
    flat, start = torch.full((VIEWS,), 1 / VIEWS, dtype=torch.float64), 0 if zoom else -3
    shapes = (
        Zoom(1.5, centre, weights, True, 0.5 * (weights is flat))
        if zoom
        else Rotation(10, centre, weights)
        for weights in (flat, bell(start, VIEWS), bell(start))
    )
    spectrum, errors = Spectrum(Lines(y, zoom, centre), y, noise), torch.linspace(-0.45, 0.75, 41)
    blurs, scores = zip(*(_likeliest(spectrum, s, spread, errors) for s in shapes), strict=True)
    # Clipping and the tone curve fill a flat exposure's gaps in, which makes it look like a bell.
    best = int(np.argmax(np.add(scores, (0.15 if camera else -0.01, -0.005, 0))))
    blur = blurs[best]
    if isinstance(blur, Zoom) and best and not right_way_round(spectrum.lines, y, blur):
        blur = replace(blur, magnify=False)
    return Fit(blur, noise, camera)


def _slopes(x: Tensor) -> Tensor:
    return torch.cat(torch.gradient(x, dim=(2, 3)), 1)


def _refit(blur: Rotation | Zoom, model: Likelihood, scene: Tensor) -> PolarBlur:
    """One Gauss–Newton step in the exposure's knots and in the centre, weighed as a kernel's is."""
    y, x, planned = model.y, scene.mean(1, keepdim=True), model.blur
    along = torch.linspace(0, KNOTS - 1, len(blur.weights), dtype=torch.float64)
    hats = (1 - (along - torch.arange(KNOTS * (len(along) == VIEWS))[:, None]).abs()).clamp(min=0)
    blurred = planned(x)
    changes = [
        plan(replace(blur, weights=part), y, planned.margin)(x) - blurred * part.sum().item()
        for part in hats * blur.weights
    ]
    changes.append(planned(_slopes(x)) - _slopes(blurred))  # moving the centre by a pixel each way
    lines = Lines(y, isinstance(blur, Zoom), blur.centre_fractions(), spacing=2)
    spectra = lines.spectra(torch.cat([model.residual(scene), blurred, *changes], 1))
    otf_power = lines.otf_power(blur)[0]
    spectra[1] /= otf_power + 0.02  # a mean's smoothness, which is no fault of the blur
    weight = 1 / (otf_power + 0.01) / (1 + (lines.waves / 100) ** 2)
    rows = torch.view_as_real(spectra * weight.sqrt()).flatten(1)
    products = (rows @ rows.T).cpu().double()
    curvature, slope = products[1:, 1:], products[1:, 0]
    ridge, pinned = 0.01 * curvature.diag() + 1e-12, blur.centre == MIDDLE
    ridge[1:-2] += 10 * ridge[1:-2].mean()
    ridge[-2:] *= 1e9 if pinned else 1
    step = STRIDE * torch.linalg.solve(curvature + ridge.diag(), slope)[1:]
    weights = blur.weights * (step[:-2].clamp(-0.7, 0.7) @ hats).exp()
    moves = step[-2:].clamp(-8, 8) / (torch.tensor(planned.shape) - 1)
    row, column = (torch.tensor(blur.centre) + moves).tolist()
    return replace(
        blur, weights=weights / weights.sum(), centre=MIDDLE if pinned else (row, column)
    )


def _balanced(blur: Operator) -> Operator:
    """A zoom that began flat, with its mean view as the sharp one, as a kernel is centred.

    Otherwise each error in its exposure would also enlarge or shrink the result.
    """
    if not isinstance(blur, Zoom) or not blur.anchor:
        return blur
    mean = (blur.weights @ replace(blur, anchor=0, magnify=False).positions()).exp().item()
    return replace(blur, anchor=(mean - 1) / max(float(blur.factor) - 1, 1e-9))


def refine_polar(denoise: Denoiser, y: Tensor, fit: Fit, rounds: int) -> Fit:
    """Let the picture and the blur take turns. The spectrum is the surer guide to extent."""
    assert isinstance(fit.blur, PolarBlur)

    def refit(step: int, blur: Any, model: Likelihood, scene: Tensor) -> PolarBlur:
        blur = blur if step % 2 else _refit(blur, model, scene)
        if step % 4:
            return blur
        spectrum = Spectrum(Lines(y, isinstance(blur, Zoom), blur.centre_fractions()), y, fit.noise)
        return _likeliest(spectrum, blur, blur.spread(), torch.linspace(-0.08, 0.08, 9))[0]

    rounds = 4 * math.ceil(rounds / 4)  # the extent is refitted in every fourth
    if len(fit.blur.weights) != VIEWS:  # separate views leave only the centre to find
        rounds = 0 if fit.blur.centre == MIDDLE else rounds // 2
    return replace(fit, blur=_balanced(refined(denoise, y, fit, rounds, refit)))

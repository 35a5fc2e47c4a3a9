"""Estimating a rotation or a zoom: its extent from the spectrum, and the rest with the prior."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from cldps_lib.diffusion.prior import Denoiser
from cldps_lib.methods.blurfit.fit import VIEWS, Fit
from cldps_lib.methods.blurfit.lines import Lines, Spectrum
from cldps_lib.methods.blurfit.solver import Descent, refinement
from cldps_lib.operators.planned import plan
from cldps_lib.operators.polar import Point
from cldps_lib.operators.sweeps import Rotation, Sweep, Zoom, bell

KNOTS = 7  # at which a continuous exposure's brightness is free
MIDDLE = (0.5, 0.5)
STRIDE = 1.5  # the picture takes up part of any error in the blur, so steps fall short without it


def spread_of(sweep: Sweep) -> float:
    """The std of a sweep's positions."""
    positions = sweep.positions()
    return (sweep.exposure @ (positions - sweep.exposure @ positions) ** 2).sqrt().item()


def _with_spread(sweep: Sweep, spread: float) -> Sweep:
    if isinstance(sweep, Rotation):
        return replace(sweep, angle=min(sweep.angle * spread / spread_of(sweep), 90))
    assert isinstance(sweep, Zoom)
    for _ in range(3):
        sweep = replace(sweep, factor=min(sweep.factor ** (spread / spread_of(sweep)), 6))
    return sweep


def _likeliest(
    spectrum: Spectrum, shape: Sweep, spread: float, errors: Tensor
) -> tuple[Sweep, float]:
    """An exposure at its best extent, and the evidence. `errors` are in the log of `spread`."""
    for _ in range(2):
        sweeps = [_with_spread(shape, spread * math.exp(error)) for error in errors.tolist()]
        scores = spectrum.evidence(sweeps).cpu() - 0.2 * errors**2
        errors = errors[scores.argmax()] + (errors[1] - errors[0]) * torch.linspace(-0.8, 0.8, 9)
    return sweeps[scores.argmax()], scores.max().item()


def sweep_fits(
    y: Tensor, noise: float, camera: bool | None, zoom: bool, centre: Point, spread: float
) -> list[Fit]:
    """The exposure and extent that best suit the spectrum along the streaks, each way round.

    It starts flat, as a steady hand makes it, or as a bell: whole, or in the benchmark's 21 views.
    """
    if zoom and math.dist(centre, MIDDLE) < (0.025 if camera else 0.06):  # as a lens does
        centre = MIDDLE
    flat, start = torch.full((VIEWS,), 1 / VIEWS, dtype=torch.float64), 0 if zoom else -3
    shapes = (
        Zoom(1.5, centre, exposure, magnify=True) if zoom else Rotation(10, centre, exposure)
        for exposure in (flat, bell(start, VIEWS), bell(start))
    )
    spectrum, errors = Spectrum(Lines(y, zoom, centre), y, noise), torch.linspace(-0.45, 0.75, 41)
    sweeps, scores = zip(
        *(_likeliest(spectrum, shape, spread, errors) for shape in shapes), strict=True
    )
    # Clipping and the tone curve fill a flat exposure's gaps in, which makes it look like a bell.
    best = int(np.argmax(np.add(scores, (0.15 if camera else -0.01, -0.005, 0))))
    fit = Fit(sweeps[best], noise, camera)
    if zoom and best:  # half a bell is lopsided, so its direction shows
        return [fit, replace(fit, blur=replace(sweeps[best], magnify=False), mirrored=True)]
    return [fit]


def _slopes(x: Tensor) -> Tensor:
    return torch.cat(torch.gradient(x, dim=(2, 3)), 1)


def refit_sweep(descent: Descent, sweep: Sweep) -> Sweep:
    """One Gauss–Newton step in the exposure's knots and in the centre, weighed as a kernel's is."""
    assert isinstance(sweep, Rotation | Zoom)
    y, x, blur = descent.y, descent.estimate.mean(1, keepdim=True), descent.blur
    along = torch.linspace(0, KNOTS - 1, len(sweep.exposure), dtype=torch.float64)
    hats = (1 - (along - torch.arange(KNOTS * (len(along) == VIEWS))[:, None]).abs()).clamp(min=0)
    blurred = blur(x)
    changes = [
        plan(replace(sweep, exposure=part), y, blur.margin)(x) - blurred * part.sum().item()
        for part in hats * sweep.exposure
    ]
    changes.append(blur(_slopes(x)) - _slopes(blurred))  # moving the centre by a pixel each way
    lines = Lines(y, isinstance(sweep, Zoom), sweep.centre_fractions(), spacing=2)
    spectra, passed = (
        lines.spectra(torch.cat([descent.misfit(), blurred, *changes], 1)),
        lines.passed(sweep),
    )
    spectra[1] /= passed + 0.02  # a mean's smoothness, which is no fault of the blur
    weight = 1 / (passed + 0.01) / (1 + (lines.waves / 100) ** 2)
    rows = torch.view_as_real(spectra * weight.sqrt()).flatten(1)
    products = (rows @ rows.T).double().cpu()
    curvature, slope = products[1:, 1:], products[1:, 0]
    ridge, pinned = 0.01 * curvature.diag() + 1e-12, sweep.centre == MIDDLE
    ridge[1:-2] += 10 * ridge[1:-2].mean()
    ridge[-2:] *= 1e9 if pinned else 1
    step = STRIDE * torch.linalg.solve(curvature + ridge.diag(), slope)[1:]
    exposure = sweep.exposure * (step[:-2].clamp(-0.7, 0.7) @ hats).exp()
    moves = step[-2:].clamp(-8, 8) / (torch.tensor(blur.shape) - 1)
    row, column = (torch.tensor(sweep.centre) + moves).tolist()
    return replace(
        sweep, exposure=exposure / exposure.sum(), centre=MIDDLE if pinned else (row, column)
    )


def refine_sweep(denoise: Denoiser, y: Tensor, fit: Fit, rounds: int) -> Fit:
    """Let the picture and the blur take turns. The spectrum is the surer guide to extent."""
    assert isinstance(fit.blur, Sweep)
    sweep = fit.blur
    rounds = 4 * round(rounds / 7)  # there are far fewer numbers to find than in a kernel
    if len(sweep.exposure) != VIEWS:  # separate views leave only the centre to find
        rounds = 0 if sweep.centre == MIDDLE else rounds // 2
    for descent in refinement(denoise, y, fit, rounds):
        if descent.steps % 2:
            continue
        sweep = refit_sweep(descent, sweep)
        if descent.steps % 4 == 0:
            lines = Lines(y, isinstance(sweep, Zoom), sweep.centre_fractions())
            errors = torch.linspace(-0.08, 0.08, 9)
            sweep, _ = _likeliest(Spectrum(lines, y, fit.noise), sweep, spread_of(sweep), errors)
        if descent.steps < rounds:
            descent.blur = plan(sweep, y, descent.blur.margin)
    return replace(fit, blur=sweep)

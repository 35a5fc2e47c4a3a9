"""Whether a picture's borders were mirrored, as simulators do, and what that gives away.

Inside the frame, a blur and the picture can shift opposite ways at no cost. A mirror pins them.
Real photos have none, and then no shift explains them as well as an open margin does.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from cldps_lib.diffusion.plug_and_play import TOE, conjugate_gradients
from cldps_lib.estimation.fit import VIEWS, Fit, halved
from cldps_lib.nn import downscale, laplacian
from cldps_lib.operators import (
    Convolution,
    Operator,
    Planned,
    Zoom,
    overhang,
    plan,
    pruned,
    resampled,
)
from cldps_lib.operators.planned import PlannedConvolution

SMOOTHING = 0.012  # the price of a squared gradient, against a squared misfit
MIRRORED, SHRUNK = 1.06, 1.2  # the most that a true mirror costs, as a multiple of having none


def _cost(blur: Planned, y: Tensor) -> float:
    """The least misfit plus gradient penalty of any scene."""

    def curvature(x: Tensor) -> Tensor:
        return blur.adjoint(blur(x)).add_(laplacian(x), alpha=SMOOTHING)

    x = conjugate_gradients(curvature, lambda r: r, blur.adjoint(y), blur.scene(y), 16)
    return ((y - blur(x)).square().sum() + SMOOTHING * (x * laplacian(x)).sum()).item() + 1e-12


def _best_shift(kernel: Tensor, y: Tensor, shift: np.ndarray, stride: float) -> np.ndarray:
    """A better shift for a kernel, by a parabola along each axis."""
    blur = PlannedConvolution(kernel, (y.shape[2], y.shape[3]), 0, room=7)
    here, steps = _cost(blur.shifted(*shift), y), stride * np.eye(2)
    below, above = (
        np.array([_cost(blur.shifted(*(shift + way * step)), y) for step in steps])
        for way in (-1, 1)
    )
    bend = np.maximum(below + above - 2 * here, 1e-9)
    return shift + stride * ((below - above) / (2 * bend)).clip(-1.5, 1.5)


def _from_other_end(zoom: Zoom) -> Zoom:
    """The same streaks, with the sharp picture at the other end of them."""
    scales = np.linspace(1, float(zoom.factor), len(zoom.weights))
    weights = torch.from_numpy(np.interp(scales[-1] / scales, scales, zoom.weights) / scales**2)
    return replace(zoom, weights=weights / weights.sum(), magnify=not zoom.magnify)


def with_borders(y: Tensor, fit: Fit, movable: bool) -> Fit:
    """The fit with mirrored borders, if y has them. A `movable` kernel is shifted to suit them.

    A zoom's widest view needs nothing from outside the frame, so that is taken as the sharp
    picture, unless a mirror shows that the narrowest was.
    """
    light = ((y.clamp(min=0) + TOE) ** fit.gamma).mean(1, keepdim=True)
    small, blur = downscale(light, 2), fit.blur

    def cost(blur: Operator, mirrored: bool) -> float:
        blur = halved(blur)
        return _cost(plan(blur, small, 0 if mirrored else overhang(blur, small)), small)

    if isinstance(blur, Zoom):
        if not blur.magnify or len(blur.weights) != VIEWS:
            return fit
        other = _from_other_end(blur)
        shrank = cost(other, True) < SHRUNK * cost(blur, True)
        return replace(fit, blur=other, mirrored=True) if shrank else fit
    if not (movable and isinstance(blur, Convolution)):
        return replace(fit, mirrored=cost(blur, True) < MIRRORED * cost(blur, False))

    half, shift = halved(blur).kernel, np.zeros(2)
    for stride in (1.2, 0.6):
        shift = _best_shift(half, small, shift, stride)
    moved = PlannedConvolution(half, (small.shape[2], small.shape[3]), 0, room=7).shifted(*shift)
    if _cost(moved, small) > MIRRORED * cost(blur, False):
        return fit
    shift = _best_shift(blur.kernel, light, 2 * shift, 0.7)
    kernel = pruned(resampled(blur.kernel, 1, len(blur.kernel) + 12, torch.from_numpy(shift)))
    return replace(fit, blur=Convolution(kernel), mirrored=True)

"""Photos with a blur that is known only as well as a blind method knows it, or not at all."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cldps_lib.datasets.developing import GAMMAS, as_light, as_seen
from cldps_lib.datasets.layers import outline
from cldps_lib.datasets.lots import Draws
from cldps_lib.datasets.scenes import log_uniform, smooth_noise
from cldps_lib.datasets.supplies import TAPS, stretched, warped
from cldps_lib.operators import (
    PROTOCOLS,
    Convolution,
    Exposure,
    Operator,
    Rotation,
    Zoom,
    convolve,
    fft_size,
    frequencies,
    normalised,
    overhang,
    plan,
    resampled,
    to_otf,
)
from cldps_lib.operators.fourier import best_shifts, shifted
from cldps_lib.operators.resampling import centroid

FACTORS = (0.14, 0.22, 0.35, 0.5, 0.5, 0.77)  # px to a supplied kernel's tap
MARGIN = 52  # px around a frame, which holds the longest shake


class Mistakes(NamedTuple):
    scene: Tensor  # (B, 3, H, W)
    y: Tensor  # likewise, before noise
    believed: Operator
    light: bool  # whether the blur is believed to have acted on light
    errors: Tensor  # (B,): the RMS difference between what the true blur and the believed one make


def _smoothed(k: Tensor, std: Tensor | float) -> Tensor:
    n, size = k.shape[-1], fft_size(*[k.shape[-1] + 8] * 2)
    rows, columns = frequencies(size, k)
    otf = (std**2 * (rows.cos() + columns.cos() - 2)).exp()
    return convolve(k, otf, size)[:, :n, :n].clamp(min=0)


def distorted(kernels: Tensor, severity: float, draws: Draws) -> Tensor:
    """Kernels with an estimator's faults: bent, unevenly bright, too thick or thin, speckled."""
    n = kernels.shape[-1]
    bend, uneven, thick, speckle, size = (
        -severity * draws.uniform(1e-4)[:, 0].log() for _ in range(5)
    )
    strain = 0.1 * (size * draws.normal(1, 1)).clamp(-3, 4) * torch.eye(2, device=draws.device)
    k = warped(
        stretched(kernels, strain), bend[:, None] * 2.5 / n * draws.smooth(2, n, n // 10 + 3)
    )
    lumps = draws.smooth(1, n, n // int(draws.rng.integers(2, 8)) + 2)[:, 0]
    k = k * ((0.5 * uneven).clamp(max=1) * lumps).exp()
    k = _smoothed(k, thick**0.5).where(draws.chance(0.6)[:, 0], k ** (1 + thick.clamp(max=2)))
    specks = F.relu(draws.smooth(1, n, n // 2 + 1)[:, 0] - 1) * _smoothed(k, 1 + n / 15)
    k = normalised(k) + (0.15 * speckle).clamp(max=1) * normalised(specks)
    faint = draws.uniform(0.004, 0.02 + 0.1 * severity)[:, 0] * k.amax((1, 2), keepdim=True)
    return normalised(k * (k > faint))


def _polar(rng: np.random.Generator, severity: float, side: int) -> tuple[Operator, Operator]:
    family, protocol = rng.choice(["rotation", "zoom"]), rng.choice(["wide", "camera"])
    true = PROTOCOLS[protocol].draw(family, rng, side).operator
    true = true.blur if isinstance(true, Exposure) else true
    assert isinstance(true, Rotation | Zoom)
    row, column = true.centre_fractions() + rng.normal(0, 0.02 * severity, 2)
    uneven = (0.5 * severity * smooth_noise(rng, 1, len(true.weights), 4)[0, 0]).exp()
    weights, extent = true.weights * uneven, rng.lognormal(0, 0.1 * severity)
    believed = replace(true, centre=(row, column), weights=weights / weights.sum())
    if isinstance(believed, Rotation):
        return true, replace(believed, angle=believed.angle * extent)
    return true, replace(believed, factor=believed.factor**extent)


def _registered(scene: Tensor, true: Tensor, believed: Tensor) -> Tensor:
    """Scenes, moved to where the believed kernels put them: a blind method cannot know."""
    size = (2 * (true.shape[-1] // 2 + 8),) * 2
    rows, columns = frequencies(size, true)
    match = to_otf(true, size) * to_otf(believed, size).conj() * (-(rows**2) - columns**2).exp()
    size, moves = (scene.shape[2], scene.shape[3]), best_shifts(match, 8)
    return torch.fft.irfft2(shifted(torch.fft.rfft2(scene), moves, size), size)


def any_mistakes(
    supplied: tuple[Tensor, Tensor], others: tuple[Tensor, Tensor], draws: Draws
) -> Mistakes:
    """Photos of supplied scenes, less their MARGIN. In some, a subject has a blur of its own.

    They share their kind of blur, its rough size and how badly it is known.
    """
    rng, (scene, kernels), (subject, unrelated) = draws.rng, supplied, others
    severity, factor = log_uniform(rng, 0.03, 0.8), float(rng.choice(FACTORS))
    like = F.pad(scene, [-MARGIN] * 4)
    gamma = rng.uniform(*GAMMAS) if rng.random() < 0.5 else 1

    def blurred(blur: Operator, x: Tensor) -> Tensor:
        margin = min(overhang(blur, like), MARGIN)
        return plan(blur, like, margin)(F.pad(x, [margin - MARGIN] * 4))

    def sized(k: Tensor) -> Tensor:
        return resampled(k, factor, round(factor * TAPS) + 4 | 1, -centroid(k))

    if rng.random() < 0.13:
        true, believed = _polar(rng, severity, like.shape[-1])
        light = blurred(true, as_light(scene, gamma))
    else:
        guess, alike = distorted(sized(kernels), severity, draws), draws.chance(0.94)[:, 0]
        strain = (draws.log_uniform(0.7, 4) - 1)[:, 0] * torch.eye(2, device=draws.device)
        nearer = sized(stretched(kernels, strain))  # the same blur, at another depth
        turned, own = ((kernels * k).sum((1, 2), True) for k in (kernels.rot90(1, (1, 2)), kernels))
        real = nearer.where(draws.chance(0.3)[:, 0] & (turned > 0.98 * own), sized(kernels))
        real = real.where(alike, sized(unrelated))
        believed, light = Convolution(guess), blurred(Convolution(real), as_light(scene, gamma))
        shape = outline(draws, scene.shape[-1]) * draws.chance(0.17)
        other = Convolution(nearer.where(draws.chance(0.75)[:, 0], sized(unrelated)))
        layer = blurred(other, torch.cat([shape, shape * as_light(subject, gamma)], 1))
        light, scene = light * (1 - layer[:, :1]) + layer[:, 1:], scene.lerp(subject, shape)
        scene = _registered(scene, real.where(alike, guess), guess)
    y, implied = (as_seen(z, gamma) for z in (light, blurred(believed, as_light(scene, gamma))))
    errors = (implied - y).square().mean((1, 2, 3)).sqrt()
    told = (gamma != 1) ^ (rng.random() < 0.15)
    return Mistakes(F.pad(scene, [-MARGIN] * 4), y, believed, told, errors)

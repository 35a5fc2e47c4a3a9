"""Photos with a blur that is known only as well as a blind method knows it, or not at all."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from skimage.registration import phase_cross_correlation
from torch import Tensor

from cldps_lib.datasets.photos import Photos
from cldps_lib.datasets.scenes import (
    any_gamma,
    any_scene,
    as_light,
    as_seen,
    developed,
    log_uniform,
    smooth_noise,
)
from cldps_lib.operators import (
    PROTOCOLS,
    Convolution,
    Exposure,
    Operator,
    Rotation,
    Zoom,
    disc_kernel,
    frequencies,
    gaussian_kernel,
    normalised,
    overhang,
    path_kernel,
    plan,
    pruned,
    resampled,
    shake_kernel,
)
from cldps_lib.operators.kernels import sway
from cldps_lib.operators.resampling import Splat, trimmed

TAPS = 101  # room for the longest shake
SHRINK = (0.8, 2.0)


class Mistake(NamedTuple):
    scene: Tensor  # (1, 3, ·, ·), with the margin that `believed` needs
    y: Tensor  # (1, 3, H, W)
    believed: Operator
    light: bool  # whether the blur is believed to have acted on light
    error: float  # the RMS difference between what the true blur and the believed one make


def _smoothed(k: Tensor, std: float) -> Tensor:
    return torch.from_numpy(ndimage.gaussian_filter(k.numpy(), std))


def _shake(rng: np.random.Generator) -> Tensor:
    if rng.random() < 0.2:
        return trimmed(path_kernel(rng, rng.uniform(0.2, 0.8), int(rng.integers(21, 75)) | 1))
    return trimmed(shake_kernel(rng, log_uniform(rng, 4, 70), TAPS, straight=rng.random() < 0.2))


def _blob(rng: np.random.Generator, std: float, disc: bool) -> Tensor:
    kernel = disc_kernel(2 * std, TAPS) if disc else gaussian_kernel(std, TAPS)
    return trimmed(pruned(_smoothed(kernel, rng.uniform(0, 0.7))))


def distorted(kernel: Tensor, severity: float, rng: np.random.Generator) -> Tensor:
    """A kernel with an estimator's faults: bent, unevenly bright, too thick or thin, speckled."""
    k = F.pad(kernel.float(), [3 + len(kernel) // 12] * 4)
    n, (bend, uneven, thick, speckle) = len(k), severity * rng.exponential(size=4)
    axis = torch.linspace(-1, 1, n)
    grid = torch.stack(torch.meshgrid(axis, axis, indexing="xy"), -1)
    grid = grid + bend * (0.03 + 1.5 / n) * smooth_noise(rng, 2, n, 3).permute(1, 2, 0)
    k = F.grid_sample(k[None, None], grid[None], "bicubic", align_corners=True)[0, 0].clamp(min=0)
    k = (
        k
        * (
            min(0.5 * uneven, 1) * smooth_noise(rng, 1, n, n // int(rng.integers(2, 8)) + 2)[0]
        ).exp()
    )
    k = _smoothed(k, thick**0.5) if rng.random() < 0.5 else k ** (1 + thick)
    specks = F.relu(smooth_noise(rng, 1, n, n // 2 + 1)[0] - 1) * _smoothed(k, 1 + n / 10)
    k = normalised(k) + min(0.15 * speckle, 1) * normalised(specks)
    return trimmed(pruned(k, rng.uniform(0.004, 0.02 + 0.1 * severity)))


def _kernels(rng: np.random.Generator, severity: float) -> tuple[Tensor, Tensor, bool]:
    """A true kernel, the believed one, and whether they are alike."""
    kind = rng.random()
    if kind < 0.1:  # merged frames, or a flickering lamp, leave separate views along a path
        path = log_uniform(rng, 8, 45) * torch.from_numpy(sway(rng, 2, rng.random() < 0.6).T)
        views = path[np.linspace(0, len(path) - 1, rng.integers(6, 14)).astype(int)]
        true, whole = (
            trimmed(Splat(z[None].float())(torch.ones(len(z)))[0].clamp(min=0) / len(z))
            for z in (views, path)
        )
        believed = distorted(_smoothed(F.pad(whole, [2] * 4), rng.uniform(0.4, 1.2)), severity, rng)
    elif kind < 0.7:
        true = _shake(rng)
        believed = distorted(true, severity, rng)
    else:
        std, disc = log_uniform(rng, 0.8, 5), rng.random() < 0.55
        true = _blob(rng, std, disc)
        std, disc = std * rng.lognormal(0, 0.35 * severity), disc ^ (rng.random() < severity)
        believed = _blob(rng, min(std, 8), disc)
        if rng.random() < 0.35:  # focus varies with depth, and this part lies at another
            true = _blob(rng, min(std * log_uniform(rng, 0.25, 1.5), 8), True)
        true = distorted(true, severity, rng) if rng.random() < 0.3 else true
    if (chance := rng.random()) < 0.08:
        true = _shake(rng) if chance < 0.05 else _blob(rng, rng.uniform(0.1, 1), False)
    return true.float(), believed.float(), chance >= 0.08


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
    """The scene, moved to where the believed kernel puts it: a blind method cannot know."""
    n = max(len(true), len(believed)) + 8
    kernels = (F.pad(k, [(n - len(k)) // 2] * 4).numpy() for k in (true, believed))
    smooth = (ndimage.gaussian_filter(k, 1) for k in kernels)
    move = phase_cross_correlation(*smooth, upsample_factor=10, normalization=None)[0].tolist()
    rows, columns = frequencies(scene.shape[2:], scene)
    phases = torch.exp(-1j * (rows * move[0] + columns * move[1]))
    return torch.fft.irfft2(torch.fft.rfft2(scene) * phases, scene.shape[2:])


def any_mistake(photos: Photos, rng: np.random.Generator, least: int) -> Mistake:
    """A photo of at least so many px a side. In some, a subject has a blur of its own."""
    severity, polar = log_uniform(rng, 0.03, 0.8), rng.random() < 0.13
    if polar:
        side = 3 * least // 2
        true, believed = _polar(rng, severity, side)
    else:
        kernel, guess, alike = _kernels(rng, severity)
        side, true, believed = least + len(guess), Convolution(kernel), Convolution(guess)
    like = torch.empty(1, 3, side, side)
    margin, gamma = overhang(believed, like), any_gamma(rng)
    size = side + 2 * margin
    scene = any_scene(photos, size, rng, SHRINK)
    if rng.random() < 0.3:  # the lens's own softness is part of the picture
        scene = Convolution(gaussian_kernel(rng.uniform(0.4, 1), 7))(scene)
    light = plan(true, like, margin)(as_light(scene, gamma))
    if not polar and rng.random() < 0.17:
        shape = (side / 4 * (smooth_noise(rng, 1, size, int(rng.integers(2, 5))) - 0.2)).clamp(0, 1)
        subject = any_scene(photos, size, rng, SHRINK) if rng.random() < 0.7 else scene
        own = resampled(kernel, rng.uniform(0.02, 1.6), TAPS) if rng.random() < 0.75 else None
        layer = plan(Convolution(trimmed(_shake(rng) if own is None else own)), like, margin)
        cover = layer(shape[None])
        light = light * (1 - cover) + layer(shape * as_light(subject, gamma))
        scene = scene.lerp(subject, shape)
    y = developed(clean := as_seen(light, gamma), rng)
    if not polar and alike:
        scene = _registered(scene, kernel, guess)
    implied = as_seen(plan(believed, like, margin)(as_light(scene, gamma)), gamma)
    error = (implied - clean).square().mean().sqrt().item()
    scene = scene.mean(1, keepdim=True).expand_as(scene) if (y == y[:, :1]).all() else scene
    return Mistake(scene, y, believed, (gamma != 1) ^ (rng.random() < 0.2), error)

"""Photos whose blur varies: layers that move or lie at different depths, with soft edges."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cldps_lib.datasets.photos import Photos
from cldps_lib.datasets.scenes import (
    any_gamma,
    any_scene,
    as_light,
    as_seen,
    log_uniform,
    smooth_noise,
)
from cldps_lib.nn import resize
from cldps_lib.operators import Field, streaks_and_discs
from cldps_lib.operators.kernels import sway

MARGIN, CELL = 16, 64  # px: what is cropped from each side, and how finely a layer's blur varies
SHRINK = (0.8, 2.0)


class Layered(NamedTuple):
    scene: Tensor  # (1, C, side, side)
    y: Tensor  # likewise, before noise
    moments: Tensor  # (3, side, side): the blur's variance down and across, and its covariance
    gamma: float


def _course(rng: np.random.Generator) -> Tensor:
    """Nearly straight and steady, or a shake. A video's frames leave separate views."""
    if rng.random() < 0.12:
        return torch.from_numpy(sway(rng, 2)[:, ::10].T).float()
    t = torch.linspace(-0.5, 0.5, int(rng.integers(7, 14)) if rng.random() < 0.2 else 60)
    speed, bend = rng.normal(0, (0.3, 0.25)) * rng.random()
    curve = t**2 - (t**2).mean()
    return torch.stack([t + speed * curve, bend * curve], 1)


def _blur(rng: np.random.Generator, count: int, streak: np.ndarray, radius: float) -> Field:
    """About this streak and radius, which change smoothly over count×count cells."""
    tilt = smooth_noise(rng, 3, count, 2).permute(1, 2, 0) * rng.uniform(0, 0.4)
    streaks = torch.from_numpy(streak).float() + np.hypot(*streak) * tilt[..., :2]
    radii = (radius * (1 + 1.5 * tilt[..., 2])).abs().clamp(max=12)
    return streaks_and_discs(streaks.clamp(-44, 44), radii, _course(rng))


def _moments(blur: Field, size: int) -> Tensor:
    k, axis = blur.kernels, torch.arange(-blur.reach, blur.reach + 1.0)
    moments = torch.stack([k.sum(3) @ axis**2, k.sum(2) @ axis**2, k @ axis @ axis])
    return F.interpolate(moments[None], size, mode="bilinear")[0]


def _streak(rng: np.random.Generator, longest: float) -> np.ndarray:
    angle = rng.uniform(0, np.pi)
    return (log_uniform(rng, 2, longest) + 1) * np.array([np.sin(angle), np.cos(angle)])


def _outline(rng: np.random.Generator, size: int) -> Tensor:
    """A subject's opacity (1, 1, size, size)."""
    lumps = smooth_noise(rng, 1, size, int(rng.integers(2, 5)))
    lumps = lumps + rng.uniform(0, 0.15) * smooth_noise(rng, 1, size, 12) - rng.uniform(0, 0.8)
    return (size / 4 * lumps).clamp(0, 1)[None]


def any_layers(photos: Photos, rng: np.random.Generator, side: int, grey: bool = False) -> Layered:
    """A background and up to two subjects, in motion, out of focus, both or neither."""
    size, gamma, kind = side + 2 * MARGIN, any_gamma(rng), rng.random()
    moving, defocused, count = kind < 0.55, 0.48 < kind < 0.92, max(round(size / CELL), 2)
    pan = _streak(rng, 36) * (moving and rng.random() < 0.8)
    scene, light, moments = torch.zeros(1), torch.zeros(1), torch.zeros(1)
    for depth in range(rng.choice([1, 2, 3], p=[0.35, 0.45, 0.2])):
        x = any_scene(photos, size, rng, SHRINK)
        x = x.mean(1, keepdim=True) if grey else x
        if rng.random() < 0.25:  # the lens's own softness is part of the picture
            x = resize(resize(x, [round(size * rng.uniform(0.6, 0.9))] * 2), x.shape[2:])
        streak = pan * rng.uniform(0.3, 1.7) if depth else pan
        streak = streak + _streak(rng, 30) * (moving and depth > 0 and rng.random() < 0.5)
        radius = log_uniform(rng, 1.2, 9) * (defocused and rng.random() < 0.75)
        blur = _blur(rng, count, streak * (depth == 0 or rng.random() < 0.85), radius)
        if depth == 0:
            scene, light, moments = x, blur(as_light(x, gamma)), _moments(blur, size)
            continue
        outline = _outline(rng, size)
        cover, own = blur(torch.cat([outline, outline * as_light(x, gamma)], 1)).tensor_split(
            [1], 1
        )
        scene, light = scene.lerp(x, outline), light * (1 - cover) + own
        moments = moments.lerp(_moments(blur, size), outline[0].round())
    frame = (..., slice(MARGIN, -MARGIN), slice(MARGIN, -MARGIN))
    return Layered(scene[frame], as_seen(light, gamma)[frame], moments[frame], gamma)

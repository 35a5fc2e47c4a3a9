"""Photos whose blur varies: layers that move or lie at different depths, with soft edges."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cldps_lib.datasets.developing import any_gamma, as_light, as_seen
from cldps_lib.datasets.lots import Draws
from cldps_lib.nn import own
from cldps_lib.operators import Field, streaks_and_discs
from cldps_lib.operators.kernels import sway

MARGIN, CELL = 16, 64  # px: what is cropped from each side, and how finely a layer's blur varies
VIEWS = 60  # along a streak
PRESENT = (1, 0.55, 0.25)  # the chance of each layer, from the back


class Layered(NamedTuple):
    scene: Tensor  # (B, C, side, side)
    y: Tensor  # likewise, before noise
    moments: Tensor  # (B, 3, side, side): the blur's variance down and across, and its covariance


def _courses(draws: Draws) -> Tensor:
    """(B, 1, 1, VIEWS, 2): nearly straight and steady, or a shake. Frames leave separate views."""
    t = (torch.arange(VIEWS, device=draws.device) + 0.5) / VIEWS
    frames = draws.uniform(7, 14).floor().where(draws.chance(0.25), VIEWS)
    t, amount = (t * frames).floor() / (frames - 1) - 0.5, draws.uniform()
    curve = amount * (t**2 - (t**2).mean(-1, keepdim=True))
    course = torch.stack([t + 0.3 * draws.normal() * curve, 0.25 * draws.normal() * curve], -1)
    shakes = np.stack([sway(draws.rng, 2)[:, :: 600 // VIEWS].T for _ in range(4)])
    shakes = own(torch.from_numpy(shakes[draws.rng.integers(4, size=draws.batch)])).to(course)
    return shakes[:, None, None].where(draws.chance(0.12)[..., None], course)


def _blur(draws: Draws, count: int, streak: Tensor, radius: Tensor) -> Field:
    """About this streak (B, 1, 1, 2) and radius, which change smoothly over count×count cells."""
    tilt = (draws.smooth(3, count, 2) * draws.uniform(0, 0.4)).permute(0, 2, 3, 1)
    streaks = streak + streak.norm(dim=3, keepdim=True) * tilt[..., :2]
    radii = (radius[:, 0] * (1 + 1.5 * tilt[..., 2])).abs().clamp(max=12)
    return streaks_and_discs(streaks.clamp(-44, 44), radii, _courses(draws))


def _moments(blur: Field, size: int) -> Tensor:
    k, axis = blur.kernels, torch.arange(-blur.reach, blur.reach + 1.0, device=blur.kernels.device)
    moments = torch.stack([k.sum(-1) @ axis**2, k.sum(-2) @ axis**2, k @ axis @ axis], 1)
    return F.interpolate(moments, size, mode="bilinear")


def _streak(draws: Draws, longest: float) -> Tensor:
    angle = draws.uniform(0, np.pi)
    return (draws.log_uniform(2, longest) + 1) * torch.cat([angle.sin(), angle.cos()], 3)


def outline(draws: Draws, size: int) -> Tensor:
    """Subjects' opacities (B, 1, size, size)."""
    lumps = draws.smooth(1, size, 2).where(draws.chance(0.4), draws.smooth(1, size, 4))
    lumps = lumps + draws.uniform(0, 0.15) * draws.smooth(1, size, 12) - draws.uniform(0, 0.8)
    return (size / 4 * lumps).clamp(0, 1)


def any_layers(scenes: Sequence[Tensor], draws: Draws) -> Layered:
    """Backgrounds and up to two subjects, in motion, out of focus, both or neither.

    Each of the three batches of `scenes` has a MARGIN that is cropped.
    """
    size, gamma, kind = scenes[0].shape[-1], any_gamma(draws), draws.uniform()
    moving, defocused = kind < 0.55, (kind > 0.48) & (kind < 0.92)
    pan, count = _streak(draws, 36) * moving * draws.chance(0.8), max(round(size / CELL), 2)
    for depth, (x, present) in enumerate(zip(scenes, PRESENT, strict=True)):
        radius = draws.log_uniform(1.2, 9) * defocused * draws.chance(0.75)
        if depth == 0:
            blur = _blur(draws, count, pan, radius)
            scene, light, moments = x, blur(as_light(x, gamma)), _moments(blur, size)
            continue
        streak = pan * draws.uniform(0.3, 1.7) + _streak(draws, 30) * moving * draws.chance(0.5)
        blur = _blur(draws, count, streak * draws.chance(0.85), radius)
        shape = outline(draws, size) * draws.chance(present)
        layer = blur(torch.cat([shape, shape * as_light(x, gamma)], 1))
        scene, light = scene.lerp(x, shape), light * (1 - layer[:, :1]) + layer[:, 1:]
        moments = moments.lerp(_moments(blur, size), shape.round())
    return Layered(*(F.pad(z, [-MARGIN] * 4) for z in (scene, as_seen(light, gamma), moments)))

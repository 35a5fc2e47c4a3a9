"""Blur classification: a blur's family, its rough size and place, and the scale to fit it at."""

import math
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from cldps_lib.estimation.classifier import CENTRES, KINDS, SIDE, Detector
from cldps_lib.estimation.noise import processed
from cldps_lib.nn import downscale
from cldps_lib.operators.polar import Point

POLAR = ("rotation", "zoom")
SLIGHT = {"rotation": 1.5, "zoom": 2.3}  # px: the std of a typical streak
PATCH = 320  # px: the side of the patch that a kernel is estimated from


@dataclass(frozen=True, eq=False)
class Classification:
    y: Tensor  # what was looked at: all of the picture, or for a kernel its best patch
    shrink: float  # of y, against the picture
    chances: dict[str, float]
    centres: dict[str, Point]  # for each of POLAR
    spreads: dict[str, float]  # likewise
    widths: tuple[float, float]  # a kernel's std in px, along it and on average

    @property
    def family(self) -> str:
        """Gaussian and defocus stand together against the others, and "none" wins a close call."""
        chances = dict(self.chances, none=2 * self.chances["none"])
        blob, other = sorted(("gaussian", "defocus"), key=chances.__getitem__, reverse=True)
        chances[blob] += chances.pop(other)
        return max(chances, key=chances.__getitem__)


def _look(detector: Detector, y: Tensor, shrink: float, allowed: tuple[str, ...]) -> Classification:
    """The detector's mean prediction of a picture and its mirror images."""
    grey, flips = y.mean(1, keepdim=True), ((), (0,), (1,), (0, 1))
    prediction = detector(torch.cat([grey.flip([axis + 2 for axis in flip]) for flip in flips]))
    barred = torch.tensor([kind not in allowed for kind in KINDS])
    chances = prediction.kinds.cpu().mean(0).masked_fill(barred, -math.inf).softmax(0)
    centres = prediction.centres.cpu().softmax(2) @ CENTRES
    for centre, flip in zip(centres, flips, strict=True):
        centre[:, flip] = 1 - centre[:, flip]
    side = math.sqrt(y.shape[2] * y.shape[3])
    mean = prediction.streaks[:, 0].flatten(1)
    along = mean + prediction.streaks[:, 1:].norm(dim=1).flatten(1)
    along, mean = (max((2 * z.median()).exp().item() - 1, 0.04) ** 0.5 for z in (along, mean))
    middles = dict(zip(POLAR, map(tuple, centres.mean(0).tolist()), strict=True))
    spreads = dict(
        zip(POLAR, (prediction.spreads.mean(0).exp() * SIDE / side).tolist(), strict=True)
    )
    odds = dict(zip(KINDS, chances.tolist(), strict=True))
    return Classification(y, shrink, odds, middles, spreads, (along, mean))


def select_patch(y: Tensor) -> Tensor:
    """The square with the most edges that are not burnt out."""
    if max(y.shape[2:]) <= PATCH:
        return y
    grey = F.avg_pool2d(y, 4, ceil_mode=True).mean(1, keepdim=True)
    edges = (grey - F.avg_pool2d(grey, 3, 1, 1, count_include_pad=False)).abs()
    edges = edges * (F.max_pool2d(grey, 5, 1, 2) < 0.97)
    scores = F.avg_pool2d(edges, [min(PATCH // 4, side // 4) or 1 for side in y.shape[2:]], 4)
    top, left = (16 * place for place in divmod(int(scores.argmax()), scores.shape[3]))
    return y[..., top : top + PATCH, left : left + PATCH]


def classify(detector: Detector, y: Tensor, allowed: tuple[str, ...]) -> Classification:
    """Look at the whole picture, then ever closer, until a kernel fills the estimator's grid."""
    shrink = math.sqrt(y.shape[2] * y.shape[3]) / SIDE
    shrink = shrink if shrink > 1.25 else 1
    kernels = tuple(kind for kind in allowed if kind not in POLAR)
    small = min(y.shape[2:]) < 96  # there, a scene's own lines pass for a rotation's or zoom's
    found = _look(detector, downscale(y, shrink), shrink, kernels if small and kernels else allowed)
    if found.family in POLAR:
        # In a real photo, fur or a shallow focus is likelier than so slight a blur.
        slight = shrink * found.widths[0] < SLIGHT[found.family] and processed(y[0]) is not False
        sharp = dict.fromkeys(KINDS, 0.0) | {"none": 1.0}
        return replace(found, chances=sharp) if slight and "none" in allowed else found
    while shrink > 1:
        width = 0 if found.family == "none" else found.widths[0]
        most = 9 if found.family == "motion" else 4.5  # the std that the grid has room for
        if width > 0.7 * most:
            break
        shrink *= max(width / most, 1 / 3)
        shrink = shrink if shrink > 1.3 else 1
        found = _look(detector, select_patch(downscale(y, shrink)), shrink, kernels)
    return found

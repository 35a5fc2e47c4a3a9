"""Blur classification, which proposes a family and a rough size and place. Likelihoods decide."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from cldps_lib.estimation.classifier import CENTRES, KINDS, SIDE, Detector, Prediction
from cldps_lib.nn import uploaded_together
from cldps_lib.operators.polar import Point

POLAR = ("rotation", "zoom")
BLOBS = ("gaussian", "defocus")  # one family, to a detector


@dataclass(frozen=True, eq=False)
class Classification:
    y: Tensor  # what was looked at
    chances: dict[str, float]
    centres: dict[str, Point]  # for each of POLAR
    spreads: dict[str, float]  # likewise
    widths: tuple[float, float]  # a kernel's std in px, along it and on average

    @property
    def family(self) -> str:
        """Gaussian and defocus stand together against the others, and "none" wins a close call."""
        chances = dict(self.chances, none=2 * self.chances["none"])
        blob, other = sorted(BLOBS, key=chances.__getitem__, reverse=True)
        chances[blob] += chances.pop(other)
        return max(chances, key=chances.__getitem__)


def classify(detector: Detector, y: Tensor, allowed: tuple[str, ...]) -> Classification:
    """The detector's mean prediction of a picture and its mirror images."""
    grey, flips = y.mean(1, keepdim=True), ((), (0,), (1,), (0, 1))
    prediction = detector(torch.cat([grey.flip([axis + 2 for axis in flip]) for flip in flips]))
    prediction = Prediction(*uploaded_together(prediction, torch.device("cpu")))
    barred = torch.tensor([kind not in allowed for kind in KINDS])
    chances = prediction.kinds.mean(0).masked_fill(barred, -math.inf).softmax(0)
    centres = prediction.centres.softmax(2) @ CENTRES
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
    return Classification(y, odds, middles, spreads, (along, mean))


def select_patch(y: Tensor, size: int) -> Tensor:
    """The square of `size` px with the most edges that are not burnt out."""
    if max(y.shape[2:]) <= size:
        return y
    grey = F.avg_pool2d(y, 4, ceil_mode=True).mean(1, keepdim=True)
    edges = (grey - F.avg_pool2d(grey, 3, 1, 1, count_include_pad=False)).abs()
    edges = edges * (F.max_pool2d(grey, 5, 1, 2) < 0.97)
    scores = F.avg_pool2d(edges, [min(size // 4, side // 4) or 1 for side in y.shape[2:]], 4)
    top, left = (16 * place for place in divmod(int(scores.argmax()), scores.shape[3]))
    return y[..., top : top + size, left : left + size]

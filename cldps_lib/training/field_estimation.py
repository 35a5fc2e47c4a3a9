"""How the field estimator learns."""

from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cldps_lib.datasets.layers import any_layers
from cldps_lib.datasets.photos import Photos
from cldps_lib.datasets.scenes import developed
from cldps_lib.datasets.stream import Stream
from cldps_lib.estimation.field_estimator import CELL, FieldEstimator, LocalBlur
from cldps_lib.nn import dihedral, laplacian
from cldps_lib.training.loop import Task

SIDE = 224
AXIS = torch.tensor([-1.0, 0, 1])
PATTERNS = torch.stack([AXIS**2 - AXIS[:, None] ** 2, AXIS.outer(AXIS)])  # of a streak's two maps


def _trust(scene: Tensor) -> Tensor:
    """Low where the photo is flat, and where it is soft, so that its blur is not all simulated."""
    fine, coarse = (
        F.avg_pool2d(F.avg_pool2d(laplacian(F.avg_pool2d(scene, n)) ** 2, CELL // n), 3, 1, 1)
        for n in (1, 4)
    )
    sharp = ((fine + 2e-5) / (0.07 * coarse + 2e-5)).clamp(max=1) ** 2
    return sharp * (coarse + 2e-4) / (coarse + 4e-3)


def _example(photos: Photos, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """A grey picture, and four maps over its cells: streaks, discs, and the trust in them."""
    scene, y, moments, _ = any_layers(photos, rng, SIDE, grey=True)
    y = developed(y.expand(-1, 3, -1, -1), rng).mean(1, keepdim=True)
    blur = LocalBlur.from_moments(moments[None, :, CELL // 2 :: CELL, CELL // 2 :: CELL])
    return y[0].half(), torch.cat([blur.streaks, blur.discs, _trust(scene.clamp(max=1))], 1)[0]


def turned_maps(maps: Tensor, way: int) -> Tensor:
    """An example's maps, for its picture's dihedral transform."""
    signs = (dihedral(PATTERNS, way) * PATTERNS).sum((1, 2), keepdim=True).sign()
    return dihedral(torch.cat([signs * maps[:2], maps[2:]]), way)


class FieldEstimation(Task):
    """Pictures come from a numbered stream, and each is seen `reuse` times, turned differently.

    The network also learns how far off it may be, as the scale of a Laplace distribution.
    """

    network: FieldEstimator
    stream: Stream
    WINDOW = 2048

    def __init__(
        self, network: FieldEstimator, photos: Photos, batch: int, reuse: int, seed: int
    ) -> None:
        super().__init__()
        self.network = network
        self.settings = {"task": "field", **photos.settings, "batch": batch, "reuse": reuse}
        self.stream = Stream(partial(_example, photos), seed, batch, reuse, self.WINDOW)

    def forward(self, step: int, rng: np.random.Generator) -> dict[str, Tensor]:
        drawn = [(y, maps, int(one.integers(8))) for (y, maps), one in self.stream.draw(step, rng)]
        y = torch.stack([dihedral(y, way).float() for y, _, way in drawn]).to(self.device)
        maps = torch.stack([turned_maps(maps, way) for _, maps, way in drawn]).to(self.device)
        with torch.autocast(self.device.type, enabled=False):  # the network has its own
            found = self.network(y)
        streaks, discs, trust = maps.split([2, 1, 1], 1)
        gaps = (found.streaks - streaks, found.discs - discs)
        errors = torch.cat(
            [(gap.square().sum(1, keepdim=True) + 0.03**2).sqrt() for gap in gaps], 1
        )
        streak, disc = (errors * trust).mean((0, 2, 3))
        surprise = errors.detach() * (-found.log_errors).exp() + found.log_errors
        return {"streaks": 2 * streak, "discs": 2 * disc, "errors": 0.1 * (surprise * trust).mean()}

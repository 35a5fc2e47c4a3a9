"""How the field estimator learns."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cldps_lib.datasets.developing import developed
from cldps_lib.datasets.layers import MARGIN, PRESENT, any_layers
from cldps_lib.datasets.lots import Draws, Lots
from cldps_lib.datasets.photos import Photos
from cldps_lib.datasets.stream import Stream
from cldps_lib.datasets.supplies import supplies, taken
from cldps_lib.estimation.field_estimator import CELL, FieldEstimator, LocalBlur
from cldps_lib.nn import dihedral, full_precision, laplacian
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


def turned_maps(maps: Tensor, way: int) -> Tensor:
    """Maps (B, 4, ·, ·), for their pictures' dihedral transform."""
    signs = (dihedral(PATTERNS, way) * PATTERNS).sum((1, 2)).sign().tolist()
    return dihedral(
        torch.stack([z * sign for z, sign in zip(maps.unbind(1), [*signs, 1, 1], strict=True)], 1),
        way,
    )


class FieldEstimation(Task):
    """Each picture is seen `reuse` times, turned differently.

    The network also learns how far off it may be, as the scale of a Laplace distribution.
    """

    network: FieldEstimator
    stream: Stream
    POOL = 32  # lots

    def __init__(
        self, network: FieldEstimator, photos: Photos, batch: int, reuse: int, seed: int
    ) -> None:
        super().__init__()
        self.network, self.batch, self.reuse = network, batch, reuse
        self.settings = {"task": "field", **photos.settings, "batch": batch, "reuse": reuse}
        self.stream = supplies(photos, SIDE + 2 * MARGIN, batch, 8, seed, lambda: self.device)
        self.lots = Lots(self._layered, seed, batch, self.POOL)

    def _layered(self, number: int, draws: Draws) -> list[Tensor]:
        """Grey pictures, and four maps over their cells: streaks, discs, and the trust in them."""
        scenes = [taken(self.stream, number, draws)[0].mean(1, keepdim=True) for _ in PRESENT]
        scene, y, moments = any_layers(scenes, draws)
        y = developed(y, draws)[0].mean(1, keepdim=True)
        blur = LocalBlur.from_moments(moments[..., CELL // 2 :: CELL, CELL // 2 :: CELL])
        return [y.half(), torch.cat([blur.streaks, blur.discs, _trust(scene.clamp(max=1))], 1)]

    def forward(self, step: int, rng: np.random.Generator) -> dict[str, Tensor]:
        y, maps = self.lots.mixed(step // self.reuse, Draws(rng, self.batch, self.device))
        way = int(rng.integers(8))
        y, maps = dihedral(y, way).float().contiguous(), turned_maps(maps, way)
        with full_precision(self.device):  # the network has its own
            found = self.network(y)
        streaks, discs, trust = maps.split([2, 1, 1], 1)
        gaps = (found.streaks - streaks, found.discs - discs)
        errors = torch.cat(
            [(gap.square().sum(1, keepdim=True) + 0.03**2).sqrt() for gap in gaps], 1
        )
        streak, disc = (errors * trust).mean((0, 2, 3))
        surprise = errors.detach() * (-found.log_errors).exp() + found.log_errors
        return {"streaks": 2 * streak, "discs": 2 * disc, "errors": 0.1 * (surprise * trust).mean()}

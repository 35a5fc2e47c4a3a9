"""How the detector learns."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cldps_lib.datasets.developing import GAMMAS, as_light, as_seen
from cldps_lib.datasets.photos import Photos
from cldps_lib.datasets.scenes import any_scene, with_soft_background
from cldps_lib.datasets.stream import Stream
from cldps_lib.estimation.classifier import CELL, CENTRES, KINDS, SIDE, Detector, cell_places
from cldps_lib.nn import dihedral
from cldps_lib.operators import PROTOCOLS, Convolution, Exposure, Rotation, Zoom, shake_kernel
from cldps_lib.training.loop import Task

SHARES = (0.17, 0.09, 0.09, 0.27, 0.18, 0.20)  # of KINDS
CAMERA = replace(PROTOCOLS["camera"], radius=(1.5, 12), angle=(1, 12), factor=(1.03, 1.4))
WIDE = replace(PROTOCOLS["wide"], factor=(1.05, 3))  # a slighter zoom would pass for no blur


def _example(photos: Photos, rng: np.random.Generator) -> tuple[Tensor, int, Tensor]:
    """A grey picture, its kind, and its centre and spread, or its kernel's covariance (2, 2)."""
    kind, camera = rng.choice(len(KINDS), p=SHARES), rng.random() < 0.6
    margin = 32 * (rng.random() < (0.9 if camera else 0.25))  # no real frame has a mirrored edge
    size = SIDE + 2 * margin
    x = (
        any_scene(photos, size, rng, (0.7, 2.0))
        if camera
        else photos.crop(size, rng, (0.7, 2.0))[None]
    )
    x = x.mean(1, keepdim=True)
    x = with_soft_background(x, rng) if rng.random() < (0.12 if kind else 0.5) else x
    capture = (CAMERA if camera else WIDE).draw(KINDS[kind], rng, size // 2)
    blur = capture.operator.blur if isinstance(capture.operator, Exposure) else capture.operator
    if KINDS[kind] == "motion" and rng.random() < 0.45:
        blur = Convolution(shake_kernel(rng, 10 ** rng.uniform(0.6, 1.7)))
    gamma = rng.uniform(*GAMMAS) if camera and rng.random() < 0.5 else 1
    y = as_seen(blur(as_light(x, gamma)), gamma)
    y = y[..., margin : margin + SIDE, margin : margin + SIDE].expand(1, 3, -1, -1)
    noise = rng.choice([capture.noise, 0.02, 10 ** rng.uniform(-3, -2)], p=[0.5, 0.3, 0.2])
    capture = replace(capture, operator=Convolution(torch.ones(1, 1)), noise=noise)
    y = capture.measure(y, rng).mean(1, keepdim=True).half()
    if isinstance(blur, Convolution):
        taps = blur.kernel.nonzero()
        moments = taps.T.double().cov(correction=0, aweights=blur.kernel[blur.kernel != 0])
        return y, kind, moments.float()
    assert isinstance(blur, Rotation | Zoom)
    centre = (torch.tensor(blur.centre) * size - margin) / SIDE
    spread = max(blur.spread(), 0.003)
    return y, kind, torch.stack([centre, torch.full_like(centre, spread)]).float()


def _log_covariance(moments: Tensor) -> Tensor:
    """Covariances (N, 2, 2) as `Prediction.streaks` has them, (3, N)."""
    values, axes = torch.linalg.eigh(moments + torch.eye(2))
    log = axes * values.log()[:, None] / 2 @ axes.mT
    down, across = log[:, 0, 0], log[:, 1, 1]
    return torch.stack([(across + down) / 2, (across - down) / 2, log[:, 0, 1]])


class BlurClassification(Task):
    """Pictures come from a numbered stream, and each is seen `reuse` times, turned differently."""

    network: Detector
    stream: Stream
    WINDOW = 1024

    def __init__(
        self, detector: Detector, photos: Photos, batch: int, reuse: int, seed: int
    ) -> None:
        super().__init__()
        self.network = detector
        self.settings = {"task": "detecting", **photos.settings, "batch": batch, "reuse": reuse}
        self.stream = Stream(partial(_example, photos), seed, batch, reuse, self.WINDOW)

    @staticmethod
    def _turned(example: tuple[Tensor, int, Tensor], way: int) -> tuple[Tensor, ...]:
        y, kind, facts = example
        corners = dihedral(2 * cell_places(2, 2).T.view(2, 2, 2), way)
        matrix = torch.stack([corners[:, 1, 0], corners[:, 0, 1]]) - corners[:, 0, 0]
        places, centre, spread = cell_places(*[SIDE // CELL] * 2), facts[0], facts[1, 0]
        if KINDS[kind] in ("rotation", "zoom"):
            centre = matrix @ (centre - 0.5) + 0.5
            streaks = (places - centre) * SIDE * spread
            if KINDS[kind] == "rotation":
                streaks = streaks.flip(1) * torch.tensor([-1, 1])
            moments = streaks[:, :, None] * streaks[:, None]
        else:
            moments = (matrix @ facts @ matrix.T).expand(len(places), 2, 2)
        return (
            dihedral(y[0], way).float(),
            torch.tensor(kind),
            centre,
            spread,
            _log_covariance(moments),
        )

    def forward(self, step: int, rng: np.random.Generator) -> dict[str, Tensor]:
        drawn = self.stream.draw(step, rng)
        examples = [
            self._turned(example, int(generator.integers(8))) for example, generator in drawn
        ]
        parts = (torch.stack(part).to(self.device) for part in zip(*examples, strict=True))
        y, kind, centre, spread, streaks = parts
        polar, cells = kind >= KINDS.index("rotation"), SIDE // CELL
        streaks = streaks.unflatten(2, (cells, cells))
        if rng.random() < 0.25:  # a small picture, whose centre and spread go unscored
            sides = np.minimum(rng.integers(2, cells) + rng.integers(3, size=2), cells)
            (top, left), (rows, columns) = rng.integers(cells - sides + 1), sides
            streaks, polar = streaks[..., top : top + rows, left : left + columns], polar & False
            y = y[..., top * CELL :, left * CELL :][..., : rows * CELL, : columns * CELL]
        found = self.network(y)
        which = (polar.nonzero()[:, 0], kind[polar] - KINDS.index("rotation"))
        near = (-(CENTRES.to(y) - centre[polar, None]).square().sum(2) / 0.0016).softmax(1)
        placing = F.cross_entropy(found.centres[which], near, reduction="sum")
        sizing = F.smooth_l1_loss(
            found.spreads[which], spread[polar].log(), beta=0.1, reduction="sum"
        )
        return {
            "family": 2 * y.shape[2] / SIDE * F.cross_entropy(found.kinds, kind),
            "streaks": 4 * F.smooth_l1_loss(found.streaks, streaks, beta=0.2),
            "centre": 0.3 * placing / len(y),
            "spread": 2 * sizing / len(y),
        }

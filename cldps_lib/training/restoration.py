"""How the restorer learns: from plug-and-play's work with blurs that are more or less wrong."""

from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cldps_lib.checkpoints import fingerprint
from cldps_lib.datasets import layers
from cldps_lib.datasets.developing import developed
from cldps_lib.datasets.lots import Draws, Lots
from cldps_lib.datasets.mistakes import MARGIN, any_mistakes
from cldps_lib.datasets.photos import Photos
from cldps_lib.datasets.stream import Stream
from cldps_lib.datasets.supplies import supplies, taken
from cldps_lib.diffusion.loading import Tiled
from cldps_lib.diffusion.prior import Prior
from cldps_lib.estimation.field_estimator import FieldEstimator
from cldps_lib.estimation.field_search import FIELD_ERROR, FIELD_STEPS, estimated_streaks
from cldps_lib.estimation.fit import LIGHT, Fit
from cldps_lib.estimation.noise import estimate_noise, processed
from cldps_lib.estimation.restorer import MAPS, Restorer, draft
from cldps_lib.nn import dihedral, everyones, full_precision
from cldps_lib.training.loop import Task

CROPS, POOL = 6, 48  # crops of each photo, and lots of photos that are kept
SPARE = 48  # px by which a photo is larger than a crop
VARYING = 0.3  # the share of photos that have layers
FLOOR = 2e-5  # a squared error too small to see


def _squared_error(x: Tensor, truth: Tensor) -> Tensor:
    """Each picture's. Whiter than white is as good as white."""
    return (torch.where(truth < 1, x, x.clamp(max=1)) - truth).square().mean((1, 2, 3))


class Restoring(Task):
    """At each step a lot of photos is drafted with the prior, and a batch is cut from the latest.

    The loss is the log of the squared error, so that a decibel counts alike in every photo.
    """

    network: Restorer
    stream: Stream

    def __init__(
        self,
        network: Restorer,
        prior: Prior,
        estimator: FieldEstimator,
        photos: Photos,
        batch: int,
        size: int,
        seed: int,
    ) -> None:
        super().__init__()
        self.network, self.batch, self.size = network, batch, size
        self.prior = Tiled(prior, rough=True)
        self.estimator_on = estimator.to  # which keeps it out of the state that a run resumes from
        self.settings = {"task": "restoring", **photos.settings, "prior": fingerprint(prior)}
        self.settings |= {"field": fingerprint(estimator), "batch": batch, "size": size}
        lot = next(n for n in range(max(batch // CROPS, min(batch, 2)), batch + 1) if not batch % n)
        side = size + SPARE + 2 * MARGIN
        self.stream = supplies(photos, side, lot, 4, seed, lambda: self.device, blobs=0.25)
        self.lots = Lots(self._drafted, seed, lot, POOL)

    def _drafted(self, number: int, draws: Draws) -> list[Tensor]:
        """Maps with their truths, and facts with the least error that any of the maps has."""
        rng, varying = draws.rng, draws.rng.random() < VARYING
        supplied = [taken(self.stream, number, draws) for _ in range(2 + varying)]
        if varying:
            scenes = [F.pad(x, [layers.MARGIN - MARGIN] * 4) for x, _ in supplied]
            scene, clean, _ = layers.any_layers(scenes, draws)
        else:
            scene, clean, blur, light, errors = any_mistakes(supplied[0], supplied[1], draws)
        y = developed(clean, draws.shared())[0]
        one = everyones(y[:1])[0]
        noise, camera = estimate_noise(one), processed(one)
        if varying:  # the field is estimated as blurfit does it
            blur = estimated_streaks(self.estimator_on(y.device), y).field()
            fit, steps = (
                Fit(blur, noise, camera, FIELD_ERROR * rng.lognormal(0, 0.2)),
                FIELD_STEPS,
            )
        else:  # a method knows its blur's error only vaguely
            error = max(everyones(errors).median().item(), 0.002)
            doubt = 0.01 * (error / 0.008) ** 0.4 * rng.lognormal(0, 0.4)
            fit = Fit(blur, noise, camera, doubt, LIGHT if light else 1)
            steps = int(rng.choice([3, 4, 4, 5, 6, 8]))
        if rng.random() < 0.04:  # a user may ask for more caution
            fit = replace(fit, model_error=fit.model_error * rng.uniform(1, 8))
        maps, facts, *_ = draft(self.prior, y, fit, steps)
        truth = (scene.mean(1, keepdim=True).expand_as(y) if camera is None else scene).clamp(0, 1)
        least = torch.stack([_squared_error(x, truth) for x in maps[:, :12].split(3, 1)]).amin(0)
        return [torch.cat([maps, truth], 1).half(), torch.cat([facts, least[:, None]], 1)]

    def forward(self, step: int, rng: np.random.Generator) -> dict[str, Tensor]:
        photos, facts = self.lots.mixed(step, Draws(rng, self.batch, self.device))
        top, left = np.clip(rng.integers(-16, SPARE + 17, 2), 0, SPARE)  # borders get their share
        crops = photos[..., top : top + self.size, left : left + self.size]
        maps, truth = dihedral(crops, rng.integers(8)).float().split(MAPS, 1)
        with full_precision(self.device):  # the restorer has its own
            x = self.network(maps, facts[:, :-1])
        after, was = (
            _squared_error(z, truth) + facts[:, -1] / 2 + FLOOR for z in (x, maps[:, 3:6])
        )
        return {"picture": (after / was).log().mean()}

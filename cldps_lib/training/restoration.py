"""How the restorer learns: from plug-and-play's work with blurs that are more or less wrong."""

from dataclasses import replace
from itertools import chain

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cldps_lib.checkpoints import fingerprint
from cldps_lib.datasets.layers import any_layers
from cldps_lib.datasets.mistakes import any_mistake
from cldps_lib.datasets.photos import Photos
from cldps_lib.datasets.scenes import developed
from cldps_lib.diffusion.loading import Tiled
from cldps_lib.diffusion.prior import Prior
from cldps_lib.estimation.field_estimator import FieldEstimator
from cldps_lib.estimation.field_search import FIELD_ERROR, FIELD_STEPS, local_blur
from cldps_lib.estimation.fit import LIGHT, Fit
from cldps_lib.estimation.noise import estimate_noise, processed
from cldps_lib.estimation.restorer import FACTS, MAPS, Restorer, draft
from cldps_lib.nn import dihedral, gathered, own
from cldps_lib.training.loop import Task

CROPS, POOL = 3, 64  # crops of each photo, and batches of them that are kept
VARYING = 0.3  # the share of photos that have layers
FLOOR = 2e-5  # a squared error too small to see


def _squared_error(x: Tensor, truth: Tensor) -> Tensor:
    """Whiter than white is as good as white."""
    return (torch.where(truth < 1, x, x.clamp(max=1)) - truth).square().mean(1, keepdim=True)


class Restoring(Task):
    """At each step a new photo for every eight crops is drafted with the prior, and joins a pool.

    The loss is the log of the squared error, so that a decibel counts alike in every photo.
    """

    network: Restorer
    crops: Tensor
    facts: Tensor
    count: Tensor

    def __init__(
        self,
        network: Restorer,
        prior: Prior,
        estimator: FieldEstimator,
        photos: Photos,
        batch: int,
        size: int,
    ) -> None:
        super().__init__()
        self.network, self.photos, self.batch = network, photos, batch
        self.fresh = max(batch // 8, 1)
        self.prior = Tiled(prior, rough=True)
        self.estimator_on = estimator.to  # which keeps it out of the state that a run resumes from
        self.settings = {"task": "restoring", **photos.settings, "prior": fingerprint(prior)}
        self.settings |= {"field": fingerprint(estimator), "batch": batch, "size": size}
        self.register_buffer("crops", torch.zeros(POOL * batch, MAPS + 3, size, size).half())
        self.register_buffer("facts", torch.zeros(POOL * batch, FACTS + 1))  # and the photo's error
        self.register_buffer("count", torch.tensor(0))

    def _wrong_blur(self, rng: np.random.Generator, size: int) -> tuple[Tensor, Tensor, Fit, int]:
        """A scene, its photo, what is believed of its blur, and the steps to draft it in."""
        scene, y, believed, light, error = any_mistake(self.photos, rng, size + 24)
        # A method knows its blur's error only vaguely.
        doubt = 0.01 * (max(error, 0.002) / 0.008) ** 0.4 * rng.lognormal(0, 0.4)
        fit = Fit(believed, estimate_noise(y[0]), processed(y[0]), doubt, LIGHT if light else 1)
        return scene, y.to(self.device), fit, int(rng.choice([3, 4, 4, 5, 6, 8]))

    def _estimated_field(
        self, rng: np.random.Generator, size: int
    ) -> tuple[Tensor, Tensor, Fit, int]:
        """The same for layers, whose field is estimated as blurfit does it."""
        scene, y = any_layers(self.photos, rng, max(2 * size, 96), grey=rng.random() < 0.2)[:2]
        y = developed(y.expand(-1, 3, -1, -1), rng).to(self.device)
        scene = scene.mean(1, keepdim=True) if (y == y[:, :1]).all() else scene
        field, doubt = (
            local_blur(self.estimator_on(self.device), y).field(),
            FIELD_ERROR * rng.lognormal(0, 0.2),
        )
        fit = Fit(field, estimate_noise(y[0]), processed(y[0]), doubt)
        return scene.expand_as(y), y, fit, FIELD_STEPS

    @torch.no_grad()
    def _example(self, rng: np.random.Generator) -> list[tuple[Tensor, Tensor]]:
        """Crops of one drafted photo, each with its facts."""
        size, varying = self.crops.shape[-1], rng.random() < VARYING
        scene, y, fit, steps = (self._estimated_field if varying else self._wrong_blur)(rng, size)
        if rng.random() < 0.04:  # a user may ask for more caution
            fit = replace(fit, model_error=fit.model_error * rng.uniform(1, 8))
        maps, facts, *_ = draft(self.prior, y, fit, steps)
        truth = F.pad(scene, [(y.shape[-1] - scene.shape[-1]) // 2] * 4).clamp(0, 1).to(maps)
        least = torch.stack([_squared_error(x, truth).mean() for x in maps[:, :12].split(3, 1)])
        both, facts = torch.cat([maps, truth], 1)[0], torch.cat([facts[0], least.min()[None]])
        corners = rng.integers(y.shape[-1] - size + 1, size=(CROPS + 2 * varying, 2))
        both, facts = both.half().cpu(), facts.cpu()
        return [(both[:, i : i + size, j : j + size].clone(), facts) for i, j in corners]

    def _add_examples(self, rng: np.random.Generator) -> int:
        """Processes take turns at drafting, and each keeps the same pool. Returns its size."""
        turns = zip(range(0, 8 * self.fresh, 8), rng.spawn(self.fresh), strict=True)
        made = [self._example(one) for place, one in turns if place in own(range(self.batch))]
        count = int(self.count)
        for crop, facts in chain.from_iterable(chain.from_iterable(gathered(made))):
            self.crops[count % len(self.crops)], self.facts[count % len(self.crops)] = crop, facts
            count += 1
        self.count.fill_(count)
        return min(count, len(self.crops))

    def forward(self, step: int, rng: np.random.Generator) -> dict[str, Tensor]:
        with torch.autocast(self.device.type, enabled=False):  # the restorer has its own
            chosen = own(rng.integers(self._add_examples(rng), size=self.batch))
            pairs = zip(chosen, own(rng.integers(8, size=self.batch)), strict=True)
            crops = torch.stack([dihedral(self.crops[i], way) for i, way in pairs]).float()
            (maps, truth), facts = crops.split(MAPS, 1), self.facts[chosen]
            x = self.network(maps, facts[:, :-1])
        errors, drafted = (_squared_error(z, truth) for z in (x, maps[:, 3:6]))
        after, was = (e.mean((1, 2, 3)) + facts[:, -1] / 2 + FLOOR for e in (errors, drafted))
        return {"picture": (after / was).log().mean()}

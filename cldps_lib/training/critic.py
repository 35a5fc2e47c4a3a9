"""The dense encoder's second stage: its critic learns by contrast, among a prior's estimates."""

from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from cldps_lib.checkpoints import fingerprint
from cldps_lib.contrastive import DenseEncoder
from cldps_lib.contrastive.critic import Critic, Key, contrast_loss, variance_loss
from cldps_lib.datasets.pairs import Pairs, turned
from cldps_lib.datasets.stream import Stream
from cldps_lib.diffusion import load_prior
from cldps_lib.images.files import PathLike
from cldps_lib.nn import mixed_precision, per_picture
from cldps_lib.training.loop import Task
from cldps_lib.training.regression import relative_error

LOWEST, RATIO, RUNGS = 0.008, 2.6, 9  # of the ladder of noise levels, which ends in pure noise
CROP = 96  # px that the prior and the critic see
WINDOW = 512  # pictures that a batch is drawn from


def critic_losses(
    critic: Critic, key: Key, x: Tensor, estimate: Tensor, context: Tensor, sigma: Tensor
) -> dict[str, Tensor]:
    """For an `estimate` of x at noise level σ, and the `context`: one from a noisier state.

    The gradient loss asks that one guidance step take the estimate to x (Chao et al., "Denoising
    Likelihood Score Matching for Conditional Score-based Data Generation", arXiv:2203.14206).
    """
    true, c, before = map(critic.coefficients, (x, estimate, context))
    h, v, r = critic.terms(key, sigma)
    precision = 1 / (r.detach() + v)
    return {
        "contrast": contrast_loss(c, before, h, precision),
        "variance": variance_loss(true - c, r),
        "gradient": relative_error(c + r.detach() * precision * (h - c) - true, c - true),
    }


class CriticContrast(Task):
    """Each picture is noised up a ladder of levels once, and serves `reuse` examples."""

    network: DenseEncoder
    stream: Stream

    def __init__(
        self,
        encoder: DenseEncoder,
        pairs: Pairs,
        prior: PathLike | None,
        batch: int,
        reuse: int,
        gradient: float,
    ) -> None:
        super().__init__()
        self.network = encoder.requires_grad_(False)
        encoder.critic.requires_grad_(True)
        self.weights = {"contrast": 1.0, "variance": 0.1, "gradient": gradient}
        self.denoiser = lambda: load_prior(prior, self.device)  # no part of the stored state
        plain = pairs.stream(batch, lambda: self.device)
        self.measured = plain.finish
        self.stream = replace(plain, reuse=reuse, window=WINDOW, finish=self._ladder)
        self.settings = {"task": "critic", **pairs.describe(), "batch": batch, "reuse": reuse}
        self.settings |= {
            "gradient": gradient,
            "prior": fingerprint(cast(nn.Module, load_prior(prior))),
        }

    @torch.no_grad()
    def _ladder(self, plan: Any) -> tuple[Tensor, np.ndarray]:
        """x, y, its reading and each rung's estimate, as (·, 3, H, W); and the levels."""
        pair, rng = self.measured(plan).float(), plan[2]
        spare = max(pair.shape[-1] - CROP, 0)
        top, left = np.clip(rng.integers(-16, spare + 17, 2), 0, spare)
        maps = torch.cat([pair, self.network.measurement_encoder(pair[1:]).to(pair)])
        maps = maps[..., top : top + CROP, left : left + CROP]
        levels = LOWEST * RATIO ** (rng.random() + np.arange(RUNGS))
        added = np.diff(levels**2, prepend=0)[:, None, None, None] ** 0.5
        noise = (added * rng.standard_normal((RUNGS, *maps.shape[1:]))).cumsum(0)
        states = maps[0] + torch.from_numpy(noise).to(maps)
        estimates = cast(Any, self.denoiser())(states, torch.from_numpy(levels))
        return torch.cat([maps, estimates.to(maps)]), levels

    def forward(self, step: int, rng: np.random.Generator) -> dict[str, Tensor]:
        examples, sigmas = [], []
        for (maps, levels), generator in self.stream.draw(step, rng):
            rung = int(generator.integers(RUNGS - 1))
            examples.append((torch.cat([maps[:3], maps[3 + rung : 5 + rung]]), generator))
            sigmas.append(levels[rung])
        x, y, reading, estimate, context = turned(examples)
        critic, sigma = self.network.critic, per_picture(torch.tensor(sigmas), x)
        with mixed_precision(x.device, cpu=True):
            losses = critic_losses(critic, critic.key(reading, y), x, estimate, context, sigma)
        return {name: w * losses[name] for name, w in self.weights.items() if w}

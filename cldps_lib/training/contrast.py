"""How encoders learn."""

from dataclasses import asdict, dataclass

import numpy as np
import torch
from torch import Tensor

from cldps_lib.checkpoints import fingerprint
from cldps_lib.contrastive import ColourHead, DenseEncoder, Encoder, MoCo, similarity
from cldps_lib.contrastive.measurement import CELL
from cldps_lib.datasets.pairs import Pairs
from cldps_lib.diffusion import Prior, gradient, to_vp
from cldps_lib.errors import InputError
from cldps_lib.nn import downscale, per_picture
from cldps_lib.training.loop import Task

QUERIES = 512  # patches a step that InfoNCE sees, at most


def relative_error(after: Tensor, before: Tensor) -> Tensor:
    """The share of each picture's error that is left, so that mild blurs count like heavy ones."""
    left, was = (error.square().mean((1, 2, 3)) for error in (after, before))
    return (left / (was + 5e-4)).mean()


class Regression(Task):
    """The dense encoder's first stage: the gradient loss at infinite noise.

    There the prior knows nothing, and a guidance step lands on the measurement encoder's output,
    so the loss is that output's error. The U-Net, which is local, sees only a 96 px crop.
    """

    network: DenseEncoder
    CROP = 24  # cells

    def __init__(self, encoder: DenseEncoder, pairs: Pairs, batch: int = 10) -> None:
        super().__init__()
        if pairs.size % 32:
            raise InputError(f"The size must be a multiple of 32 px, not {pairs.size}.")
        self.network, self.pairs, self.batch = encoder.requires_grad_(False), pairs, batch
        encoder.measurement_encoder.requires_grad_(True)
        self.settings = {"task": "readout", **pairs.describe(), "batch": batch}

    def forward(self, step: int, rng: np.random.Generator) -> dict[str, Tensor]:
        x, y = (part.to(self.device) for part in self.pairs.batch(step, self.batch, rng))
        cells = self.network.measurement_encoder.equalise(y)
        spare = max(cells.shape[-1] - self.CROP, 0)
        top, left = np.clip(rng.integers(-8, spare + 9, 2), 0, spare)  # borders get their share

        def crop(z: Tensor, unit: int = CELL) -> Tensor:
            return z[..., top * unit :, left * unit :][..., : self.CROP * unit, : self.CROP * unit]

        refined = self.network.measurement_encoder.refine(crop(y), crop(cells, 1))
        return {
            "coarse": relative_error(cells[:, :3] + cells[:, 3:6] - downscale(x, CELL), y - x),
            "fine": relative_error(refined - crop(x), y - x),
        }


@dataclass(frozen=True)
class Losses:
    """The terms' weights and MoCo's settings. The defaults are the paper's."""

    contrast: float = 1.0
    colour: float = 1.0
    gradient: float = 0.0  # dense encoders only
    queue: int = 65536
    momentum: float = 0.996


DENSE_LOSSES = Losses(contrast=0.01, colour=0.01, gradient=1.0, queue=4096)


class Contrast(Task):
    """InfoNCE between noisy pictures and their measurements (eq. 16), with two optional terms.

    The gradient loss asks that one guidance step take the prior's estimate to the clean picture
    (Chao et al., "Denoising Likelihood Score Matching for Conditional Score-based Data
    Generation", arXiv:2203.14206). It needs a `prior`, as does a Tweedie estimate.
    """

    network: Encoder

    def __init__(
        self, encoder: Encoder, pairs: Pairs, batch: int, losses: Losses, prior: Prior | None = None
    ) -> None:
        super().__init__()
        if losses.gradient and not encoder.step_size(1):
            raise InputError("The gradient loss needs a dense encoder. Set gradient=0.")
        if prior is None and (losses.gradient or encoder.point == "estimate"):
            raise InputError("The gradient loss and the Tweedie estimate need a prior. Pass one.")
        self.network, self.pairs, self.batch = encoder.requires_grad_(True), pairs, batch
        self.losses, self.prior = losses, prior
        self.moco = MoCo(encoder, losses.queue, losses.momentum)
        self.colour = ColourHead(encoder.feature_width)
        self.settings = {"task": "contrast", **pairs.describe(), "batch": batch, **asdict(losses)}
        self.settings |= {"prior": prior and fingerprint(prior), "keys_at_sampling": "online"}

    def forward(self, step: int, rng: np.random.Generator) -> dict[str, Tensor]:
        encoder, noisy = self.network, self.network.point == "state"
        x, y = (part.to(self.device) for part in self.pairs.batch(step, self.batch, rng))
        x, y = encoder.views(x, y, rng)
        sigma = per_picture(encoder.training_levels(len(x), rng), x)
        state = x + sigma * torch.randn_like(x)
        estimate = state if self.prior is None else self.prior(state, sigma)
        seen = state if noisy else estimate

        queries, features = encoder.encode(seen, sigma, noisy)
        chosen = torch.from_numpy(rng.permutation(queries.shape[:2].numel())[:QUERIES])
        keys = self.moco.momentum_encoder.keys(y).flatten(0, 1)[chosen]
        losses = {
            "contrast": self.losses.contrast * self.moco(queries.flatten(0, 1)[chosen], keys),
            "colour": self.losses.colour * self.colour(features, to_vp(seen, sigma * noisy)),
        }
        if self.losses.gradient:
            own = encoder.keys(y)
            up = gradient(lambda z: similarity(encoder.encode(z, sigma, noisy)[0], own), seen, True)
            moved = estimate + (encoder.step_size(own.shape[1]) or 0) * up
            losses["gradient"] = self.losses.gradient * relative_error(moved - x, estimate - x)
        return losses

    def after_step(self) -> None:
        self.moco.update(self.network)

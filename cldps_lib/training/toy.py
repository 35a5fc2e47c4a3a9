"""MoCo on the toy problems (CL-DPS, appendix I)."""

from typing import cast

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from cldps_lib.contrastive import MoCo, PatchEncoder, similarity
from cldps_lib.datasets.toy import TRAINING, Toy, timesteps
from cldps_lib.diffusion import gradient
from cldps_lib.images.files import PathLike
from cldps_lib.nn import seeded
from cldps_lib.training.loop import Task, TrainingConfig, train

BATCH, QUEUE = 4, 16384  # pictures a step, which makes about the paper's 128 patches; and its K


def toy_encoder() -> PatchEncoder:
    """The paper does not describe its own. This has four convolutions, on 16 px patches."""
    with seeded(0):
        return PatchEncoder("small", dimension=32, patch=16, stride=16, channels=1)


class ToyContrast(Task):
    """MoCo on a toy, 36 patches a picture. `gradient` weighs 1 − cos θ to the true gradient."""

    network: PatchEncoder

    def __init__(self, toy: Toy, gradient: float) -> None:
        super().__init__()
        self.network, self.toy, self.gradient = toy_encoder(), toy, gradient
        self.moco = MoCo(self.network, QUEUE, momentum=0.996)
        self.settings = {"task": toy.__name__, "gradient": gradient, "batch": BATCH, "queue": QUEUE}

    def forward(self, step: int, rng: np.random.Generator) -> dict[str, Tensor]:
        drawn = self.toy(rng.integers(TRAINING, size=BATCH), rng.choice(timesteps(), BATCH), rng)
        x_t, y, true = (part.to(self.device) for part in drawn)
        embed, slow = self.network.embed, cast(PatchEncoder, self.moco.momentum_encoder).embed
        losses = {"contrast": self.moco(embed(x_t)[0].flatten(0, 1), slow(y)[0].flatten(0, 1))}
        if self.gradient:
            keys = embed(y)[0]
            uphill = gradient(lambda x: similarity(embed(x)[0], keys), x_t, create_graph=True)
            cosine = F.cosine_similarity(uphill.flatten(1), true.flatten(1), eps=1e-20)
            losses["gradient"] = self.gradient * (1 - cosine).mean()
        return losses

    def after_step(self) -> None:
        self.moco.update(self.network)


def train_toy(toy: Toy, steps: int, path: PathLike, gradient: float = 0.0) -> PatchEncoder:
    """Train, or resume, a toy encoder with the paper's optimiser."""
    task = ToyContrast(toy, gradient)
    train(task, TrainingConfig(steps, optimiser="adamw", lr=1e-3, weight_decay=1e-4), path)
    return task.network.cpu()

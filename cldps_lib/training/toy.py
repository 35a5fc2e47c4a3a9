"""The paper's encoder, and the default critic, on the toy problems (CL-DPS, appendix I)."""

from typing import Literal, cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cldps_lib.checkpoints import Network
from cldps_lib.contrastive import MoCo, PatchEncoder
from cldps_lib.contrastive.critic import Critic
from cldps_lib.datasets.toy import TRAINING, Toy, gaussian_denoiser, gaussian_pairs, timesteps
from cldps_lib.diffusion.prior import MEAN
from cldps_lib.images.files import PathLike
from cldps_lib.nn import per_picture, seeded
from cldps_lib.training.critic import RATIO, critic_losses
from cldps_lib.training.loop import Task, TrainingConfig, train

BATCH, QUEUE = 4, 16384  # pictures a step, which makes about the paper's 128 patches; and its K


def toy_encoder() -> PatchEncoder:
    """The paper does not describe its own. This has four convolutions, on 16 px patches."""
    with seeded(0):
        return PatchEncoder("small", dimension=32, patch=16, stride=16, channels=1)


class ToyContrast(Task):
    """MoCo on a toy, 36 patches a picture."""

    network: PatchEncoder

    def __init__(self, toy: Toy) -> None:
        super().__init__()
        self.network, self.toy = toy_encoder(), toy
        self.moco = MoCo(self.network, QUEUE, momentum=0.996)
        self.settings = {"task": toy.__name__, "batch": BATCH, "queue": QUEUE}

    def forward(self, step: int, rng: np.random.Generator) -> dict[str, Tensor]:
        drawn = self.toy(rng.integers(TRAINING, size=BATCH), rng.choice(timesteps(), BATCH), rng)
        x_t, y = (part.to(self.device) for part in drawn[:2])
        embed, slow = self.network.embed, cast(PatchEncoder, self.moco.momentum_encoder).embed
        return {"contrast": self.moco(embed(x_t)[0].flatten(0, 1), slow(y)[0].flatten(0, 1))}

    def after_step(self) -> None:
        self.moco.update(self.network)


def train_toy(toy: Toy, steps: int, path: PathLike) -> PatchEncoder:
    """Train, or resume, a toy encoder with the paper's optimiser."""
    task = ToyContrast(toy)
    train(task, TrainingConfig(steps, optimiser="adamw", lr=1e-3, weight_decay=1e-4), path)
    return task.network.cpu()


class ToyCritic(Network):
    """The default critic for grey pictures about 0. It reads y as it is: the blurs are slight."""

    kind = "toy critic"

    def __init__(self) -> None:
        super().__init__()
        self.critic = Critic(channels=1, width=32)

    def shift(self, estimate: Tensor, y: Tensor, sigma: float) -> Tensor:
        return self.critic.guidance(y + MEAN, y + MEAN)(estimate + MEAN, sigma)


class ToyCriticContrast(Task):
    """The Gaussian toy, with negatives `over` x, as in the default, or over y, as in the paper."""

    network: ToyCritic

    def __init__(self, over: Literal["x", "y"]) -> None:
        super().__init__()
        with seeded(0):
            self.network, self.over = ToyCritic(), over
        self.settings = {"task": "toy critic", "over": over, "batch": 2 * BATCH}

    def forward(self, step: int, rng: np.random.Generator) -> dict[str, Tensor]:
        numbers, critic = rng.integers(TRAINING, size=2 * BATCH), self.network.critic
        x, y = (part.to(self.device) for part in gaussian_pairs(numbers, rng))
        sigma = per_picture(torch.from_numpy(10 ** rng.uniform(-2.1, 1, len(x))), x)
        state = x + sigma * torch.randn_like(x)
        noisier = state + sigma * (RATIO**2 - 1) ** 0.5 * torch.randn_like(x)
        estimates = gaussian_denoiser(state, sigma), gaussian_denoiser(noisier, RATIO * sigma)
        x, y, estimate, context = (z + MEAN for z in (x, y, *estimates))
        losses = critic_losses(critic, key := critic.key(y, y), x, estimate, context, sigma)
        if self.over == "y":  # each coefficient must tell its own target from another picture's
            c, (h, v, r) = critic.coefficients(estimate), critic.terms(key, sigma)
            own, rival = ((h.roll(n, 0) - c) ** 2 / (r.detach() + v.roll(n, 0)) / 2 for n in (0, 1))
            losses["contrast"] = F.softplus(own - rival).mean()
        return {"contrast": losses["contrast"], "variance": 0.1 * losses["variance"]}


def train_toy_critic(over: Literal["x", "y"], steps: int, path: PathLike) -> ToyCritic:
    task = ToyCriticContrast(over)
    train(task, TrainingConfig(steps, lr=4e-3, weight_decay=0.05), path)
    return task.network.cpu()

"""What CL-DPS needs of an encoder, and the likelihood that it makes of one (eq. 9 to 13)."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cldps_lib.checkpoints import Network
from cldps_lib.diffusion import alpha_bars, sigma_of
from cldps_lib.errors import check_choice

DICTIONARY = 1024


class Encoder(Network, ABC):
    """Maps the patches of a candidate x to queries, and those of a measurement y to keys.

    Both are unit vectors, (B, patches, d). `point` is what the queries were trained on, the noisy
    "state" or the Tweedie "estimate". `dictionary` holds keys from training, the negatives of
    denominator-aware guidance.
    """

    dictionary: Tensor
    feature_width: int

    def __init__(self, length: int, **config: Any) -> None:
        super().__init__(**config)
        check_choice("training point", config["point"], ("state", "estimate"))
        self.point: str = config["point"]
        self.temperature: float = config["temperature"]
        keys = torch.nn.functional.normalize(torch.randn(DICTIONARY, length), dim=1)
        self.register_buffer("dictionary", keys)

    @abstractmethod
    def encode(self, x: Tensor, sigma: float | Tensor, noisy: bool) -> tuple[Tensor, Tensor]:
        """The queries of x, and the feature map behind them. `noisy` says that x is a state."""

    @abstractmethod
    def keys(self, y: Tensor) -> Tensor: ...

    def views(self, x: Tensor, y: Tensor, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """The aligned parts of a training pair that the encoder learns from."""
        return x, y

    def training_levels(self, count: int, rng: np.random.Generator) -> Tensor:
        """The noise levels σ (count,) of a training batch: DDPM's, evenly in t."""
        return sigma_of(alpha_bars()[rng.integers(1000, size=count)])

    def step_size(self, patches: int) -> float | None:
        """The weight of the similarity's gradient, if the encoder was trained for one."""
        return None

    def tempered(self, sigma: float, strength: float) -> float:
        """The σ at which y counts `strength` times as much, if the queries depend on σ."""
        return sigma


def similarity(queries: Tensor, keys: Tensor) -> Tensor:
    """Numerator-only guidance: the mean over patches of ⟨f(x), f(y)⟩, one number a picture."""
    return (queries * keys).sum(-1).mean(-1)


def logits(queries: Tensor, keys: Tensor, negatives: Tensor, temperature: float) -> Tensor:
    """(..., 1 + K): each patch's own key first, and then the negatives (K, d)."""
    own = (queries * keys).sum(-1, keepdim=True)
    return torch.cat([own, queries @ negatives.T], -1) / temperature


def log_softmax(queries: Tensor, keys: Tensor, negatives: Tensor, temperature: float) -> Tensor:
    """Denominator-aware guidance: the mean over patches of log π₊, whose sum has the positive."""
    return logits(queries, keys, negatives, temperature).log_softmax(-1)[..., 0].mean(-1)

"""Momentum contrast (He et al., "Momentum Contrast for Unsupervised Visual Representation
Learning", arXiv:1911.05722), and CL-DPS's colour-consistency head (eq. 16).
"""

import copy
import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from cldps_lib.contrastive.patches import PatchEncoder
from cldps_lib.contrastive.similarity import logits
from cldps_lib.nn import everyones, own


class MoCo(nn.Module):
    """A slowly moving copy of an encoder, and a queue of its latest `size` keys, newest first."""

    queue: Tensor

    def __init__(self, encoder: PatchEncoder, size: int, momentum: float) -> None:
        super().__init__()
        self.momentum_encoder, self.momentum = (
            copy.deepcopy(encoder).requires_grad_(False),
            momentum,
        )
        length = encoder.dictionary.shape[1]
        noise = torch.randn(size, length, generator=torch.Generator().manual_seed(0))
        self.register_buffer("queue", F.normalize(noise, dim=1))
        self.latest = torch.empty(0, length)

    def forward(self, queries: Tensor, keys: Tensor) -> Tensor:
        """InfoNCE: each query (N, d) must find its key (N, d) among the others and the queue."""
        self.latest = everyones(keys)
        with torch.autocast(queries.device.type, enabled=False):
            others = torch.cat([self.latest, self.queue])
            scores = logits(queries, keys.detach(), others, self.momentum_encoder.temperature)
        first = own(range(len(self.latest)))[0]
        # Its own key stands first, and only there.
        scores[:, 1 + first :].diagonal().fill_(-math.inf)
        return -scores.log_softmax(1)[:, 0].mean()

    @torch.no_grad()
    def update(self, encoder: PatchEncoder) -> None:
        slow, fast = (list(one.parameters()) for one in (self.momentum_encoder, encoder))
        get_ema_multi_avg_fn(self.momentum)(slow, fast, None)
        self.queue.copy_(torch.cat([self.latest, self.queue])[: len(self.queue)])
        # A few keys a step, so that the dictionary spans many pictures.
        few = self.latest[:: max(len(self.latest) // 32, 1)][:32]
        encoder.dictionary.copy_(torch.cat([few, encoder.dictionary])[: len(encoder.dictionary)])


class ColourHead(nn.Module):
    """Must tell a view's mean colour from its features, so that they cannot ignore colour."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(width, 32, 1), nn.SiLU(), nn.Conv2d(32, 3, 1))

    def forward(self, features: Tensor, seen: Tensor) -> Tensor:
        """The loss, for views `seen` in [−1, 1]. A sigmoid can only reach their means on [0, 1]."""
        guess = self.layers(features).mean((2, 3)).sigmoid()
        return (guess - (seen.mean((2, 3)) + 1) / 2).square().sum(1).mean()

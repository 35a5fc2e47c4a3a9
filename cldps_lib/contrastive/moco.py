"""Momentum contrast (He et al., "Momentum Contrast for Unsupervised Visual Representation
Learning", arXiv:1911.05722), and CL-DPS's colour-consistency head (eq. 16).
"""

import copy
import math

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from cldps_lib.contrastive.encoder import Encoder, logits


class MoCo(nn.Module):
    """A slowly moving copy of an encoder, and a queue of its latest `size` keys, newest first."""

    queue: Tensor

    def __init__(self, encoder: Encoder, size: int, momentum: float) -> None:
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
        self.latest = keys.detach()
        with torch.autocast(queries.device.type, enabled=False):
            others = torch.cat([self.latest, self.queue])
            scores = logits(queries, self.latest, others, self.momentum_encoder.temperature)
        scores[:, 1:].diagonal().fill_(-math.inf)  # its own key stands first, and only there
        return -scores.log_softmax(1)[:, 0].mean()

    @torch.no_grad()
    def update(self, encoder: Encoder) -> None:
        slow, fast = (list(one.parameters()) for one in (self.momentum_encoder, encoder))
        get_ema_multi_avg_fn(self.momentum)(slow, fast, None)
        everyone = [self.latest]
        if dist.is_initialized():
            everyone = [torch.empty_like(self.latest) for _ in range(dist.get_world_size())]
            dist.all_gather(everyone, self.latest)
        self.queue.copy_(torch.cat([*everyone, self.queue])[: len(self.queue)])
        # A few keys a step, so that the dictionary spans many pictures.
        few = self.latest[torch.randperm(len(self.latest))[:32]]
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

"""The likelihood that the paper makes of unit vectors (eq. 9 to 13)."""

import torch
from torch import Tensor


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

"""Langevin sampling under a Laplace prior."""

from collections.abc import Callable

import torch
from torch import Tensor

from cldps_lib.diffusion.samplers import Noise

BLOCK = 50  # steps whose noise is drawn in one call


def langevin(
    gradient: Callable[[Tensor], Tensor],
    k: Tensor,
    step: Tensor,
    steps: int,
    noise: Noise,
    sparsity: float | Tensor = 0.0,
) -> Tensor:
    """Walk k (B, ...) towards a draw from exp(−U(k) − sparsity·‖k‖₁), given the gradient of U.

    The walk is stable while `step` is below 4 / λ, where λ is U's largest curvature.
    """
    for done in range(0, steps, BLOCK):
        block = k[:, None].expand(-1, min(BLOCK, steps - done), *k.shape[1:])
        for kick in noise.like(block).transpose(0, 1) * step.sqrt():
            slope = gradient(k) + sparsity * k.sign()
            k = torch.addcmul(k + kick, slope, step, value=-0.5)
    return k

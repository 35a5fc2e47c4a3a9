"""Where the kernel-estimating diffusion methods start.

Their papers start from a blob and let a face prior find the kernel. The shipped prior is too
local for that, so by default all three get the same classical estimate.
"""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from cldps_lib.errors import check_choice
from cldps_lib.methods.base import Problem, kernel_size
from cldps_lib.methods.pan import PanL0
from cldps_lib.methods.trivial import Denoised, noise_levels
from cldps_lib.operators.evidence import log_evidence
from cldps_lib.operators.kernel_fit import unit_sum

SEARCHED = 640  # px: the first kernel comes from the middle of a larger picture


def _likeliest(problem: Problem, n: int) -> Tensor:
    """For each picture, whichever explains it best: no blur, or Pan-ℓ0's small or large kernel.

    Given too much room, Pan-ℓ0 now and then builds the scene into the kernel.
    """
    top, left = (max(side - SEARCHED, 0) // 2 for side in problem.y.shape[-2:])
    y = problem.y[..., top : top + SEARCHED, left : left + SEARCHED]
    clean = Denoised()(replace(problem, y=y)).x
    found = [
        y.new_ones(len(y), 1, 1),
        *(PanL0(side).estimate(clean) for side in (2 * n // 5 | 1, n)),
    ]
    margins = [(n // 2 - k.shape[-1] // 2, (n - 1) // 2 - k.shape[-1] // 2) for k in found]
    kernels = torch.stack(
        [F.pad(k, 2 * margin) for k, margin in zip(found, margins, strict=True)], 1
    )
    best = []
    for one, choices, noise in zip(y, kernels, noise_levels(y), strict=True):
        scores = torch.tensor([log_evidence(one, k, noise.item()) for k in choices])
        scores[0] += 0.05  # a sharp picture's own softness is not a blur
        best.append(choices[scores.argmax()])
    return torch.stack(best)


def first_kernel(problem: Problem, start: str, size: int) -> Tensor:
    """Kernels (B, n, n), n ≤ size: from "l0", or GibbsDDRM's "wide" blob, exp(−r / 10)."""
    check_choice("start", start, ("l0", "wide"))
    n = kernel_size(size, problem.y)
    if start == "l0":
        return _likeliest(problem, n)
    axis = torch.arange(n).to(problem.y) - n // 2
    return unit_sum(torch.exp(-torch.hypot(axis[:, None], axis) / 10).expand(len(problem.y), n, n))

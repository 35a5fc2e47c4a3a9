"""Where the kernel-estimating diffusion methods start.

Their papers start from a blob and let a face prior find the kernel. The shipped prior is too
local for that, so by default all three get the same classical estimate.
"""

from dataclasses import replace
from itertools import product

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cldps_lib.methods.base import Problem, kernel_size
from cldps_lib.methods.noise import noise_levels
from cldps_lib.methods.pan import PanL0
from cldps_lib.methods.trivial import Denoised
from cldps_lib.operators.evidence import log_evidence
from cldps_lib.operators.kernel_fit import unit_sum
from cldps_lib.operators.kernels import line_kernel

SEARCHED = 640  # px: the first kernel comes from the middle of a larger picture


def _likeliest_line(y: Tensor, noise: float, n: int) -> Tensor:
    """The straight streak (n, n) that best explains one picture, searched at a quarter size."""
    small = F.adaptive_avg_pool2d(y, (-(-y.shape[1] // 4), -(-y.shape[2] // 4)))
    streaks = list(product(np.linspace(n / 6, n, 11), range(0, 180, 6)))
    kernels = torch.stack([line_kernel(length / 4, angle, n // 4 + 2) for length, angle in streaks])
    scores = log_evidence(small, kernels.to(y), noise / 4, slack=0.005)
    return line_kernel(*streaks[int(scores.argmax())], n).to(y)


def _resized(kernel: Tensor, n: int) -> Tensor:
    """The same kernels on an n×n grid, with their origin kept."""
    before = n // 2 - kernel.shape[-1] // 2
    return F.pad(kernel, 2 * (before, n - kernel.shape[-1] - before))


def _likeliest(problem: Problem, n: int) -> Tensor:
    """For each picture, whichever of five candidates explains it best.

    Pan-ℓ0 alone now and then builds the scene into the kernel, or shrinks a long streak to a dot.
    """
    top, left = (max(side - SEARCHED, 0) // 2 for side in problem.y.shape[-2:])
    y = problem.y[..., top : top + SEARCHED, left : left + SEARCHED]
    clean, noises = Denoised()(replace(problem, y=y)).x, noise_levels(y).flatten().tolist()
    found = [
        y.new_ones(len(y), 1, 1),
        torch.stack([_likeliest_line(*pair, n) for pair in zip(y, noises, strict=True)]),
        *(pan.estimate(clean) for pan in (PanL0(2 * n // 5 | 1), PanL0(n), PanL0(n, even=True))),
    ]
    kernels = torch.stack([_resized(k, n) for k in found], 1)
    best = []
    for one, choices, noise in zip(y, kernels, noises, strict=True):
        scores = log_evidence(one, choices, noise)
        scores[0] += 0.05  # a sharp picture's own softness is not a blur
        best.append(choices[scores.argmax()])
    return torch.stack(best)


def first_kernel(problem: Problem, start: str, size: int) -> Tensor:
    """Kernels (B, n, n), n ≤ size: from "l0", or GibbsDDRM's "wide" blob, exp(−r / 10)."""
    n = kernel_size(size, problem.y)
    if start == "l0":
        return _likeliest(problem, n)
    axis = torch.arange(n).to(problem.y) - n // 2
    return unit_sum(torch.exp(-torch.hypot(axis[:, None], axis) / 10).expand(len(problem.y), n, n))

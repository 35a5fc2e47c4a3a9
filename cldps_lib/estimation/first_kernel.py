"""Where the kernel-estimating diffusion methods start.

Their papers start from a blob and let a face prior find the kernel. The shipped prior is too
local for that, so by default all three get the same classical estimate.
"""

from itertools import product

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cldps_lib.diffusion import Denoiser
from cldps_lib.estimation.evidence import log_evidence
from cldps_lib.estimation.l0_kernel import L0Kernel, kernel_size
from cldps_lib.estimation.noise import denoised, residual_std
from cldps_lib.nn import alike
from cldps_lib.operators import line_kernel, normalised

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


def _likeliest(y: Tensor, denoise: Denoiser, n: int) -> Tensor:
    """For each picture, whichever of five candidates explains it best.

    Pan-ℓ0 alone now and then builds the scene into the kernel, or shrinks a long streak to a dot.
    """
    top, left = (max(side - SEARCHED, 0) // 2 for side in y.shape[-2:])
    y = y[..., top : top + SEARCHED, left : left + SEARCHED]
    clean, noises = denoised(denoise, y), residual_std(y).flatten().tolist()
    found = [
        y.new_ones(len(y), 1, 1),
        torch.stack([_likeliest_line(*pair, n) for pair in zip(y, noises, strict=True)]),
        *(
            pan.estimate(clean)
            for pan in (L0Kernel(2 * n // 5 | 1), L0Kernel(n), L0Kernel(n, even=True))
        ),
    ]
    kernels = torch.stack([_resized(k, n) for k in found], 1)
    best = []
    for one, choices, noise in zip(y, kernels, noises, strict=True):
        scores = log_evidence(one, choices, noise)
        scores[0] += 0.05  # a sharp picture's own softness is not a blur
        best.append(choices[scores.argmax()])
    return torch.stack(best)


def first_kernel(y: Tensor, denoise: Denoiser, start: str, size: int) -> Tensor:
    """Kernels (B, n, n), n ≤ size: from "l0", or GibbsDDRM's "wide" blob, exp(−r / 10)."""
    n = kernel_size(size, y)
    if start == "l0":
        return _likeliest(y, denoise, n)
    axis = torch.arange(n, **alike(y)) - n // 2
    return normalised(torch.exp(-torch.hypot(axis[:, None], axis) / 10).expand(len(y), n, n))

"""Judging a kernel without the sharp picture."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cldps_lib.nn import alike, power
from cldps_lib.operators import gradient_power

POOLED = 120  # frequencies along an axis, at least, after pooling


def log_evidence(y: Tensor, kernels: Tensor, noise: float, slack: float = 1e-3) -> Tensor:
    """log p(y | k) a frequency, up to a constant, for one picture (C, H, W) and kernels (N, n, n).

    The sharp picture is taken as Gaussian, with whichever power-law spectrum fits best. Unlike
    the fit to a restored picture, this does not favour "no blur", and it punishes a kernel that
    removes frequencies which y still has. No kernel is exact, so each passes at least `slack`.
    """
    grey = y.mean(0)
    taper = torch.outer(
        *(torch.hann_window(n, periodic=False, **alike(y)) ** 0.5 for n in grey.shape)
    )
    edges = torch.stack([grey.diff(dim=axis, append=grey.narrow(axis, -1, 1)) for axis in (0, 1)])
    observed = power(torch.fft.rfft2(edges * taper, norm="ortho")).sum(0)
    observed = observed / taper.square().mean().clamp(min=1e-9)
    penalty = gradient_power(grey.shape, y)
    otf_power = power(torch.fft.rfft2(kernels, grey.shape))
    if (pool := min(grey.shape) // POOLED) > 1:  # neighbouring frequencies say much the same
        observed, penalty = F.avg_pool2d(torch.stack([observed, penalty]), pool)
        otf_power = F.avg_pool2d(otf_power, pool)
    band = (penalty > 0.002) & (penalty < 3)
    otf_power, observed, penalty = otf_power[:, band] + slack, observed[band], penalty[band]
    if not len(observed):
        return y.new_zeros(len(kernels))

    slopes, levels = torch.linspace(0, 0.5, 3, **alike(y)), torch.logspace(-4.5, -1, 22, **alike(y))
    sharp = levels[:, None, None] * penalty ** -slopes[:, None]
    variances = (one * sharp + penalty * noise**2 / len(y) for one in otf_power)
    return -torch.stack([(v.log() + observed / v).mean(-1).min() for v in variances])

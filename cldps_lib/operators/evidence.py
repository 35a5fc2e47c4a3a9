"""Judging a kernel without the sharp picture."""

import torch
from torch import Tensor

from cldps_lib.operators.canvas import gradient_power


def log_evidence(y: Tensor, kernels: Tensor, noise: float, slack: float = 1e-3) -> Tensor:
    """log p(y | k) a frequency, up to a constant, for one picture (C, H, W) and kernels (N, n, n).

    The sharp picture is taken as Gaussian, with whichever power-law spectrum fits best. Unlike
    the fit to a restored picture, this does not favour "no blur", and it punishes a kernel that
    removes frequencies which y still has. No kernel is exact, so each passes at least `slack`.
    """
    grey = y.mean(0)
    taper = torch.outer(
        *(torch.hann_window(side, periodic=False).to(y) ** 0.5 for side in grey.shape)
    )
    edges = torch.stack([grey.diff(dim=axis, append=grey.narrow(axis, -1, 1)) for axis in (0, 1)])
    power = torch.fft.rfft2(edges * taper, norm="ortho").abs().square().sum(0)
    power = power / taper.square().mean().clamp(min=1e-9)
    roughness = gradient_power(grey.shape, y)
    band = (roughness > 0.002) & (roughness < 3)
    if not band.any():
        return y.new_zeros(len(kernels))
    passed = torch.fft.rfft2(kernels, grey.shape).abs().square()[:, band] + slack
    power, roughness = power[band], roughness[band]

    slopes, levels = torch.linspace(0, 0.5, 3).to(y), torch.logspace(-4.5, -1, 22).to(y)
    sharp = levels[:, None, None] * roughness ** -slopes[:, None]
    variances = (one * sharp + roughness * noise**2 / len(y) for one in passed)
    return -torch.stack([(v.log() + power / v).mean(-1).min() for v in variances])

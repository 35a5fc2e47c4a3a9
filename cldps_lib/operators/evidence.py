"""Judging a kernel without the sharp picture."""

import torch
from torch import Tensor

from cldps_lib.operators.canvas import gradient_power


def log_evidence(y: Tensor, kernel: Tensor, noise: float) -> float:
    """log p(y | kernel) for each frequency, up to a constant, for one picture y (C, H, W).

    The sharp picture is taken as Gaussian, with whichever power-law spectrum fits best. Unlike
    the fit to a restored picture, this does not favour "no blur", and it punishes a kernel that
    removes frequencies which y still has.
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
        return 0.0
    passed = torch.fft.rfft2(kernel, grey.shape).abs().square()[band] + 1e-3  # no kernel is exact
    power, roughness = power[band], roughness[band]

    slopes, levels = torch.linspace(0, 0.5, 3).to(y), torch.logspace(-4.5, -1, 22).to(y)
    sharp = levels[:, None, None] * roughness ** -slopes[:, None]
    variance = passed * sharp + roughness * noise**2 / len(y)
    return -(variance.log() + power / variance).mean(-1).min().item()

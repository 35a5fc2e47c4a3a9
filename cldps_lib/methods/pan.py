"""Pan-ℓ0: blind deconvolution without learning.

Pan et al., "L0-Regularized Intensity and Gradient Prior for Deblurring Text Images and Beyond".
From coarse to fine, a cartoon of the picture and a kernel are fitted to each other in turn. The
result is a total-variation deconvolution with that kernel.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from scipy.ndimage import label, sum_labels
from torch import Tensor

from cldps_lib.methods.base import Problem, Solution, kernel_size
from cldps_lib.methods.settings import (
    Count,
    Rate,
    Settings,
    Steps,
    Weight,
)
from cldps_lib.operators.canvas import Canvas, gradient_power, kernel_gains
from cldps_lib.operators.convolution import Convolution
from cldps_lib.operators.kernel_fit import KernelFit, centred, unit_sum
from cldps_lib.operators.kernels import gaussian_kernel


def _edges(x: Tensor) -> Tensor:
    return torch.stack([x.roll(-1, -2) - x, x.roll(-1, -1) - x])


def _deconvolve(
    canvas: Canvas,
    x: Tensor,
    kernel: Tensor,
    shrink: Callable[[Tensor, float], Tensor],
    couplings: list[float],
    dark: float = 0.0,
) -> Tensor:
    """Half-quadratic splitting: fit y and the shrunken edges, with an ever tighter coupling.

    `dark` is the weight of the ℓ0 prior on intensities, which suits text.
    """
    gains, roughness = kernel_gains(kernel, canvas.size), gradient_power(canvas.size, x)
    power, spectrum = gains.abs() ** 2, torch.fft.rfft2(x)
    for i, coupling in enumerate(couplings):
        if i < 4:  # by then the margin has settled
            seen = canvas.filled(torch.fft.irfft2(gains * spectrum, canvas.size))
            data = gains.conj() * torch.fft.rfft2(seen)
        down, right = shrink(_edges(x), coupling)
        pull = coupling * (down.roll(1, -2) - down + right.roll(1, -1) - right)
        tie = coupling if dark else 0
        if dark:
            pull += tie * x * (x**2 >= dark / tie)
        spectrum = (data + torch.fft.rfft2(pull)) / (power + coupling * roughness + tie)
        x = torch.fft.irfft2(spectrum, canvas.size)
    return x


def _pruned(kernel: Tensor) -> Tensor:
    """Drop faint taps, and islands that hold under a tenth of the weight."""
    kernel = unit_sum(kernel * (kernel > kernel.amax((1, 2), keepdim=True) / 20))
    for k in kernel:
        islands, count = label(k.cpu().numpy() > 0, [[1] * 3] * 3)
        weights = sum_labels(k.cpu().numpy(), islands, range(count + 1))
        k *= torch.from_numpy(weights[islands] >= min(0.1, weights.max())).to(k)
    return unit_sum(kernel)


@dataclass(frozen=True)
class PanL0(Settings):
    size: Count = 61  # of the kernel, at most
    edge_cost: tuple[Rate, Rate] = (2e-2, 4e-3)  # λ_grad, at the coarsest scale and the finest
    dark_cost: Weight = 0.0  # λ_pixel, as a multiple of λ_grad
    alternations: tuple[Steps, Steps] = (20, 3)  # likewise
    ridge: Weight = 2.0
    even: bool = False  # caps the taps at their typical size, against the pull towards no blur
    smoothing: Annotated[float, Field(gt=0, le=1)] = 4e-3  # λ_tv of the final deconvolution

    def _cartoon(self, canvas: Canvas, x: Tensor, kernel: Tensor, cost: float) -> Tensor:
        def keep_strong(edges: Tensor, coupling: float) -> Tensor:
            return edges * (edges.square().sum(0) >= cost / coupling)

        couplings = [2 * cost * 2**i for i in range(math.ceil(math.log2(20 / cost)))]
        return _deconvolve(canvas, x, kernel, keep_strong, couplings, self.dark_cost * cost)

    def _refit(self, canvas: Canvas, cartoon: Tensor, kernel: Tensor) -> Tensor:
        blurred = canvas.blurred(cartoon, kernel)
        # Only the cartoon's edges inside the frame count: those outside it are guesses.
        inside = torch.zeros_like(cartoon)
        inside[canvas.frame][..., 1:-1, 1:-1] = 1
        x, y = (
            torch.fft.rfft2(torch.cat([*(_edges(z) * inside)], 1), norm="ortho")
            for z in (cartoon, canvas.filled(blurred))
        )
        fit = KernelFit(x, y, cartoon.new_ones(()), canvas.size, kernel.shape[-1])
        return _pruned(fit.solve(kernel, self.ridge, 0, steps=40))

    def estimate(self, y: Tensor) -> Tensor:
        """Centred kernels (B, n, n) for pictures y."""
        grey, n = y.mean(1, keepdim=True), kernel_size(self.size, y)
        grey = grey * (0.25 / grey.std((2, 3), keepdim=True).clamp(min=0.02))  # costs assume this
        levels = max(math.ceil(2 * math.log2(n / 7)), 0) + 1
        costs = np.geomspace(self.edge_cost[1], self.edge_cost[0], levels)
        counts = np.geomspace(self.alternations[1], self.alternations[0], levels)
        kernel = gaussian_kernel(1.2, 7).to(y).expand(len(y), 7, 7)
        for level in reversed(range(levels)):
            scale = 2 ** (-level / 2)
            side, shape = round(n * scale) | 1, [max(round(s * scale), 1) for s in y.shape[-2:]]
            canvas = Canvas(F.interpolate(grey, shape, mode="bilinear", antialias=True), side)
            kernel = unit_sum(F.interpolate(kernel[:, None], side, mode="bilinear")[:, 0])
            start = canvas.extended()
            for _ in range(round(counts[level])):
                cartoon = self._cartoon(canvas, start, kernel, costs[level])
                kernel = self._refit(canvas, cartoon, kernel)
                if self.even:
                    typical = kernel.square().sum((1, 2), keepdim=True)
                    kernel = unit_sum(kernel.minimum(typical))
            kernel = centred(kernel)
        return kernel

    def __call__(self, problem: Problem) -> Solution:
        def soften(edges: Tensor, coupling: float) -> Tensor:
            size = edges.square().sum((0, 2), keepdim=True).sqrt().clamp(min=1e-9)
            return edges * (1 - self.smoothing / coupling / size).clamp(min=0)

        kernel = self.estimate(problem.y)
        canvas = Canvas(problem.y, kernel.shape[-1])
        couplings = [self.smoothing * 4 * 1.4**i for i in range(16)]
        x = _deconvolve(canvas, canvas.extended(), kernel, soften, couplings)
        return Solution(x[canvas.frame], [Convolution(k) for k in kernel])


PAPER = PanL0(edge_cost=(4e-3, 1e-4), dark_cost=1, alternations=(5, 5), smoothing=1e-3)

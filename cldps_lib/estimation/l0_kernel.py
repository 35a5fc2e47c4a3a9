"""Pan-ℓ0's kernel: from coarse to fine, it and a cartoon of the picture are fitted in turn.

Pan et al., DOI 10.1109/TPAMI.2016.2551244.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cldps_lib.estimation.kernel_fit import KernelFit
from cldps_lib.nn import power
from cldps_lib.nn.settings import Count, Rate, Settings, Steps, Weight
from cldps_lib.operators import (
    Canvas,
    centred,
    gaussian_kernel,
    normalised,
    pruned,
    to_otf,
)


def standardised(y: Tensor) -> Tensor:
    """The brightness (B, 1, H, W) of pictures, at the contrast that the costs assume."""
    grey = y.mean(1, keepdim=True)
    return grey * (0.25 / grey.std((2, 3), keepdim=True).clamp(min=0.02))


def edges_of(x: Tensor) -> Tensor:
    return torch.stack([x.roll(-1, -2) - x, x.roll(-1, -1) - x])


def inner_edges(canvas: Canvas, *pictures: Tensor) -> list[Tensor]:
    """The spectra of canvases' edges inside the frame. Those outside it are guesses."""
    inside = torch.zeros_like(pictures[0])
    inside[canvas.frame][..., 1:-1, 1:-1] = 1
    return [canvas.transform(torch.cat([*(edges_of(x) * inside)], 1)) for x in pictures]


def half_quadratic(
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
    otf, penalty = to_otf(kernel, canvas.size), canvas.gradient_power
    otf_power, spectrum = power(otf), canvas.transform(x)
    for i, coupling in enumerate(couplings):
        if i < 4:  # by then the margin has settled
            data = otf.conj() * canvas.completed(otf * spectrum)
        down, right = shrink(edges_of(x), coupling)
        pull = coupling * (down.roll(1, -2) - down + right.roll(1, -1) - right)
        tie = coupling if dark else 0
        if dark:
            pull += tie * x * (x**2 >= dark / tie)
        spectrum = (data + canvas.transform(pull)) / (otf_power + coupling * penalty + tie)
        x = canvas.invert(spectrum)
    return x


def islands(mask: Tensor) -> Tensor:
    """A label for each tap of masks (B, n, n): 0 if it is off, and shared by those that touch.

    Shiloach and Vishkin's hooking and pointer jumping. The rounds are fixed, so no GPU waits.

    >>> islands(torch.tensor([[[1, 0, 0, 1], [0, 1, 0, 1]]]) > 0)
    tensor([[[6, 0, 0, 8],
             [0, 6, 0, 8]]])
    """
    on, shape = mask.flatten(1), mask.shape
    parent = F.pad(on * torch.arange(1, on.shape[1] + 1, device=on.device), (1, 0))
    for _ in range(max(shape[1:]).bit_length() + 1):
        own = parent[:, 1:]
        near = F.pad(own.view(shape), [1] * 4)
        near = near[:, :-2].maximum(near[:, 1:-1]).maximum(near[:, 2:])
        near = near[..., :-2].maximum(near[..., 1:-1]).maximum(near[..., 2:])
        parent = parent.scatter_reduce(1, own, near.flatten(1) * on, "amax")
        for _ in range(3):
            parent = parent.gather(1, parent)
    return parent[:, 1:].view(shape)


def _connected(kernel: Tensor) -> Tensor:
    """Drop faint taps, and islands that hold under a tenth of the weight."""
    kernel = pruned(kernel, 1 / 20)
    labels, taps = islands(kernel > 0).flatten(1), kernel.flatten(1)
    weights = F.pad(torch.zeros_like(taps), (1, 0)).scatter_add_(1, labels, taps)
    heavy = weights >= weights.amax(1, keepdim=True).clamp(max=0.1)
    return normalised(kernel * heavy.gather(1, labels).view_as(kernel))


@dataclass(frozen=True)
class L0Kernel(Settings):
    size: Count = 61  # of the kernel, at most
    edge_cost: tuple[Rate, Rate] = (2e-2, 4e-3)  # λ_grad, at the coarsest scale and the finest
    dark_cost: Weight = 0.0  # λ_pixel, as a multiple of λ_grad
    alternations: tuple[Steps, Steps] = (20, 3)  # likewise
    ridge: Weight = 2.0
    even: bool = False  # caps the taps at their typical size, against the pull towards no blur

    def cartoon(self, canvas: Canvas, x: Tensor, kernel: Tensor, cost: float) -> Tensor:
        def keep_strong(edges: Tensor, coupling: float) -> Tensor:
            return edges * (edges.square().sum(0) >= cost / coupling)

        couplings = [2 * cost * 2**i for i in range(math.ceil(math.log2(20 / cost)))]
        return half_quadratic(canvas, x, kernel, keep_strong, couplings, self.dark_cost * cost)

    def kernel_fit(self, canvas: Canvas, cartoon: Tensor, kernel: Tensor) -> KernelFit:
        """How well kernels turn the cartoons' edges into y's."""
        x, y = inner_edges(canvas, cartoon, canvas.filled(canvas.blurred(cartoon, kernel)))
        return KernelFit(x, y, cartoon.new_ones(()), canvas.size, kernel.shape[-1])

    def refit(self, canvas: Canvas, cartoon: Tensor, kernel: Tensor) -> Tensor:
        return self.kernel_fit(canvas, cartoon, kernel).solve(kernel, self.ridge, 0, steps=40)

    def estimate(self, y: Tensor) -> Tensor:
        """Centred kernels (B, n, n) for pictures y."""
        grey, n = standardised(y), kernel_size(self.size, y)
        levels = max(math.ceil(2 * math.log2(n / 7)), 0) + 1
        costs = np.geomspace(self.edge_cost[1], self.edge_cost[0], levels)
        counts = np.geomspace(self.alternations[1], self.alternations[0], levels)
        kernel = gaussian_kernel(1.2, 7).to(y).expand(len(y), 7, 7)
        for level in reversed(range(levels)):
            scale = 2 ** (-level / 2)
            side, shape = round(n * scale) | 1, [max(round(s * scale), 1) for s in y.shape[-2:]]
            canvas = Canvas(F.interpolate(grey, shape, mode="bilinear", antialias=True), side)
            kernel = normalised(F.interpolate(kernel[:, None], side, mode="bilinear")[:, 0])
            start = canvas.extended()
            for _ in range(round(counts[level])):
                cartoon = self.cartoon(canvas, start, kernel, costs[level])
                kernel = _connected(self.refit(canvas, cartoon, kernel))
                if self.even:
                    typical = kernel.square().sum((1, 2), keepdim=True)
                    kernel = normalised(kernel.minimum(typical))
            kernel = centred(kernel)
        return kernel


class OpenL0Kernel(L0Kernel):
    """It does not blame the kernel for light that comes into the frame from outside."""

    def kernel_fit(self, canvas: Canvas, cartoon: Tensor, kernel: Tensor) -> KernelFit:
        blurred = canvas.blurred(cartoon, kernel)
        x, left = inner_edges(canvas, cartoon, canvas.filled(blurred.clone()) - blurred)
        y = to_otf(kernel, canvas.size) * x + left
        return KernelFit(x, y, cartoon.new_ones(()), canvas.size, kernel.shape[-1])


def kernel_size(most: int, y: Tensor) -> int:
    """The side of the kernel to estimate: `most`, unless that is over half of the picture."""
    return min(most, min(y.shape[-2:]) // 2 | 1)

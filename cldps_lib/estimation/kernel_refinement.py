"""Improving a nearly right kernel against a cartoon of the picture, or the prior's guess."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor

from cldps_lib.diffusion import Denoiser
from cldps_lib.diffusion.plug_and_play import Likelihood
from cldps_lib.estimation.fit import Fit, refined
from cldps_lib.estimation.kernel_fit import KernelFit
from cldps_lib.estimation.l0_kernel import OpenL0Kernel, standardised
from cldps_lib.nn import pad_reflect, power
from cldps_lib.operators import (
    Canvas,
    Convolution,
    gaussian_kernel,
    gradient_power,
    normalised,
    pruned,
    to_otf,
)
from cldps_lib.operators.resampling import trimmed

FAINT = 0.03  # of the peak: a cartoon's errors leave taps up to this size everywhere
LONE = 0.04  # of the smoothed kernel's peak: a tap with less than this around it is alone
FINE_POLISH = (1e-3, 5e-4, 3e-4, 2e-4)  # the falling cost of an edge
ROOM = 5  # taps by which a kernel may grow


def despeckled(kernels: Tensor) -> Tensor:
    """Without lone taps. Each is faint, but around a long path they hold much of the weight."""
    near = Convolution(gaussian_kernel(1.5, 9))(kernels[None])[0]
    return normalised(kernels * (near > LONE * near.max()))


def polished(y: Tensor, kernel: Tensor, costs: Sequence[float]) -> Tensor:
    """A kernel after one of Pan-ℓ0's alternations for each cost of an edge."""
    kernels, l0 = trimmed(kernel, ROOM)[None], OpenL0Kernel()
    canvas = Canvas(standardised(y), kernels.shape[-1])
    start = canvas.extended()
    for cost in costs:
        kernels = l0.refit(canvas, l0.cartoon(canvas, start, kernels, cost), kernels)
        kernels = despeckled(pruned(kernels, FAINT))
    return trimmed(kernels[0])


def _refit(step: int, blur: Convolution, model: Likelihood, scene: Tensor) -> Convolution:
    """The kernel that best explains y from the prior's estimate, near the one that gave it.

    Dividing by the kernel's own power weighs most the frequencies that the prior filled in, where
    the estimate does not merely echo the kernel. Taps far from the path must pay to appear.
    """
    if step == 1:  # the estimate is still mostly y
        return blur
    kernel, canvas, margin = (
        blur.kernel,
        Canvas(model.residual(scene), len(blur.kernel)),
        model.blur.margin,
    )
    sides = zip(canvas.corner, canvas.size, model.blur.shape, strict=True)
    rows, columns = ((start - margin, size - start - side - margin) for start, size, side in sides)
    x = pad_reflect(scene.mean(1, keepdim=True), rows, columns)
    x, left = map(canvas.transform, (x, canvas.filled(torch.zeros_like(x))))
    otf, penalty = to_otf(kernel[None], canvas.size), gradient_power(canvas.size, kernel)
    otf_power = power(otf)
    weight = penalty / (penalty + 0.02) / (otf_power + 0.01)

    # A mean is smoother than the picture. Blaming that on the kernel would shrink it to a dot.
    shrinkage = otf * x / (otf_power + 0.02)
    overlap, size = ((weight * shrinkage.conj() * z).real.sum() for z in (left, shrinkage))
    left = left - overlap / (size + 1e-12) * shrinkage
    fit = KernelFit(x, otf * x + left, weight, canvas.size, len(blur.kernel))
    tie = 0.1 * fit.curvature.mean() + 1e-12
    fit.target += tie * kernel
    far = F.max_pool2d(kernel[None], 3, 1, 1) < 0.1 * kernel.max()
    blur = Convolution(pruned(fit.solve(kernel[None], tie, 1.5 * tie * kernel.max() * far, 30)[0]))
    blur.radius = len(kernel) // 2  # a bound will do, and a GPU need not be asked
    return blur


def refine_kernel(denoise: Denoiser, y: Tensor, fit: Fit, rounds: int, share: float = 1) -> Fit:
    """Let the picture and the kernel take turns, and keep a `share` of the change."""
    start = trimmed(cast(Convolution, fit.blur).kernel, ROOM)
    roomy = replace(fit, blur=Convolution(start))
    blur = cast(Convolution, refined(denoise, y, roomy, rounds + bool(rounds), _refit))
    return replace(fit, blur=Convolution(trimmed(start.lerp(blur.kernel, share))))

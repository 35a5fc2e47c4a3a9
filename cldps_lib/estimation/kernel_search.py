"""Estimating a blur that is the same everywhere."""

import math
from dataclasses import replace
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor

from cldps_lib.diffusion import Denoiser
from cldps_lib.diffusion.plug_and_play import Likelihood
from cldps_lib.estimation.evidence import log_evidence
from cldps_lib.estimation.fit import Fit, refined
from cldps_lib.estimation.kernel_estimator import TAPS, KernelEstimator, first_guess
from cldps_lib.estimation.kernel_fit import KernelFit
from cldps_lib.nn import dihedral, downscale, pad_reflect, power, undo_dihedral
from cldps_lib.operators import (
    Canvas,
    Convolution,
    Operator,
    centred,
    centroid,
    disc_kernel,
    gaussian_kernel,
    gradient_power,
    pruned,
    resampled,
    to_otf,
)
from cldps_lib.operators.resampling import reach


def estimate_kernel(
    estimator: KernelEstimator, grey: Tensor, noise: float, steps: int, start: Tensor | None = None
) -> tuple[Tensor, float]:
    """A kernel with two taps to a pixel, and its model-error std: means over the last 4 steps."""
    kernel, age = (first_guess(grey), 0) if start is None else (start[None], 4)
    level, kept = grey.new_tensor([max(noise, 3e-3)]), []
    for step in range(steps):
        way = 3 * step % 8
        found = estimator(
            dihedral(grey, way), level, dihedral(kernel, way), grey.new_tensor([age + step])
        )
        kernel = undo_dihedral(found.kernel, way)
        if step < steps - 4:
            kernel = centred(kernel, None)
        else:
            kept.append((kernel[0], found.log_model_error[0]))
    kernel, log_model_error = (torch.stack(part).mean(0) for part in zip(*kept, strict=True))
    return kernel, log_model_error.exp().item()


def _centred(kernel: Tensor, factor: float = 1) -> Tensor:
    return pruned(resampled(kernel, factor, TAPS, -centroid(kernel)))


def motion_fits(
    estimator: KernelEstimator, y: Tensor, noise: float, camera: bool | None
) -> list[Fit]:
    """Two kernels: one and its half turn have the same power spectrum, so both are pursued.

    It works at half size, where the estimator has room for long paths. It sets out twice, as it
    can go astray: from a blob, and from what it makes of the picture at full size.
    """
    full = y.mean(1, keepdim=True)
    half, grey_noise = downscale(full, 2), noise / 3**0.5
    close = _centred(estimate_kernel(estimator, full, grey_noise, 8)[0], 0.5)
    tries = [
        estimate_kernel(estimator, half, grey_noise / 2, 14),
        estimate_kernel(estimator, half, grey_noise / 2, 10, close),
    ]
    kernels, errors = torch.stack([kernel for kernel, _ in tries]), [error for _, error in tries]
    kernel = kernels[(log_evidence(y[0], kernels, noise) - 15 * y.new_tensor(errors)).argmax()]
    scale = 2 if reach(_centred(kernel), 0.97) <= 13 else 1  # it fits at full size too
    fits = []
    for start in (kernel, kernel.flip(0, 1)):
        found, error = estimate_kernel(
            estimator, (half, full)[scale - 1], grey_noise * scale / 2, 8, _centred(start, scale)
        )
        fits.append(Fit(Convolution(_centred(found, 1 / scale)), noise, camera, error))
    return [
        fit for fit in fits if fit.model_error <= 1.5 * min(other.model_error for other in fits)
    ]


def blob(y: Tensor, noise: float, spread: float, odds: float) -> tuple[str, Convolution]:
    """A Gaussian or a disc of about this std. `odds` is the log of those of a disc.

    A disc's rings fix its size. A Gaussian looks much like a soft scene, so the detector has a say.
    """
    errors = torch.linspace(-0.36, 0.36, 25)
    sizes = (spread * errors.exp()).clamp(0.3, 14).tolist()
    discs = [disc_kernel(2 * size, TAPS) for size in sizes]
    kernels = torch.stack([gaussian_kernel(size, TAPS) for size in sizes] + discs).to(y)
    scores = log_evidence(y[0], kernels, noise).cpu().view(2, -1)
    gaussian, disc = (scores - 0.3 * errors**2).amax(1) + torch.tensor([0, 0.012 * odds])
    if disc > gaussian:
        return "defocus", Convolution(pruned(discs[(scores[1] - 0.1 * errors**2).argmax()].to(y)))
    size = spread * math.exp(0.6 * errors[scores[0].argmax()].clamp(-0.15, 0.1))
    return "gaussian", Convolution(pruned(gaussian_kernel(min(size, 14), TAPS).to(y)))


def likelier(y: Tensor, noise: float, free: Operator, rival: Operator) -> bool:
    """Whether a free-form kernel suits y's spectrum clearly better than a parametric one."""
    assert isinstance(free, Convolution) and isinstance(rival, Convolution)
    scores = log_evidence(y[0], torch.stack([free.kernel, rival.kernel]), noise)
    return bool(scores[0] > scores[1] + 0.02)


def _refit(step: int, blur: Convolution, model: Likelihood, scene: Tensor) -> Convolution:
    """The kernel that best explains y from the prior's estimate, near the one that gave it.

    Dividing by the kernel's own power weighs most the frequencies that the prior filled in, where
    the estimate does not merely echo the kernel. Taps far from the path must pay to appear.
    """
    if step == 1:  # the estimate is still mostly y
        return blur
    kernel, canvas, margin = blur.kernel, Canvas(model.residual(scene), TAPS), model.blur.margin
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
    fit = KernelFit(x, otf * x + left, weight, canvas.size, TAPS)
    tie = 0.1 * fit.curvature.mean().item() + 1e-12
    fit.target += tie * kernel
    far = F.max_pool2d(kernel[None], 3, 1, 1) < 0.1 * kernel.max()
    return Convolution(pruned(fit.solve(kernel[None], tie, 1.5 * tie * kernel.max() * far, 30)[0]))


def refine_kernel(denoise: Denoiser, y: Tensor, fit: Fit, rounds: int) -> Fit:
    """Let the picture and the kernel take turns."""
    blur = cast(Convolution, refined(denoise, y, fit, rounds + bool(rounds), _refit))
    return replace(fit, blur=Convolution(_centred(blur.kernel)))

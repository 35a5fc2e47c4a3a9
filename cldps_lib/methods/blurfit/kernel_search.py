"""Estimating a blur that is the same everywhere."""

import math
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from cldps_lib.diffusion.prior import Denoiser
from cldps_lib.methods.blurfit.fit import Fit, shrunk, tidied
from cldps_lib.methods.blurfit.solver import Descent, refinement
from cldps_lib.methods.blurfit.tracer import TAPS, Tracer, first_guess, recentred
from cldps_lib.operators.base import Operator, pad_reflect
from cldps_lib.operators.canvas import Canvas, gradient_power, kernel_gains
from cldps_lib.operators.convolution import Convolution
from cldps_lib.operators.evidence import log_evidence
from cldps_lib.operators.kernel_fit import KernelFit, centroid, reach, resampled
from cldps_lib.operators.kernels import disc_kernel, gaussian_kernel
from cldps_lib.operators.planned import plan
from cldps_lib.photos import turn, turn_back


def trace(
    tracer: Tracer, grey: Tensor, noise: float, steps: int, start: Tensor | None = None
) -> tuple[Tensor, float]:
    """A kernel with two taps to a pixel, and the doubt in it: the mean of the last four steps."""
    kernel, age = (first_guess(grey), 0) if start is None else (start[None], 4)
    level, kept = grey.new_tensor([max(noise, 3e-3)]), []
    for step in range(steps):
        way = 3 * step % 8
        found = tracer(turn(grey, way), level, turn(kernel, way), grey.new_tensor([age + step]))
        kernel = turn_back(found.kernel, way)
        if step < steps - 4:
            kernel = recentred(kernel)
        else:
            kept.append((kernel[0], found.log_doubt[0]))
    kernel, log_doubt = (torch.stack(part).mean(0) for part in zip(*kept, strict=True))
    return kernel, log_doubt.exp().item()


def _centred(kernel: Tensor, factor: float = 1) -> Tensor:
    return tidied(resampled(kernel, factor, TAPS, -centroid(kernel[None])[0]))


def motion_fits(tracer: Tracer, y: Tensor, noise: float, camera: bool | None) -> list[Fit]:
    """Two kernels: one and its half turn have the same power spectrum, so both are traced on.

    Tracing is at half size, where the tracer has room for long paths. It sets out twice, as it
    can go astray: from a blob, and from what it makes of the picture at full size.
    """
    full = y.mean(1, keepdim=True)
    half, hiss = shrunk(full, 2), noise / 3**0.5
    close = _centred(trace(tracer, full, hiss, 8)[0], 0.5)
    tries = [trace(tracer, half, hiss / 2, 14), trace(tracer, half, hiss / 2, 10, close)]
    kernels, doubts = torch.stack([kernel for kernel, _ in tries]), [doubt for _, doubt in tries]
    kernel = kernels[(log_evidence(y[0], kernels, noise) - 15 * y.new_tensor(doubts)).argmax()]
    scale = 2 if reach(_centred(kernel), 0.97) <= 13 else 1  # it fits at full size too
    fits = []
    for start in (kernel, kernel.flip(0, 1)):
        found, doubt = trace(
            tracer, (half, full)[scale - 1], hiss * scale / 2, 8, _centred(start, scale)
        )
        fits.append(Fit(Convolution(_centred(found, 1 / scale)), noise, camera, doubt))
    return [fit for fit in fits if fit.doubt <= 1.5 * min(other.doubt for other in fits)]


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
        return "defocus", Convolution(tidied(discs[(scores[1] - 0.1 * errors**2).argmax()].to(y)))
    size = spread * math.exp(0.6 * errors[scores[0].argmax()].clamp(-0.15, 0.1))
    return "gaussian", Convolution(tidied(gaussian_kernel(min(size, 14), TAPS).to(y)))


def likelier(y: Tensor, noise: float, traced: Operator, rival: Operator) -> bool:
    """Whether a traced kernel suits y's spectrum clearly better than one with a single number."""
    assert isinstance(traced, Convolution) and isinstance(rival, Convolution)
    scores = log_evidence(y[0], torch.stack([traced.kernel, rival.kernel]), noise)
    return bool(scores[0] > scores[1] + 0.02)


def refit_kernel(descent: Descent, kernel: Tensor) -> Tensor:
    """The kernel that best explains y from the prior's estimate, near the one that gave it.

    Dividing by the kernel's own power weighs most the frequencies that the prior filled in, where
    the estimate does not merely echo the kernel. Taps far from the path must pay to appear.
    """
    canvas, margin = Canvas(descent.misfit(), TAPS), descent.blur.margin
    sides = zip(canvas.corner, canvas.size, descent.blur.shape, strict=True)
    rows, columns = ((start - margin, size - start - side - margin) for start, size, side in sides)
    x = pad_reflect(descent.estimate.mean(1, keepdim=True), rows, columns)
    x, left = (torch.fft.rfft2(z, norm="ortho") for z in (x, canvas.filled(torch.zeros_like(x))))
    gains, roughness = kernel_gains(kernel[None], canvas.size), gradient_power(canvas.size, kernel)
    passed = gains.abs().square()
    weight = roughness / (roughness + 0.02) / (passed + 0.01)

    # A mean is smoother than the picture. Blaming that on the kernel would shrink it to a dot.
    shrinkage = gains * x / (passed + 0.02)
    overlap, size = ((weight * shrinkage.conj() * z).real.sum() for z in (left, shrinkage))
    left = left - overlap / (size + 1e-12) * shrinkage
    fit = KernelFit(x, gains * x + left, weight, canvas.size, TAPS)
    tie = 0.1 * fit.curvature.mean().item() + 1e-12
    fit.target += tie * kernel
    far = F.max_pool2d(kernel[None], 3, 1, 1) < 0.1 * kernel.max()
    return tidied(fit.solve(kernel[None], tie, 1.5 * tie * kernel.max() * far, 30)[0])


def refine_kernel(denoise: Denoiser, y: Tensor, fit: Fit, rounds: int) -> Fit:
    """Let the picture and the kernel take turns."""
    assert isinstance(fit.blur, Convolution)
    kernel = fit.blur.kernel
    for descent in refinement(denoise, y, fit, rounds + bool(rounds)):
        if descent.steps > 1:
            kernel = refit_kernel(descent, kernel)
            descent.blur = plan(Convolution(kernel), y, descent.blur.margin)
    return replace(fit, blur=Convolution(_centred(kernel)))

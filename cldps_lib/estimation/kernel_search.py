"""Candidates for a blur that is the same everywhere: learnt, classical and parametric ones."""

import math

import torch
from torch import Tensor

from cldps_lib.diffusion import Denoiser
from cldps_lib.estimation.classification import select_patch
from cldps_lib.estimation.evidence import log_evidence
from cldps_lib.estimation.kernel_estimator import LAGS, TAPS, KernelEstimator, first_guess
from cldps_lib.estimation.kernel_refinement import polished
from cldps_lib.estimation.l0_kernel import OpenL0Kernel
from cldps_lib.estimation.shake_ranking import shake_scores
from cldps_lib.nn import dihedral, downscale, undo_dihedral
from cldps_lib.operators import (
    centred,
    centroid,
    disc_kernel,
    gaussian_kernel,
    pruned,
    resampled,
)
from cldps_lib.operators.fourier import cosines
from cldps_lib.operators.resampling import reach, trimmed

LONGEST = 75  # taps, at the scale of the search
PATCH = 288  # px: the estimator's second start, at the search's own scale, reads no more
NOISY = 0.008  # above this std, cartoons are drawn of the denoised picture
HAZE = 0.03  # of its peak: the estimator spreads its doubt over taps fainter than this
POLISH = (3e-3, 2e-3, 1.5e-3)  # the falling cost of an edge
# Two candidates whose names hold the same one of these agree by descent.
SOURCES = ("with its lights", "1/1", "1/2", "1/3", "streak", "Pan-ℓ0")
SHORT, LONG = 15, 11  # px: the most that a kernel reaches at full size, and the least at a third
SAME = 0.96  # a cosine above which two kernels are taken for one
COARSE_TO_FINE = OpenL0Kernel(LONGEST, edge_cost=(8e-3, 2e-3), alternations=(8, 3))


def estimate_kernel(estimator: KernelEstimator, grey: Tensor, noise: float, steps: int) -> Tensor:
    """A kernel with two taps to a pixel: the mean of the last four steps."""
    kernel, level, kept = first_guess(grey), grey.new_full((1,), max(noise, 3e-3)), []
    for step in range(steps):
        way = 3 * step % 8
        found = estimator(dihedral(grey, way), level, dihedral(kernel, way), step)
        kernel = undo_dihedral(found.kernel, way)
        if step < steps - 4:
            kernel = centred(kernel, None)
        else:
            kept.append(kernel[0])
    return torch.stack(kept).mean(0)


def learnt_kernel(
    estimator: KernelEstimator, y: Tensor, noise: float, scale: int, steps: int
) -> Tensor:
    """The estimator's kernel in the px of y, which it sees shrunk by `scale`."""
    grey = downscale(y.mean(1, keepdim=True), scale)
    kernel = estimate_kernel(estimator, grey, noise / 3**0.5 / scale, steps)
    return trimmed(pruned(resampled(kernel, scale / 2, scale * LAGS | 1, -centroid(kernel)), HAZE))


def blob(y: Tensor, noise: float, spread: float, odds: float) -> tuple[str, Tensor]:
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
        return "defocus", trimmed(discs[(scores[1] - 0.1 * errors**2).argmax()].to(y))
    size = spread * math.exp(0.6 * errors[scores[0].argmax()].clamp(-0.15, 0.1))
    return "gaussian", trimmed(pruned(gaussian_kernel(min(size, 14), TAPS).to(y)))


def without_noise(denoise: Denoiser, y: Tensor, noise: float) -> Tensor:
    return denoise(y, noise) if noise > NOISY else y


def learnt_kernels(estimator: KernelEstimator, y: Tensor, noise: float) -> dict[str, Tensor]:
    """One from all of y at half size, and others at the sizes that suit that one's length."""
    first = learnt_kernel(estimator, y, noise, 2, 12)
    found, length = {"learnt at 1/2": first}, reach(first)
    far = length >= LONG and min(y.shape[2:]) >= 6 * LAGS
    if length <= SHORT or not far:
        found["learnt at 1/1"] = learnt_kernel(estimator, select_patch(y, PATCH), noise, 1, 8)
    return found | ({"learnt at 1/3": learnt_kernel(estimator, y, noise, 3, 12)} if far else {})


def shake_kernels(
    estimator: KernelEstimator,
    denoise: Denoiser,
    y: Tensor,
    noise: float,
    thorough: bool = False,
    streak: Tensor | None = None,
) -> dict[str, Tensor]:
    """Free-form kernels for one picture y. Each source fails on other pictures.

    A kernel and its half turn have the same power spectrum, so the estimator may have found either.
    If it found one kernel at two sizes, Pan-ℓ0's is sought only to be `thorough`.
    """
    found, clean = learnt_kernels(estimator, y, noise), without_noise(denoise, y, noise)
    agreed, first = cosines([*found.values()])[0, 1:].max() > SAME, found["learnt at 1/2"]
    rough = {"1/2, polished": first, "1/2, half a turn": first.flip(0, 1)}
    if "learnt at 1/3" in found:
        rough["1/3, polished"] = found["learnt at 1/3"]
    if streak is not None:
        found["a lamp's streak"] = rough["the streak, polished"] = streak
    found |= {name: polished(clean, kernel, POLISH) for name, kernel in rough.items()}
    if thorough or not agreed:
        found["Pan-ℓ0"] = trimmed(COARSE_TO_FINE.estimate(clean)[0])
    return found


def likeliest_shake(
    estimator: KernelEstimator, y: Tensor, kernels: dict[str, Tensor], noise: float
) -> str:
    """The name of the best of `shake_kernels`."""
    sources = [next(i for i, word in enumerate(SOURCES) if word in name) for name in kernels]
    return [*kernels][shake_scores(estimator, y, [*kernels.values()], sources, noise).argmax()]

"""Speed, as ratios measured side by side in one run: python -m cldps_lib.evaluation.speed"""

import time
from collections.abc import Callable

import torch
from torch import Tensor

from cldps_lib.contrastive.patches import PatchEncoder
from cldps_lib.diffusion.guidance import gradient
from cldps_lib.diffusion.langevin import langevin
from cldps_lib.diffusion.samplers import Noise
from cldps_lib.evaluation.cases import simulate
from cldps_lib.images import to_pixels
from cldps_lib.operators.kernel_fit import KernelFit
from cldps_lib.restore import restore
from cldps_lib.samples import sample_pictures


def seconds(job: Callable[[], object], repeats: int = 1) -> float:
    """The median wall time."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return sorted(times)[repeats // 2]


def kernel_problem(x: Tensor, n: int) -> tuple[KernelFit, Callable[[Tensor], Tensor], Tensor]:
    """One kernel energy twice, as cached correlations and over FFTs padded to twice the size.

    Also returns a kernel to evaluate them at. The padded form is given the picture's FFT for free.
    """
    size = (2 * x.shape[2], 2 * x.shape[3])
    y, spectrum = torch.rand(*x.shape[:2], *size).to(x), torch.fft.rfft2(x, size)
    shifted = y.roll((n // 2, n // 2), (2, 3))  # a padded kernel's origin is not at the corner

    def energy(kernel: Tensor) -> Tensor:
        blurred = torch.fft.irfft2(torch.fft.rfft2(kernel, size)[:, None] * spectrum, size)
        return (shifted - blurred).square().sum((1, 2, 3)) / 2

    spectra = [torch.fft.rfft2(z, size, norm="ortho") for z in (x, y)]
    return (
        KernelFit(spectra[0], spectra[1], x.new_ones(()), size, n),
        energy,
        torch.rand(len(x), n, n).to(x) / n**2,
    )


def langevin_seconds(x: Tensor, n: int = 61, steps: int = 200) -> tuple[float, float]:
    """Seconds a Langevin step, with cached correlations and with autograd."""
    fit, energy, kernel = kernel_problem(x, n)
    step = 1 / fit.largest_curvature()

    def walk(slope: Callable[[Tensor], Tensor]) -> float:
        return seconds(lambda: langevin(slope, kernel, step, steps, Noise([0]), 1.0), 3) / steps

    return walk(fit.gradient), walk(lambda k: gradient(energy, k))


def main() -> None:
    (case,) = simulate(sample_pictures(1), ["motion"])
    y = to_pixels(case.y)
    cached, autograd = langevin_seconds(case.x)
    print(f"Langevin step: {cached:.2e} s; by autograd {autograd:.2e} s; {autograd / cached:.0f}x")
    print(f"GibbsDDRM: {seconds(lambda: restore(y, 'gibbsddrm'), 3):.2f} s")
    ours = seconds(lambda: restore(y, "cldps"), 5)
    # An encoder's weights do not change what it costs, so an untrained one serves.
    paper = seconds(
        lambda: restore(y, "cldps", preset="paper", encoder=PatchEncoder(), progress=True)
    )
    print(f"CL-DPS: {ours:.2f} s; the paper preset {paper:.0f} s; {paper / ours:.0f}x")


if __name__ == "__main__":
    main()

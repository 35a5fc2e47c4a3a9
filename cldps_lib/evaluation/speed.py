"""Speed, as ratios measured side by side in one run: python -m cldps_lib.evaluation.speed"""

import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import product
from statistics import fmean

import torch
import torch.nn.functional as F
from torch import Tensor

from cldps_lib.contrastive.patches import PatchEncoder
from cldps_lib.diffusion.guidance import gradient
from cldps_lib.diffusion.langevin import langevin
from cldps_lib.diffusion.loading import load_prior
from cldps_lib.diffusion.samplers import Noise
from cldps_lib.evaluation.cases import Case, simulate
from cldps_lib.evaluation.metrics import psnr
from cldps_lib.images.pictures import to_pixels
from cldps_lib.methods.blurfit.fit import Fit
from cldps_lib.methods.blurfit.solver import posterior_mean
from cldps_lib.operators.convolution import Convolution
from cldps_lib.operators.kernel_fit import KernelFit
from cldps_lib.operators.planned import plan
from cldps_lib.operators.sweeps import Rotation, Sweep, Zoom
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


def sweep_seconds(sweep: Sweep, x: Tensor) -> tuple[float, float]:
    """Seconds for a sweep and its adjoint: planned, and as `grid_sample` views under autograd."""
    planned, pixels = plan(sweep, x), F.affine_grid(torch.eye(2, 3)[None], list(x.shape), True)
    centre = 2 * torch.tensor(sweep.centre_fractions()[::-1]) - 1
    moves = (
        (sweep.positions() * (1j if isinstance(sweep, Rotation) else 1 + 0j)).exp().to(torch.cfloat)
    )
    grids = [centre + torch.view_as_real(torch.view_as_complex(pixels - centre) * m) for m in moves]

    def views(z: Tensor) -> Tensor:
        sampled = (F.grid_sample(z, grid, "bilinear", "reflection", True) for grid in grids)
        weighted = (w * view for w, view in zip(sweep.exposure.tolist(), sampled, strict=True))
        return sum(weighted, torch.zeros_like(z))

    return (
        seconds(lambda: planned.adjoint(planned(x)), 21),
        seconds(lambda: gradient(lambda z: views(z).square().sum((1, 2, 3)) / 2, x), 9),
    )


def solver_race(count: int = 2, size: int = 256) -> tuple[float, float, str]:
    """Seconds for blurfit's solver to pass the best PSNR of deepinv's DiffPIR, and for that.

    Both have the true kernel and the shipped prior. The pictures fade to grey, so that DiffPIR's
    exact FFT step, which wraps round, is right for them. It is tuned on the very same pictures.
    """
    from deepinv.optim import L2
    from deepinv.physics import BlurFFT
    from deepinv.sampling import DiffPIR

    ramp = ((torch.arange(size) - size / 8) / (size / 16)).clamp(0, 1)
    fade = torch.outer(*[torch.minimum(ramp, ramp.flip(0))] * 2)
    pictures = {name: 0.5 + (x - 0.5) * fade for name, x in sample_pictures(count, size).items()}
    cases, prior = simulate(pictures, ["motion"]), load_prior()

    def score(run: Callable[[Case], Tensor]) -> tuple[float, float]:
        start = time.perf_counter()
        results = [run(case) for case in cases]
        spent = (time.perf_counter() - start) / len(cases)
        return fmean(psnr(x, case.x) for x, case in zip(results, cases, strict=True)), spent

    @cache
    def peer(steps: int, weight: float, zeta: float) -> tuple[float, float]:
        def run(case: Case) -> Tensor:
            assert isinstance(case.operator, Convolution)
            physics = BlurFFT(case.y.shape[1:], case.operator.kernel.float()[None, None])
            sampler = DiffPIR(
                lambda x, s: prior(x, float(s)), L2(), case.noise, steps, zeta, weight
            )
            return sampler(case.y, physics, seed=1)

        return score(run)

    def ours(steps: int) -> tuple[float, float]:
        return score(
            lambda case: posterior_mean(
                prior, case.y, Fit(case.operator, case.noise, mirrored=True), steps
            ).frame()
        )

    with torch.no_grad():
        tuned = max(product((0.3, 1, 3, 7), (0.3, 1.0)), key=lambda pair: peer(20, *pair)[0])
        trials = [(20, *tuned), *product((50, 100), (tuned[0], 3 * tuned[0]), tuned[1:])]
        best = max(trials, key=lambda trial: peer(*trial)[0])
        goal, spent = peer(*best)
        for steps in (2, 3, 4, 5, 6, 8, 12, 16, 24):
            reached, took = ours(steps)
            if reached >= goal:
                break
    return (
        took,
        spent,
        f"{reached:.2f} dB in {steps} steps; DiffPIR's best {goal:.2f} dB in {best[0]}",
    )


def races() -> Iterator[tuple[str, float, float]]:
    """(what, our seconds, the other's), at 256 px."""
    (case,) = simulate(sample_pictures(1), ["motion"])
    yield "A Langevin step, against autograd", *langevin_seconds(case.x)
    for sweep in (Rotation(20, (0.4, 0.55)), Zoom(2)):
        name = type(sweep).__name__
        yield f"{name} and its adjoint, against 21 views", *sweep_seconds(sweep, case.x)
    ours, theirs, scores = solver_race()
    yield f"blurfit's solver, against DiffPIR ({scores})", ours, theirs
    y = to_pixels(case.y)
    # An encoder's weights do not change what it costs, so an untrained one serves, and every step
    # costs the same, so a tenth of them are run.
    untrained = {"preset": "paper", "encoder": PatchEncoder(), "steps": 100}
    paper = 10 * seconds(lambda: restore(y, "cldps", **untrained))  # type: ignore[arg-type]
    for method in ("blurfit", "cldps"):
        yield f"{method}, against the paper preset", seconds(partial(restore, y, method), 3), paper


if __name__ == "__main__":
    for what, ours, theirs in races():
        print(f"{what}: {ours:.3g} s against {theirs:.3g} s, {theirs / ours:.1f}x", flush=True)

"""The default solver against deepinv's, on its own physics and with the same prior.

Its solvers are tuned on the first two of the pictures that they are scored on. This one is not: it
takes the fewest steps that reach their best PSNR.
"""

import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
from deepinv import optim, physics, sampling
from torch import Tensor

from cldps_lib.diffusion import load_prior
from cldps_lib.diffusion.loading import in_low_precision
from cldps_lib.evaluation.metrics import psnr
from cldps_lib.methods import Problem, configure, solve
from cldps_lib.nn import seeded
from cldps_lib.operators import path_kernel
from cldps_lib.operators.physics import FromPhysics
from cldps_lib.operators.protocols import KEPT

NOISE = 0.02
PROBLEMS = ("4× super-resolution", "random inpainting", "motion blur")
OUR_STEPS = (2, 3, 4, 5, 6, 8, 12, 16, 24)

Solver = Callable[[Tensor, Any], Tensor]
Example = tuple[Tensor, Tensor, Any]  # x, y and the physics


class Score(NamedTuple):
    psnr: float
    seconds: float  # a picture


def _example(problem: str, x: Tensor, seed: int) -> Example:
    """Borders wrap round, as DiffPIR's closed-form steps need."""
    shape, noise = x.shape[1:], {"noise_model": physics.GaussianNoise(NOISE)}
    with seeded(seed):
        if problem == PROBLEMS[0]:
            own = physics.Downsampling(img_size=shape, filter="bicubic", factor=4, **noise)
        elif problem == PROBLEMS[1]:
            own = physics.Inpainting(shape, (torch.rand(shape[1:]) < KEPT).float(), **noise)
        else:
            kernel = path_kernel(np.random.default_rng(seed), size=min(61, shape[1] // 4 | 1))
            own = physics.BlurFFT(shape, kernel.float()[None, None], **noise)
        return x, own(x), own


def _score(solver: Solver, examples: Sequence[Example]) -> Score:
    start = time.perf_counter()
    with seeded(1):
        results = [solver(y, own).detach().float().nan_to_num() for _, y, own in examples]
    spent = (time.perf_counter() - start) / len(examples)
    return Score(
        statistics.fmean(map(psnr, results, (x for x, _, _ in examples), strict=True)), spent
    )


def _tuned(
    make: Callable[..., Solver],
    examples: Sequence[Example],
    grid: Sequence[Any],
    steps: Sequence[int],
) -> tuple[Score, Solver]:
    """The best of a grid of settings at the fewest steps, and then of the numbers of steps."""
    trials = {(steps[0], *one): _score(make(steps[0], *one), examples) for one in grid}
    _, weight, *rest = max(trials, key=trials.__getitem__)
    for more in product(steps[1:], (weight, 3 * weight)):
        trials[*more, *rest] = _score(make(*more, *rest), examples)
    best = max(trials, key=trials.__getitem__)
    return trials[best], make(*best)


def solver_races(
    pictures: Sequence[Tensor], steps: Sequence[int] = (20, 60)
) -> Iterator[tuple[str, float, float]]:
    """For each problem: what was reached, our seconds, and the better peer's."""
    prior = load_prior()
    denoiser = in_low_precision(prior)  # as ours uses it

    def diffpir(count: int, weight: float, zeta: float) -> Solver:
        return torch.no_grad()(sampling.DiffPIR(denoiser, optim.L2(), NOISE, count, zeta, weight))

    def dps(count: int, weight: float) -> Solver:
        return sampling.DPS(denoiser, num_steps=count, weight=weight, dtype=torch.float32)

    def ours(count: int, y: Tensor, own: Any) -> Tensor:
        problem = Problem(y, prior, [0], operator=FromPhysics(own), noise=NOISE)
        return solve(configure("blurfit", steps=count), problem).x

    for problem in PROBLEMS:
        examples = [_example(problem, x, seed) for seed, x in enumerate(pictures)]
        peers = {
            "DiffPIR": _tuned(
                diffpir, examples[:2], list(product((0.3, 1, 3, 10), (0.3, 1.0))), steps
            ),
            "DPS": _tuned(dps, examples[:2], [(1,), (10,), (100,)], steps),
        }
        name = max(peers, key=lambda one: peers[one][0])
        goal = _score(peers[name][1], examples)
        for count in OUR_STEPS:
            if (reached := _score(partial(ours, count), examples)).psnr >= goal.psnr:
                break
        tuning = ", ".join(f"{one} {score.psnr:.2f}" for one, (score, _) in peers.items())
        what = f"{problem} to {reached.psnr:.2f} dB in {count} steps, against {name}"
        yield f"{what} to {goal.psnr:.2f} (in tuning: {tuning})", reached.seconds, goal.seconds

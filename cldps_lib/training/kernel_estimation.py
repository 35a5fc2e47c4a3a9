"""How the kernel estimator learns: from its own half-solved pictures, one step at a time."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cldps_lib.datasets.developing import any_gamma, as_light, as_seen, developed
from cldps_lib.datasets.lots import Draws, Lots
from cldps_lib.datasets.photos import Photos
from cldps_lib.datasets.stream import Stream
from cldps_lib.datasets.supplies import stretched, supplies, taken
from cldps_lib.estimation.kernel_estimator import (
    TAPS,
    KernelEstimator,
    KernelUpdate,
    first_guess,
    otf_of_taps,
)
from cldps_lib.nn import (
    alike,
    dihedral,
    downscale,
    everyones,
    full_precision,
    own,
    pad_reflect,
    power,
    undo_dihedral,
)
from cldps_lib.operators import centred, convolve, frequencies, resampled, to_otf
from cldps_lib.operators.fourier import best_shifts, shifted
from cldps_lib.training.loop import Task

SIDE, MARGIN = 256, 32  # px, of the photos, which it sees at half size as blurfit shows them
STEPS = 12  # on each


def _shaken(scenes: Tensor, kernels: Tensor, draws: Draws) -> list[Tensor]:
    """Grey pairs (B, 2, ·, ·) at half size, their kernels and their noise levels.

    In some the kernel changes from one side to the other, as it does when a camera rolls.
    """
    frame, size = [-MARGIN] * 4, scenes.shape[2:]
    mirrored = pad_reflect(F.pad(scenes, frame), (MARGIN, MARGIN), (MARGIN, MARGIN))
    x, gamma = mirrored.where(draws.chance(0.15), scenes), any_gamma(draws)
    strain = draws.normal(2, 2) * (draws.log_uniform(0.01, 0.12) * draws.chance(0.35))[:, 0]
    light, axis = as_light(x, gamma), torch.linspace(-1, 1, SIDE, **alike(x))
    middle, left, right = (
        F.pad(convolve(light, otf_of_taps(k, size), size), frame)
        for k in (kernels, stretched(kernels, strain), stretched(kernels, -strain))
    )
    light = middle + (right - middle) * axis.relu() + (left - middle) * (-axis).relu()
    y, std = developed(as_seen(light, gamma), draws)
    x, y = (downscale(z.mean(1, keepdim=True), 2) for z in (F.pad(x, frame).clamp(max=1.5), y))
    more = draws.uniform(0, 0.015) * draws.chance(0.15)  # a small photo is not shrunk first
    pairs = torch.cat([x, y + more * draws.normal(*y.shape[1:])], 1)
    noise = (std / 12**0.5).hypot(more) * (0.3 * draws.normal() - 0.1).exp()
    return [pairs, resampled(kernels, 0.5, TAPS), noise.clamp(min=1.5e-3).flatten()]


def _moved(x: Tensor, moves: Tensor) -> Tensor:
    axis = (2 * torch.arange(x.shape[-1], **alike(x)) + 1) / x.shape[-1] - 1
    grid = torch.stack(torch.meshgrid(axis, axis, indexing="xy"), -1)
    grid = grid + moves.flip(1)[:, None, None] / x.shape[-1]
    return F.grid_sample(x, grid, "bicubic", "reflection", align_corners=False)


def _losses(
    update: KernelUpdate, pairs: Tensor, truth: Tensor, before: Tensor
) -> dict[str, Tensor]:
    """A kernel's is the harm that its error would do to a Wiener estimate, whatever its shift."""
    (x, y), grid = pairs.split(1, 1), (96, 96)  # that kernels are compared on

    rows, columns = frequencies(grid, y)
    sharp = 0.01 / (4 * (rows**2 + columns**2) + 0.02)  # a photo's spectrum
    true, found = to_otf(truth, grid), to_otf(update.kernel, grid)
    floor = 0.006**2 / sharp + 0.004
    otf_power = power(true) + floor
    wiener = sharp / otf_power / (1 + (rows**2 + columns**2) / 2)
    weight = wiener + 2e-3  # which keeps patterns finer than a pixel out of the kernel
    match = true.conj() * weight
    moved = shifted(true, best_shifts(found.detach() * match), grid)
    harm = (weight * power(found - moved)).mean((1, 2, 3))
    share = harm / (wiener * floor).mean((1, 2, 3))

    texture = x.diff(dim=2).square().mean((1, 2, 3)) + x.diff(dim=3).square().mean((1, 2, 3))
    reach = (wiener / sharp * (1 - floor / otf_power)).mean((1, 2, 3))
    log_error = (harm.detach() * texture / 0.01 / reach + 1e-7).log() / 2
    x = _moved(x, best_shifts(to_otf(before, grid) * match))
    inner = (..., slice(4, -4), slice(4, -4))
    after, was = ((z - x)[inner].square().mean((1, 2, 3)) for z in (update.sharp, y))
    return {
        "kernel": (share + 0.15).log().mean(),
        "picture": 0.5 * ((after + 1e-4) / (was + 1e-4)).log().mean(),
        "doubt": 0.1 * F.smooth_l1_loss(update.log_model_error, log_error, beta=0.3),
    }


class KernelEstimation(Task):
    """Several lots of pictures are under way, each at another stage, and a step advances one.

    So it learns from the states that it gets itself into, at the cost of a single step.
    """

    network: KernelEstimator
    stream: Stream
    found: Tensor  # each lot's kernels so far

    def __init__(
        self, network: KernelEstimator, photos: Photos, batch: int, fresh: int, seed: int
    ) -> None:
        super().__init__()
        self.network = network
        self.settings = {"task": "tracing", **photos.settings, "batch": batch, "fresh": fresh}
        reuse = max(batch // (STEPS * fresh), 1)  # of a scene: `fresh` are made for each step
        self.stream = supplies(photos, SIDE + 2 * MARGIN, batch, reuse, seed, lambda: self.device)
        self.lots = Lots(
            lambda number, draws: _shaken(*taken(self.stream, number, draws), draws),
            seed,
            batch,
            STEPS,
        )
        self.register_buffer("found", first_guess(torch.empty(1)).repeat(STEPS, batch, 1, 1))

    def forward(self, step: int, rng: np.random.Generator) -> dict[str, Tensor]:
        turn, place = divmod(step, STEPS)
        lot, age, way = (turn + place) % STEPS, STEPS - 1 - place, int(rng.integers(8))
        pairs, truth, noise = (part[lot] for part in self.lots.up_to(turn + STEPS - 1, self.device))
        before = own(self.found[lot]) if age else first_guess(truth)
        pairs, truth, before = (dihedral(z, way).contiguous() for z in (pairs, truth, before))
        with full_precision(self.device):  # a kernel's errors are too small for less
            update = self.network(pairs[:, 1:], noise, before.clone(), age)
            found = undo_dihedral(centred(update.kernel.detach(), None), way)
            losses = _losses(update, pairs, truth, before)
        self.found[lot] = everyones(found)
        return losses

"""How the kernel estimator learns: from a pool of half-solved pictures, one step at a time."""

from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cldps_lib.datasets.photos import Photos
from cldps_lib.datasets.scenes import any_gamma, any_scene, as_light, as_seen
from cldps_lib.datasets.stream import Stream
from cldps_lib.estimation.kernel_estimator import TAPS, KernelEstimator, first_guess
from cldps_lib.nn import dihedral, downscale, everyones, own, power
from cldps_lib.operators import (
    Capture,
    Convolution,
    centred,
    disc_kernel,
    frequencies,
    gaussian_kernel,
    normalised,
    path_kernel,
    shake_kernel,
    to_otf,
)
from cldps_lib.training.loop import Task

SIDE, GRID = 128, (96, 96)  # of the pictures, and of the grid that kernels are compared on


def any_kernel(rng: np.random.Generator) -> Tensor:
    """Paths, shakes, streaks, blobs, discs or no blur, as (TAPS, TAPS)."""
    draws = [
        (0.25, lambda: path_kernel(rng, rng.uniform(0.3, 0.7))),
        (0.10, lambda: path_kernel(rng, rng.uniform(0.2, 0.9), int(rng.integers(15, 61)) | 1)),
        (0.42, lambda: shake_kernel(rng, rng.uniform(5, 58), TAPS)),
        (0.09, lambda: shake_kernel(rng, rng.uniform(4, 56), TAPS, straight=True)),
        (0.05, lambda: gaussian_kernel(rng.uniform(0.8, 7), TAPS)),
        (0.06, lambda: disc_kernel(rng.uniform(2, 17), TAPS)),
        (0.03, lambda: torch.ones(1, 1)),
    ]
    kernel = draws[rng.choice(len(draws), p=[share for share, _ in draws])][1]().float()
    if len(kernel) < 46 and len(kernel) > 1 and rng.random() < 0.6:  # as seen at full size
        kernel = F.interpolate(kernel[None, None], 2 * len(kernel) + 1, mode="bilinear")[0, 0]
    return normalised(F.pad(kernel, [(TAPS - len(kernel)) // 2] * 4))


def _example(photos: Photos, rng: np.random.Generator) -> tuple[Tensor, Tensor, float]:
    """A grey pair (2, SIDE, SIDE), its kernel, and its noise level."""
    margin, gamma = (TAPS // 2 + 1) * (rng.random() < 0.8), any_gamma(rng)  # or it is mirrored
    x = any_scene(photos, 2 * (SIDE + margin), rng, (0.9, 2.2))
    kernel = any_kernel(rng)
    y = as_seen(Convolution(kernel)(as_light(x, gamma)), gamma)
    frame = (..., slice(margin, margin + 2 * SIDE), slice(margin, margin + 2 * SIDE))
    x, y = downscale(x[frame].clamp(max=1.5).mean(1, keepdim=True), 2), downscale(y[frame], 2)
    noise = 0.01 if rng.random() < 0.2 else 10 ** rng.uniform(-3, -1.6)
    quality = int(rng.integers(75, 99)) if rng.random() < 0.25 else None
    y = Capture(Convolution(torch.ones(1, 1)), noise, quality).measure(y, rng).mean(1, keepdim=True)
    level = noise / 3**0.5 * rng.lognormal(0, 0.15)
    return torch.cat([x, y], 1)[0], kernel, max(level, 1.5e-3)


def _entry(photos: Photos, rng: np.random.Generator) -> tuple[Tensor, Tensor, Tensor]:
    """An example as the pool holds it: its pair, its true and first kernels, and its facts."""
    pair, kernel, noise = _example(photos, rng)
    start, age = first_guess(kernel[None]), 0
    if rng.random() < 0.15:  # as if handed on from a coarser scale
        start, age = Convolution(gaussian_kernel(1.5, 13))(kernel[None, None])[0], 4
    kernels = torch.cat([kernel[None], normalised(start.clamp(min=0))])
    return pair, kernels, torch.tensor([noise, age], dtype=torch.float32)


def _aligned(truth: Tensor, estimate: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """Spectra of true kernels, moved to suit their estimates, and the moves (B, 2) in taps."""
    fine = 4
    match = estimate * truth.conj() * weight
    wide = F.pad(torch.fft.fftshift(match, -2), (0, 0, *[GRID[0] * (fine - 1) // 2] * 2))
    side = fine * GRID[0]
    scores = torch.fft.irfft2(torch.fft.ifftshift(wide, -2), (side, side)).flatten(1).argmax(1)
    moves = (torch.stack([scores // side, scores % side], 1) + side // 2) % side - side // 2
    moves = moves.to(weight) / fine
    rows, columns = frequencies(GRID, weight)
    down, across = moves.view(-1, 2, 1, 1, 1).unbind(1)
    return truth * torch.exp(-1j * (rows * down + columns * across)), moves


def _moved(x: Tensor, moves: Tensor) -> Tensor:
    theta = torch.cat([torch.eye(2).to(x).expand(len(x), 2, 2), moves.flip(1)[..., None] / SIDE], 2)
    grid = F.affine_grid(theta, list(x.shape), align_corners=False)
    return F.grid_sample(x, grid, "bicubic", "reflection", align_corners=False)


class KernelEstimation(Task):
    """Each step advances `batch` pictures of the pool, and on average `fresh` of them are new.

    So it learns from the states that it gets itself into, at the cost of a single step.
    The loss is the harm that a kernel's error would do to a Wiener estimate, whatever its shift.
    """

    network: KernelEstimator
    stream: Stream
    pairs: Tensor
    kernels: Tensor
    facts: Tensor
    POOL = 96

    def __init__(
        self, network: KernelEstimator, photos: Photos, batch: int, fresh: int, seed: int
    ) -> None:
        super().__init__()
        self.network, self.batch = network, batch
        self.stream = Stream(partial(_entry, photos), seed, batch, max(batch // fresh, 1))
        self.settings = {"task": "tracing", **photos.settings, "batch": batch, "fresh": fresh}
        size = max(self.POOL, batch)
        self.register_buffer("pairs", torch.zeros(size, 2, SIDE, SIDE))
        self.register_buffer("kernels", torch.zeros(size, 2, TAPS, TAPS))  # true, and so far
        self.register_buffer("facts", torch.zeros(size, 2))  # the noise level, and steps so far

    def _draw(self, step: int, rng: np.random.Generator) -> Tensor:
        """The pool's rows for this step, of all processes. Each keeps the same pool."""
        filled = self.facts[:, 0].cpu().numpy() > 0
        if not filled.any():
            chosen = np.arange(self.batch)
        else:
            chosen = rng.choice(filled.nonzero()[0], self.batch, replace=False)
        # A place's new example fills an empty row while there is one.
        new = (
            step + np.arange(self.batch) * self.stream.reuse // self.batch
        ) % self.stream.reuse == 0
        empty = (~filled).nonzero()[0][: new.sum()] if filled.any() else chosen[:0]
        chosen[new.nonzero()[0][: len(empty)]] = empty
        drawn = self.stream.draw(step, rng)
        for i, fresh, (entry, generator) in zip(own(chosen), own(new), drawn, strict=True):
            if fresh or not filled[i]:
                self.pairs[i], self.kernels[i], self.facts[i] = entry
            way = generator.integers(8)
            self.pairs[i] = dihedral(self.pairs[i], way).clone()
            self.kernels[i] = dihedral(self.kernels[i], way).clone()
        return torch.from_numpy(chosen).to(self.device)

    def forward(self, step: int, rng: np.random.Generator) -> dict[str, Tensor]:
        with torch.autocast(self.device.type, enabled=False):  # a kernel's errors are too small
            chosen = self._draw(step, rng)
            losses = self._losses(own(chosen))
        for pool in (self.pairs, self.kernels, self.facts):
            pool[chosen] = everyones(pool[own(chosen)])
        return losses

    def _losses(self, chosen: Tensor) -> dict[str, Tensor]:
        x, y = self.pairs[chosen].contiguous().split(1, 1)
        (truth, before), (noise, age) = self.kernels[chosen].unbind(1), self.facts[chosen].T
        update = self.network(y, noise, before, age)
        self.facts[chosen, 1] += 1
        self.kernels[chosen, 1] = centred(update.kernel.detach(), None)

        rows, columns = frequencies(GRID, y)
        sharp = 0.01 / (4 * (rows**2 + columns**2) + 0.02)  # a photo's spectrum
        true, found = to_otf(truth, GRID), to_otf(update.kernel, GRID)
        floor = 0.006**2 / sharp + 0.004
        otf_power = power(true) + floor
        wiener = sharp / otf_power / (1 + (rows**2 + columns**2) / 2)
        weight = wiener + 2e-3  # which keeps patterns finer than a pixel out of the kernel
        moved = _aligned(true, found.detach(), weight)[0]
        harm = (weight * power(found - moved)).mean((1, 2, 3))
        share = harm / (wiener * floor).mean((1, 2, 3))

        texture = x.diff(dim=2).square().mean((1, 2, 3)) + x.diff(dim=3).square().mean((1, 2, 3))
        reach = (wiener / sharp * (1 - floor / otf_power)).mean((1, 2, 3))
        log_error = (harm.detach() * texture / 0.01 / reach + 1e-7).log() / 2
        x = _moved(x, _aligned(true, to_otf(before, GRID), weight)[1])
        inner = (..., slice(4, -4), slice(4, -4))
        after, was = ((z - x)[inner].square().mean((1, 2, 3)) for z in (update.sharp, y))
        return {
            "kernel": (share + 0.15).log().mean(),
            "picture": 0.5 * ((after + 1e-4) / (was + 1e-4)).log().mean(),
            "doubt": 0.1 * F.smooth_l1_loss(update.log_model_error, log_error, beta=0.3),
        }

"""Measurements of an encoder's gradient, as opposed to the pictures that it restores."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor

from cldps_lib.contrastive import PatchEncoder, log_softmax, logits, similarity
from cldps_lib.datasets.toy import HELD_OUT, TRAINING, Toy, gaussian_denoiser, gaussian_toy
from cldps_lib.diffusion import Noise, alpha_bars, gradient
from cldps_lib.evaluation.cases import Case
from cldps_lib.evaluation.runs import restored_picture
from cldps_lib.images.files import PathLike
from cldps_lib.training.toy import ToyCritic


def angle(a: Tensor, b: Tensor) -> Tensor:
    """Degrees between two batches of pictures, one by one."""
    cosine = F.cosine_similarity(a.flatten(1).double(), b.flatten(1).double(), eps=1e-30)
    return cosine.clamp(-1, 1).acos().rad2deg()


def _length(x: Tensor) -> Tensor:
    return x.flatten(1).norm(dim=1)


class _Probe:
    """Held-out toy pictures at one timestep, with 1024 keys of other pictures at the same one."""

    def __init__(self, encoder: PatchEncoder, toy: Toy, t: int, count: int, seed: int) -> None:
        rng = np.random.default_rng([seed, t])
        self.x, y, self.true = toy(TRAINING + np.arange(count) % HELD_OUT, np.full(count, t), rng)
        others = toy(rng.choice(TRAINING, 32, replace=False), np.full(32, t), rng)[1]
        with torch.no_grad():
            self.keys, keys = encoder.embed(y)[0], encoder.embed(others)[0].flatten(0, 1)
        self.negatives = keys[rng.permutation(len(keys)).tolist()]
        self.queries = encoder.embed(self.x.requires_grad_())[0]
        sigma = (1 - alpha_bars()[t]).sqrt().item()
        self.labels = {"t": t, "sigma": sigma, "picture": range(count)}

    def gradient(self, scores: Tensor) -> Tensor:
        """Of a mean over patches, times their number: each patch is a factor of the likelihood."""
        total = scores.sum() * self.keys.shape[1]
        return torch.autograd.grad(total, self.x, retain_graph=True)[0]


def _probes(encoder: PatchEncoder, toy: Toy, times: Sequence[int], count: int) -> Iterator[_Probe]:
    return (_Probe(encoder, toy, int(t), count, seed) for seed, t in enumerate(times))


def gradient_check(
    encoder: PatchEncoder, toy: Toy, times: Sequence[int], count: int
) -> pd.DataFrame:
    """Eq. 62's angle and norm ratio, by timestep, picture and dictionary."""
    tables, tau = [], encoder.temperature
    for probe in _probes(encoder, toy, times, count):
        for size in (64, 256, 1024):
            ours = probe.gradient(
                log_softmax(probe.queries, probe.keys, probe.negatives[: size - 1], tau)
            )
            ratio = _length(ours) / _length(probe.true)
            measures = {"angle": angle(ours, probe.true), "ratio": ratio}
            tables.append(pd.DataFrame(probe.labels | {"dictionary": size} | measures))
    return pd.concat(tables, ignore_index=True)


@torch.no_grad()
def critic_check(critic: ToyCritic, times: Sequence[int], count: int) -> pd.DataFrame:
    """The same two measures for the default critic, on the Gaussian toy's same pictures."""
    tables = []
    for seed, t in enumerate(map(int, times)):
        rng, numbers = np.random.default_rng([seed, t]), TRAINING + np.arange(count) % HELD_OUT
        x_t, y, true = gaussian_toy(numbers, np.full(count, t), rng)
        signal, noise = alpha_bars()[t].sqrt().item(), (1 - alpha_bars()[t]).sqrt().item()
        sigma = noise / signal
        # By Tweedie's formula, a shift of the estimate is σ² times a gradient in the state.
        ours = critic.shift(gaussian_denoiser(x_t / signal, sigma), y, sigma) / sigma**2 / signal
        measures = {"angle": angle(ours, true), "ratio": _length(ours) / _length(true)}
        tables.append(pd.DataFrame({"t": t, "sigma": noise, "picture": range(count)} | measures))
    return pd.concat(tables, ignore_index=True)


def denominator_ratios(
    encoder: PatchEncoder, toy: Toy, times: Sequence[int], count: int, dictionary: int = 256
) -> pd.DataFrame:
    """r_t = ‖Σ π_j ∇s_j‖ / ‖∇s₊‖, with the positive in the sum (eq. 13) and without it (eq. 48)."""
    tables = []
    for probe in _probes(encoder, toy, times, count):
        negatives = probe.negatives[: dictionary - 1]
        s = logits(probe.queries, probe.keys, negatives, encoder.temperature)
        weights = s.softmax(-1).detach()
        numerator = _length(probe.gradient(s[..., 0].mean(1)))
        for name, first in (("with the positive", 0), ("without it", 1)):
            term = probe.gradient((weights * s)[..., first:].sum(-1).mean(1))
            measures = {"ratio": _length(term) / numerator, "positive": weights[..., 0].mean(1)}
            tables.append(pd.DataFrame(probe.labels | {"sum": name} | measures))
    return pd.concat(tables, ignore_index=True)


def colour_shift(table: pd.DataFrame, cases: Sequence[Case], folder: PathLike) -> list[float]:
    """For each row of a sweep, the RMS error of its result's mean colour, in levels of 255."""
    truths = {case.picture: case.x for case in cases}
    errors = (restored_picture(folder, k) - truths[p] for k, p in table[["key", "picture"]].values)
    return [255 * error.mean((2, 3)).square().mean().sqrt().item() for error in errors]


def guidance_spread(encoder: PatchEncoder, case: Case, sigma: float) -> float:
    """The guidance gradient's variance over 8 draws of the state's noise, over its squared mean."""
    noise = Noise([case.seed]).like(case.x.expand(1, 8, -1, -1, -1))[0]
    device = encoder.dictionary.device
    score = partial(similarity, keys=encoder.keys(case.y.to(device)))
    states = (case.x + sigma * noise).to(device).split(1)  # each may have hundreds of patches
    uphill = torch.cat([gradient(lambda x: score(encoder.queries(x, sigma)), z) for z in states])
    return (uphill.var(0).sum() / uphill.mean(0).square().sum()).item()


@torch.no_grad()
def retrieval(encoder: PatchEncoder, cases: Sequence[Case], sigma: float = 0.25) -> float:
    """The share of noisy patches whose most similar key, among all the cases', is their own."""
    x, y = (torch.cat([getattr(c, part) for c in cases]).to(encoder.dictionary) for part in "xy")
    state = x + sigma * Noise([case.seed for case in cases]).like(x)
    queries, keys = encoder.queries(state, sigma), encoder.keys(y)
    nearest = (queries.flatten(0, 1).double() @ keys.flatten(0, 1).double().T).argmax(1).cpu()
    return (nearest == torch.arange(len(nearest))).float().mean().item()

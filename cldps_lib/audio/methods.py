"""Ways to take the room out of a stretch of voice: from its spectra (1, BINS, frames) to dry ones.

The spectra have unit mean power.
"""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from nara_wpe.wpe import wpe_v8
from torch import Tensor

from cldps_lib.audio.room import Room
from cldps_lib.audio.spectra import power, to_spectra, to_state
from cldps_lib.diffusion.ddrm import Etas, gibbs
from cldps_lib.diffusion.prior import Denoiser
from cldps_lib.diffusion.samplers import Noise
from cldps_lib.errors import InputError

SHORTEST = 32  # frames: a quarter of a second

Dried = tuple[Tensor, Tensor | None]
"""Dry spectra, and the room's echoes (1, BINS, taps) where a method estimates them."""


def sounds_dry(wet: Tensor) -> bool:
    """Whether loud sounds often die away faster than any room would let them: 24 dB in 0.1 s."""
    bands = F.avg_pool2d(power(wet)[:, 4:132], (16, 2), (16, 1))[0]
    usual = bands.mean(1, keepdim=True)
    levels = 10 * (bands + 1e-3 * usual + 1e-12).log10()
    falls = (levels[:, :-12] - levels[:, 12:])[bands[:, :-12] > usual]
    return not len(falls) or falls.quantile(0.9).item() > 24


@dataclass(frozen=True)
class WPE:
    """Weighted prediction error, by `nara-wpe`: it removes what earlier frames predict."""

    taps: int = 60
    delay: int = 2
    iterations: int = 6
    context: int = 1  # frames either side over which the voice's power is averaged

    def __post_init__(self) -> None:
        if min(self.taps, self.delay, self.iterations) < 1 or self.context < 0:
            raise InputError("WPE needs a tap, a delay and an iteration or more.")

    def __call__(self, wet: Tensor, prior: Denoiser, seed: int) -> Dried:
        bins = wet.transpose(0, 1).cpu().numpy().astype(np.complex128)
        taps = min(self.taps, wet.shape[-1] // 10 + 1)  # more would predict the voice itself
        dry = wpe_v8(bins, taps, self.delay, self.iterations, self.context)
        return torch.from_numpy(dry).transpose(0, 1).to(wet), None


def _with_timbre(dry: Tensor, fuller: Tensor) -> Tensor:
    """Fill in, from a `fuller` estimate, the bands that have lost more than the voice as a whole.

    Faint bands sink below the sampler's last noise level, which would leave the voice muffled.
    """
    kept, had = (F.avg_pool1d(power(z).mean(2), 9, 1, 4) for z in (dry, fuller))
    lost = kept.sum() / had.sum() - kept / (had + 1e-12)
    return dry + lost.clamp(0, 1).sqrt()[..., None] * (fuller - dry)


@dataclass(frozen=True)
class GibbsDDRM:
    """The voice and the room, sampled together by the sampler that restores pictures."""

    steps: int = 6
    rounds: int = 1  # M_t
    langevin_steps: int = 20
    taps: int = 56  # of the room's filter, 8 ms each
    doubt: float = 1.1  # the noise level, as a multiple of what the prior finds foreign to a voice
    etas: tuple[float, float, float] = (1.0, 0.75, 1.0)

    def __post_init__(self) -> None:
        if min(self.steps, self.langevin_steps) < 1 or self.taps < 3 or self.doubt <= 0:
            raise InputError("GibbsDDRM needs a step or more, 3 taps or more, and doubt above 0.")

    def __call__(self, wet: Tensor, prior: Denoiser, seed: int) -> Dried:
        foreign = power(to_spectra(prior(to_state(wet), 0.3)) - wet).mean().item()
        level = self.doubt * max(foreign - 0.008, 0.002) ** 0.5
        room, noise = Room(wet, self.taps, level, self.langevin_steps), Noise([seed])
        first, _ = WPE()(wet, prior, seed)
        start = room.state(first)
        room.resample(start, 0, noise)  # WPE's filter is an inverse. This is the room it implies.
        levels = [*np.geomspace(3.5 * level, level, self.steps).tolist(), 0.0]
        dry = gibbs(prior, room, start, levels, noise, Etas(*self.etas), lambda _: self.rounds)
        return _with_timbre(room.spectra(dry), first), room.echoes


METHODS: dict[str, GibbsDDRM | WPE] = {"gibbsddrm": GibbsDDRM(), "wpe": WPE()}

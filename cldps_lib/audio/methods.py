"""Ways to take the room out of a stretch of voice: from its spectra (1, BINS, frames) to dry ones.

The spectra have unit mean power.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch
import torch.nn.functional as F
from nara_wpe.wpe import wpe_v8
from pydantic import Field
from torch import Tensor

from cldps_lib.audio.room import Room
from cldps_lib.audio.spectra import to_spectra, to_state
from cldps_lib.diffusion import Denoiser, Noise
from cldps_lib.diffusion.ddrm import Etas, gibbs
from cldps_lib.errors import check_choice
from cldps_lib.nn import power
from cldps_lib.nn.settings import Count, Level, Natural, Settings, Share, Steps, with_settings

Dried = tuple[Tensor, Tensor | None]
"""Dry spectra, and the room's echoes (1, BINS, taps) where a method estimates them."""


@dataclass(frozen=True)
class WPE(Settings):
    """Weighted prediction error, by `nara-wpe` (Nakatani et al., DOI 10.1109/TASL.2010.2052251)."""

    taps: Count = 60
    delay: Count = 2
    iterations: Steps = 6
    context: Natural = 1  # frames either side over which the voice's power is averaged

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
class GibbsDDRM(Settings):
    """The voice and the room, sampled together by the sampler that restores pictures."""

    steps: Steps = 6
    rounds: Natural = 1  # M_t
    langevin_steps: Steps = 20
    taps: Annotated[int, Field(ge=3, le=1000)] = 56  # of the room's filter, 8 ms each
    doubt: Level = 0.7  # the noise level, as a multiple of what the prior finds foreign to a voice
    sigmas: tuple[Level, Level] = (1.8, 0.55)  # the first and last σ, as multiples of that level
    etas: tuple[Share, Share, Share] = (1.0, 0.9, 1.0)

    def __call__(self, wet: Tensor, prior: Denoiser, seed: int) -> Dried:
        foreign = power(to_spectra(prior(to_state(wet), 0.3)) - wet).mean().item()
        level = self.doubt * max(foreign - 0.008, 0.002) ** 0.5
        room, noise = Room(wet, self.taps, level, self.langevin_steps), Noise([seed])
        first, _ = WPE()(wet, prior, seed)
        start = room.state(first)
        room.resample(start, 0, noise)  # WPE's filter is an inverse. This is the room it implies.
        levels = [*(level * np.geomspace(*self.sigmas, self.steps)).tolist(), 0.0]
        dry = gibbs(prior, room, start, levels, noise, Etas(*self.etas), lambda _: self.rounds)
        return _with_timbre(room.spectra(dry), first), room.echoes


METHODS: dict[str, GibbsDDRM | WPE] = {"gibbsddrm": GibbsDDRM(), "wpe": WPE()}


def configure(method: str | GibbsDDRM | WPE, **settings: object) -> GibbsDDRM | WPE:
    """A method by name, or as given, with some of its settings changed."""
    if isinstance(method, str):
        check_choice("method", method, METHODS)
        method = METHODS[method]
    return with_settings(method, settings)

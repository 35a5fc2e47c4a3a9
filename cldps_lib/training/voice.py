"""Denoising score matching for the prior on dry voices.

The sampler's state is the voice, plus white noise, plus the echoes that its room filter has missed,
which are often as loud as the voice. The filter improves only as far as the prior removes those,
so the prior learns to remove both.
"""

import math
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from scipy.fft import next_fast_len
from torch import Tensor

from cldps_lib.audio.prior import VoicePrior
from cldps_lib.audio.spectra import BINS, HOP, RATE, analyse, synthesise, to_state
from cldps_lib.audio.voices import Voices, sung
from cldps_lib.datasets.stream import Stream
from cldps_lib.nn import alike, full_precision, own_noise, power
from cldps_lib.training.loop import Task

SUNG = 0.06  # the share of examples that are synthetic singing
ECHOES_FROM = (0.006, 0.018)  # seconds over which a reflection turns from colour into an echo


def _example(voices: Voices, samples: int, rng: np.random.Generator) -> np.ndarray:
    return sung(samples, rng) if rng.random() < SUNG else voices.crop(samples, rng)


def _normal(like: Tensor, *shape: int) -> Tensor:
    """Standard normal draws (B, *shape), or else one for each example that broadcasts with it."""
    return own_noise(like.real.new_empty(len(like), *(shape or [1] * (like.ndim - 1))))


def _uniform(like: Tensor, low: float, high: float) -> Tensor:
    return low + (high - low) * torch.special.ndtr(_normal(like))


def _log_uniform(like: Tensor, low: float, high: float) -> Tensor:
    return _uniform(like, math.log(low), math.log(high)).exp()


def _rms(spectra: Tensor, floor: float = 1e-12) -> Tensor:
    return (power(spectra).mean((1, 2), keepdim=True) + floor).sqrt()


def _coloured(spectra: Tensor, nepers: float, knots: int = 9) -> Tensor:
    """Spectra through a smooth random equaliser, whose gains have a std of `nepers`."""
    curve = F.interpolate(nepers * _normal(spectra, 1, knots), BINS, mode="linear")
    return spectra * curve.exp().mT


def _formants_moved(spectra: Tensor, ratio: Tensor) -> Tensor:
    """The same pitch from a vocal tract `ratio` (B, 1, 1) times as long."""
    envelope = power(spectra).mT
    for _ in range(2):  # a triangle wide enough to hide the harmonics
        envelope = F.avg_pool1d(envelope, 13, 1, 6, count_include_pad=False)
    envelope = (envelope + 1e-4 * envelope.mean((1, 2), keepdim=True) + 1e-12).mT
    source = (torch.arange(BINS, **alike(ratio))[:, None] * ratio).round().clamp(max=BINS - 1)
    moved = envelope.gather(1, source.long().expand_as(envelope))
    return spectra * (moved / envelope).sqrt().clamp(0.2, 5)


def _in_rooms(sounds: Tensor) -> tuple[Tensor, Tensor]:
    """The spectra of sounds with their first reflections, which stay, and of their echoes alone."""
    samples = sounds.shape[1]
    t = torch.arange(samples, **alike(sounds)) / RATE
    late = ((t - ECHOES_FROM[0]) / (ECHOES_FROM[1] - ECHOES_FROM[0])).clamp(0, 1)
    size = next_fast_len(2 * samples, real=True)
    transform = torch.fft.rfft(sounds, size)

    def reflections(envelope: Tensor) -> Tensor:
        sparse = (_uniform(sounds, 0, 1.5) * torch.exp(-t / 0.05) * own_noise(sounds)).exp()
        return F.normalize(own_noise(sounds) * sparse * envelope)

    def heard(response: Tensor) -> Tensor:
        return analyse(torch.fft.irfft(transform * torch.fft.rfft(response, size))[:, :samples])

    def tail(shortest: float, longest: float) -> Tensor:  # times to fall by 60 dB
        decay = torch.exp(-math.log(1000) * t / _log_uniform(sounds, shortest, longest))
        return _coloured(heard(reflections(late * decay)), 0.4, knots=17)

    direct = heard((t == 0) + _uniform(sounds, -0.2, 1.3).relu() * reflections(1 - late))
    share = _uniform(direct, 0.1, 0.9)  # two slopes, each with a colour of its own
    return direct, share * tail(0.15, 0.9) + (1 - share) * tail(0.4, 2.5)


class VoiceDenoising(Task):
    """Denoising a second of voice, in what is left of a room."""

    network: VoicePrior
    stream: Stream
    FRAMES, LEAD = 112, 64  # those that are scored, and those before, whose echoes reach them

    def __init__(self, prior: VoicePrior, voices: Voices, batch: int, seed: int) -> None:
        super().__init__()
        make = partial(_example, voices, (self.FRAMES + self.LEAD - 1) * HOP)
        self.network, self.stream = prior, Stream(make, seed, batch, reuse=8, window=16 * batch)
        self.settings = {"task": "voice denoising", **voices.settings, "batch": batch}

    def pair(self, sounds: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Clean states, noisy ones and their σ (B, 1, 1), of new voices made from `sounds`."""
        spectra = analyse(sounds)
        spectra = _coloured(_formants_moved(spectra, _log_uniform(spectra, 0.85, 1.18)), 0.5)
        dry, echoes = _in_rooms(synthesise(spectra, sounds.shape[1]))
        tilt = torch.linspace(1, 30, BINS, **alike(sounds))[:, None]  # background noise is bassy
        floor = _coloured(analyse(own_noise(sounds)), 1) / tilt

        # Everything is relative to the voice, until the last line.
        scale, sigma = _rms(dry, 1e-3), 0.55 * _normal(dry).exp()
        missed = _uniform(dry, -0.1, 1.6).relu() * (1 + (0.25 / sigma) ** 2).rsqrt()
        wet = dry + missed * _rms(dry) * echoes / _rms(echoes)
        wet = wet + _log_uniform(dry, 0.002, 0.15) * scale * floor / _rms(floor)
        x, y = (to_state((z / scale)[..., self.LEAD :]) for z in (dry, wet))
        # The sampler counts its model's error as part of σ, so it may add less white noise than σ.
        y = y + (sigma * _uniform(dry, 0.4, 1.4).clamp(max=1))[:, None] * own_noise(y)
        gain = 0.6 * (0.45 * _normal(dry)).exp()  # it is the wet recording that has unit power
        return gain[:, None] * x, gain[:, None] * y, gain * sigma

    def forward(self, step: int, rng: np.random.Generator) -> dict[str, Tensor]:
        sounds = torch.from_numpy(np.stack([sound for sound, _ in self.stream.draw(step, rng)]))
        with full_precision(self.device):
            x, noisy, sigma = self.pair(sounds.to(self.device, non_blocking=True))
        error = (self.network(noisy, sigma) - x).square().mean((1, 2, 3)) / sigma.flatten() ** 2
        return {"denoising": (error + 2e-3).log().mean()}

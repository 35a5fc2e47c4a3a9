"""Denoising score matching for the prior on dry voices."""

import math
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cldps_lib.audio.prior import VoicePrior
from cldps_lib.audio.spectra import BINS, HOP, analyse, consistent, to_state
from cldps_lib.audio.voices import Voices
from cldps_lib.datasets.stream import Stream
from cldps_lib.nn import own, own_noise, per_picture, power
from cldps_lib.training.loop import Task


def _smear(spectra: Tensor, decay: Tensor) -> Tensor:
    """Noise of unit power that trails a voice, as what a wrong room filter leaves does."""
    frames = spectra.shape[-1]
    lags = torch.arange(frames, device=spectra.device)
    taps = own_noise(spectra) * torch.exp(-lags / decay) * (lags > 1)
    product = torch.fft.fft(spectra, 2 * frames) * torch.fft.fft(taps, 2 * frames)
    smear = consistent(torch.fft.ifft(product)[..., :frames])
    return smear / (power(smear).mean((1, 2), keepdim=True) + 1e-9).sqrt()


class VoiceDenoising(Task):
    """Denoising a second of voice. The sampler's errors are not white, so some noise is smeared."""

    network: VoicePrior
    stream: Stream
    FRAMES, LEAD = 112, 48  # those that are scored, and those before, which feed the smear

    def __init__(self, prior: VoicePrior, voices: Voices, batch: int, seed: int) -> None:
        super().__init__()
        samples = (self.FRAMES + self.LEAD - 1) * HOP
        self.network, self.stream = prior, Stream(partial(voices.crop, samples), seed, batch)
        self.settings = {"task": "voice denoising", **voices.settings, "batch": batch}

    def forward(self, step: int, rng: np.random.Generator) -> dict[str, Tensor]:
        sounds = torch.stack([sound for sound, _ in self.stream.draw(step, rng)]).to(self.device)
        dry, each = analyse(sounds), (self.stream.batch, 1, 1)

        def ours(values: np.ndarray) -> Tensor:
            return torch.from_numpy(own(values)).to(sounds)

        knots = ours(rng.normal(0, 0.4, (self.stream.batch, 1, 9)))
        dry = dry * F.interpolate(knots, BINS, mode="linear").exp().mT  # microphones differ
        gains = ours(rng.lognormal(0, 0.4, each))
        dry = dry * gains / (power(dry).mean((1, 2), keepdim=True) + 1e-3).sqrt()

        sigma = per_picture(ours(rng.lognormal(math.log(0.5), 1, each)), dry.real)
        share, decay = (
            ours(rng.uniform(-0.3, 1.2, each).clip(0)),
            10 ** ours(rng.uniform(0.4, 1.6, each)),
        )
        smear = _smear(dry, decay) * share * gains * (sigma[:, 0] ** -2 + 1).rsqrt()
        x, wet = to_state(dry)[..., self.LEAD :], to_state(dry + smear)[..., self.LEAD :]
        estimate = self.network(wet + sigma * own_noise(x), sigma)
        error = (estimate - x).square().mean((1, 2, 3)) / sigma.flatten() ** 2
        return {"denoising": (error + 2e-3).log().mean()}

"""Denoising score matching for the prior on dry voices."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cldps_lib.audio.prior import VoicePrior
from cldps_lib.audio.spectra import BINS, HOP, analyse, consistent, to_state
from cldps_lib.audio.voices import Voices
from cldps_lib.nn import per_picture, power
from cldps_lib.training.loop import Task


def _smear(spectra: Tensor, rng: np.random.Generator) -> Tensor:
    """Noise of unit power that trails a voice, as what a wrong room filter leaves does."""
    frames = spectra.shape[-1]
    lags = torch.arange(frames, device=spectra.device)
    decay = torch.from_numpy(10 ** rng.uniform(0.4, 1.6, (len(spectra), 1, 1))).to(spectra.real)
    taps = torch.randn_like(spectra) * torch.exp(-lags / decay) * (lags > 1)
    product = torch.fft.fft(spectra, 2 * frames) * torch.fft.fft(taps, 2 * frames)
    smear = consistent(torch.fft.ifft(product)[..., :frames])
    return smear / (power(smear).mean((1, 2), keepdim=True) + 1e-9).sqrt()


class VoiceDenoising(Task):
    """Denoising a second of voice. The sampler's errors are not white, so some noise is smeared."""

    network: VoicePrior
    FRAMES, LEAD = 112, 48  # those that are scored, and those before, which feed the smear

    def __init__(self, prior: VoicePrior, voices: Voices, batch: int = 6) -> None:
        super().__init__()
        self.network, self.voices, self.batch = prior, voices, batch
        self.settings = {"task": "voice denoising", **voices.settings, "batch": batch}

    def forward(self, step: int, rng: np.random.Generator) -> dict[str, Tensor]:
        samples = (self.FRAMES + self.LEAD - 1) * HOP
        sounds = torch.stack([self.voices.crop(samples, rng) for _ in range(self.batch)])
        dry = analyse(sounds.to(self.device))
        knots = torch.from_numpy(rng.normal(0, 0.4, (self.batch, 1, 9))).to(dry.real)
        dry = dry * F.interpolate(knots, BINS, mode="linear").exp().mT  # microphones differ
        gains = torch.from_numpy(rng.lognormal(0, 0.4, (self.batch, 1, 1))).to(dry.real)
        dry = dry * gains / (power(dry).mean((1, 2), keepdim=True) + 1e-3).sqrt()

        sigma = per_picture(torch.from_numpy(rng.lognormal(math.log(0.5), 1, self.batch)), dry.real)
        share = torch.from_numpy(rng.uniform(-0.3, 1.2, (self.batch, 1, 1)).clip(0)).to(dry.real)
        smear = _smear(dry, rng) * share * gains * (sigma[:, 0] ** -2 + 1).rsqrt()
        x, wet = to_state(dry)[..., self.LEAD :], to_state(dry + smear)[..., self.LEAD :]
        estimate = self.network(wet + sigma * torch.randn_like(x), sigma)
        error = (estimate - x).square().mean((1, 2, 3)) / sigma.flatten() ** 2
        return {"denoising": (error + 2e-3).log().mean()}

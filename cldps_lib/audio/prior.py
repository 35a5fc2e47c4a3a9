"""The prior on dry voices, and how it learns."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cldps_lib.audio.spectra import BINS, HOP, analyse, consistent, power, to_spectra, to_state
from cldps_lib.audio.voices import Voices
from cldps_lib.checkpoints import Network
from cldps_lib.diffusion.prior import per_picture
from cldps_lib.networks import UNet, pad_to_multiple
from cldps_lib.training import Task


class VoicePrior(Network):
    """A denoiser for states of about unit power. It predicts how much of each bin to keep."""

    kind = "voice prior"

    def __init__(self, width: int = 24) -> None:
        super().__init__(width=width)
        self.embed = nn.Sequential(nn.Linear(1, 16), nn.SiLU(), nn.Linear(16, 16))
        widths = (width, 2 * width, 4 * width, 7 * width)
        self.unet = UNet(17, 4, widths, (1, 1, 2, 3), context=16)

    def forward(self, x: Tensor, sigma: float | Tensor) -> Tensor:
        sigma, spectra = per_picture(sigma, x), consistent(to_spectra(x))
        seen = spectra[:, None, :-1]  # the top bin gets its neighbour's share
        ratio = power(seen) / sigma**2
        # How far the phase strays, from frame to frame, from a steady tone's in the bin's middle.
        steady = torch.exp(-0.5j * torch.pi * torch.arange(BINS - 1, device=x.device))[:, None]
        stray = seen * seen.roll(1, -1).conj() * steady
        stray = stray / (stray.abs() + sigma**2)
        levels = [(ratio + 0.3).log() / 2, (power(seen) + 0.1 * sigma**2) ** 0.2 - 0.7]
        maps = torch.cat([*levels, stray.real, stray.imag], 1)
        cells = F.pixel_unshuffle(pad_to_multiple(maps, 2 * self.unet.multiple), 2)
        pitch = torch.linspace(0, 3, cells.shape[2]).to(x).sqrt()[:, None] - 1
        cells = torch.cat([cells, pitch.expand_as(cells[:, :1])], 1)
        logits = F.pixel_shuffle(self.unet(cells, self.embed(sigma.flatten(1).log())), 2).float()
        keep = 1.1 * (2 * logits[..., : x.shape[-1]] + (ratio + 0.3).log() - 1.5).sigmoid()
        return to_state(spectra * F.pad(keep, (0, 0, 0, 1), mode="replicate")[:, 0])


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

        sigma = per_picture(
            torch.from_numpy(rng.lognormal(math.log(0.5), 1, self.batch)), dry.real[:, None]
        )
        share = torch.from_numpy(rng.uniform(-0.3, 1.2, (self.batch, 1, 1)).clip(0)).to(dry.real)
        smear = _smear(dry, rng) * share * gains * (sigma[:, 0] ** -2 + 1).rsqrt()
        x, wet = to_state(dry)[..., self.LEAD :], to_state(dry + smear)[..., self.LEAD :]
        estimate = self.network(wet + sigma * torch.randn_like(x), sigma)
        error = (estimate - x).square().mean((1, 2, 3)) / sigma.flatten() ** 2
        return {"denoising": (error + 2e-3).log().mean()}

"""Sound as the sampler sees it: a short-time spectrum at 16 kHz, with the treble raised.

A state is real, (B, 2, BINS, frames), holding the spectrum's real and imaginary parts.
"""

import torch
from torch import Tensor

from cldps_lib.nn import alike, overlap_add

RATE, WINDOW, HOP = 16000, 512, 128
BINS = WINDOW // 2 + 1


def _emphasis(like: Tensor) -> Tensor:
    """Speech has most of its power below 500 Hz. White noise would drown the rest too soon."""
    hertz = torch.linspace(0, RATE / 2, BINS, device=like.device)
    return ((1 + (hertz / 500) ** 2) ** 0.3)[:, None]


def analyse(sound: Tensor) -> Tensor:
    """The complex spectra (B, BINS, frames) of sounds (B, samples)."""
    window = torch.hann_window(WINDOW, **alike(sound))
    spectra = torch.stft(
        sound, WINDOW, HOP, window=window, pad_mode="constant", return_complex=True
    )
    return spectra * _emphasis(sound)


def synthesise(spectra: Tensor, samples: int) -> Tensor:
    """The inverse of `analyse`. Unlike `torch.istft`, it does not wait for a GPU."""
    window = torch.hann_window(WINDOW, **alike(spectra.real))
    frames = torch.fft.irfft((spectra / _emphasis(spectra)).mT) * window
    covers = window.square().expand(1, *frames.shape[1:])
    sound, cover = (overlap_add(z[..., None], HOP)[..., 0] for z in (frames, covers))
    kept = slice(WINDOW // 2, WINDOW // 2 + samples)
    return sound[:, kept] / cover[:, kept]


def consistent(spectra: Tensor) -> Tensor:
    """The nearest spectra that some sound has. Frames overlap, so most have none."""
    emphasis = _emphasis(spectra)
    return analyse(synthesise(spectra * emphasis, (spectra.shape[-1] - 1) * HOP)) / emphasis


def to_state(spectra: Tensor) -> Tensor:
    return torch.stack([spectra.real, spectra.imag], 1)


def to_spectra(state: Tensor) -> Tensor:
    return torch.complex(state[:, 0], state[:, 1])

"""Whether a sound is one that dereverberation can help: speech, in a room.

Both methods take whatever the past predicts for an echo. A held note predicts itself, so they
would cut it out. The thresholds lie between the values of 140 spoken prompts, in simulated rooms
that ring for 0.3 to 2.5 s, and those of music, synthetic instruments and synthetic singing.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from cldps_lib.audio.spectra import HOP, RATE
from cldps_lib.nn import power

SHORTEST = 32  # frames: a quarter of a second
SILENCE = 1e-5  # RMS, below a 16-bit file's last bit
TONAL = 0.17  # the share of steady partials. Speech has at most 0.14
HELD = 0.84  # the likeness of harmonics 160 ms apart. Speech has at most 0.83, in a long room
PITCHED = 0.27  # the same 32 ms apart. Speech has 0.3 or more, and drums 0.26 or less
DRY = 22.0  # dB lost in 0.1 s. The driest room allows 21, and dry speech has 23 or more
BUMP = 8.0  # speech's loudest frames stay below this multiple of its 90th percentile


def level(spectra: Tensor) -> Tensor:
    """The RMS of spectra (1, BINS, frames), to which a bump adds no more than a loud syllable."""
    frames = power(spectra).mean(1)
    return frames.clamp(max=BUMP * frames.quantile(0.9) + 1e-3 * frames.mean()).mean().sqrt()


def _tonality(sound: Tensor) -> float:
    """The share of the spectrum, from 130 Hz to 3.2 kHz, in lines that last half a second."""
    size, around = 8192, 31
    window = torch.hann_window(size).to(sound)
    spectra = torch.stft(sound[0], size, window=window, pad_mode="constant", return_complex=True)
    sizes = spectra[size * 130 // RATE : size // 5].abs().T
    floor = sizes.unfold(1, around, 1).median(2).values
    sizes = sizes[:, around // 2 : -(around // 2)]
    totals = sizes.sum(1) + 1e-12
    shares = (sizes * (sizes > 15**0.5 * floor)).sum(1) / totals
    return shares[totals > 0.3 * totals.median()].mean().item()


def _likeness(powers: Tensor, lag: int, width: int) -> tuple[Tensor, Tensor]:
    """The cosine between harmonic ripples `lag` frames apart, and each frame's loudness."""
    sizes = powers.T**0.3
    ripples = sizes - F.avg_pool1d(sizes, width, 1, width // 2, count_include_pad=False)
    return F.cosine_similarity(ripples[:-lag], ripples[lag:]), sizes.square().sum(1)


def _holds_notes(powers: Tensor, lag: int = 20) -> bool:
    likeness, loudness = _likeness(F.avg_pool1d(powers[2:130], 8, 1), lag, 9)
    loud = loudness >= loudness.quantile(0.4)
    return bool(likeness[loud[:-lag] & loud[lag:]].median() > HELD)


def _fall(powers: Tensor, voiced: Tensor, lag: int = 12) -> float:
    """How many dB loud, voiced sounds often lose in 0.1 s. A bump has no pitch, and no say."""
    bands = F.avg_pool2d(powers[None, 4:132], (16, 2), (16, 1))[0]
    usual = bands.quantile(0.8, 1, keepdim=True)
    levels = 10 * (bands + 1e-3 * usual + 1e-12).log10()
    counted = (bands[:, :-lag] > usual) & voiced[: bands.shape[1] - lag]
    falls = (levels[:, :-lag] - levels[:, lag:])[counted]
    return falls.quantile(0.9).item() if len(falls) else 0


def reason_to_leave(sound: Tensor, spectra: Tensor) -> str:
    """Why a sound (1, samples), with these spectra, is best left alone; or ""."""
    if sound.shape[1] < SHORTEST * HOP:
        return "it is too short"
    if sound.std() < SILENCE:
        return "it is silent"
    powers = power(spectra[0] / level(spectra))
    pitch, loudness = _likeness(powers[4:100], 4, 13)
    if _tonality(sound) > TONAL or _holds_notes(powers):
        return "it holds notes, as music and singing do, which would be taken for echoes"
    if _fall(powers, pitch > PITCHED) > DRY:
        return "it sounds dry already"
    if pitch[loudness[4:] >= loudness.median()].median() < PITCHED:
        return "it has no voice in it"
    return ""

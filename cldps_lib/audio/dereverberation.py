"""A recorded voice in, the same voice without its room out."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import soxr
import torch
import torch.nn.functional as F
from scipy.ndimage import minimum_filter1d, uniform_filter1d

from cldps_lib.audio import screening
from cldps_lib.audio.methods import WPE, Dried, GibbsDDRM, configure
from cldps_lib.audio.prior import VoicePrior
from cldps_lib.audio.recordings import (
    Recording,
    SoundLike,
    encode_recording,
    open_recording,
    save_recording,
)
from cldps_lib.audio.spectra import RATE, analyse, synthesise
from cldps_lib.checkpoints import SHIPPED, cached
from cldps_lib.errors import DivergenceError
from cldps_lib.images.files import PathLike
from cldps_lib.images.progress import progress_bar
from cldps_lib.nn import even_size, pick_device, power, starts
from cldps_lib.nn.settings import checked

STRETCH, OVERLAP = 20, 1  # seconds: each stretch gets a room of its own
CEILING = 0.999


@dataclass(frozen=True, eq=False)
class Dereverberated:
    audio: np.ndarray = field(repr=False)  # float32, of the input's shape
    decay: np.ndarray | None = field(repr=False)  # the room's power at lags 8 ms apart, from 0
    wet: Recording = field(repr=False)  # the input, as it was read
    note: str = ""  # why it, or part of it, was left as it was

    @property
    def sample_rate(self) -> int:
        return self.wet.rate

    def _recording(self) -> Recording:
        return replace(self.wet, samples=self.audio.reshape(self.wet.samples.shape))

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        """Write WAV or FLAC as deep as the input. `overwrite` replaces any file but that."""
        save_recording(self._recording(), path, overwrite)

    def encode(self, path: PathLike) -> bytes:
        """The file that `save` would write."""
        return encode_recording(self._recording(), path)


def _limited(sound: np.ndarray, rate: int) -> np.ndarray:
    """A dry voice has higher peaks at the same loudness. Turn it down around those that clip."""
    if np.abs(sound).max() <= CEILING:
        return sound
    span = rate // 100 | 1
    allowed = minimum_filter1d(CEILING / np.maximum(np.abs(sound), CEILING), 2 * span + 1)
    return (sound * uniform_filter1d(allowed, span)).clip(-CEILING, CEILING)


def _stretch(
    sound: np.ndarray, rate: int, dry: Callable[[torch.Tensor], Dried], device: torch.device
) -> tuple[np.ndarray, np.ndarray | None, str]:
    """One channel of one stretch, its room's decay, and why it was left alone, if it was.

    What lies above 8 kHz is left as it was.
    """
    low = torch.from_numpy(soxr.resample(sound - sound.mean(), rate, RATE)).to(device)[None]
    wet = analyse(F.pad(low, (0, not low.shape[1])))
    if reason := screening.reason_to_leave(low, wet):
        return sound, None, reason
    spectra, echoes = dry(wet / screening.level(wet))
    voice = synthesise(spectra, low.shape[1])
    voice *= low.norm() / voice.norm()
    if not voice.isfinite().all():
        raise DivergenceError("The sampler diverged to NaN or infinity. Raise its doubt.")
    change = soxr.resample((voice - low)[0].cpu().numpy(), RATE, rate)[: len(sound)]
    sound = sound + np.pad(change, (0, len(sound) - len(change)))
    if echoes is None:
        return sound, None, ""
    shares = power(spectra).sum(2, keepdim=True)
    decay = (power(echoes) * shares / shares.sum()).sum((0, 1)).cpu().numpy()
    return sound, np.append(np.ones(1), decay[1:]), ""


def _note(reasons: list[str]) -> str:
    """What to tell the user, given each stretch's reason for being left alone."""
    given = [reason for reason in reasons if reason]
    part = "This" if all(reasons) else f"{len(given) / len(reasons):.0%} of this"
    why = ", or ".join(dict.fromkeys(given))
    return why and f"{part} recording was left as it was: {why}."


@torch.no_grad()
def dereverberate(
    audio: SoundLike,
    sample_rate: int | None = None,
    method: str | GibbsDDRM | WPE = "gibbsddrm",
    prior: PathLike | None = None,
    seed: int = 0,
    *,
    device: str | None = None,
    progress: bool = False,
    **settings: Any,
) -> Dereverberated:
    """Take the room out of a recorded voice.

    Args:
        audio: a WAV or FLAC file, or an array (samples,) or (samples, channels).
        sample_rate: the array's, in Hz. A file has its own.
        method: "gibbsddrm", or "wpe".
        prior: a voice prior's checkpoint. None is the shipped one.
        seed: the same seed gives the same result.
        device: such as "cpu" or "cuda:1". None takes a GPU if there is one.
        progress: whether to show a progress bar.
        settings: changes to the method's settings, such as `steps=12`.
    """
    solver, where = configure(method, **settings), pick_device(device)
    seed = checked(dereverberate, {"seed": seed})["seed"]
    network = cached(prior or SHIPPED / "voice.safetensors", VoicePrior, device=where)
    wet = open_recording(audio, sample_rate)
    (length, channels), overlap = wet.samples.shape, OVERLAP * wet.rate
    size = even_size(length, STRETCH * wet.rate, overlap)
    out, done, decays, reasons = np.empty_like(wet.samples), 0, [], []
    bounded = wet.peak <= 1  # floats beyond that have no full scale to clip at
    spans = starts(length, size, max(size - overlap, 1))
    with progress_bar(total=len(spans) * channels, disable=not progress) as bar:
        for start in spans:
            fade = np.linspace(0, 1, done - start, dtype=np.float32)
            for wet_channel, channel in zip(wet.samples.T, out.T, strict=True):
                sound = wet_channel[start : start + size]
                sound, decay, reason = _stretch(
                    sound, wet.rate, lambda x: solver(x, network, seed), where
                )
                sound = _limited(sound, wet.rate) if bounded and not reason else sound
                reasons.append(reason)
                channel[start:done] += fade * (sound[: len(fade)] - channel[start:done])
                channel[done : start + size] = sound[len(fade) :]
                decays += [] if decay is None else [decay]
                bar.update()
            done = start + size
    shape = audio.shape if isinstance(audio, np.ndarray) else (length, channels)[: min(channels, 2)]
    decay = np.mean(decays, 0) if decays else None
    return Dereverberated(out.reshape(shape), decay, wet, _note(reasons))

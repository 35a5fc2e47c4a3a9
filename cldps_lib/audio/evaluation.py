"""Rooms to put a dry voice in, and scores for taking it out again."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyroomacoustics
import soxr
import torch
from scipy.signal import correlate, fftconvolve
from torchmetrics.functional.audio import scale_invariant_signal_distortion_ratio
from torchmetrics.functional.audio.srmr import speech_reverberation_modulation_energy_ratio

from cldps_lib.audio.dereverberation import dereverberate
from cldps_lib.audio.recordings import find_recordings, open_recording
from cldps_lib.audio.spectra import HOP, RATE
from cldps_lib.audio.voices import mono
from cldps_lib.images.files import PathLike

COMPARED: dict[str, dict[str, Any]] = {"WPE": {"method": "wpe"}, "GibbsDDRM": {}}


def _from_direct_sound(response: np.ndarray) -> np.ndarray:
    """A response with its direct sound, the first strong peak, at index HOP."""
    onset = int(np.argmax(np.abs(response) > 0.3 * np.abs(response).max()))
    peak = onset + int(np.abs(response[onset : onset + 8]).argmax())
    return np.pad(response, (HOP, 0))[peak:].astype(np.float32)


def simulated_room(seconds: float, metres: float = 1.5, seed: int = 0) -> np.ndarray:
    """A box's response, `metres` from the voice. Sound takes `seconds` to fall by 60 dB in it."""
    sides = np.array([6.0, 5.0, 3.0]) * (0.7 + 0.6 * seconds)
    absorption, order = pyroomacoustics.inverse_sabine(seconds, sides)
    walls = pyroomacoustics.Material(absorption)
    room = pyroomacoustics.ShoeBox(sides, RATE, materials=walls, max_order=min(order, 60))
    mouth = sides * np.random.default_rng(seed).uniform((0.15, 0.2, 0.4), (0.25, 0.35, 0.55))
    room.add_source(mouth).add_microphone(mouth + metres * np.array([0.9, 0.43, -0.05]))
    room.compute_rir()
    return _from_direct_sound(room.rir[0][0])


def measured_rooms(folder: PathLike) -> dict[str, np.ndarray]:
    """The first channel of each impulse response in a folder, by name."""
    found = {path.stem: open_recording(path) for path in find_recordings(folder)}
    return {
        name: _from_direct_sound(soxr.resample(np.pad(one.samples[:, 0], 64), one.rate, RATE))
        for name, one in found.items()
    }


def in_room(dry: np.ndarray, response: np.ndarray) -> np.ndarray:
    """The wet voice, in step with the dry one and peaking at half of full scale."""
    wet = fftconvolve(dry, response)[HOP : HOP + len(dry)]
    return (0.5 * wet / np.abs(wet).max()).astype(np.float32)


def true_decay(response: np.ndarray, lags: int) -> np.ndarray:
    """A response's power in steps of 8 ms, against the first: as `Dereverberated.decay` has it."""
    steps = np.pad(response[HOP // 2 :], (0, lags * HOP))[: lags * HOP].reshape(lags, HOP)
    energy = np.square(steps).sum(1)
    return energy / energy[0]


def clips(paths: Sequence[Path], count: int) -> list[np.ndarray]:
    """Up to `count` recordings, spread over those of 3 s or more, and cut to 12 s."""
    sounds = [sound for sound in map(mono, paths) if len(sound) >= 3 * RATE]
    return [sound[: 12 * RATE] for sound in sounds[:: max(len(sounds) // count, 1)][:count]]


def in_step(dry: np.ndarray, wet: np.ndarray) -> np.ndarray:
    """The dry voice, moved by up to 8 ms to where it best matches the wet one.

    A measured response includes a loudspeaker, whose bass lags its peak. At the peak itself, the
    two voices can be all but uncorrelated, and SI-SDR is then noise.
    """
    padded = np.pad(dry, HOP)
    start = int(np.abs(correlate(padded, wet, "valid", "fft")).argmax())
    return padded[start : start + len(dry)]


def si_sdr(sound: np.ndarray, dry: np.ndarray) -> float:
    return scale_invariant_signal_distortion_ratio(torch.tensor(sound), torch.tensor(dry)).item()


def srmr(sound: np.ndarray) -> float:
    """Speech-to-reverberation modulation energy ratio. It needs no dry voice; higher is drier."""
    return speech_reverberation_modulation_energy_ratio(torch.tensor(sound), RATE).item()


def compare(voices: Sequence[np.ndarray], rooms: Mapping[str, np.ndarray]) -> pd.DataFrame:
    """A row for the wet input and each method, on each voice. The voices take the rooms in turn."""
    rows = []
    for number, dry in enumerate(voices):
        room = list(rooms)[number % len(rooms)]
        wet = in_room(dry, rooms[room])
        reference, results = in_step(dry, wet), {"wet input": (wet, 0.0)}
        for name, settings in COMPARED.items():
            start = time.perf_counter()
            results[name] = dereverberate(wet, RATE, **settings).audio, time.perf_counter() - start
        for name, (sound, seconds) in results.items():
            score = si_sdr(sound, reference)
            scores = {"si_sdr": score, "gain": score - si_sdr(wet, reference), "srmr": srmr(sound)}
            scores["gain_at_peak"] = si_sdr(sound, dry) - si_sdr(wet, dry)
            cost = {"seconds_a_second": seconds * RATE / len(dry)}
            rows.append({"method": name, "room": room, "clip": number, **scores, **cost})
    return pd.DataFrame(rows)

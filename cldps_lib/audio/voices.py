"""Training voices: random pieces of a folder of dry recordings, and synthetic sung notes."""

from pathlib import Path

import numpy as np
import soxr
from scipy.signal import lfilter

from cldps_lib.audio.recordings import SUFFIXES, open_recording
from cldps_lib.audio.spectra import RATE
from cldps_lib.datasets.corpus import Corpus, Source

SPEED = 1.4  # the most that a recording is sped up or slowed down: about half an octave
FORMANTS = ((280, 850), (850, 2300), (2300, 3100), (3200, 4500))  # the range of each, in Hz


def mono(path: Path) -> np.ndarray:
    """A recording as one channel at the prior's rate."""
    recording = open_recording(path)
    return soxr.resample(recording.samples.mean(1), recording.rate, RATE)


def _note(samples: int, pitch: float, rng: np.random.Generator) -> np.ndarray:
    """A held vowel of unit power: pulses with a scoop, vibrato and breath, through formants."""
    t = np.arange(samples) / RATE
    vibrato = rng.uniform(0, 0.03) * np.sin(2 * np.pi * rng.uniform(4, 7) * t + rng.uniform(0, 7))
    hertz = pitch * (1 + vibrato + rng.normal(0, 0.04) * np.exp(-t / 0.06))
    half_phase, harmonics = np.pi * hertz.cumsum() / RATE, int(RATE / 2 / hertz.max())
    pulses = np.sin((2 * harmonics + 1) * half_phase) / np.sin(half_phase) - 1  # Dirichlet's kernel
    sound = pulses / pulses.std() + rng.uniform(0, 0.2) * rng.standard_normal(samples)
    for low, high in FORMANTS:
        pole = np.exp((2j * rng.uniform(low, high) - rng.uniform(70, 250)) * np.pi / RATE)
        sound = lfilter([1], [1, -2 * pole.real, abs(pole) ** 2], sound)
    attack, release = rng.uniform(0.015, 0.1, 2)
    return sound / sound.std() * (t / attack).clip(max=1) * (t[::-1] / release).clip(max=1)


def sung(samples: int, rng: np.random.Generator) -> np.ndarray:
    """Synthetic singing, from bass to soprano. Spoken prompts never hold a note."""
    key, parts = 100 * 5 ** rng.random(), [np.zeros(0)]
    start = rng.integers(RATE)
    while sum(map(len, parts)) < start + samples:
        note = _note(int(rng.uniform(0.25, 1.2) * RATE), key * 2 ** rng.uniform(-0.4, 0.4), rng)
        rest = np.zeros(int(max(rng.uniform(-0.2, 0.3), 0) * RATE))
        parts += [note * rng.lognormal(-2.3, 0.3), rest]
    return np.concatenate(parts)[start : start + samples].astype(np.float32)


class Voices(Corpus[np.ndarray]):
    def __init__(self, source: Source) -> None:
        super().__init__(source, SUFFIXES, "recordings", mono)
        sizes = np.array([path.stat().st_size for path in self.paths])
        self.shares = sizes / sizes.sum()

    def crop(self, samples: int, rng: np.random.Generator) -> np.ndarray:
        """A random piece, played faster or slower, which makes new voices of a few."""
        sound = self.decode(self.paths[rng.choice(len(self.paths), p=self.shares)])
        sound = np.pad(sound, (samples // 3, samples // 4))
        speed = SPEED ** rng.uniform(-1, 1)
        needed = int(samples * speed) + 8
        start = rng.integers(max(len(sound) - needed, 0) + 1)
        piece = soxr.resample(sound[start : start + needed], RATE * speed, RATE, "MQ")[:samples]
        return np.pad(piece, (0, samples - len(piece)))

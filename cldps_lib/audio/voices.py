"""Training voices: random pieces of a folder of dry recordings."""

from pathlib import Path

import numpy as np
import soxr
import torch
from torch import Tensor

from cldps_lib.audio.recordings import SUFFIXES, open_recording
from cldps_lib.audio.spectra import RATE
from cldps_lib.datasets.corpus import Corpus, Source


def mono(path: Path) -> np.ndarray:
    """A recording as one channel at the prior's rate."""
    recording = open_recording(path)
    return soxr.resample(recording.samples.mean(1), recording.rate, RATE)


class Voices(Corpus[np.ndarray]):
    def __init__(self, source: Source) -> None:
        super().__init__(source, SUFFIXES, "recordings", mono)
        sizes = np.array([path.stat().st_size for path in self.paths])
        self.shares = sizes / sizes.sum()

    def crop(self, samples: int, rng: np.random.Generator) -> Tensor:
        """A random piece, played faster or slower, which makes new voices of a few."""
        sound = self.decode(self.paths[rng.choice(len(self.paths), p=self.shares)])
        sound = np.pad(sound, (samples // 3, samples // 4))
        speed = rng.uniform(0.75, 1.25)
        needed = int(samples * speed) + 8
        start = rng.integers(max(len(sound) - needed, 0) + 1)
        piece = soxr.resample(sound[start : start + needed], RATE * speed, RATE, "MQ")[:samples]
        return torch.from_numpy(np.pad(piece, (0, samples - len(piece))))

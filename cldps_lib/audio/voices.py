"""Training voices: random pieces of a folder of dry recordings."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import soxr
import torch
from torch import Tensor

from cldps_lib.audio.recordings import find_recordings, open_recording
from cldps_lib.audio.spectra import RATE
from cldps_lib.errors import InputError
from cldps_lib.images.files import PathLike, describe, hold_out


def mono(path: Path) -> np.ndarray:
    """A recording as one channel at the prior's rate."""
    recording = open_recording(path)
    return soxr.resample(recording.samples.mean(1), recording.rate, RATE)


class Voices:
    """The training share of a folder, or the given files."""

    def __init__(self, source: PathLike | Sequence[Path]) -> None:
        self.paths = (
            list(source)
            if isinstance(source, Sequence) and not isinstance(source, str)
            else hold_out(find_recordings(source))[0]
        )
        if not self.paths:
            raise InputError("Training needs at least one recording.")
        sizes = np.array([path.stat().st_size for path in self.paths])
        self.shares = sizes / sizes.sum()
        self.decode: Callable[[Path], np.ndarray] = lru_cache(maxsize=2048)(mono)

    def describe(self) -> str:
        return describe(self.paths, "recordings")

    def crop(self, samples: int, rng: np.random.Generator) -> Tensor:
        """A random piece, played faster or slower, which makes new voices of a few."""
        sound = self.decode(self.paths[rng.choice(len(self.paths), p=self.shares)])
        sound = np.pad(sound, (samples // 3, samples // 4))
        speed = rng.uniform(0.75, 1.25)
        needed = int(samples * speed) + 8
        start = rng.integers(max(len(sound) - needed, 0) + 1)
        piece = soxr.resample(sound[start : start + needed], RATE * speed, RATE, "MQ")[:samples]
        return torch.from_numpy(np.pad(piece, (0, samples - len(piece))))

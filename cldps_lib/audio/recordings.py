"""Sound in and out: files and arrays."""

import re
from dataclasses import dataclass
from numbers import Real
from pathlib import Path

import numpy as np
import soundfile

from cldps_lib.errors import FileError
from cldps_lib.images.files import PathLike, atomic, check_destination, find_files

SUFFIXES = (".wav", ".flac")
SoundLike = PathLike | np.ndarray


@dataclass(frozen=True, eq=False)
class Recording:
    samples: np.ndarray  # float32, (frames, channels), full scale at ±1
    rate: int
    subtype: str = "PCM_24"  # how a file stores a sample
    source: Path | None = None


def find_recordings(folder: PathLike) -> list[Path]:
    return find_files(folder, SUFFIXES, "recordings")


def _checked(samples: np.ndarray, name: object) -> np.ndarray:
    if not samples.size:
        raise FileError(f"{name} holds no sound. Record or export it again.")
    if not np.isfinite([samples.min(), samples.max()]).all():
        raise FileError(f"{name} holds NaN or infinity. Replace those samples.")
    return samples


def _from_array(audio: np.ndarray, rate: object) -> Recording:
    if not (isinstance(rate, Real) and float(rate).is_integer() and float(rate) >= 1000):
        raise FileError(f"An array needs its sample_rate, in whole Hz from 1000, not {rate!r}.")
    if not (audio.ndim == 1 or (audio.ndim == 2 and audio.shape[1] <= 8)):
        raise FileError(
            f"The array has shape {audio.shape}. Give (samples,) or (samples, channels)."
        )
    if audio.dtype in (np.int16, np.int32):
        audio = audio / np.float32(-np.iinfo(audio.dtype).min)
    elif audio.dtype.kind != "f":
        raise FileError(
            f"The array has type {audio.dtype}. Give int16, int32 or floats in [-1, 1]."
        )
    samples = _checked(audio.astype(np.float32, copy=False), "The array").reshape(len(audio), -1)
    if (peak := max(samples.max(), -samples.min())) > 16:  # floats may overshoot, but not so far
        raise FileError(f"The array reaches {peak:.3g}. Scale it to [-1, 1].")
    return Recording(samples, int(float(rate)))


def open_recording(audio: SoundLike, rate: int | None = None) -> Recording:
    """Read a WAV or FLAC file, or an array (samples,) or (samples, channels) at `rate` Hz."""
    if isinstance(audio, np.ndarray):
        return _from_array(audio, rate)
    if not isinstance(audio, str | Path):
        raise FileError(f"Give a path or a NumPy array, not {type(audio).__name__}.")
    if not Path(audio).is_file():
        raise FileError(f"There is no file at {audio}. Check the path.")
    try:
        with soundfile.SoundFile(audio) as file:
            samples, log = file.read(dtype="float32", always_2d=True), file.extra_info
    except soundfile.LibsndfileError as error:
        raise FileError(
            f"{audio} cannot be read as sound ({error.error_string}). Save it again as WAV or FLAC."
        ) from error
    # libsndfile reads what there is of a WAV file that was cut short, and only notes it in its log.
    short = re.search(r"^data : (\d+) \(should be (\d+)\)", log, re.MULTILINE)
    if short and int(short[2]) < int(short[1]) < 2**31 - 2**16:  # a stream's header claims the most
        raise FileError(f"{audio} is cut short. Copy or export it again.")
    if rate not in (None, file.samplerate):
        raise FileError(f"{audio} is at {file.samplerate} Hz, not {rate}. Leave sample_rate out.")
    return Recording(
        _checked(samples, audio), file.samplerate, file.subtype, Path(audio).absolute()
    )


def save_recording(recording: Recording, path: PathLike, overwrite: bool = False) -> None:
    """Write a recording atomically, in the format that the path's suffix names."""
    check_destination(path, SUFFIXES, overwrite, recording.source)
    kind, subtype = Path(path).suffix[1:].upper(), recording.subtype
    exact = subtype.startswith(("PCM", "FLOAT", "DOUBLE")) and soundfile.check_format(kind, subtype)
    try:
        with atomic(path) as partial:
            soundfile.write(
                partial, recording.samples, recording.rate, subtype if exact else "PCM_24"
            )
    except soundfile.LibsndfileError as error:
        raise FileError(f"{path} cannot be written ({error.error_string}). Try WAV.") from error

"""Sound in and out: files and arrays."""

import io
import re
from dataclasses import dataclass, field
from numbers import Real
from pathlib import Path

import numpy as np
import soundfile

from cldps_lib.errors import FileError
from cldps_lib.images.files import SHARED, PathLike, check_destination, permissions, write
from cldps_lib.images.folders import find_files

SUFFIXES = (".wav", ".flac")
SoundLike = PathLike | np.ndarray

MAX_HOURS = 3
MAX_SAMPLES = 1_400_000_000  # over all channels: two hours of stereo at 96 kHz
BLOCK = 2**20  # frames that are read at once
UNKNOWN = 2**63 - 1  # libsndfile's count of frames for a FLAC file that was written as a stream


@dataclass(frozen=True, eq=False)
class Recording:
    samples: np.ndarray  # float32, (frames, channels), full scale at ±1
    rate: int
    subtype: str = "PCM_24"  # how a file stores a sample
    source: Path | None = None
    mode: int = SHARED  # the permissions that its file may have
    tags: dict[str, str] = field(default_factory=dict)

    @property
    def peak(self) -> float:
        return max(float(self.samples.max()), -float(self.samples.min()))


class _Stream(soundfile.SoundFile):
    """Read from start to end. GSM has no seeking, nor has a FLAC file of unknown length."""

    def seekable(self) -> bool:
        return False


def _check_length(name: object, frames: int, channels: int, rate: float) -> None:
    if frames > MAX_HOURS * 3600 * rate or frames * channels > MAX_SAMPLES:
        raise FileError(
            f"{name} is above the limit of {MAX_HOURS} hours, or {MAX_SAMPLES / 1e9} billion "
            "samples. Split it."
        )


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
    _check_length("The array", len(audio), audio.size // max(len(audio), 1), float(rate))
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


def _read(file: _Stream, name: object) -> np.ndarray:
    # libsndfile reads what there is of a WAV file that was cut short, and only notes it in its log.
    short = re.search(r"^data : (\d+) \(should be (\d+)\)", file.extra_info, re.MULTILINE)
    cut = short and int(short[2]) < int(short[1]) < 2**31 - 2**16  # a stream's header claims more
    counted = re.search(r"frame count (\d+) does not match .* of (\d+)", file.extra_info)  # RF64
    if cut or (counted and int(counted[1]) < int(counted[2])):
        raise FileError(f"{name} is cut short. Copy or export it again.")
    if file.frames != UNKNOWN:
        _check_length(name, file.frames, file.channels, file.samplerate)
        samples = file.read(file.frames, "float32", always_2d=True)
        if len(samples) < file.frames:
            raise FileError(f"{name} is cut short. Copy or export it again.")
        return samples
    blocks = [file.read(BLOCK, "float32", always_2d=True)]
    while len(blocks[-1]):
        _check_length(name, sum(map(len, blocks)), file.channels, file.samplerate)
        blocks.append(file.read(BLOCK, "float32", always_2d=True))
    return np.concatenate(blocks)


def open_recording(audio: SoundLike, rate: int | None = None) -> Recording:
    """Read a WAV or FLAC file, or an array (samples,) or (samples, channels) at `rate` Hz."""
    if isinstance(audio, np.ndarray):
        return _from_array(audio, rate)
    if not isinstance(audio, str | Path):
        raise FileError(f"Give a path or a NumPy array, not {type(audio).__name__}.")
    if not Path(audio).is_file():
        raise FileError(f"There is no file at {audio}. Check the path.")
    try:
        with Path(audio).open("rb") as stream, _Stream(stream.fileno(), closefd=False) as file:
            samples, tags = _checked(_read(file, audio), audio), file.copy_metadata()
    except soundfile.LibsndfileError as error:
        raise FileError(
            f"{audio} cannot be read as sound ({error.error_string}). Save it again as WAV or FLAC."
        ) from error
    if rate not in (None, file.samplerate):
        raise FileError(f"{audio} is at {file.samplerate} Hz, not {rate}. Leave sample_rate out.")
    source = Path(audio).absolute()
    return Recording(samples, file.samplerate, file.subtype, source, permissions(source), tags)


def encode_recording(recording: Recording, path: PathLike) -> bytes:
    """A recording's file, in the format that the path's suffix names."""
    kind, subtype, samples = Path(path).suffix[1:].upper(), recording.subtype, recording.samples
    if recording.peak > 1:
        if kind == "FLAC":
            raise FileError(f"{path} cannot hold samples beyond ±1. Save the recording as WAV.")
        subtype = "DOUBLE" if subtype == "DOUBLE" else "FLOAT"
    exact = subtype.startswith(("PCM", "FLOAT", "DOUBLE")) and soundfile.check_format(kind, subtype)
    width = {"PCM_16": 2, "PCM_24": 3, "DOUBLE": 8}.get(subtype, 4)  # bytes a sample, at most
    kind = (
        "RF64" if kind == "WAV" and samples.size * width > 2**32 - 2**20 else kind
    )  # WAV ends at 4 GiB
    layout = (recording.rate, samples.shape[1], subtype if exact else "PCM_24")
    try:
        with soundfile.SoundFile(data := io.BytesIO(), "w", *layout, format=kind) as file:
            for name, text in recording.tags.items():
                setattr(file, name, text)
            for start in range(0, len(samples), BLOCK):
                file.write(samples[start : start + BLOCK])
    except soundfile.LibsndfileError as error:
        raise FileError(f"{path} cannot be written ({error.error_string}). Try WAV.") from error
    return data.getvalue()


def save_recording(recording: Recording, path: PathLike, overwrite: bool = False) -> None:
    check_destination(path, SUFFIXES, overwrite, recording.source)
    write(path, encode_recording(recording, path), overwrite, recording.mode)

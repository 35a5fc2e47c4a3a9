"""Finding files, and writing them so that a kill never leaves half of one."""

import hashlib
import os
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, count
from pathlib import Path

from cldps_lib.errors import FileError, InputError

PathLike = str | os.PathLike[str]
HOLD_OUT_EVERY = 15


def find_files(folder: PathLike, suffixes: Sequence[str], what: str) -> list[Path]:
    """Every such file in a folder and its subfolders, sorted, without hidden ones."""
    folder = Path(folder)
    if not folder.is_dir():
        raise InputError(f"There is no folder at {folder}. Check the path.")
    paths = sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in suffixes
        and path.is_file()
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )
    if not paths:
        raise InputError(f"{folder} holds no {what} ({', '.join(suffixes)}).")
    return paths


def hold_out(paths: Sequence[Path]) -> tuple[list[Path], list[Path]]:
    """Files as (training, held out): every fifteenth is held out, for tuning."""
    held_out = list(paths[HOLD_OUT_EVERY - 1 :: HOLD_OUT_EVERY])
    return sorted(set(paths) - set(held_out)), held_out


def describe(paths: Sequence[Path], what: str) -> str:
    """The count and a hash of the names and sizes, which tells one data set from another."""
    listing = repr([(path.name, path.stat().st_size) for path in paths])
    return f"{len(paths)} {what}, {hashlib.sha256(listing.encode()).hexdigest()[:12]}"


def check_destination(
    path: PathLike, suffixes: Sequence[str], overwrite: bool, source: Path | None = None
) -> None:
    """No result replaces the `source` that it was made from, even when asked to overwrite."""
    path = Path(path)
    if path.suffix.lower() not in suffixes:
        raise FileError(f"{path} must end in one of {', '.join(suffixes)}.")
    if source and source.exists() and path.exists() and path.samefile(source):
        raise FileError(f"{path} is an input. Write the result somewhere else.")
    if path.is_dir():
        raise FileError(f"{path} is a folder. Choose another name.")
    if os.path.lexists(path) and not overwrite:
        raise FileError(f"{path} exists already. Choose another name, or ask to overwrite it.")


@contextmanager
def atomic(path: PathLike) -> Iterator[Path]:
    """Yield a hidden path beside `path`, which replaces it once the block succeeds.

    What a killed attempt at the same file left behind is removed.
    """
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    prefix = f".partial-{zlib.crc32(os.fsencode(path.name)):08x}-"
    for name in os.listdir(path.parent):  # noqa: PTH208 (a sweep's folder is large, and this is quick)
        if name.startswith(prefix):
            (path.parent / name).unlink(missing_ok=True)
    partial = path.with_name(f"{prefix}{os.getpid()}{path.suffix}")
    try:
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def stamp(path: PathLike) -> tuple[tuple[int, int], ...]:
    """A cache key that changes whenever the file, or any file in the folder, is rewritten."""
    files = [Path(path), *sorted(Path(path).glob("**/*"))]
    return tuple((file.stat().st_mtime_ns, file.stat().st_size) for file in files if file.is_file())


def unused(path: Path) -> Path:
    """`path`, or if that exists, the first of name-2, name-3, … that does not."""
    numbered = (path.with_stem(f"{path.stem}-{n}") for n in count(2))
    return next(candidate for candidate in chain([path], numbered) if not candidate.exists())

"""Writing files so that a kill never leaves half of one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, count
from pathlib import Path

PathLike = str | os.PathLike[str]


@contextmanager
def atomic(path: PathLike) -> Iterator[Path]:
    """Yield a hidden path beside `path`, which replaces it once the block succeeds."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{os.getpid()}.partial{path.suffix}")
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

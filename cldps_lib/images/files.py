"""Writing a file so that nothing is lost: whole or not at all, and by one run at a time."""

import hashlib
import os
import stat
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from itertools import chain, count
from pathlib import Path

from filelock import FileLock, Timeout

from cldps_lib.errors import FileError

PathLike = str | os.PathLike[str]
OWN = ".cldps"  # how the names of locks, partial files and ledgers begin
PRIVATE, SHARED = 0o600, 0o666  # permissions, before the umask


def sha(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def file_sha(path: PathLike) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def permissions(source: Path | None) -> int:
    """The most that a result may allow: what its source does."""
    return source.stat().st_mode & SHARED | PRIVATE if source else SHARED


def _beside(path: Path, ending: str) -> Path:
    return path.with_name(f"{OWN}-{sha(os.fsencode(path.name))}.{ending}")


@contextmanager
def locked(path: PathLike) -> Iterator[None]:
    """Keep other runs from writing to `path`. This thread may lock it again."""
    marker = _beside(Path(os.path.realpath(path)), "lock")
    lock = FileLock(marker, timeout=0, is_singleton=True)
    try:
        marker.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout as error:
        raise FileError(f"Another run is writing {path}. Wait, or choose another name.") from error
    except OSError as error:
        raise FileError(f"{path} cannot be written ({error.strerror}).") from error
    try:
        yield
    finally:
        if lock.lock_counter == 1:
            with suppress(OSError):  # Windows keeps an open file
                marker.unlink()
        lock.release()


def check_destination(
    path: PathLike, suffixes: Collection[str], overwrite: bool, source: Path | None = None
) -> None:
    """No result replaces the `source` that it was made from, even when asked to overwrite."""
    path = Path(path)
    if suffixes and path.suffix.lower() not in suffixes:
        raise FileError(f"{path} must end in one of {', '.join(suffixes)}.")
    if source and source.exists() and path.exists() and path.samefile(source):
        raise FileError(f"{path} is an input. Write the result somewhere else.")
    if path.exists() and not path.is_file():
        raise FileError(f"{path} is a folder or a device. Choose another name.")
    if os.path.lexists(path) and not overwrite:
        raise FileError(f"{path} exists already. Choose another name, or ask to overwrite it.")


def _inherit(partial: Path, old: os.stat_result, mode: int) -> None:
    """Give a new file the owner and permissions of the one that it replaces."""
    mode &= stat.S_IMODE(old.st_mode)
    if hasattr(os, "chown"):
        with suppress(PermissionError):
            os.chown(partial, old.st_uid if os.geteuid() == 0 else -1, old.st_gid)
    partial.chmod(mode if partial.stat().st_gid == old.st_gid else mode & PRIVATE)


def write(path: PathLike, data: bytes, overwrite: bool = True, mode: int = SHARED) -> None:
    """Put `data` at `path`, or fail and leave what was there.

    A link is written through. A replaced file keeps its permissions, up to `mode`.
    """
    real = Path(os.path.realpath(path))
    partial = _beside(real, "partial")
    with locked(path):
        try:
            check_destination(path, (), overwrite)
            old = real.stat() if real.exists() else None
            partial.unlink(missing_ok=True)  # a killed attempt's
            partial.touch(PRIVATE if old else mode, exist_ok=False)
            with partial.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            if old:
                _inherit(partial, old, mode)
            partial.replace(real)
        except OSError as error:
            raise FileError(f"{path} cannot be written ({error.strerror}).") from error
        finally:
            partial.unlink(missing_ok=True)


class Ledger:
    """What cldps has written into a folder: a line for each file's hash, and what made it."""

    def __init__(self, folder: PathLike) -> None:
        self.path = Path(folder) / OWN
        lines = self.path.read_text(errors="replace").splitlines() if self.path.is_file() else []
        self.entries = {tuple(line.split()) for line in lines if line.strip()}
        self.contents = {entry[0] for entry in self.entries}

    def has(self, path: Path, origin: str | None = None) -> bool:
        """Whether a file is as cldps wrote it, from this `origin` if one is given."""
        if not (self.entries and path.is_file() and os.access(path, os.R_OK)):
            return False
        content = file_sha(path)
        return (content, origin) in self.entries if origin else content in self.contents

    def write(self, path: Path, data: bytes, origin: str, overwrite: bool, mode: int) -> None:
        """The entry goes first, so a kill cannot leave a result that looks like a stranger's."""
        entry = (sha(data), origin)
        if entry not in self.entries:
            with self.path.open("a") as file:
                file.write("\n" + " ".join(entry))
            self.entries.add(entry)
            self.contents.add(entry[0])
        write(path, data, overwrite, mode)

    def claim(self, path: Path) -> None:
        """Refuse to replace a file that someone else has written or edited."""
        if os.path.lexists(path) and not self.has(path):
            raise FileError(f"{path} is not as this run left it. Move it, or use another folder.")

    def update(self, path: Path, data: bytes) -> None:
        """Replace a report, unless that would lose someone's work."""
        self.claim(path)
        self.write(path, data, "report", True, SHARED)


def stamp(path: PathLike) -> tuple[tuple[int, ...], ...]:
    """A cache key that changes whenever the file, or any file in the folder, is rewritten."""
    found = (
        file.stat() for file in (Path(path), *sorted(Path(path).glob("**/*"))) if file.is_file()
    )
    return tuple((one.st_ino, one.st_ctime_ns, one.st_mtime_ns, one.st_size) for one in found)


def unused(path: Path) -> Path:
    """`path`, or if that exists, the first of name-2, name-3, … that does not."""
    numbered = (path.with_stem(f"{path.stem}-{n}") for n in count(2))
    return next(candidate for candidate in chain([path], numbered) if not candidate.exists())


def as_text(name: PathLike) -> str:
    """A file's name for a table or a figure: bytes that are not UTF-8 become escapes."""
    return os.fsencode(name).decode(errors="backslashreplace")

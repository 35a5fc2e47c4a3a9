"""Folders of inputs: finding them, and running a command over them past any that fail."""

import os
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from tqdm import tqdm

from cldps_lib.errors import DivergenceError, FileError, InputError
from cldps_lib.images.files import (
    OWN,
    Ledger,
    PathLike,
    as_text,
    check_destination,
    file_sha,
    locked,
    permissions,
    sha,
    write,
)

RAW = "is a camera's RAW file. Develop it into a TIFF or JPEG first."
RAW_SUFFIXES = (".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".pef", ".raf", ".rw2", ".srw")

Work = Callable[[Path, Path], tuple[bytes, str]]
"""(input, output) to the output's bytes, and a note for the user."""


def tell(message: str) -> None:
    tqdm.write(as_text(message), sys.stderr)


class Failures(list[str]):
    """What went wrong with single items of a run that goes on."""

    @contextmanager
    def attempt(self, name: object) -> Iterator[None]:
        try:
            yield
        except FileError as error:
            self.append(str(error))
        except (DivergenceError, MemoryError, OSError, RuntimeError) as error:  # torch's, too
            self.append(f"{name}: {str(error) or 'there is not enough memory.'}")

    def list_as_skipped(self) -> None:
        for message in self:
            tell(f"Skipped: {message}")

    def raise_any(self) -> None:
        if self:
            raise InputError("\n".join(self))


def _reason_to_skip(path: Path, suffixes: Collection[str], ledgers: list[Ledger]) -> str:
    if path.name.startswith("."):
        return "it is hidden"
    if not path.is_dir():
        if path.suffix.lower() not in suffixes:
            raw = path.suffix.lower() in RAW_SUFFIXES
            return f"it {RAW.removesuffix('.')}" if raw else "it is another kind of file"
        return "it is an earlier result" * any(ledger.has(path) for ledger in ledgers)
    if path.is_symlink():
        return "it is a link to a folder"
    if not os.access(path, os.R_OK | os.X_OK):
        return "it may not be read"
    return "it holds a sweep's results" * all((path / n).is_dir() for n in ("rows", "pictures"))


def _walk(folder: Path, suffixes: Collection[str], ledgers: list[Ledger]) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.name.startswith(OWN):
            continue
        if reason := _reason_to_skip(path, suffixes, ledgers):
            tell(f"Skipped {path}: {reason}.")
        elif path.is_dir():
            yield from _walk(path, suffixes, [*ledgers, Ledger(path)])
        else:
            yield path


def find_files(folder: PathLike, suffixes: Collection[str], what: str) -> list[Path]:
    """Every such file in a folder and its subfolders, sorted. All that is left out is named."""
    if not Path(folder).is_dir():
        raise InputError(f"There is no folder at {folder}. Check the path.")
    if not (paths := list(_walk(Path(folder), suffixes, []))):
        raise InputError(f"{folder} holds no {what} ({', '.join(suffixes)}).")
    return paths


def _outputs(source: Path, output: Path, suffixes: Collection[str]) -> dict[Path, Path]:
    """Each input's output, at the same relative path. None is an input, and no two collide."""
    paths = find_files(source, suffixes, "files to work on")
    jobs = {path: output / path.relative_to(source) for path in paths}
    inputs, places = {os.path.realpath(path) for path in paths}, set()
    for target in jobs.values():
        if (place := os.path.realpath(target)) in inputs:
            raise InputError(f"{target} is an input. Write the results somewhere else.")
        if place in places:
            raise InputError(f"Two results would go to {place}. Write them somewhere else.")
        places.add(place)
    return jobs


def _make_like(folder: Path, source: Path, depth: int = 0) -> None:
    """Make a folder, and `depth` of its parents, no more open than the source's are."""
    if depth:
        _make_like(folder.parent, source.parent, depth - 1)
    folder.mkdir(source.stat().st_mode & 0o777 | 0o700, parents=True, exist_ok=True)


def _run_folder(
    work: Work, settings: str, source: Path, output: Path, suffixes: Collection[str], again: bool
) -> None:
    jobs, failures, made = _outputs(source, output, suffixes), Failures(), 0
    _make_like(output, source)
    with locked(output / OWN):
        ledger = Ledger(output)
        for path, target in tqdm(jobs.items(), unit="file"):
            with failures.attempt(path):
                origin = sha(f"{settings} {file_sha(path) if path.is_file() else ''}".encode())
                if ledger.has(target, origin):
                    continue
                if target.is_file() and not again:
                    raise FileError(
                        f"{target} exists, and was not made from this input with these settings. "
                        "Move it, or pass --overwrite."
                    )
                check_destination(target, suffixes, again, path)
                data, note = work(path, target)
                _make_like(target.parent, path.parent, len(path.relative_to(source).parts) - 1)
                ledger.write(target, data, origin, again, permissions(path))
                made += 1
                if note:
                    tqdm.write(as_text(f"{path}: {note}"))
    kept = len(jobs) - made - len(failures)
    print(as_text(f"Restored {made} into {output}; {kept} were up to date."))
    failures.raise_any()


def run(
    work: Work, settings: str, source: Path, output: Path, suffixes: Collection[str], again: bool
) -> None:
    """Do `work` on a file, or on each file of a folder. Failures are raised last.

    `settings` identifies the work, so a folder's results are kept only if it made them from the
    same inputs. Any other file is replaced only if `again`.
    """
    if not source.exists():
        raise InputError(f"There is no file or folder at {source}. Check the path.")
    if source.is_dir():
        if output.is_file():
            raise InputError(f"{output} is a file, but a folder's results need a folder.")
        return _run_folder(work, settings, source, output, suffixes, again)
    target, failures = output / source.name if output.is_dir() else output, Failures()
    check_destination(target, suffixes, again, source)
    with locked(target), failures.attempt(source):
        data, note = work(source, target)
        write(target, data, again, permissions(source))
        if note:
            print(as_text(f"{source}: {note}"))
    failures.raise_any()

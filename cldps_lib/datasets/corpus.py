"""The files that a network learns from."""

import os
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path

from cldps_lib.errors import InputError
from cldps_lib.images.files import PathLike, file_sha, sha
from cldps_lib.images.folders import Failures, find_files
from cldps_lib.images.progress import progress_bar

Source = PathLike | Sequence[Path]

HOLD_OUT_EVERY = 15  # of a folder's files, one in so many is kept back for tuning
READERS = 4  # threads; each holds one whole file in memory


class Corpus[T]:
    """The training share of a folder, or the given files, less any that cannot be read."""

    def __init__(
        self, source: Source, suffixes: Collection[str], what: str, decode: Callable[[Path], T]
    ) -> None:
        if isinstance(source, str | os.PathLike):
            found = find_files(source, suffixes, what)
            source = [path for i, path in enumerate(found, 1) if i % HOLD_OUT_EVERY]
        self.decode, failures = lru_cache(maxsize=512)(decode), Failures()

        def content(path: Path) -> str | None:
            with failures.attempt(path):
                self.decode(path)
                return file_sha(path)
            return None

        with ThreadPoolExecutor(READERS) as pool:
            hashes = list(progress_bar(pool.map(content, source), "Checking", len(source)))
        failures.list_as_skipped()
        self.paths: list[Path] = [
            path for path, readable in zip(source, hashes, strict=True) if readable
        ]
        if not self.paths:
            raise InputError(f"Training needs {what}, and none can be read.")
        listing = repr([(path.name, path.stat().st_size) for path in self.paths])
        self.settings = {  # what tells this data from any other
            "data": f"{len(self.paths)} {what}, {sha(listing.encode())[:12]}",
            "data_contents": sha(" ".join(filter(None, hashes)).encode()),
        }

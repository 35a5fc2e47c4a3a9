"""Progress bars with the time left, on a terminal or in a notebook."""

import sys
import threading
from typing import Any

from tqdm import tqdm


class _Cell:
    """A line of a notebook's output, rewritten in place. Text on stderr would stay, in red."""

    encoding, handle = "utf-8", None

    def write(self, text: str) -> None:
        from IPython.display import display

        line = {"text/plain": text.strip()} if text.strip() else {}
        if self.handle:
            self.handle.update(line, raw=True)
        elif line:
            self.handle = display(line, raw=True, display_id=True)

    def flush(self) -> None:
        pass


class _Bar(tqdm):
    # tqdm's own lock starts a helper process, for which a closing kernel waits some seconds.
    _lock = threading.RLock()


def progress_bar(*items: Any, **options: Any) -> tqdm:
    """tqdm's, with its options. It shows after a second, and goes away at its end."""
    cell = (
        {"file": _Cell(), "position": 0, "mininterval": 0.5} if "ipykernel" in sys.modules else {}
    )
    return _Bar(*items, **{"leave": False, "delay": 1} | cell | options)

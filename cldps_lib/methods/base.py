"""What every method takes and gives."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from cldps_lib.diffusion import Callback, Denoiser, watched
from cldps_lib.errors import InputError
from cldps_lib.estimation.noise import estimate_noise
from cldps_lib.images.progress import progress_bar
from cldps_lib.operators import Operator


@dataclass(frozen=True)
class Problem:
    """Blurred pictures y (B, 3, H, W), with all that a method may know about them."""

    y: Tensor
    prior: Denoiser
    seeds: Sequence[int]  # one a picture
    blur: str = "auto"  # a family's name, never its parameters
    callback: Callback | None = None
    progress: bool = False
    marked: bool = False  # whether the user has marked all of y as meant to be sharp
    operator: Operator | None = None  # only if the user knows it, and so not in a blind sweep
    noise: float | None = None  # the std of y's, likewise

    def known(self, method: str) -> Operator:
        if self.operator is None:
            raise InputError(f"{method} is not a blind method. Give it the operator.")
        return self.operator

    def noise_of(self, y: Tensor) -> float:
        """That of one picture y (1, 3, H, W): as given, or else estimated."""
        if self.noise is not None:
            return self.noise
        filled = self.operator.first_guess(y) if self.operator else y  # holes would pass for noise
        return estimate_noise((filled if filled.shape == y.shape else y)[0])

    @contextmanager
    def watching(self, denoise: Denoiser, calls: int, frame: Any = ...) -> Iterator[Denoiser]:
        """The same denoiser, which also feeds the callback and a progress bar of `calls` steps.

        `frame` indexes the picture, where the denoiser works on a larger canvas.
        """
        shown = watched(denoise, self.callback, lambda x: x[frame])
        with progress_bar(total=calls, disable=not self.progress) as bar:
            yield watched(shown, lambda *_: bar.update())


@dataclass(frozen=True, eq=False)
class Finding:
    """What a method has found out about one picture, beyond its blur."""

    family: str | None = None
    noise: float | None = None  # its std
    note: str = ""  # why the result is gentler than it might be, if it is
    samples: Tensor | None = None  # (N, 3, H, W), from the posterior


@dataclass(frozen=True)
class Solution:
    """Restored pictures (B, 3, H, W), and each one's blur if the method estimates it."""

    x: Tensor
    operators: Sequence[Operator] | None = None
    findings: Sequence[Finding] | None = None


Method = Callable[[Problem], Solution | Tensor]
"""The library's methods are frozen dataclasses, whose fields are their settings.

One that needs the operator has the attribute `informed = True`, and sweeps then tell it.
"""

"""What every method takes and gives."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from torch import Tensor
from tqdm import tqdm

from cldps_lib.diffusion import Denoiser
from cldps_lib.operators import Operator


@dataclass(frozen=True)
class Problem:
    """Blurred pictures y (B, 3, H, W), with all that a blind method may know about them."""

    y: Tensor
    prior: Denoiser
    seeds: Sequence[int]  # one a picture
    blur: str = "auto"  # a family's name, never its parameters
    callback: Callable[[Tensor, Tensor, float], None] | None = None  # (state, estimate, σ)
    progress: bool = False
    marked: bool = False  # whether the user has marked all of y as meant to be sharp

    @contextmanager
    def watching(self, denoise: Denoiser, calls: int) -> Iterator[Denoiser]:
        """The same denoiser, which also feeds the callback and a progress bar of `calls` steps."""

        def watched(x: Tensor, sigma: float) -> Tensor:
            estimate = denoise(x, sigma)
            if self.callback is not None:
                self.callback(x, estimate, sigma)
            bar.update()
            return estimate

        with tqdm(total=calls, disable=not self.progress, leave=False, delay=1) as bar:
            yield watched


@dataclass(frozen=True, eq=False)
class Finding:
    """What a method has found out about one picture, beyond its blur."""

    family: str
    noise: float  # its std
    note: str = ""  # why the result is gentler than it might be, if it is
    samples: Tensor | None = None  # (N, 3, H, W), from the posterior


@dataclass(frozen=True)
class Solution:
    """Restored pictures (B, 3, H, W), and each one's blur if the method estimates it."""

    x: Tensor
    operators: Sequence[Operator] | None = None
    findings: Sequence[Finding] | None = None


Method = Callable[[Problem], Solution]
"""The library's methods are frozen dataclasses, whose fields are their settings."""

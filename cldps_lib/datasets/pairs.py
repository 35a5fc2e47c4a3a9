"""Synthetic training pairs: a sharp crop x and its measurement y under a random blur."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cldps_lib.datasets.corpus import window
from cldps_lib.datasets.photos import Photos
from cldps_lib.errors import check_choice
from cldps_lib.nn import dihedral, recolour
from cldps_lib.operators import FAMILIES, PAPER_FAMILIES, PROTOCOLS
from cldps_lib.operators.protocols import Range

Mix = Mapping[tuple[str, str], float]
"""The share of pairs from each (protocol, family)."""

UNIVERSAL: Mix = {
    ("wide", "motion"): 0.38,
    ("wide", "rotation"): 0.26,
    ("wide", "zoom"): 0.10,
    ("wide", "gaussian"): 0.06,
    ("wide", "none"): 0.04,
    ("camera", "none"): 0.04,
    ("camera", "motion"): 0.07,
    ("camera", "defocus"): 0.03,
    ("camera", "rotation"): 0.01,
    ("camera", "zoom"): 0.01,
}


def mix_for(family: str = "auto", protocol: str = "wide") -> Mix:
    """A specialist's mix, or for "auto" the universal one (the paper's is an even mix of four)."""
    check_choice("blur family", family, ("auto", *FAMILIES))
    check_choice("protocol", protocol, PROTOCOLS)
    if family != "auto":
        return {(protocol, family): 1}
    return UNIVERSAL if protocol == "wide" else {(protocol, name): 1 for name in PAPER_FAMILIES}


@dataclass
class Pairs:
    """An endless, numbered stream of pairs of `size` px.

    Pair n depends on n and `seed` alone, so a resumed run sees the same data.
    """

    photos: Photos
    mix: Mix
    size: int = 256
    reuse: int = 3
    seed: int = 0
    shrink: Range = (0.8, 2.0)
    WINDOW = 256

    def __post_init__(self) -> None:
        self.pair = lru_cache(maxsize=2 * self.WINDOW)(self._make)

    def describe(self) -> dict[str, Any]:
        return {
            **self.photos.settings,
            "mix": [[protocol, family, share] for (protocol, family), share in self.mix.items()],
            "ranges": {protocol: asdict(PROTOCOLS[protocol]) for protocol, _ in self.mix},
            "size": self.size,
            "shrink": self.shrink,
            "reuse": self.reuse,
            "data_seed": self.seed,
        }

    def _make(self, number: int) -> Tensor:
        rng = np.random.default_rng([self.seed, number])
        shares = np.array(list(self.mix.values()))
        protocol, family = list(self.mix)[rng.choice(len(shares), p=shares / shares.sum())]
        x = self.photos.crop(self.size, rng, self.shrink)[None]
        x = recolour(x, rng) if rng.random() < 0.7 else x  # the rest keep their highlights
        y = PROTOCOLS[protocol].draw(family, rng, self.size).measure(x, rng)
        return torch.cat([x, y]).half()

    def batch(self, step: int, count: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """x and y, each (count, 3, size, size), from `count` different pairs."""
        numbers = window(step, count, self.reuse, self.WINDOW, rng)
        pairs = torch.stack([dihedral(self.pair(n), rng.integers(8)) for n in numbers], 1)
        return pairs[0].float(), pairs[1].float()

"""Synthetic training pairs: a sharp crop x and its measurement y under a random blur."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cldps_lib.datasets.photos import Photos
from cldps_lib.datasets.stream import Stream
from cldps_lib.errors import check_choice
from cldps_lib.nn import dihedral, full_precision, recolour, resize
from cldps_lib.operators import FAMILIES, PAPER_FAMILIES, PROTOCOLS, Capture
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
    """Pairs of `size` px, each of which serves `reuse` times."""

    photos: Photos
    mix: Mix
    size: int = 256
    reuse: int = 3
    seed: int = 0
    shrink: Range = (0.8, 2.0)
    samples: Photos | None = None  # a prior's own, which stand in for a share of the photos
    WINDOW, SAMPLED = 256, 0.2

    def describe(self) -> dict[str, Any]:
        return {
            **self.photos.settings,
            "mix": [[protocol, family, share] for (protocol, family), share in self.mix.items()],
            "ranges": {protocol: asdict(PROTOCOLS[protocol]) for protocol, _ in self.mix},
            "size": self.size,
            "shrink": self.shrink,
            "enlargement": self.enlargement(),
            "reuse": self.reuse,
            "data_seed": self.seed,
            "samples": self.samples and self.samples.settings["data_contents"],
        }

    def plan(self, rng: np.random.Generator) -> tuple[Tensor, Capture, np.random.Generator]:
        """A crop, and how it is to be measured."""
        shares = np.array(list(self.mix.values()))
        protocol, family = list(self.mix)[rng.choice(len(shares), p=shares / shares.sum())]
        source = self.samples if self.samples and rng.random() < self.SAMPLED else self.photos
        x = source.crop(self.size, rng, self.shrink)[None]
        x = recolour(x, rng) if rng.random() < 0.7 else x  # the rest keep their highlights
        return x, PROTOCOLS[protocol].draw(family, rng, self.size), rng

    def stream(self, batch: int, device: Callable[[], torch.device]) -> Stream:
        """Its examples are (2, 3, size, size). They are blurred on the device, and kept there."""

        def measured(plan: tuple[Tensor, Capture, np.random.Generator]) -> Tensor:
            x, capture = plan[0].to(device(), non_blocking=True), plan[1]
            with full_precision(x.device):
                return torch.cat([x, resize(capture.measure(x, plan[2]), x.shape[2:])]).half()

        return Stream(self.plan, self.seed, batch, self.reuse, self.WINDOW, measured)

    def enlargement(self) -> int | None:
        """How many times smaller the measurements are, if they are. Pairs hold them enlarged."""
        rng, x = np.random.default_rng(0), torch.zeros(1, 3, self.size, self.size)
        draws = (PROTOCOLS[protocol].draw(name, rng, self.size) for protocol, name in self.mix)
        factor = max(round(self.size / capture.operator(x).shape[2]) for capture in draws)
        return factor if factor > 1 else None


def turned(drawn: Sequence[tuple[Tensor, np.random.Generator]]) -> tuple[Tensor, ...]:
    """A stream's examples (parts, C, H, W), each after a dihedral transform, as a batch a part."""
    examples = [dihedral(example, rng.integers(8)).float() for example, rng in drawn]
    return torch.stack(examples, 1).unbind()

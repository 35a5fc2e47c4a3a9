"""Examples that are simulated a batch at a time, on the device that learns from them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from cldps_lib.nn import full_precision, own, resize, seeded


@dataclass(frozen=True)
class Draws:
    """Random values, (B, 1, 1, 1) unless a shape is given, for this process's share of a batch."""

    rng: np.random.Generator  # for what the whole batch shares
    batch: int
    device: torch.device
    alike: bool = False  # whether all get one value of each `uniform` draw

    def shared(self) -> Draws:
        return replace(self, alike=True)

    def uniform(self, low: float = 0, high: float = 1) -> Tensor:
        values = torch.rand(1 if self.alike else self.batch, 1, 1, 1, device=self.device)
        return low + (high - low) * own(values.expand(self.batch, 1, 1, 1))

    def log_uniform(self, low: float, high: float) -> Tensor:
        return low * (high / low) ** self.uniform()

    def chance(self, share: float) -> Tensor:
        return self.uniform() < share

    def normal(self, *shape: int) -> Tensor:
        return own(torch.randn(self.batch, *(shape or (1, 1, 1)), device=self.device))

    def smooth(self, channels: int, size: int, knots: int) -> Tensor:
        """Fields (B, channels, size, size) of about unit variance, with so many bumps a side."""
        return resize(self.normal(channels, knots, knots), (size, size))


@dataclass(eq=False)
class Lots:
    """`make(number, draws)` gives the parts of a lot of `size` examples. The latest `depth` stay.

    A lot depends on the seed and its number alone, so a resumed run makes the same ones again.
    """

    make: Callable[[int, Draws], Sequence[Tensor]]
    seed: int
    size: int  # of all processes together
    depth: int
    _parts: list[Tensor] = field(default_factory=list)
    _next: int = 0

    def up_to(self, newest: int, device: torch.device) -> list[Tensor]:
        """The parts (depth, examples, …), with each lot at its number modulo `depth`."""
        for number in range(max(self._next, newest - self.depth + 1), newest + 1):
            rng = np.random.default_rng([self.seed, number])
            with seeded(int(rng.integers(2**63)), device), full_precision(device), torch.no_grad():
                lot = self.make(number, Draws(rng, self.size, device))
            self._parts = self._parts or [z.new_zeros(self.depth, *z.shape) for z in lot]
            for kept, part in zip(self._parts, lot, strict=True):
                kept[number % self.depth] = part
            self._next = number + 1
        return self._parts

    def mixed(self, newest: int, draws: Draws) -> list[Tensor]:
        """A batch whose examples each come from any lot that is kept."""
        parts = self.up_to(newest, draws.device)
        lots = (draws.uniform().flatten() * min(newest + 1, self.depth)).long()
        places = own(torch.arange(draws.batch, device=draws.device)) * self.size // draws.batch
        return [part[lots, places % part.shape[1]] for part in parts]

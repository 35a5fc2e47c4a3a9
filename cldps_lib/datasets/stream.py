"""An endless, numbered stream of training examples, shared out among processes.

Each place in the batch has examples of its own, which depend on the seed and their number alone. So
a step's batch is the same after resuming, and with any number of processes or workers.
"""

import math
import pickle
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from cldps_lib.nn import full_precision, own

Rng = np.random.Generator
Number = tuple[int, int]  # (how many came before it, its place in the batch)


@dataclass(eq=False)
class Stream(Dataset[Any]):
    """`make(rng)` draws an example on the CPU, perhaps in a worker, and `finish` does the rest.

    Making one costs about as much as learning from it, so each serves `reuse` times on average,
    while it is among the latest `window`.
    """

    make: Callable[[Rng], Any]
    seed: int
    batch: int  # of all processes together
    reuse: int = 1
    window: int = 1
    finish: Callable[[Any], Any] = lambda example: example
    workers: int = 0
    _kept: dict[Number, Any] = field(default_factory=dict)
    _ahead: Iterator[tuple[Number, Any]] | None = None

    def __getitem__(self, number: Number) -> tuple[Number, Any]:
        with full_precision(torch.device("cpu")):
            return number, self.make(np.random.default_rng([self.seed, *number]))

    def _load_from(self, first: int) -> Iterator[tuple[Number, Any]]:
        places = own(range(self.batch))
        numbers = ((n, place) for n in count(first) for place in places)
        # Pickled, since each tensor in shared memory would hold a file open while it is kept.
        options: dict[str, Any] = {"multiprocessing_context": "fork", "collate_fn": pickle.dumps}
        options["generator"] = torch.Generator()  # or starting would use up one of the step's draws
        ahead = max(2 * len(places) // self.workers, 2)
        options |= {"num_workers": self.workers, "prefetch_factor": ahead}
        return map(pickle.loads, DataLoader(self, None, sampler=numbers, **options))

    def _example(self, number: Number, oldest: int) -> Any:
        if self.workers and self._ahead is None and sys.platform == "linux":  # where fork is safe
            self._ahead = self._load_from(oldest)
        while number not in self._kept:
            made, example = self[number] if self._ahead is None else next(self._ahead)
            self._kept[made] = self.finish(example)
        return self._kept[number]

    def draw(self, step: int, rng: Rng) -> list[tuple[Any, Rng]]:
        """This process's examples for a step, each with a generator for whatever else is random."""
        depth = math.ceil(self.window / self.batch)
        oldest = max(step // self.reuse - depth + 1, 0)
        self._kept = {number: kept for number, kept in self._kept.items() if number[0] >= oldest}
        drawn = []
        for place, generator in own(list(enumerate(rng.spawn(self.batch)))):
            newest = (step + place * self.reuse // self.batch) // self.reuse  # they take turns
            number = int(generator.integers(max(newest - depth + 1, 0), newest + 1))
            drawn.append((self._example((number, place), oldest), generator))
        return drawn

    def close(self) -> None:
        """End the workers."""
        self._kept, self._ahead = {}, None

"""Fair trials of the paper's design: equal budgets, several seeds, and η tuned on other pictures.

At `cpu` scale they run on the scale model: the paper's experiment at 32 px, with a published prior
and its own samples as pictures.
"""

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from cldps_lib.datasets.corpus import Source
from cldps_lib.datasets.drawn import CIFAR, drawn_pictures
from cldps_lib.datasets.photos import Photos
from cldps_lib.datasets.samples import training_pictures
from cldps_lib.diffusion import PriorLike
from cldps_lib.evaluation import Case, load_pictures, paired, simulate, sweep
from cldps_lib.images.files import PathLike
from cldps_lib.images.pictures import open_picture, to_tensor
from cldps_lib.methods import Method, configure
from cldps_lib.workbook.book import Workbook

Variant = Callable[[int], str | Method]
"""Gives the method for each training seed."""

DRAWN, FOR_TRAINING, FOR_TUNING = 400, 300, 40  # of the prior's samples; the rest are for tests
BATCH = 16


class Trials:
    """Each training seed is tested on `count` pictures of its own."""

    def __init__(
        self, book: Workbook, pictures: PathLike = "", tests: PathLike = "", prior: PriorLike = None
    ) -> None:
        self.book, self._pictures, self._tests = copy.copy(book), pictures, tests
        self.book.runs = self.runs = book.runs.with_name("trials")  # all notebooks share these
        self.prior = prior or book.pick(None, CIFAR, None)
        self.size, self.protocol = book.pick((32, "small"), (32, "small"), (256, "benchmark"))
        self.seeds, self.count = range(book.budget(1, 3, 3)), book.budget(2, 16, 100)
        self.steps, self.sampling_steps = book.budget(1, 800, 78_000), book.budget(2, 25, 1000)
        self.strengths: list[float] = book.budget([9], [200, 400, 800], [0.1, 1, 10, 100, 1000])
        self.backbones = ("resnet18", "resnet50") if book.scale == "paper" else ("mlp", "deep mlp")
        self.data = {"size": self.size, "protocol": book.pick("small wide", "small wide", "wide")}
        self.settings: dict[str, Any] = self.data | {
            "patch": self.size // 4,
            "backbone": self.backbones[0],
            "batch": book.budget(4, 256, 256),
            "queue": book.pick(64, 4096, 65536),
        }

    def __str__(self) -> str:
        settings = ", ".join(f"{name} {value}" for name, value in self.settings.items())
        return (
            f"{len(self.seeds)} seeds of {self.steps} training steps ({settings}), each tested on "
            f"{self.count} pictures with {self.sampling_steps} sampling steps."
        )

    @cached_property
    def _drawn(self) -> list[Path]:
        count = self.book.pick(0, DRAWN, 0)
        return drawn_pictures(self.prior, self.runs / Path(str(self.prior)).name, count, self.size)

    @property
    def pictures(self) -> Source:
        """To train on."""
        return self._pictures or self._drawn[:FOR_TRAINING] or training_pictures()

    @cached_property
    def _test_pictures(self) -> dict[str, Tensor]:
        if self._tests or not self._drawn:
            return load_pictures(self._tests, self.count * len(self.seeds), self.size)
        paths = self._drawn[FOR_TRAINING + FOR_TUNING :][: self.count * len(self.seeds)]
        return {path.name: to_tensor(open_picture(path).pixels) for path in paths}

    def cases(
        self, family: str = "rotation", seed: int = 0, noise: float | None = None
    ) -> list[Case]:
        own = dict(list(self._test_pictures.items())[seed :: len(self.seeds)])
        return simulate(own, [family], self.protocol, noise=noise)

    def all_cases(self, family: str = "rotation") -> list[Case]:
        return [case for seed in self.seeds for case in self.cases(family, seed)]

    def tuned(
        self, method: Method, values: Sequence[float] = (), family: str = "rotation"
    ) -> Method:
        """The method with whichever step size has the best PSNR, on pictures that no test uses."""
        source = self._pictures or self._drawn[FOR_TRAINING:][:FOR_TUNING] or training_pictures()
        photos, rng, whole = Photos(source), np.random.default_rng(0), (self.size, self.size)
        count = self.book.budget(1, 8, 8)
        crops = {str(i): photos.crop(self.size, rng, whole)[None] for i in range(count)}
        variants = {str(eta): configure(method, strength=eta) for eta in values or self.strengths}
        table = self.sweep(variants, simulate(crops, [family], self.protocol, dataset="tuning"))
        return variants[str(table.groupby("method")["psnr"].mean().idxmax())]

    def sweep(
        self, methods: Mapping[str, str | Method], cases: Sequence[Case], **options: Any
    ) -> pd.DataFrame:
        given: dict[str, Any] = {"prior": self.prior, "metrics": ["psnr"], "batch": BATCH} | options
        return sweep(methods, cases, self.runs, **given)

    def printed(self, seed: int = 0, **changes: Any) -> Method:
        """Algorithm 1, with an encoder trained under `changes` to the `paper` recipe."""
        path = self.book.train(
            "paper", self.pictures, self.steps, seed=seed, **self.settings | changes
        )
        return configure("cldps", "paper", encoder=path, steps=self.sampling_steps)

    def with_eta(self, variant: Callable[[int], Method], of: Method | None = None) -> Variant:
        """A variant with the η `of` another method, or else the one that suits its first seed."""
        eta = (of or self.tuned(variant(0))).strength  # type: ignore[attr-defined]
        return lambda seed: configure(variant(seed), strength=eta)

    def results(self, variants: Mapping[str, Variant], family: str = "rotation") -> pd.DataFrame:
        """Every variant's rows, with its training seed in the column `training`."""
        tables = []
        for seed in self.seeds:
            if cases := self.cases(family, seed):
                methods = {name: variant(seed) for name, variant in variants.items()}
                tables.append(self.sweep(methods, cases).assign(training=seed))
        return pd.concat(tables, ignore_index=True).drop(columns="settings")

    def changes(
        self, baseline: Variant, variants: Mapping[str, Variant], family: str = "rotation"
    ) -> pd.DataFrame:
        """Each variant's change in PSNR from the baseline, over all seeds."""
        return paired(self.results({"baseline": baseline, **variants}, family), "baseline").round(2)

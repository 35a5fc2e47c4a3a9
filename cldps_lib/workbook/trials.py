"""Fair trials: equal budgets for all variants, and settings chosen on other pictures."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cldps_lib.datasets.photos import Photos
from cldps_lib.datasets.samples import training_pictures
from cldps_lib.diffusion import PriorLike
from cldps_lib.evaluation import Case, simulate, sweep
from cldps_lib.images.files import PathLike
from cldps_lib.methods import Method, configure
from cldps_lib.workbook.book import Workbook


class Trials:
    """At `cpu` scale, pictures and patches are both half the paper's size: still 49 patches."""

    families = ("rotation", "zoom")

    def __init__(self, book: Workbook, pictures: PathLike = "", prior: PriorLike = None) -> None:
        self.book, self.pictures, self.prior = book, pictures, prior
        self.size, self.count = book.pick(32, 128, 256), book.pick(1, 4, 100)
        self.steps, self.sampling_steps = book.pick(1, 200, 78_000), book.pick(2, 12, 1000)
        self.strengths: list[float] = book.pick([10], [30, 100, 300], [0.1, 1, 10, 100, 1000])
        self.cases = tuning_cases(pictures, self.families[:1], book.pick(1, 2, 8), self.size)
        self.settings: dict[str, Any] = {
            "size": self.size,
            "patch": self.size // 4,
            "backbone": book.pick("small", "small", "resnet18"),
            "batch": book.pick(4, 32, 256),
            "queue": book.pick(64, 1024, 65536),
            "optimiser": book.pick("adamw", "adamw", "sgd"),
        }

    def __str__(self) -> str:
        settings = ", ".join(f"{name} {value}" for name, value in self.settings.items())
        return f"{self.steps} training steps ({settings}); {self.sampling_steps} sampling steps."

    def tuned(self, method: Method) -> Method:
        """The method with its best step size η on training pictures."""
        return tune(method, "strength", self.strengths, self.cases, self.book.runs, self.prior)

    def paper_method(self, steps: int | None = None, **changes: Any) -> Method:
        """Algorithm 1, with an encoder trained under `changes` to the `paper` recipe."""
        path = self.book.train(
            "paper", self.pictures, steps or self.steps, **self.settings | changes
        )
        return self.tuned(configure("cldps", "paper", encoder=path, steps=self.sampling_steps))


def tuning_cases(folder: PathLike, families: Sequence[str], count: int, size: int) -> list[Case]:
    """Cases cut from a training folder ("" for the bundled photos)."""
    photos, rng = Photos(training_pictures(folder)), np.random.default_rng(0)
    crops = {str(i): photos.crop(size, rng, shrink=(size, size))[None] for i in range(count)}
    return simulate(crops, families, dataset="tuning")


def tune(
    method: Method,
    setting: str,
    values: Sequence[Any],
    cases: Sequence[Case],
    folder: PathLike,
    prior: PriorLike = None,
) -> Method:
    """The method with whichever of a setting's values has the best mean PSNR on `cases`."""
    variants = {f"{setting}={value}": configure(method, **{setting: value}) for value in values}
    table = sweep(variants, cases, folder, prior=prior, metrics=["psnr"], batch=8)
    return variants[str(table.groupby("method")["psnr"].mean().idxmax())]

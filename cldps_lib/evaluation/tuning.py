"""Choosing a setting fairly: on pictures other than the ones that are reported."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cldps_lib.diffusion.loading import PriorLike
from cldps_lib.evaluation.cases import Case, simulate
from cldps_lib.evaluation.sweep import sweep
from cldps_lib.images.files import PathLike
from cldps_lib.methods import Method, configure
from cldps_lib.photos import Photos
from cldps_lib.samples import training_pictures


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

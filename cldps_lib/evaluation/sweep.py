"""Running methods over cases, resumably, and sharded under torchrun.

A sweep's folder holds a JSON row and a PNG for each result, named by a hash of all that the result
depends on, and `results.csv` with every row made there so far.
"""

import json
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, zip_longest
from pathlib import Path
from typing import Any

import pandas as pd
import torch
import torch.distributed as dist
from torch import Tensor
from tqdm import tqdm

from cldps_lib.devices import join_group, pick_device
from cldps_lib.diffusion.loading import PriorLike, load_prior
from cldps_lib.diffusion.prior import Denoiser
from cldps_lib.errors import InputError, check_choice
from cldps_lib.evaluation.cases import Case
from cldps_lib.evaluation.identity import digest, library_version
from cldps_lib.evaluation.metrics import (
    METRICS,
    OFFLINE,
    distribution_distances,
    inception_features,
)
from cldps_lib.evaluation.tables import write_table
from cldps_lib.images.files import PathLike, atomic
from cldps_lib.images.pictures import Picture, open_picture, save_picture, to_pixels, to_tensor
from cldps_lib.methods import Method, Problem, configure, solve
from cldps_lib.operators.base import Operator

Row = dict[str, Any]
BLOBS = {"gaussian", "defocus"}  # one family, to a detector


@dataclass(frozen=True)
class Informed:
    """A ceiling, not a blind method: `build(operator)` is told each case's true blur."""

    build: Callable[[Operator], Method]


@dataclass(frozen=True)
class _Job:
    label: str
    method: Method | Informed
    settings: str
    case: Case
    key: str


def restored_picture(folder: PathLike, key: str) -> Tensor:
    """The result behind a row, in 8 bits."""
    return to_tensor(open_picture(Path(folder) / "pictures" / f"{key}.png").pixels)


def _batches(jobs: Sequence[_Job], size: int) -> Iterator[list[_Job]]:
    if size > 1:  # otherwise go picture by picture, so that LPIPS reads each truth once
        jobs = sorted(jobs, key=lambda job: job.label)
    for _, group in groupby(jobs, lambda job: (job.label, job.case.y.shape)):
        alike = list(group)
        step = 1 if isinstance(alike[0].method, Informed) else size
        yield from (alike[i : i + step] for i in range(0, len(alike), step))


def _run(
    jobs: list[_Job], prior: Denoiser, device: torch.device, metrics: Sequence[str], folder: Path
) -> None:
    method, cases = jobs[0].method, [job.case for job in jobs]
    if isinstance(method, Informed):
        method = method.build(cases[0].operator)
    problem = Problem(torch.cat([c.y for c in cases]).to(device), prior, [c.seed for c in cases])
    start = time.perf_counter()
    solution = solve(method, problem)  # its check for NaN waits for the GPU
    restored, seconds = solution.x, (time.perf_counter() - start) / len(jobs)
    if restored.shape != problem.y.shape:
        raise InputError(f"{jobs[0].label} returned {restored.shape}, not {problem.y.shape}.")
    for job, x, finding in zip_longest(jobs, restored.split(1), solution.findings or ()):
        case, truth = job.case, job.case.x.to(device)
        labels = ("dataset", "protocol", "family", "noise", "picture", "seed")
        row: Row = {"method": job.label} | {name: getattr(case, name) for name in labels}
        row |= {name: METRICS[name](x, truth) for name in metrics} | {"seconds": seconds}
        for name, gain in (("psnr", "gain"), ("aligned_psnr", "aligned_gain")):
            if name in metrics:
                row[gain] = row[name] - METRICS[name](case.y, case.x)
        if finding:
            row["recognised"] = int(
                finding.family == case.family or {finding.family, case.family} == BLOBS
            )
        save_picture(Picture(to_pixels(x)), folder / "pictures" / f"{job.key}.png", overwrite=True)
        with atomic(folder / "rows" / f"{job.key}.json") as partial:
            partial.write_text(json.dumps(row | {"settings": job.settings, "key": job.key}))


def _stored(folder: Path) -> dict[str, Row]:
    """Every row that any process can see: machines need not share a disk."""
    paths = sorted((folder / "rows").glob("[!.]*.json"))
    shares = [{path.stem: json.loads(path.read_text()) for path in paths}]
    if dist.is_initialized():
        own, shares = shares[0], [{}] * dist.get_world_size()
        dist.all_gather_object(shares, own)
    return {key: row for share in shares for key, row in share.items()}


def sweep(
    methods: Mapping[str, str | Method | Informed],
    cases: Sequence[Case],
    folder: PathLike,
    *,
    prior: PriorLike = None,
    metrics: Sequence[str] = OFFLINE,
    only: Callable[[str, Case], bool] = lambda label, case: True,
    batch: int = 1,
    device: str | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Run each labelled method on each case, unless `folder` has that very result, and tabulate.

    A method is a name, a configured method, or any function from Problem to Solution. Beside
    `metrics`, rows hold `seconds`, and `gain` and `aligned_gain`: dB over the blurred input.
    `only(label, case)` can leave pairs out.
    """
    for name in metrics:
        check_choice("metric", name, METRICS)
    where, folder = pick_device(device), Path(folder)
    rank, world = join_group(where)
    denoiser = load_prior(prior, where)
    shared = digest([library_version(), denoiser, where.type])
    solvers = {k: m if isinstance(m, Informed) else configure(m) for k, m in methods.items()}
    settings = {label: digest([shared, method]) for label, method in solvers.items()}
    jobs = [
        _Job(
            label, method, settings[label], case, digest([label, settings[label], sample, metrics])
        )
        for case, sample in ((case, digest(case)) for case in cases)
        for label, method in solvers.items()
        if only(label, case)
    ]
    done = _stored(folder)
    todo = [job for job in jobs if job.key not in done]
    own = list(dict.fromkeys(job.case for job in todo))[rank::world]
    batches = list(_batches([job for job in todo if job.case in own], batch))
    for group in tqdm(batches, disable=rank > 0 or not progress, leave=False):
        _run(group, denoiser, where, metrics, folder)
    rows = _stored(folder)
    if rank == 0 and rows:
        write_table(pd.DataFrame(rows.values()), folder / "results.csv")
    return pd.DataFrame([rows[job.key] for job in jobs])


def distances(table: pd.DataFrame, cases: Sequence[Case], folder: PathLike) -> pd.DataFrame:
    """FID and KID of each method's results in a sweep, against the cases' sharp pictures."""
    truths = inception_features(list({(c.dataset, c.picture): c.x for c in cases}.values()))
    rows = {
        method: distribution_distances(
            inception_features(restored_picture(folder, key) for key in keys), truths
        )
        for method, keys in table.groupby("method", sort=False)["key"]
    }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("method")

"""Running methods over cases, resumably, and sharded under torchrun.

A sweep's folder holds a JSON row and a PNG for each result, named by a hash of all that the result
depends on, and `results.csv` with every row made there so far.
"""

import json
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, fields, is_dataclass
from itertools import groupby, zip_longest
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor
from tqdm import tqdm

from cldps_lib.diffusion import SAMPLERS, Denoiser, PriorLike, load_prior
from cldps_lib.errors import InputError, check_choice
from cldps_lib.estimation.classification import BLOBS
from cldps_lib.evaluation.cases import Case
from cldps_lib.evaluation.metrics import (
    GAINS,
    METRICS,
    OFFLINE,
    distribution_distances,
    inception_features,
)
from cldps_lib.evaluation.tables import read_table, table_bytes
from cldps_lib.images.files import OWN, SHARED, Ledger, PathLike, as_text, locked, write
from cldps_lib.images.folders import Failures
from cldps_lib.images.identity import digest, library_version
from cldps_lib.images.pictures import Picture, open_picture, save_picture, to_pixels, to_tensor
from cldps_lib.methods import Method, Problem, configure, solve
from cldps_lib.nn import gathered, join_group, pick_device
from cldps_lib.operators import Operator

Row = dict[str, Any]


@dataclass(frozen=True)
class Informed:
    """A ceiling, not a blind method: `build(operator)` is told each case's true blur."""

    build: Callable[[Operator], Method]


@dataclass(frozen=True)
class _Job:
    label: str
    method: Method | Informed
    settings: Row  # the columns that say how the method was set
    case: Case
    key: str


def _in_words(value: object) -> str:
    """A method's settings, or a prior's name. A file goes by its name alone."""
    if isinstance(value, str | os.PathLike):
        return as_text(Path(value).name if os.path.exists(value) else value)  # noqa: PTH110
    if is_dataclass(value) and not isinstance(value, type):
        return " ".join(f"{f.name}={_in_words(getattr(value, f.name))}" for f in fields(value))
    if isinstance(value, int | float | tuple | None):
        return repr(value).replace(" ", "")
    return getattr(value, "__name__", type(value).__name__)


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
        if cases[0].operator is None:
            raise InputError(f"{jobs[0].label} needs the true blur, which is not known here.")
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
        row["size"] = "{1}x{0}".format(*case.y.shape[-2:])
        row |= {name: METRICS[name](x, truth) for name in metrics} | {"seconds": seconds}
        for name, gain in GAINS.items():
            if name in metrics:
                row[gain] = row[name] - METRICS[name](case.y, case.x)
        if finding and case.operator is not None:
            families = {finding.family, case.family}
            row["recognised"] = int(len(families) == 1 or families == set(BLOBS))
        save_picture(Picture(to_pixels(x)), folder / "pictures" / f"{job.key}.png", overwrite=True)
        row |= job.settings | {"truth": digest(case.x), "key": job.key}
        write(folder / "rows" / f"{job.key}.json", json.dumps(row).encode())


def _stored(folder: Path) -> dict[str, Row]:
    """Every whole row that any process can see: machines need not share a disk."""
    own = {}
    for path in sorted((folder / "rows").glob("[!.]*.json")):
        with suppress(KeyError, OSError, TypeError, ValueError):
            if (row := json.loads(path.read_bytes()))["key"] == path.stem:
                own[path.stem] = row
    return {key: row for share in gathered(own) for key, row in share.items()}


def _claim_table(folder: Path, rows: Mapping[str, Row]) -> None:
    """Refuse a `results.csv` that is not this folder's own. Release 0.2 kept no ledger."""
    ledger, path = Ledger(folder), folder / "results.csv"
    if not ledger.entries:
        with suppress(InputError, KeyError):
            table = read_table(path)
            if set(table) == set(pd.DataFrame(rows[key] for key in table["key"])):
                ledger.write(path, path.read_bytes(), "report", True, SHARED)
    ledger.claim(path)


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
    `metrics`, rows hold `seconds`, and each PSNR's gain in dB over the blurred input.
    `only(label, case)` can leave pairs out. Results that fail are raised after the rest are done.
    """
    for name in metrics:
        check_choice("metric", name, METRICS)
    where, folder = pick_device(device), Path(folder)
    rank, world = join_group(where)
    denoiser = load_prior(prior, where)
    shared = digest([library_version(), denoiser, where.type, SAMPLERS])
    scored = gathered(digest({name: METRICS[name] for name in metrics}))[0]
    solvers = {k: m if isinstance(m, Informed) else configure(m) for k, m in methods.items()}
    hashes = gathered({label: digest([shared, method]) for label, method in solvers.items()})[0]
    unique = {}
    for case in cases:
        sample = digest(vars(case) | {"operator": None})
        for label, method in solvers.items():
            if only(label, case):
                told = gathered(digest(case.operator))[0] if isinstance(method, Informed) else None
                key = digest([[*label], hashes[label], sample, told, scored])
                words = {"options": _in_words(method), "prior": _in_words(prior or "shipped")}
                unique[key] = _Job(label, method, words | {"settings": hashes[label]}, case, key)
    jobs, failures = list(unique.values()), Failures()
    with nullcontext() if rank else locked(folder / OWN):
        done = _stored(folder)
        _claim_table(folder, done)
        (folder / "pictures").mkdir(0o700, parents=True, exist_ok=True)  # the inputs may be private
        todo = [job for job in jobs if job.key not in done]
        own = list(dict.fromkeys(job.case for job in todo))[rank::world]
        batches = list(_batches([job for job in todo if job.case in own], batch))
        for group in tqdm(batches, disable=rank > 0 or not progress, leave=False):
            names = ", ".join(job.case.picture for job in group)
            with failures.attempt(f"{group[0].label} on {names}"):
                _run(group, denoiser, where, metrics, folder)
        rows = _stored(folder)
        if rank == 0 and rows:
            Ledger(folder).update(folder / "results.csv", table_bytes(pd.DataFrame(rows.values())))
    Failures(message for share in gathered(failures) for message in share).raise_any()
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

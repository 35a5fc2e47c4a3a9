"""Running methods over cases, resumably, and sharded under torchrun.

A sweep's folder holds a JSON row and a PNG for each result, named by a hash of all that the result
depends on, and `results.csv` with every row made there so far.
"""

import json
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, fields, is_dataclass, replace
from itertools import groupby, zip_longest
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from cldps_lib.diffusion import SAMPLERS, Denoiser, PriorLike, load_prior
from cldps_lib.errors import InputError
from cldps_lib.estimation.classification import BLOBS
from cldps_lib.evaluation.cases import Case
from cldps_lib.evaluation.metrics import (
    GAINS,
    OFFLINE,
    Metric,
    distribution_distances,
    inception_features,
    named,
    scores,
)
from cldps_lib.evaluation.tables import TEXT, read_table, table_bytes
from cldps_lib.images.files import OWN, SHARED, Ledger, PathLike, as_text, locked, write
from cldps_lib.images.folders import Failures
from cldps_lib.images.identity import digest, library_version
from cldps_lib.images.pictures import Picture, open_picture, save_picture, to_pixels, to_tensor
from cldps_lib.images.progress import progress_bar
from cldps_lib.methods import Method, Problem, configure, is_informed, solve
from cldps_lib.nn import gathered, join_group, pick_device, resize
from cldps_lib.operators.known import as_operator

Row = dict[str, Any]


@dataclass(frozen=True)
class Informed:
    """A method that is told each case's true operator and noise, and so is not blind."""

    method: str | Method


@dataclass(frozen=True)
class _Job:
    label: str
    method: Method
    informed: bool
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


def shared_out(jobs: Sequence[_Job], processes: int) -> list[set[Case]]:
    """Each process's cases. Those that cost alike are dealt in turn, so that none waits long."""
    labels: dict[Case, list[str]] = {}
    for job in jobs:
        labels.setdefault(job.case, []).append(job.label)
    order = sorted(labels, key=lambda c: (labels[c], c.dataset, c.protocol, c.family))
    return [set(order[rank::processes]) for rank in range(processes)]


def _batches(jobs: Sequence[_Job], size: int) -> Iterator[list[_Job]]:
    if size > 1:  # otherwise go picture by picture, so that LPIPS reads each truth once
        jobs = sorted(jobs, key=lambda job: job.label)
    for _, group in groupby(jobs, lambda job: (job.label, job.case.y.shape, job.case.x.shape)):
        alike = list(group)
        step = 1 if alike[0].informed else size
        yield from (alike[i : i + step] for i in range(0, len(alike), step))


def _row(case: Case, x: Tensor, metrics: Mapping[str, Metric]) -> Row:
    """A result's labels and scores. A real pair is registered first."""
    labels = ("dataset", "protocol", "family", "noise", "picture", "seed")
    row: Row = {name: getattr(case, name) for name in labels}
    size, real = case.x.shape[2:], case.protocol == "real"
    row["size"] = "{1}x{0}".format(*size)
    row |= scores(x, case.x.to(x), metrics, real)
    gaining = {name: metrics[name] for name in GAINS if name in metrics}
    before = scores(resize(case.y.clamp(0, 1), size), case.x, gaining, real)
    return row | {GAINS[name]: row[name] - value for name, value in before.items()}


def _run(
    jobs: list[_Job],
    prior: Denoiser,
    device: torch.device,
    metrics: Mapping[str, Metric],
    folder: Path,
) -> None:
    label, cases = jobs[0].label, [job.case for job in jobs]
    problem = Problem(torch.cat([c.y for c in cases]).to(device), prior, [c.seed for c in cases])
    if jobs[0].informed:
        if cases[0].operator is None:
            raise InputError(f"{label} needs the true blur, which is not known here.")
        problem = replace(problem, operator=as_operator(cases[0].operator), noise=cases[0].noise)
    start = time.perf_counter()
    solution = solve(jobs[0].method, problem)  # its check for NaN waits for the GPU
    restored, seconds = solution.x, (time.perf_counter() - start) / len(jobs)
    if restored.shape not in (problem.y.shape, wanted := (len(cases), *cases[0].x.shape[1:])):
        raise InputError(f"{label} returned the shape {tuple(restored.shape)}, not {wanted}.")
    restored = resize(restored, wanted[2:])
    for job, x, finding in zip_longest(jobs, restored.split(1), solution.findings or ()):
        case = job.case
        row = {"method": label} | _row(case, x, metrics) | {"seconds": seconds}
        if finding and finding.family and case.operator is not None:
            families = {finding.family, case.family}
            row["recognised"] = int(len(families) == 1 or families == set(BLOBS))
        if finding and finding.samples is not None and len(finding.samples) > 1:
            error = (x.cpu() - case.x).square().mean()
            row["spread_over_error"] = (finding.samples.var(0).mean().cpu() / error).sqrt().item()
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
    metrics: Sequence[str | Metric] | Mapping[str, Metric] = OFFLINE,
    only: Callable[[str, Case], bool] = lambda label, case: True,
    batch: int = 1,
    device: str | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Run each labelled method on each case, unless `folder` has that very result, and tabulate.

    A method is a name, a configured method, or any function from Problem to Solution or to
    a tensor. A metric is a name, or a function of a result and its truth. Beside the metrics,
    rows hold `seconds`, and each PSNR's gain in dB over the blurred input.
    `only(label, case)` can leave pairs out. Results that fail are raised after the rest are done.
    """
    scorers = named(metrics)
    if taken := scorers.keys() & {*TEXT, *GAINS.values(), "noise", "seed", "seconds", "format"}:
        raise InputError(
            f"A metric cannot be called {taken.pop()}, which is another column's name."
        )
    where, folder = pick_device(device), Path(folder)
    rank, world = join_group(where)
    denoiser = load_prior(prior, where)
    shared = digest([library_version(), denoiser, where.type, SAMPLERS])
    scored = gathered(digest(scorers))[0]
    solvers = {k: configure(m.method if isinstance(m, Informed) else m) for k, m in methods.items()}
    told = {k: isinstance(m, Informed) or is_informed(solvers[k]) for k, m in methods.items()}
    hashes = gathered(
        {label: digest([shared, method, told[label]]) for label, method in solvers.items()}
    )[0]
    # Unlike CPUs round a simulation differently, so all go by the first process's hashes.
    described = [(digest(vars(c) | {"operator": None}), digest(c.operator)) for c in cases]
    unique = {}
    for case, (sample, blur) in zip(cases, gathered(described)[0], strict=True):
        for label, method in solvers.items():
            if only(label, case):
                key = digest([[*label], hashes[label], sample, told[label] and blur, scored])
                words = {"options": _in_words(method), "prior": _in_words(prior or "shipped")}
                unique[key] = _Job(
                    label, method, told[label], words | {"settings": hashes[label]}, case, key
                )
    jobs, failures = list(unique.values()), Failures()
    with nullcontext() if rank else locked(folder / OWN):
        done = _stored(folder)
        _claim_table(folder, done)
        (folder / "pictures").mkdir(0o700, parents=True, exist_ok=True)  # the inputs may be private
        todo = [job for job in jobs if job.key not in done]
        own = shared_out(todo, world)[rank]
        batches = list(_batches([job for job in todo if job.case in own], batch))
        for group in progress_bar(batches, disable=rank > 0 or not progress):
            names = ", ".join(job.case.picture for job in group)
            with failures.attempt(f"{group[0].label} on {names}"):
                _run(group, denoiser, where, scorers, folder)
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

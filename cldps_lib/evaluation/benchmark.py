"""The benchmark: every method on one prior and one protocol.

Quick methods run on every picture. Slow ones run on the first few of each set, and are compared
with the others on those alone.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from cldps_lib.contrastive import SMALL
from cldps_lib.datasets.drawn import CIFAR
from cldps_lib.evaluation.cases import Case, levin, load_pairs, load_pictures, simulate, with_roll
from cldps_lib.evaluation.metrics import OFFLINE
from cldps_lib.evaluation.runs import Informed, sweep
from cldps_lib.evaluation.tables import (
    CASE,
    comparable,
    mean_and_error,
    read_table,
    summarise,
    table_bytes,
    to_markdown,
)
from cldps_lib.images.files import Ledger, PathLike
from cldps_lib.methods import BlurFit, Method, configure

Entries = Mapping[str, str | Method | Informed]

ONE_KERNEL = "blurfit, one kernel"
MEAN, PRINTED = "CL-DPS, mean of 8", "CL-DPS as printed"
SCALE_MODEL = ("input", "direct", "CL-DPS", MEAN, PRINTED)  # what runs at 32 px
ENTRIES: Entries = {
    "input": "input",
    "denoised": "denoised",
    "blurfit": "blurfit",
    ONE_KERNEL: BlurFit(varying=False),
    "direct": "direct",
    "CL-DPS": "cldps",
    MEAN: configure("cldps", samples=8),
    PRINTED: configure("cldps", "paper", steps=25),
    "GibbsDDRM": "gibbsddrm",
    "Pan-ℓ0": "pan",
    "FastEM": "fastem",
    "BlindDPS": "blinddps",
    "SelfDeblur": "selfdeblur",
    "DPS (true blur)": "dps",
    "DDRM (true blur)": "ddrm",
}
REPORTS = ("benchmark.csv", "benchmark.md")
CAMERA_FAMILIES = ("rotation", "zoom", "motion", "defocus")


def _is_convolution(case: Case) -> bool:
    return case.family not in ("rotation", "zoom")


def applies(label: str, case: Case) -> bool:
    """DDRM needs a convolution, and the paper gives SelfDeblur nothing else either.

    Whole photos of an unknown blur are too large for the baselines.
    """
    if case.protocol == "small" or label in (MEAN, PRINTED):
        return case.protocol == "small" and label in SCALE_MODEL
    if label == ONE_KERNEL:
        return case.protocol == "roll"
    if case.operator is None:
        return label in ("input", "blurfit")
    return label not in ("SelfDeblur", "DDRM (true blur)") or _is_convolution(case)


def _is_quick(label: str, case: Case) -> bool:
    """Whether a method runs on a whole set. GibbsDDRM does where its paper tested it."""
    home = (case.dataset, case.protocol) == ("faces", "benchmark") and _is_convolution(case)
    return label in (*SCALE_MODEL, "denoised", "blurfit", ONE_KERNEL) or (
        label == "GibbsDDRM" and home
    )


def benchmark_cases(data: PathLike, count: int | None = None) -> list[Case]:
    """Each `test/<set>/`, the last again under the camera protocol, and then the real photos.

    Those are in `levin/` and in each `pairs/test/<set>/`. Up to four large scenes of each set
    are also shaken with roll. The scale model takes every other picture of `test/cifar/`.
    """
    sets = sorted(path for path in Path(data).glob("test/*") if path.is_dir()) or [Path(data)]
    cases = []
    if (small := Path(data, "test/cifar")) in sets and len(sets) > 1:
        sets.remove(small)
        pictures = dict(list(load_pictures(small, size=SMALL).items())[::2][:count])
        cases += simulate(pictures, protocol="small", dataset=small.name)
    for folder in sets:
        pictures = load_pictures(folder, count)
        cases += simulate(pictures, dataset=folder.name)
    cases += simulate(pictures, CAMERA_FAMILIES, "camera", dataset=folder.name)
    if (Path(data) / "levin").is_dir():
        cases += levin(Path(data) / "levin")[:count]
    for blurred in sorted(Path(data).glob("pairs/test/*/blurred")):
        pairs = load_pairs(blurred.parent, count)
        scenes = {case.x.sum().item(): case for case in pairs if min(case.x.shape[2:]) >= 640}
        cases += pairs + [with_roll(case) for case in list(scenes.values())[:4]]
    return cases


def run_benchmark(
    cases: Sequence[Case], folder: PathLike, slow: int, entries: Entries = ENTRIES, **options: Any
) -> pd.DataFrame:
    """Sweep each entry over its cases. Slow methods get `slow` pictures a set and family."""
    for name in REPORTS:
        Ledger(folder).claim(Path(folder) / name)
    groups: dict[tuple[str, ...], list[Case]] = {}
    for case in cases:
        groups.setdefault((case.dataset, case.protocol, case.family), []).append(case)
    few = {case for group in groups.values() for case in group[:slow]}

    def wanted(label: str, case: Case) -> bool:
        return applies(label, case) and (case in few or _is_quick(label, case))

    photos = [case for case in cases if case.operator is None]  # too far out of register for LPIPS
    small = [case for case in cases if case.protocol == "small"]
    parts = (
        ([case for case in cases if case not in photos and case not in small], options),
        (small, options | {"prior": CIFAR, "batch": max(options.get("batch", 1), 16)}),
        (photos, options | {"metrics": OFFLINE}),
    )
    tables = [sweep(entries, part, folder, only=wanted, **given) for part, given in parts if part]
    return pd.concat(tables, ignore_index=True)


def ranking(table: pd.DataFrame, value: str = "aligned_psnr") -> pd.DataFrame:
    """Methods by families, each column on only the pictures that all its methods have in common."""
    columns = {}
    table, apart = comparable(table, ["family"])
    for (family, *size), rows in table.groupby(["family", *{"size"} & {*apart}], sort=False):
        wide = rows.pivot_table(value, CASE, "method", sort=False).dropna()
        columns[f"{' '.join([family, *size])} (n={len(wide)})"] = wide.apply(
            mean_and_error, metric=value
        )
    return (
        pd.DataFrame(columns).sort_index(key=lambda names: names.map(_place)).rename_axis("method")
    )


def _place(method: str) -> int:
    return list(ENTRIES).index(method) if method in ENTRIES else len(ENTRIES)


def real_photos(table: pd.DataFrame) -> pd.DataFrame:
    """Registered PSNR on each set of real photos, for the methods that ran on all of it."""
    rows = _whole_sets(table[table["protocol"] == "real"]).sort_values("dataset", kind="stable")
    rows, by = comparable(rows.assign(size="any"), ["dataset"])[0], ["dataset", "method"]
    summary = summarise(rows, ["registered_psnr", "registered_gain"], by)
    worst = rows.groupby(by)["registered_gain"].min().round(2)
    return summary.assign(worst_gain=worst)


def _whole_sets(rows: pd.DataFrame) -> pd.DataFrame:
    counts = rows.groupby(["dataset", "family", "method"])["picture"].transform("size")
    return rows[counts == counts.groupby(rows["dataset"]).transform("max")]


def report(table: pd.DataFrame) -> str:
    """The benchmark's tables, in Markdown."""
    values = [v for v in ("psnr", "aligned_psnr", "ssim", "lpips") if v in table]
    table = table.sort_values("method", key=lambda names: names.map(_place), kind="stable")
    parts: list[str | pd.DataFrame] = []
    if "registered_psnr" in table and (table["protocol"] == "real").any():
        parts += ["### Real photos", real_photos(table)]
    if len(rolled := table[table["protocol"] == "roll"].assign(dataset="all")):
        values_of = ["registered_psnr", "registered_gain"]
        parts += ["### Simulated shake with roll", summarise(rolled, values_of, ["method"])]
    if len(small := table[table["protocol"] == "small"]):
        own = small.columns.intersection(["psnr", "gain", "lpips", "spread_over_error"])
        parts += [
            "### The scale model",
            summarise(small.sort_values("family", kind="stable"), list(own)),
        ]
    table = table[(table["family"] != "unknown") & (table["protocol"] != "small")]
    gains = table.columns.intersection(["gain", "aligned_gain", "registered_gain"])
    for protocol, rows in table.groupby("protocol"):
        for value in ["aligned_gain", *(values if protocol == "benchmark" else [])]:
            parts += [f"### All methods, {protocol} protocol: {value}", ranking(rows, value)]
    for (dataset, protocol), rows in table.groupby(["dataset", "protocol"]):
        whole = _whole_sets(rows).sort_values("family", kind="stable")
        parts += [f"### Every picture of {dataset}, {protocol} protocol"]
        parts += [summarise(whole, [*values, *gains])]
    seconds = table.groupby("method", sort=False)[["seconds"]].median().round(2)
    parts += ["### Seconds a picture, median", seconds]
    return (
        "\n\n".join(part if isinstance(part, str) else to_markdown(part) for part in parts) + "\n"
    )


def write_report(table: pd.DataFrame, folder: PathLike) -> str:
    """Write `benchmark.csv`, and `benchmark.md` from that file. Returns the Markdown."""
    ledger, rows, tables = Ledger(folder), *(Path(folder) / name for name in REPORTS)
    ledger.update(rows, table_bytes(table))
    ledger.update(tables, (text := report(read_table(rows))).encode())
    return text

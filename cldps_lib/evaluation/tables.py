"""Results tables: tidy CSV files with a row for each picture, method and setting."""

import csv
import io
import math
import re
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from pathlib import Path

import pandas as pd

from cldps_lib.errors import InputError, check_choice
from cldps_lib.images.files import PathLike, write

FORMAT = 2
LEAST = 0.05  # dB: a smaller difference is not worth reporting
CASE = ["dataset", "protocol", "family", "picture"]  # the columns that name a case
READABLE = ["options", "prior"]  # what `settings` is a hash of, as far as words can say
TEXT = ["method", "room", *CASE, "size", *READABLE, "truth", "settings", "key"]
NUMBERS = [
    *("format", "noise", "seed", "seconds", "recognised", "psnr", "aligned_psnr", "ssim", "lpips"),
    *("gain", "aligned_gain", "clip", "si_sdr", "srmr", "gain_at_peak", "seconds_a_second"),
    *("registered_psnr", "registered_gain", "spread_over_error"),
]
NOT_METRICS = ["format", "noise", "seed", "seconds", "recognised", "training"]
_FORMULA = r"^(?=[=+\-@\t\r'])"  # a spreadsheet would run a cell that starts so


def table_bytes(table: pd.DataFrame) -> bytes:
    """Text that looks like a formula gets a leading apostrophe, which `read_table` removes."""
    guarded = {
        name: table[name].map(lambda text: re.sub(_FORMULA, "'", str(text)), na_action="ignore")
        for name in table.columns.intersection(TEXT)
    }
    lines = {"lineterminator": "\r\n"}  # so that a cell with either character is quoted
    text = table.assign(**guarded, format=FORMAT).to_csv(index=False, float_format="%.6g", **lines)
    return text.encode(errors="backslashreplace")


def write_table(table: pd.DataFrame, path: PathLike) -> None:
    write(path, table_bytes(table))


def _column_name(typed: str) -> str:
    known = typed.strip().lower().replace(" ", "_")
    return known if known in (*TEXT, *NUMBERS) else typed.strip()


def read_table(path: PathLike) -> pd.DataFrame:
    """Read a table of any format so far, also after a spreadsheet has saved it."""
    try:
        text = io.StringIO(Path(path).read_bytes().decode("utf-8-sig"), newline="")
        as_text = {"dtype": str, "keep_default_na": False, "skipinitialspace": True}
        table = pd.read_csv(text, sep=None, engine="python", **as_text)
        table = table.filter(regex="^(?!Unnamed: )").rename(columns=_column_name)
        table = table[table["format"] != ""]
        if (newest := pd.to_numeric(table["format"]).max()) > FORMAT:
            raise ValueError(f"a row has format {newest}. Remove it if you added it, or upgrade")
        words = table.columns.intersection(TEXT).union(["method"])
        table[words] = table[words].map(lambda cell: cell.removeprefix("'"))
        for name in table.columns.drop(words):
            with nullcontext() if name in NUMBERS else suppress(ValueError):  # a user's own notes
                table[name] = pd.to_numeric(table[name])
    except KeyError as error:
        raise InputError(f"{path} is not a results table: its first line lacks {error}.") from error
    except (OSError, ValueError, csv.Error) as error:
        raise InputError(f"{path} is not a results table that cldps can read: {error}.") from error
    return table.drop(columns="format").reset_index(drop=True)


def _varies(table: pd.DataFrame, column: str, within: Sequence[str]) -> bool:
    if column not in table or column in within or not set(within) <= set(table):
        return False
    groups = table[column].fillna("").groupby([0 * table.index, *(table[name] for name in within)])
    return bool((groups.nunique() > 1).any())


def _variant_names(rows: pd.DataFrame) -> pd.Series:
    """A name for each setting of one method: what differs in words, or else its hash."""
    variants = rows.drop_duplicates("settings").set_index("settings")
    words = variants.reindex(columns=READABLE).fillna("").agg(" ".join, axis=1).str.split()
    own = words.map(lambda one: " ".join(w for w in one if not all(w in other for other in words)))
    own = own.where(~own.duplicated(keep=False), own + " " + own.index.str[:6]).str.strip()
    return rows["method"] + " [" + rows["settings"].map(own) + "]"


def comparable(table: pd.DataFrame, by: Sequence[str] = ()) -> tuple[pd.DataFrame, list[str]]:
    """A table with one row for each result, and the columns beyond `by` that part its experiments.

    A method that was run with several settings gets a name for each.
    """
    table = table.reset_index(drop=True)
    if "settings" not in table:  # it is not a sweep's
        return table, []
    for _, rows in table.groupby("method"):
        if _varies(rows, "settings", [name for name in by if name != "method"]):
            table.loc[rows.index, "method"] = _variant_names(rows)
    apart = [name for name in ("dataset", "protocol", "size") if _varies(table, name, by)]
    apart += ["noise"] * _varies(table, "noise", [*CASE, "seed", *by])
    result = list(dict.fromkeys([*by, "method", *CASE, *apart, "noise", "seed"]))
    old = "truth" not in table or table["truth"].fillna("").eq("").all()  # format 1 has only keys
    if _varies(table, *(("key", result) if old else ("truth", [*CASE, "size"]))):
        raise InputError(
            "This table has different pictures under one name, so its rows cannot be pooled. "
            "Select one run's rows, or give each set of pictures a data set name of its own."
        )
    return table.groupby(result, sort=False, dropna=False, as_index=False).last(), apart


def main_metric(table: pd.DataFrame) -> str:
    """Registered PSNR for real pairs, and otherwise PSNR, or else the first metric."""
    real = "protocol" in table and bool((table["protocol"] == "real").all())
    others = table.select_dtypes("number").columns.difference(NOT_METRICS, sort=False)
    return next(n for n in (*["registered_psnr"] * real, "psnr", *others, "seconds") if n in table)


def decimals(values: pd.Series, metric: str) -> int:
    """Two for decibels and seconds, and at least three significant digits of anything else."""
    if metric in NUMBERS or not 0 < (size := values.abs().mean()) < math.inf:
        return 3 if metric in ("ssim", "lpips") else 2
    return max(2 - math.floor(math.log10(size)), 2)


def mean_and_error(values: pd.Series, metric: str) -> str:
    digits = decimals(values, metric)
    error = f" ± {values.sem():.{digits}f}" if values.count() > 1 else ""
    return f"{values.mean():.{digits}f}{error}" if values.count() else ""


def summarise(
    table: pd.DataFrame, values: Sequence[str], by: Sequence[str] = ("family", "method")
) -> pd.DataFrame:
    """The number of pictures, and each value's mean ± standard error as text.

    Rows with other settings, sizes or data sets are never pooled: see `comparable`.
    """
    table, apart = comparable(table, by)
    groups = table.groupby([*apart, *by], sort=False, dropna=False)
    columns = {name: groups[name].agg(mean_and_error, name) for name in values}
    return pd.DataFrame({"n": groups.size(), **columns})


def paired(table: pd.DataFrame, baseline: str, value: str = "psnr") -> pd.DataFrame:
    """Each method's `value` less the baseline method's on the same cases, with a verdict.

    A difference within two standard errors of zero, or below `LEAST` dB, is "no difference", and
    `bound` is how large it may then be. If a column `training` has the seeds behind the
    rows' networks, the error is the larger of that over pictures and that over seeds.
    """
    table, apart = comparable(table)
    check_choice("baseline", baseline, table["method"].unique())
    case = list(
        dict.fromkeys([*apart, *table.columns.intersection([*CASE, "noise", "seed", "training"])])
    )
    wide = table.pivot_table(value, case, "method", sort=False)
    change = wide.drop(columns=baseline).sub(wide[baseline], axis=0).stack().dropna()
    groups = change.groupby([*apart, "method"], sort=False)
    result = groups.agg(n="count", change="mean", error="sem")
    if "training" in case:
        means = change.groupby([*apart, "method", "training"], sort=False).mean()
        over_seeds = means.groupby([*apart, "method"], sort=False).sem().fillna(0)
        result["error"] = result["error"].clip(lower=over_seeds)
    result["bound"] = result["change"].abs() + 2 * result["error"]
    verdict = result["change"].map(lambda mean: "higher" if mean > 0 else "lower")
    least = LEAST if "psnr" in value or "gain" in value else 0
    clear = result["change"].abs() > (2 * result["error"]).clip(lower=least)
    return result.assign(verdict=verdict.where(clear, "no difference"))


def to_markdown(table: pd.DataFrame) -> str:
    """A table, with its index, whose cells stay plain text."""
    flat = table.reset_index()

    def line(cells: Sequence[object]) -> str:
        escaped = (re.sub(r"([\\|<>*`\[\]])", r"\\\1", " ".join(str(c).split())) for c in cells)
        return f"| {' | '.join(escaped)} |"

    rows = [list(flat.columns), ["---"] * flat.shape[1], *flat.fillna("").to_numpy().tolist()]
    return "\n".join(map(line, rows))

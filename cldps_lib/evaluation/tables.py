"""Results tables: tidy CSV files with a row for each picture, method and setting."""

import csv
import re
from collections.abc import Sequence

import pandas as pd

from cldps_lib.errors import InputError
from cldps_lib.images.files import PathLike, atomic

FORMAT = 1
CASE = ["dataset", "protocol", "family", "picture"]  # the columns that name a case
TEXT = ["method", *CASE, "settings", "key"]
_FORMULA = r"^(?=[=+\-@\t\r'])"  # a spreadsheet would run a cell that starts so


def _text(table: pd.DataFrame) -> list[str]:
    """The columns that are not numbers, in a table of pictures or one of recordings."""
    return ["method", "room"] if "room" in table else TEXT


def write_table(table: pd.DataFrame, path: PathLike) -> None:
    """Text that looks like a formula gets a leading apostrophe, which `read_table` removes."""
    guarded = {
        name: table[name].map(lambda text: re.sub(_FORMULA, "'", text)) for name in _text(table)
    }
    with atomic(path) as partial:
        table.assign(**guarded, format=FORMAT).to_csv(partial, index=False, float_format="%.6g")


def read_table(path: PathLike) -> pd.DataFrame:
    """Read a table, also after a spreadsheet has saved it with another separator."""
    try:
        as_text = {"dtype": str, "keep_default_na": False, "encoding": "utf-8-sig"}
        table = pd.read_csv(path, sep=None, engine="python", **as_text)
        table = table[table["format"] != ""]
        text = _text(table)
        table[text] = table[text].map(lambda cell: cell.removeprefix("'"))
        numbers = table.columns.drop(text)
        table[numbers] = table[numbers].apply(pd.to_numeric)
    except KeyError as error:
        raise InputError(f"{path} is not a results table: its first line lacks {error}.") from error
    except (OSError, ValueError, csv.Error) as error:
        raise InputError(f"{path} is not a results table as cldps writes them: {error}") from error
    if (table["format"] > FORMAT).any():
        raise InputError(f"{path} was written by a newer cldps. Upgrade to read it.")
    return table.drop(columns="format").reset_index(drop=True)


def mean_and_error(values: pd.Series, metric: str) -> str:
    digits = 3 if metric in ("ssim", "lpips") else 2
    error = f" ± {values.sem():.{digits}f}" if values.count() > 1 else ""
    return f"{values.mean():.{digits}f}{error}" if values.count() else ""


def summarise(
    table: pd.DataFrame, values: Sequence[str], by: Sequence[str] = ("family", "method")
) -> pd.DataFrame:
    """The number of pictures, and each value's mean ± standard error as text."""
    groups = table.groupby(list(by), sort=False)
    columns = {name: groups[name].agg(mean_and_error, name) for name in values}
    return pd.DataFrame({"n": groups.size(), **columns})


def paired(
    table: pd.DataFrame, baseline: str, value: str = "psnr", least: float = 0.05
) -> pd.DataFrame:
    """Each method's `value` less the baseline method's on the same cases, with a verdict.

    A difference within two standard errors of zero, or below `least`, is "no difference".
    """
    wide = table.pivot_table(value, [*CASE, "noise"], "method", sort=False)
    change = wide.drop(columns=baseline).sub(wide[baseline], axis=0)
    result = pd.DataFrame({"n": change.count(), "change": change.mean(), "error": change.sem()})
    verdict = result["change"].map(lambda mean: "higher" if mean > 0 else "lower")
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

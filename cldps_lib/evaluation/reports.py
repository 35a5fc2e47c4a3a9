"""Named runs: a sweep's rows, LaTeX table and figure, kept in a folder of their own."""

import io
import re
from pathlib import Path
from typing import Any

import pandas as pd

from cldps_lib.errors import InputError
from cldps_lib.evaluation.latex import to_latex
from cldps_lib.evaluation.metrics import GAINS
from cldps_lib.evaluation.tables import (
    CASE,
    NOT_METRICS,
    main_metric,
    paired,
    read_table,
    table_bytes,
)
from cldps_lib.images.files import PRIVATE, Ledger, PathLike


def run_folder(folder: PathLike, name: str) -> Path:
    if not re.fullmatch(r"\w[\w .+=-]{0,99}", name):
        raise InputError(f"A run cannot be called {name!r}. Use letters, digits and . _ + = -")
    return Path(folder, "named", name)


def load_run(folder: PathLike, name: str) -> pd.DataFrame:
    if not (path := run_folder(folder, name) / "results.csv").exists():
        names = ", ".join(sorted(one.name for one in path.parent.parent.glob("*"))) or "none"
        raise InputError(f"{folder} has no run called {name}. It has: {names}.")
    return read_table(path)


def save_run(table: pd.DataFrame, folder: PathLike, name: str, figure: Any = None) -> Path:
    """Write `results.csv`, `table.tex` and any figure as `comparison.pdf`. Returns their folder.

    A name that holds other rows already is refused.
    """
    own = run_folder(folder, name)
    if (own / "results.csv").exists() and set(load_run(folder, name)["key"]) != set(table["key"]):
        raise InputError(f"The run {name} holds other results. Choose another name.")
    own.mkdir(parents=True, exist_ok=True)
    ledger, numbers = Ledger(own), table.select_dtypes("number").columns
    values = numbers.difference([*NOT_METRICS, *GAINS.values()], sort=False)
    ledger.update(own / "results.csv", table_bytes(table))
    ledger.update(own / "table.tex", to_latex(table, list(values)).encode())
    if figure is not None:
        figure.savefig(file := io.BytesIO(), format="pdf", metadata={"CreationDate": None})
        ledger.claim(path := own / "comparison.pdf")
        ledger.write(path, file.getvalue(), "report", True, PRIVATE)  # it shows the inputs
    return own


def compare_runs(
    before: pd.DataFrame, after: pd.DataFrame, value: str | None = None
) -> pd.DataFrame:
    """The change from one run to another, picture by picture, with a verdict.

    A method in both is compared with itself. One that only `after` has is compared with each that
    only `before` has.
    """
    value = value or main_metric(after)
    if value not in before or value not in after:
        raise InputError(f"Both runs need the column {value}.")
    olds, news = (list(table["method"].unique()) for table in (before, after))
    pairs = [
        (old, new) for new in news for old in olds if old == new or not (old in news or new in olds)
    ]
    changes = {}
    for old, new in pairs:
        rows = [before[before["method"] == old], after[after["method"] == new]]
        if len(rows[0].merge(rows[1], on=[*CASE, "truth"])):
            both = pd.concat([rows[0].assign(method="before"), rows[1].assign(method="after")])
            change = paired(both.assign(settings=""), "before", value)
            changes[new if old == new else f"{old} → {new}"] = change.reset_index(
                "method", drop=True
            )
    if not changes:
        raise InputError("These runs have no pictures in common that they can be compared on.")
    result = pd.concat(changes, names=["method"])
    return result.droplevel(-1) if result.index.names[-1] is None else result

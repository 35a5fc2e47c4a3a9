"""A results table for a paper. It needs the LaTeX package booktabs."""

from collections.abc import Collection, Sequence

import pandas as pd
from pylatexenc.latexencode import UnicodeToLatexEncoder

from cldps_lib.errors import check_choice
from cldps_lib.evaluation.tables import comparable, decimals

HEADINGS = {
    "psnr": "PSNR",
    "aligned_psnr": "Aligned PSNR",
    "registered_psnr": "Registered PSNR",
    "ssim": "SSIM",
    "lpips": "LPIPS",
}
LOWER_IS_BETTER = ("lpips", "fid", "kid", "seconds")
_ENCODER = UnicodeToLatexEncoder(unknown_char_policy="replace", unknown_char_warning=False)


def _text(value: object) -> str:
    """Plain text. Braces keep a leading [ or * from being read as a rule's or a row's option."""
    text = _ENCODER.unicode_to_latex(" ".join(str(value).split())).replace("|", r"\textbar{}")
    return f"{{{text}}}" if text.startswith(("[", "*", "(")) else text


def _column(rows: pd.DataFrame, value: str, lower: bool) -> list[str]:
    """Each method's mean ± standard error. Those that print as the best are bold."""
    digits, groups = decimals(rows[value], value), rows.groupby("method", sort=False)[value]
    means, cells = groups.mean().round(digits), []
    for mean, error in zip(means, groups.sem(), strict=True):
        number = f"{mean:.{digits}f}".replace("inf", r"\infty")
        number = (
            rf"\mathbf{{{number}}}" if mean == (means.min() if lower else means.max()) else number
        )
        spread = "" if pd.isna(error) else rf" \pm {error:.{digits}f}"
        cells.append("--" if pd.isna(mean) else f"${number}{spread}$")
    return cells


def to_latex(
    table: pd.DataFrame,
    values: Sequence[str],
    by: Sequence[str] = ("family",),
    lower_is_better: Collection[str] = (),
) -> str:
    """A `tabular` with a row for each method, in a block for each group of `by`.

    Name those of your own metrics for which `lower_is_better`.
    """
    for name in (*values, *by):
        check_choice("column", name, table.columns)
    table, apart = comparable(table, [*by, "method"])
    keys = [name for name in (*apart, *by) if table[name].nunique() > 1]
    lower = {name: name in (*LOWER_IS_BETTER, *lower_is_better) for name in values}
    arrows = {name: r" $\downarrow$" if lower[name] else r" $\uparrow$" for name in values}
    heads = [_text(HEADINGS.get(name, name)) + arrows[name] for name in values]
    lines = [
        " & ".join([*(_text(key.capitalize()) for key in keys), "Method", "$n$", *heads]) + r" \\"
    ]
    for labels, rows in table.groupby(keys, sort=False) if keys else [((), table)]:
        counts = rows.groupby("method", sort=False).size()
        columns = [_column(rows, name, lower[name]) for name in values]
        lines.append(r"\midrule")
        for i, (method, n, *cells) in enumerate(zip(counts.index, counts, *columns, strict=True)):
            lead = [_text(label) * (i == 0) for label in labels]
            lines.append(" & ".join([*lead, _text(method), str(n), *cells]) + r" \\")
    layout = "l" * (len(keys) + 1) + "r" * (len(values) + 1)
    ends = rf"\begin{{tabular}}{{{layout}}}", r"\toprule", r"\bottomrule", "\\end{tabular}\n"
    return "\n".join([*ends[:2], *lines, *ends[2:]])

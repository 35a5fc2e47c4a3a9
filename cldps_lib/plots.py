"""Figures that several notebooks draw. Only charts import seaborn, which takes a second."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text
from torch import Tensor
from torch.nn.functional import avg_pool2d

from cldps_lib.checkpoints import Network
from cldps_lib.errors import check_choice
from cldps_lib.evaluation import Case
from cldps_lib.evaluation.latex import HEADINGS
from cldps_lib.evaluation.runs import restored_picture
from cldps_lib.evaluation.tables import CASE, decimals, main_metric
from cldps_lib.images.files import PathLike, as_text
from cldps_lib.images.pictures import to_pixels
from cldps_lib.nn import laplacian

Panel = Tensor | np.ndarray
"""A picture in [0, 1], or a two-dimensional tensor such as a kernel, drawn on its own scale."""

Box = tuple[int, int, int]  # a square's left, top and side, in px
LETTERS = 13  # of a title that fit in an inch


class _Embedding(Figure):
    """Its PDF and PostScript files embed TrueType fonts, as publishers require."""

    def savefig(self, *args: Any, **kwargs: Any) -> None:
        with plt.rc_context({"pdf.fonttype": 42, "ps.fonttype": 42}):
            super().savefig(*args, **kwargs)


def _literal(figure: Figure) -> Figure:
    """Show labels as they were written. Matplotlib would read $…$ as a formula."""
    for ax in figure.axes:
        texts = [ax.title, ax.xaxis.label, ax.yaxis.label]
        texts += legend.findobj(Text) if (legend := ax.get_legend()) else []
        texts += ax.get_xticklabels() if ax.get_xscale() == "linear" else []
        for text in texts:
            text.set(text=as_text(text.get_text()), parse_math=False)
    return figure


def _show(ax: Axes, panel: Panel) -> None:
    if isinstance(panel, Tensor) and panel.ndim == 2:
        ax.imshow(panel.detach().cpu(), cmap="magma", interpolation="nearest")
        return
    pixels = to_pixels(panel) if isinstance(panel, Tensor) else panel.clip(0, 1)
    grey = pixels.ndim == 3 and pixels.shape[2] < 3
    ax.imshow(pixels[..., 0] if grey else pixels, cmap="gray", vmin=0, vmax=1)


def _magnify(ax: Axes, panel: Tensor, box: Box) -> None:
    """Outline a square of the panel, and show it enlarged in the farthest corner."""
    (left, top, side), (height, width) = box, panel.shape[-2:]
    across, up = (0.45 * min(height, width) / length for length in (width, height))
    corner = ((1 - across) * (2 * left + side < width), (1 - up) * (2 * top + side > height))
    inset = ax.inset_axes((*corner, across, up), xticks=[], yticks=[])
    inset.imshow(to_pixels(panel[..., top : top + side, left : left + side]), interpolation="none")
    inset.spines[:].set(color="yellow", visible=True)
    ax.add_patch(plt.Rectangle((left - 0.5, top - 0.5), side, side, fill=False, color="yellow"))


def busiest_square(x: Tensor) -> Box:
    """The square, a sixth of the shorter side wide, that holds the most detail."""
    side = max(min(x.shape[2:]) // 6, 1)
    detail = avg_pool2d(laplacian(x).abs().mean(1), side, step := max(side // 4, 1))[0]
    top, left = divmod(int(detail.argmax()), detail.shape[1])
    return step * left, step * top, side


def grid(*rows: Mapping[str, Panel], inches: float = 2.0) -> Figure:
    """Rows of titled panels, each `inches` wide. A title is wrapped to that width."""
    columns, letters = max(map(len, rows)), round(LETTERS * inches)
    titles = [[_wrapped(title, letters) for title in row] for row in rows]
    firsts = (next(iter(row.values())) for row in rows)
    shapes = [one.shape[-2:] if isinstance(one, Tensor) else one.shape[:2] for one in firsts]
    heights = [inches * height / width for height, width in shapes]
    text = sum(0.1 + 0.15 * max(title.count("\n") + 1 for title in row) for row in titles)
    style = {"squeeze": False, "layout": "constrained", "FigureClass": _Embedding}
    size = (inches * columns, sum(heights) + text)
    figure, axes = plt.subplots(len(rows), columns, figsize=size, height_ratios=heights, **style)  # type: ignore[call-overload]
    for ax in axes.flat:
        ax.set_axis_off()
    for row, names, line in zip(rows, titles, axes, strict=True):
        for panel, title, ax in zip(row.values(), names, line, strict=False):
            _show(ax, panel)
            ax.set_title(title, fontsize=9)
    return _literal(figure)


def _wrapped(title: str, letters: int) -> str:
    return "\n".join(textwrap.fill(line, letters) for line in as_text(title).split("\n"))


def _caption(row: pd.Series, metric: str, digits: int) -> str:
    if metric.endswith("psnr"):
        return f"{row['method']}\n{row[metric]:.1f} dB"
    return f"{row['method']}\n{HEADINGS.get(metric, metric)} {row[metric]:.{digits}f}"


def comparison(
    table: pd.DataFrame,
    cases: Sequence[Case],
    folder: PathLike,
    inches: float = 2.0,
    wrap: int = 8,
    metric: str | None = None,
    inset: bool | Box = False,
) -> Figure:
    """Each case's sharp picture and every result that a sweep has for it, `wrap` to a row.

    Captions give `metric`, or the table's main one. `inset` magnifies the busiest square, or the
    one (left, top, side) that is given.
    """
    metric, rows, boxes = metric or main_metric(table), [], list[Any]()
    check_choice("metric", metric, table.columns)
    for case in cases:
        labels = {name: getattr(case, name) for name in CASE}
        own = table[(table[CASE] == pd.Series(labels)).all(axis=1)]
        results = {
            _caption(row, metric, decimals(table[metric], metric)): restored_picture(
                folder, row["key"]
            )
            for _, row in own.iterrows()
        }
        about = case.picture if case.protocol == "real" else case.family
        panels = [(f"sharp\n{about}", case.x), *results.items()]
        rows += [dict(panels[i : i + wrap]) for i in range(0, len(panels), wrap)]
        boxes += [busiest_square(case.x) if inset is True else inset] * (len(rows) - len(boxes))
    figure = grid(*rows, inches=inches)
    axes = np.array(figure.axes).reshape(len(rows), -1)
    for row, box, line in zip(rows, boxes, axes, strict=True):
        for panel, ax in zip(row.values() if box else (), line, strict=False):
            _magnify(ax, panel, box)
    return figure


def loss_curves(network: Network) -> Figure:
    """A panel for each loss of each run in a network's history."""
    curves = [
        (
            f"{name} loss" if len(network.history) == 1 else f"run {number}: {name} loss",
            run["curves"]["step"],
            values,
        )
        for number, run in enumerate(network.history, 1)
        for name, values in run["curves"].items()
        if name != "step"
    ]
    columns = min(len(curves), 4)
    rows = -(-len(curves) // columns)
    figure, axes = plt.subplots(
        rows, columns, figsize=(2.8 * columns + 1, 2.3 * rows), squeeze=False
    )
    for ax, (title, steps, values) in zip(axes.flat, curves, strict=False):
        ax.plot(steps, values)
        ax.set(title=title, xlabel="step")
    for ax in axes.flat[len(curves) :]:
        ax.set_axis_off()
    return _literal(figure)


def lines(
    table: pd.DataFrame, x: str, ys: Sequence[str], log_x: bool = False, **style: Any
) -> Figure:
    """A panel for each of `ys`: its mean against x, in a band of one standard error."""
    import seaborn as sns

    figure, axes = plt.subplots(1, len(ys), figsize=(3.8 * len(ys) + 1, 3), squeeze=False)
    for ax, y in zip(axes[0], ys, strict=True):
        sns.lineplot(table, x=x, y=y, ax=ax, legend=y == ys[-1], **{"errorbar": "se"} | style)
        ax.set_xscale("log" if log_x else "linear")
        if table[x].nunique() <= 8:
            ax.set_xticks(ticks := sorted(table[x].unique()), [f"{tick:g}" for tick in ticks])
        ax.tick_params(axis="x", which="minor", bottom=False, labelbottom=False)
        if ax.get_legend():
            sns.move_legend(ax, "upper left", bbox_to_anchor=(1, 1))  # clear of the curves
    return _literal(figure)


def changes(table: pd.DataFrame, label: str) -> Figure:
    """What `paired` found, with bars of two standard errors."""
    figure, ax = plt.subplots(figsize=(6, 0.9 + 0.24 * len(table)))
    ax.errorbar(table["change"], range(len(table)), xerr=2 * table["error"], fmt="o", capsize=2)
    ax.set_yticks(range(len(table)), [as_text(str(name)) for name in table.index], parse_math=False)
    ax.axvline(0, color="grey", linewidth=0.8)
    ax.set(xlabel=label, ylim=(len(table) - 0.5, -0.5))
    return _literal(figure)


def shares(values: Tensor, titles: Sequence[str]) -> Figure:
    """Small tables (n, rows, columns) of numbers from 0 to 1."""
    import seaborn as sns

    figure, axes = plt.subplots(1, len(titles), figsize=(2.4 * len(titles), 2.4))
    style = {"vmin": 0, "vmax": 1, "annot": True, "fmt": ".2f", "cbar": False, "square": True}
    for ax, title, table in zip(axes, titles, values, strict=True):
        sns.heatmap(table, ax=ax, **style).set_title(title)
    return figure


def angles(table: pd.DataFrame, hue: str) -> Figure:
    """CL-DPS's figure 3: a gradient's angle to the true one, and the ratio of their lengths."""
    figure = lines(table, "sigma", ["angle", "ratio"], log_x=True, hue=hue)
    figure.axes[0].axhline(90, color="grey", linestyle=":")
    figure.axes[1].axhline(1, color="grey", linestyle=":")
    figure.axes[1].set_yscale("log")
    return figure


def ratios(table: pd.DataFrame) -> Figure:
    """CL-DPS's figure 4: the denominator's share of the gradient, and the paper's range."""
    import seaborn as sns

    figure, (left, right) = plt.subplots(1, 2, figsize=(8.5, 3))
    sns.histplot(table, x="ratio", hue="sum", bins=40, ax=left)
    quartiles = {"estimator": "median", "errorbar": ("pi", 50)}
    sns.lineplot(table, x="sigma", y="ratio", hue="sum", legend=False, ax=right, **quartiles)
    right.set(xscale="log", ylabel="ratio: median and quartiles")
    for span in (left.axvspan, right.axhspan):
        span(0.08, 0.2, color="grey", alpha=0.25)
    return figure


def trajectories(*trails: Sequence[tuple[Tensor, Tensor, float]], count: int = 6) -> Figure:
    """For each list of a callback's frames, a row of states over a row of their estimates."""
    rows = []
    for trail in trails:
        shown = [trail[i] for i in np.linspace(0, len(trail) - 1, count).astype(int)]
        rows.append({f"state, σ = {sigma:.2g}": state[:1] for state, _, sigma in shown})
        rows.append({f"estimate, σ = {sigma:.2g}": estimate[:1] for _, estimate, sigma in shown})
    return grid(*rows, inches=1.5)


def gain_and_cost(table: pd.DataFrame, value: str, title: str) -> Figure:
    """A line for each method: the mean of `value` with its standard error, and the median time."""
    import seaborn as sns

    order = table.groupby("method")[value].mean().sort_values(ascending=False).index
    figure, axes = plt.subplots(1, 2, figsize=(7, 0.9 + 0.24 * len(order)), sharey=True)
    sns.barplot(table, x=value, y="method", order=order, errorbar="se", ax=axes[0])
    style = {"estimator": "median", "errorbar": None, "linestyle": "none"}
    sns.pointplot(table, x="seconds", y="method", order=order, ax=axes[1], **style)
    axes[0].set(title=title, ylabel="")
    axes[1].set(xscale="log")
    return _literal(figure)

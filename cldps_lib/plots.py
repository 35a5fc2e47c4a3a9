"""Figures that several notebooks draw."""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure
from matplotlib.text import Text
from torch import Tensor

from cldps_lib.checkpoints import Network
from cldps_lib.evaluation import Case
from cldps_lib.evaluation.runs import restored_picture
from cldps_lib.evaluation.tables import CASE
from cldps_lib.images.files import PathLike, as_text
from cldps_lib.images.pictures import to_pixels

Panel = Tensor | np.ndarray
"""A picture in [0, 1], or a two-dimensional tensor such as a kernel, drawn on its own scale."""


def _literal(figure: Figure) -> Figure:
    """Show labels as they were written. Matplotlib would read $…$ as a formula."""
    for ax in figure.axes:
        texts = [ax.title, ax.xaxis.label, ax.yaxis.label]
        texts += legend.findobj(Text) if (legend := ax.get_legend()) else []
        texts += ax.get_xticklabels() if ax.get_xscale() == "linear" else []
        for text in texts:
            text.set(text=as_text(text.get_text()), parse_math=False)
    return figure


def grid(*rows: Mapping[str, Panel], inches: float = 2.0) -> Figure:
    """Rows of titled panels, each `inches` wide."""
    columns = max(map(len, rows))
    first = next(iter(rows[0].values()))
    height, width = first.shape[-2:] if isinstance(first, Tensor) else first.shape[:2]
    size = (inches * columns, (inches * height / width + 0.25) * len(rows))
    figure, axes = plt.subplots(len(rows), columns, figsize=size, squeeze=False)
    for ax in axes.flat:
        ax.set_axis_off()
    for row, line in zip(rows, axes, strict=True):
        for (title, panel), ax in zip(row.items(), line, strict=False):
            if isinstance(panel, Tensor) and panel.ndim == 2:
                ax.imshow(panel.detach().cpu(), cmap="magma", interpolation="nearest")
            else:
                pixels = to_pixels(panel) if isinstance(panel, Tensor) else panel.clip(0, 1)
                grey = pixels.ndim == 3 and pixels.shape[2] < 3
                ax.imshow(pixels[..., 0] if grey else pixels, cmap="gray", vmin=0, vmax=1)
            ax.set_title(title, fontsize=9)
    return _literal(figure)


def comparison(
    table: pd.DataFrame, cases: Sequence[Case], folder: PathLike, inches: float = 2.0, wrap: int = 8
) -> Figure:
    """Each case's sharp picture and every result that a sweep has for it, `wrap` to a row."""
    rows = []
    for case in cases:
        labels = {name: getattr(case, name) for name in CASE}
        own = table[(table[CASE] == pd.Series(labels)).all(axis=1)]
        results = {
            f"{row.method}, {row.psnr:.1f} dB": restored_picture(folder, str(row.key))
            for row in own.itertuples()
        }
        panels = [(f"sharp ({case.family})", case.x), *results.items()]
        rows += [dict(panels[i : i + wrap]) for i in range(0, len(panels), wrap)]
    return grid(*rows, inches=inches)


def loss_curves(network: Network) -> Figure:
    """A panel for each loss of each run in a network's history."""
    curves = [
        (f"{run['task']}: {name}", run["curves"]["step"], values)
        for run in network.history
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
    figure, axes = plt.subplots(1, len(ys), figsize=(3.8 * len(ys) + 1, 3), squeeze=False)
    for ax, y in zip(axes[0], ys, strict=True):
        sns.lineplot(table, x=x, y=y, ax=ax, legend=y == ys[-1], **{"errorbar": "se"} | style)
        ax.set_xscale("log" if log_x else "linear")
        ax.tick_params(axis="x", which="minor", labelbottom=False)
    return _literal(figure)


def changes(table: pd.DataFrame, label: str) -> Figure:
    """What `paired` found, with bars of two standard errors."""
    figure, ax = plt.subplots(figsize=(6, 0.9 + 0.24 * len(table)))
    ax.errorbar(table["change"], range(len(table)), xerr=2 * table["error"], fmt="o", capsize=2)
    ax.set_yticks(range(len(table)), [as_text(str(name)) for name in table.index], parse_math=False)
    ax.axvline(0, color="grey", linewidth=0.8)
    ax.set(xlabel=label, ylim=(len(table) - 0.5, -0.5))
    return _literal(figure)

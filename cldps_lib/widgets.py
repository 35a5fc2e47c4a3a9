"""Things to move in JupyterLab. Show them only if `interactive`: papermill can hang on one."""

import io
from collections.abc import Callable, Sequence
from typing import Any

import ipywidgets
import matplotlib.pyplot as plt
from IPython.display import display
from matplotlib.figure import Figure


def explore(draw: Callable[..., Figure], **choices: Sequence[Any]) -> None:
    """Show `draw(**values)`, with a menu for each list of words and a slider for the rest."""
    controls = {
        name: ipywidgets.Dropdown(options=list(values), description=name)
        if isinstance(values[0], str)
        else ipywidgets.SelectionSlider(
            options=list(values), description=name, continuous_update=False
        )
        for name, values in choices.items()
    }
    picture = ipywidgets.Image(format="png")

    def redraw(change: object = None) -> None:
        figure, file = (
            draw(**{name: control.value for name, control in controls.items()}),
            io.BytesIO(),
        )
        figure.savefig(file, format="png")
        plt.close(figure)
        picture.value = file.getvalue()

    for control in controls.values():
        control.observe(redraw, "value")
    redraw()
    display(ipywidgets.VBox([*controls.values(), ipywidgets.Box([picture])]))

"""Things to move in JupyterLab. Show them only if `interactive`: papermill can hang on one."""

import io
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import ipywidgets
import matplotlib.pyplot as plt
import numpy as np
from IPython.display import HTML, display
from matplotlib.figure import Figure

from cldps_lib.images.previews import data_address


def explore(draw: Callable[..., Figure], **choices: Sequence[Any]) -> None:
    """Show `draw(**values)`, with a menu for each list of words and a slider for the rest."""
    slider = partial(ipywidgets.SelectionSlider, continuous_update=False)
    controls = {}
    for name, values in choices.items():
        kind = ipywidgets.Dropdown if isinstance(values[0], str) else slider
        controls[name] = kind(options=list(values), description=name)
    picture = ipywidgets.Image(format="png")

    def redraw(change: object = None) -> None:
        figure = draw(**{name: control.value for name, control in controls.items()})
        figure.savefig(file := io.BytesIO(), format="png")
        plt.close(figure)
        picture.value = file.getvalue()

    for control in controls.values():
        control.observe(redraw, "value")
    redraw()
    display(ipywidgets.VBox([*controls.values(), ipywidgets.Box([picture])]))


def player(sound: np.ndarray, rate: int) -> HTML:
    """A player whose sound is MP3, which keeps a stored notebook small."""
    import soundfile  # only notebook 11 needs the audio extra

    soundfile.write(file := io.BytesIO(), sound, rate, format="MP3")
    return HTML(f'<audio controls src="{data_address(file.getvalue(), "audio/mpeg")}"></audio>')

"""Things to move in JupyterLab. Show them only if `interactive`: papermill can hang on one."""

import html
import io
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import ipywidgets
import matplotlib.pyplot as plt
import numpy as np
from IPython.display import HTML, display
from matplotlib.figure import Figure

from cldps_lib.errors import DivergenceError, InputError
from cldps_lib.images.pictures import SUFFIXES
from cldps_lib.images.previews import data_address
from cldps_lib.restore import restore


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


def restored_page(name: str, content: bytes, **options: Any) -> str:
    """HTML for an uploaded file: its result and a link to download it, or what is wrong with it."""
    suffix = Path(name).suffix.lower() if Path(name).suffix.lower() in SUFFIXES else ".png"
    offered = f"{Path(name).stem}-restored{suffix}"
    with TemporaryDirectory() as folder:
        source = Path(folder, f"upload{suffix}")
        source.write_bytes(content)
        try:
            result = restore(source, progress=True, **options)
            address = data_address(result.encode(offered), "application/octet-stream")
        except (InputError, DivergenceError) as error:
            message = str(error).replace(str(source), name)
            return f"<p><b>{html.escape(message)}</b></p>"
    shown = html.escape(offered)
    link = f'<a download="{shown}" href="{address}">Download {shown}</a>'
    return f"{result._repr_html_()}<p><u>{link}</u></p>"


def upload_widget(**options: Any) -> None:
    """Show the upload button. `options` go to `restore`."""
    upload = ipywidgets.FileUpload(accept=",".join(SUFFIXES), description="Your photo")
    progress, page = ipywidgets.Output(), ipywidgets.HTML()

    def uploaded(change: object) -> None:
        if upload.value:
            file, upload.value = upload.value[0], ()
            page.value = f"<p>Restoring {html.escape(file.name)}…</p>"
            progress.clear_output()
            with progress:
                page.value = restored_page(file.name, bytes(file.content), **options)

    upload.observe(uploaded, "value")
    display(ipywidgets.VBox([upload, progress, page]))


def player(sound: np.ndarray, rate: int) -> HTML:
    """A player whose sound is MP3, which keeps a stored notebook small."""
    import soundfile  # only notebook 11 needs the audio extra

    soundfile.write(file := io.BytesIO(), sound, rate, format="MP3")
    return HTML(f'<audio controls src="{data_address(file.getvalue(), "audio/mpeg")}"></audio>')

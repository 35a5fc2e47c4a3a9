"""Upload a photo in JupyterLab, compare it with its restoration, and download that."""

import html
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import ipywidgets
from IPython.display import display

from cldps_lib.errors import DivergenceError, InputError
from cldps_lib.images.pictures import SUFFIXES
from cldps_lib.previews import data_address
from cldps_lib.restore import restore


def restored_page(name: str, content: bytes, **options: Any) -> str:
    """HTML for an uploaded file: its result and a link to download it, or what is wrong with it."""
    suffix = Path(name).suffix.lower() if Path(name).suffix.lower() in SUFFIXES else ".png"
    offered = f"{Path(name).stem}-restored{suffix}"
    with TemporaryDirectory() as folder:
        source, target = (Path(folder, stem + suffix) for stem in ("upload", "result"))
        source.write_bytes(content)
        try:
            result = restore(source, progress=True, **options)
            result.save(target)
        except (InputError, DivergenceError) as error:
            message = str(error).replace(str(source), name).replace(str(target), offered)
            return f"<p><b>{html.escape(message)}</b></p>"
        address = data_address(target.read_bytes(), "application/octet-stream")
    link = (
        f'<a download="{html.escape(offered)}" href="{address}">Download {html.escape(offered)}</a>'
    )
    return f"{result._repr_html_()}<p><u>{link}</u></p>"


def studio(**options: Any) -> None:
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

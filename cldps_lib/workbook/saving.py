"""Outputs that still make sense once the kernel has stopped, or in an untrusted notebook."""

from typing import Any

WIDGET = "application/vnd.jupyter.widget-view+json"
RUN_AGAIN = "Controls appear here when this cell is run."


def without_widgets(model: dict[str, Any], **_: Any) -> None:
    """JupyterLab's hook before saving. A widget lives in the kernel, and reopens as an error."""
    cells = model.get("content", {}).get("cells", []) if model.get("type") == "notebook" else []
    for output in (one for cell in cells for one in cell.get("outputs", [])):
        if WIDGET in output.get("data", {}):
            output["data"] = {"text/plain": RUN_AGAIN}


def for_strangers(outputs: list[Any]) -> list[Any]:
    """A cell's outputs as a fresh clone should have them.

    An untrusted notebook loses its styles, so a picture replaces HTML. Warnings and finished
    progress bars go: they would record the machine.
    """
    kept = [out for out in outputs if out.get("name") != "stderr" and out.get("data", True)]
    for output in kept:
        if "image/jpeg" in output.get("data", {}):
            output["data"].pop("text/html", None)
    return kept

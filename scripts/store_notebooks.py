"""Run notebooks at the cpu scale and store their outputs: make notebooks."""

import os
import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient

from cldps_lib.images.files import write
from cldps_lib.workbook.saving import for_strangers

KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}


def store(path: Path) -> None:
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, record_timing=False).execute(cwd=path.parent.parent)
    notebook.metadata = {"kernelspec": KERNEL, "language_info": {"name": "python"}}
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = for_strangers(cell.outputs)
    write(path, (nbformat.writes(notebook) + "\n").encode())


if __name__ == "__main__":
    os.environ |= {"CLDPS_SCALE": "cpu", "CLDPS_STORE": "1"}
    for name in sys.argv[1:]:
        store(Path(name))

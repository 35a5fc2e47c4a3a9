"""A user's own operators, families, methods and metrics, for the command's `--plugin`."""

import runpy
from importlib import import_module
from pathlib import Path

from cldps_lib.errors import InputError

REGISTRIES = {
    "OPERATORS": "operators.known",
    "FAMILIES": "operators",
    "METHODS": "methods",
    "METRICS": "evaluation.metrics",
}


def load_plugins(paths: list[Path] | None) -> list[Path] | None:
    """Run a user's files, and add the entries of their dictionaries to the library's."""
    for path in paths or []:
        if not path.is_file():
            raise InputError(f"There is no file at {path}. Check the path.")
        own = runpy.run_path(str(path), run_name="cldps_plugin")
        if not (tables := own.keys() & REGISTRIES):
            raise InputError(f"{path} defines none of {', '.join(REGISTRIES)}.")
        for table in tables:
            getattr(import_module(f"cldps_lib.{REGISTRIES[table]}"), table).update(own[table])
    return paths

"""Which output each input of the command goes to."""

from pathlib import Path

from cldps_lib.errors import InputError
from cldps_lib.images import check_destination, find_pictures


def plan_outputs(
    source: Path, output: Path, overwrite: bool
) -> tuple[list[tuple[Path, Path]], int]:
    """The (input, output) pairs still to do, and the number of outputs that exist and are kept.

    A folder's outputs keep their inputs' relative paths, so no two collide, and running the
    command again finishes an interrupted run. No output is ever an input.
    """
    if not source.is_dir():
        target = output / source.name if output.is_dir() else output
        jobs = [(source, target)]
    elif output.is_file():
        raise InputError(f"{output} is a file, but a folder's results need a folder.")
    else:
        inside = source.resolve() in output.resolve().parents
        jobs = [
            (path, output / path.relative_to(source))
            for path in find_pictures(source)
            if not (inside and path.resolve().is_relative_to(output.resolve()))
        ]
    inputs = {path.resolve() for path, _ in jobs}
    for path, target in jobs:
        if target.resolve() in inputs or (
            target.exists() and path.exists() and target.samefile(path)
        ):
            raise InputError(f"{target} is an input. Write the results somewhere else.")
    if not source.is_dir():
        check_destination(jobs[0][1], overwrite)
    todo = [(path, target) for path, target in jobs if overwrite or not target.exists()]
    return todo, len(jobs) - len(todo)

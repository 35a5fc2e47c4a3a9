"""Running a command over a file or a folder: which output each input goes to, and what failed."""

from collections.abc import Callable, Sequence
from pathlib import Path

from tqdm import tqdm

from cldps_lib.errors import DivergenceError, FileError, InputError
from cldps_lib.images.files import check_destination, find_files


def plan_outputs(
    source: Path, output: Path, suffixes: Sequence[str], overwrite: bool
) -> tuple[list[tuple[Path, Path]], int]:
    """The (input, output) pairs still to do, and the number of outputs that exist and are kept.

    A folder's outputs keep their inputs' relative paths, so no two collide, and running the
    command again finishes an interrupted run. No output is ever an input.
    """
    if not source.exists():
        raise InputError(f"There is no file or folder at {source}. Check the path.")
    if not source.is_dir():
        jobs = [(source, output / source.name if output.is_dir() else output)]
    elif output.is_file():
        raise InputError(f"{output} is a file, but a folder's results need a folder.")
    else:
        inside = source.resolve() in output.resolve().parents
        jobs = [
            (path, output / path.relative_to(source))
            for path in find_files(source, suffixes, "files to work on")
            if not (inside and path.resolve().is_relative_to(output.resolve()))
        ]
    inputs, targets = {path.resolve() for path, _ in jobs}, set()
    for path, target in jobs:
        if target.resolve() in inputs or (target.exists() and target.samefile(path)):
            raise InputError(f"{target} is an input. Write the results somewhere else.")
        if (place := target.parent.resolve() / target.name) in targets:  # through a link
            raise InputError(f"Two results would go to {place}. Write them somewhere else.")
        targets.add(place)
    if not source.is_dir():
        check_destination(jobs[0][1], suffixes, overwrite)
    todo = [(path, target) for path, target in jobs if overwrite or not target.exists()]
    return todo, len(jobs) - len(todo)


def run_batch(
    work: Callable[[Path, Path], str],
    source: Path,
    output: Path,
    suffixes: Sequence[str],
    overwrite: bool,
) -> None:
    """Call `work(input, output)` for each file, printing its note. Bad files are raised last."""
    jobs, kept = plan_outputs(source, output, suffixes, overwrite)
    failures = []
    for path, target in tqdm(jobs, unit="file", disable=not source.is_dir()):
        try:
            if note := work(path, target):
                tqdm.write(f"{path}: {note}")
        except FileError as error:
            failures.append(str(error))
        except DivergenceError as error:
            failures.append(f"{path}: {error}")
    if source.is_dir():
        print(f"Restored {len(jobs) - len(failures)} into {output}; {kept} were there already.")
    if failures:
        raise InputError("\n".join(failures))

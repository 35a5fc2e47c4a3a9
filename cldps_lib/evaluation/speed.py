"""What everything costs. Interfaces run in processes of their own; races run side by side."""

import json
import os
import statistics
import subprocess
import sys
import time
import timeit
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from cldps_lib.contrastive import PatchEncoder
from cldps_lib.datasets.samples import sample_pictures
from cldps_lib.diffusion import Noise, gradient, langevin
from cldps_lib.errors import InputError, check_choice
from cldps_lib.estimation.kernel_fit import KernelFit
from cldps_lib.evaluation.cases import load_pictures, simulate
from cldps_lib.evaluation.tables import to_markdown
from cldps_lib.images.files import OWN, Ledger, PathLike, locked, stamp, write
from cldps_lib.images.identity import digest, library_version
from cldps_lib.images.pictures import Picture, save_picture, to_pixels
from cldps_lib.images.progress import progress_bar
from cldps_lib.methods import METHODS, configure, is_informed
from cldps_lib.nn import dihedral, tiles
from cldps_lib.operators import (
    Capture,
    Convolution,
    Exposure,
    PolarBlur,
    Rotation,
    Zoom,
    convolve,
    plan,
    shake_kernel,
)
from cldps_lib.recipes import RECIPES
from cldps_lib.restore import restore

SIZES = {"256px": (256, 256), "800px": (800, 800), "1MP": (896, 1152), "12MP": (3000, 4000)}
SUITED = {  # the others are for 256 px only
    "800px": ("denoised", "blurfit"),
    "1MP": ("denoised", "blurfit", "direct", "cldps", "gibbsddrm", "pan"),
    "12MP": ("denoised", "blurfit", "direct"),
}
NOTEBOOK = Path("notebooks/00_restore.ipynb")  # timed from a checkout's root
TRAINING_STEPS = 6

# A child's peak memory starts at its parent's, so a small process stands between them.
_LAUNCHER = """import resource, subprocess, sys
subprocess.run([sys.executable, *sys.argv[1:]], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""
_TIMED = """import sys, timeit, cldps_lib.recipes, cldps_lib.restore
{imports}
print(timeit.timeit(lambda: {call}, number=1) / {count})"""

Race = tuple[str, float, float]  # what, our seconds, and the other's


class Job(NamedTuple):
    what: str
    size: str
    arguments: list[object]  # Python's
    checkout: Path | None = None  # whose library runs, if not this one


def seconds(job: Callable[[], object], repeats: int = 1) -> float:
    return statistics.median(timeit.repeat(job, number=1, repeat=repeats))


def _langevin_race(x: Tensor, n: int = 61, steps: int = 200) -> Race:
    """Cached correlations, against autograd over FFTs of twice the size, given x's for free."""
    size = (2 * x.shape[2], 2 * x.shape[3])
    y, spectrum, kernel = x.repeat(1, 1, 2, 2), torch.fft.rfft2(x, size), x.new_ones(1, n, n) / n**2
    clean, seen = (torch.fft.rfft2(z, size, norm="ortho") for z in (x, y))
    fit = KernelFit(clean, seen, x.new_ones(()), size, n)
    step = 1 / fit.largest_curvature()
    y = y.roll((n // 2, n // 2), (2, 3))  # a padded kernel's origin is not at the corner

    def energy(k: Tensor) -> Tensor:
        return (y - convolve(k[:, None], spectrum, size)).square().sum((1, 2, 3)) / 2

    def walk(slope: Callable[[Tensor], Tensor]) -> float:
        return seconds(lambda: langevin(slope, kernel, step, steps, Noise([0]), 1.0), 3) / steps

    return "A Langevin step, against autograd", walk(fit.gradient), walk(partial(gradient, energy))


def _operator_race(blur: PolarBlur, x: Tensor) -> Race:
    planned, what = plan(blur, x), f"{type(blur).__name__} and its adjoint, against 21 views"
    theirs = seconds(lambda: gradient(lambda z: blur(z).square().sum() / 2, x), 9)
    return what, seconds(lambda: planned.adjoint(planned(x)), 21), theirs


def races(pictures: PathLike = "", size: int = 256) -> Iterator[Race]:
    from cldps_lib.evaluation.peers import solver_races  # deepinv is slow to import

    (case,) = simulate(sample_pictures(1, size), ["motion"])
    yield _langevin_race(case.x)
    yield from (_operator_race(blur, case.x) for blur in (Rotation(20, (0.4, 0.55)), Zoom(2)))
    yield from solver_races(list(load_pictures(pictures, 10, size).values()))
    # An encoder's weights do not change what it costs, so an untrained one serves, and every step
    # costs the same, so a tenth of them are run.
    run, untrained = partial(restore, to_pixels(case.y)), PatchEncoder()
    paper = 10 * seconds(partial(run, "cldps", preset="paper", encoder=untrained, steps=100))
    for method in ("blurfit", "cldps"):
        yield f"{method}, against the paper preset", seconds(partial(run, method), 3), paper


def shaken_photo(shape: tuple[int, int], path: Path) -> None:
    """A mosaic of the samples, with a shake so small that no method can work at a lower scale."""
    rng, squares = np.random.default_rng(0), list(sample_pictures(4).values())
    x = torch.empty(1, 3, *shape)
    for rows, columns in tiles(shape, (256, 256), 0):
        x[..., rows, columns] = dihedral(squares[rng.integers(4)], rng.integers(8))
    blur = Exposure(Convolution(shake_kernel(np.random.default_rng(1), 24)))
    save_picture(Picture(to_pixels(Capture(blur, 0.01).measure(x, rng))), path, overwrite=True)


def _measure(job: Job, scratch: Path) -> tuple[float, float]:
    """Seconds, as a script prints them or else from start to exit, and peak memory in GiB."""
    start, environment = time.perf_counter(), os.environ | {"CLDPS_OUTPUT": str(scratch)}
    environment |= {"PYTHONPATH": str(job.checkout)} if job.checkout else {}
    command = [sys.executable, "-c", _LAUNCHER, *map(str, job.arguments)]
    run = subprocess.run(
        command, capture_output=True, text=True, env=environment, cwd=job.checkout, check=False
    )
    spent, printed = time.perf_counter() - start, run.stdout.split()
    if run.returncode:
        raise InputError(f"A timed run failed:\n{run.stderr[-2000:]}")
    unit = 2**30 if sys.platform == "darwin" else 2**20
    return float(printed[-2]) if job.arguments[0] == "-c" else spent, int(printed[-1]) / unit


def _jobs(sizes: Sequence[str], scratch: Path, against: Path | None) -> Iterator[Job]:
    call = "cldps_lib.restore(*sys.argv[1:3]).save(sys.argv[3])"
    for size in sizes:
        photo, out = scratch / f"{size}.jpg", scratch / "out.jpg"
        shaken_photo(SIZES[size], photo)
        script = _TIMED.format(imports="", call=call, count=1)
        methods = SUITED.get(
            size, [name for name in METHODS if name != "input" and not is_informed(configure(name))]
        )
        ways = {f"library, {method}": ["-c", script, photo, method, out] for method in methods}
        single = script.replace("1:3])", "1:3], varying=False)")
        ways["library, blurfit with one kernel"] = ["-c", single, photo, "blurfit", out]
        ways["command, blurfit"] = ["-m", "cldps_lib", "restore", photo, "-o", out]
        if NOTEBOOK.exists():
            command = ["-m", "papermill", NOTEBOOK, scratch / "out.ipynb", "-r", "image", photo]
            ways["notebook, blurfit"] = [*command, "-r", "output", out]
        for what, arguments in ways.items():
            yield Job(what, size, arguments)
            if against and what.endswith("blurfit"):
                yield Job(f"{what}, in the other checkout", size, arguments, against)
    if "256px" in sizes:
        yield Job("command, --help", "256px", ["-m", "cldps_lib", "--help"])
        data = f"sys.argv[1], training_pictures(), sys.argv[2], {TRAINING_STEPS}"
        script = _TIMED.format(
            imports="from cldps_lib.datasets.samples import training_pictures",
            call=f"cldps_lib.recipes.train_recipe({data})",
            count=TRAINING_STEPS,
        )
        for recipe in sorted(RECIPES.keys() - {"voice"}):
            yield Job(f"training step, {recipe}", "256px", ["-c", script, recipe, scratch / "out"])


def time_everything(
    output: PathLike,
    sizes: Sequence[str],
    ratios: bool = True,
    against: PathLike | None = None,
    pictures: PathLike = "",
) -> str:
    """Time what `output` has no time for yet, and write `speed.md` there. Returns the Markdown.

    `against` is another checkout of cldps, whose blurfit is timed right after each of this one's.
    The solvers race on the first ten of `pictures`, or on the bundled ones.
    """
    other = Path(against).resolve() if against else None
    if other and not (other / "cldps_lib").is_dir():
        raise InputError(f"{against} is not a checkout of cldps: it has no cldps_lib folder.")
    for size in sizes:
        check_choice("size", size, SIZES)
    folder, cells = Path(output), {}
    store = folder / f"times-{digest([library_version(), torch.get_num_threads()])[:8]}.json"
    known = json.loads(store.read_text()) if store.exists() else {}

    def remembered(name: str, measure: Callable[[], Any]) -> Any:
        if name not in known:
            known[name] = measure()
            write(store, json.dumps(known).encode())
        return known[name]

    Ledger(folder).claim(folder / "speed.md")
    with locked(folder / OWN), TemporaryDirectory() as scratch:
        for job in progress_bar(list(_jobs(sizes, Path(scratch), other))):
            version = f", {digest(stamp(job.checkout / 'cldps_lib'))}" if job.checkout else ""
            measure = partial(_measure, job, Path(scratch))
            spent, peak = remembered(f"{job.what}, {job.size}{version}", measure)
            cells[job.what, job.size] = f"{spent:.3g} s, {peak:.1f} GiB"
            for leftover in Path(scratch).glob("out*"):
                leftover.unlink()
    tables = [pd.Series(cells).unstack()[list(sizes)].rename_axis("what")]
    if ratios:
        found = remembered(
            f"races {digest(stamp(pictures)) if pictures else ''}", lambda: list(races(pictures))
        )
        rows = {w: (f"{a:.3g} s", f"{b:.3g} s", f"{b / a:.1f}×") for w, a, b in found}
        tables.append(pd.DataFrame(rows, ["cldps", "the other", "ratio"]).T.rename_axis("race"))
    text = "\n\n".join(map(to_markdown, tables)) + "\n"
    Ledger(folder).update(folder / "speed.md", text.encode())
    return text

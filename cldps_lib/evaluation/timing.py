"""What everything costs: each method, each interface and training, each in a process of its own."""

import json
import math
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import torch
from tqdm import tqdm

from cldps_lib.errors import InputError, check_choice
from cldps_lib.evaluation.speed import races
from cldps_lib.evaluation.tables import to_markdown
from cldps_lib.images.files import OWN, Ledger, PathLike, locked, write
from cldps_lib.images.identity import digest, library_version
from cldps_lib.images.pictures import Picture, save_picture, to_pixels
from cldps_lib.methods import METHODS
from cldps_lib.operators.camera import Exposure
from cldps_lib.operators.convolution import Convolution
from cldps_lib.operators.kernels import shake_kernel
from cldps_lib.photos import turn
from cldps_lib.recipes import RECIPES
from cldps_lib.samples import sample_pictures

SIZES = {"256px": (256, 256), "1MP": (896, 1152), "12MP": (3000, 4000)}
SUITED = {  # the others are for 256 px only
    "1MP": ("denoised", "blurfit", "cldps", "gibbsddrm", "pan"),
    "12MP": ("denoised", "blurfit", "cldps"),
}
NOTEBOOK = Path("notebooks/00_restore.ipynb")  # timed from a checkout's root
TRAINING_STEPS = 6

# A child's peak memory starts at its parent's, so a small process stands between them.
_LAUNCHER = """
import resource, subprocess, sys
subprocess.run([sys.executable, *sys.argv[1:]], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
_LIBRARY = """
import sys, time
from cldps_lib import restore
start = time.perf_counter()
restore(sys.argv[1], sys.argv[2]).save(sys.argv[3])
print(time.perf_counter() - start)
"""
_TRAINING = """
import sys, time
from cldps_lib.recipes import train_recipe
from cldps_lib.samples import training_pictures
start = time.perf_counter()
train_recipe(sys.argv[1], training_pictures(), sys.argv[2], int(sys.argv[3]), progress=False)
print((time.perf_counter() - start) / int(sys.argv[3]))
"""


def shaken_photo(shape: tuple[int, int], path: Path) -> None:
    """A mosaic of the samples, with a shake so small that no method can work at a lower scale."""
    rng, squares = np.random.default_rng(0), list(sample_pictures(4).values())
    rows, columns = (math.ceil(side / 256) for side in shape)
    bands = (
        torch.cat([turn(squares[rng.integers(4)], rng.integers(8)) for _ in range(columns)], 3)
        for _ in range(rows)
    )
    x = torch.cat(list(bands), 2)[..., : shape[0], : shape[1]]
    y = Exposure(Convolution(shake_kernel(np.random.default_rng(1), 24)))(x)
    noise = torch.from_numpy(rng.standard_normal(tuple(y.shape), dtype=np.float32))
    save_picture(Picture(to_pixels(y + 0.01 * noise)), path, overwrite=True)


def _measure(arguments: Sequence[object], scratch: Path) -> tuple[float, float]:
    """Seconds, as a script prints them or else from start to exit, and peak memory in GiB."""
    start, environment = time.perf_counter(), os.environ | {"CLDPS_OUTPUT": str(scratch)}
    command = [sys.executable, "-c", _LAUNCHER, *map(str, arguments)]
    run = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
    spent, printed = time.perf_counter() - start, run.stdout.split()
    if run.returncode:
        raise InputError(f"A timed run failed:\n{run.stderr[-2000:]}")
    unit = 2**30 if sys.platform == "darwin" else 2**20
    return float(printed[-2]) if arguments[0] == "-c" else spent, int(printed[-1]) / unit


def _jobs(sizes: Sequence[str], scratch: Path) -> Iterator[tuple[str, str, list[object]]]:
    for size in sizes:
        photo, out = scratch / f"{size}.jpg", scratch / "out.jpg"
        shaken_photo(SIZES[size], photo)
        for method in SUITED.get(size, [name for name in METHODS if name != "input"]):
            yield f"library, {method}", size, ["-c", _LIBRARY, photo, method, out]
        yield "command, blurfit", size, ["-m", "cldps_lib", "restore", photo, "-o", out]
        if NOTEBOOK.exists():
            parameters = ["-r", "image", photo, "-r", "output", out]
            yield (
                "notebook, blurfit",
                size,
                ["-m", "papermill", NOTEBOOK, scratch / "out.ipynb", *parameters],
            )
    if "256px" in sizes:
        yield "command, --help", "256px", ["-m", "cldps_lib", "--help"]
        for recipe in sorted(RECIPES.keys() - {"voice"}):
            arguments = ["-c", _TRAINING, recipe, scratch / "out.safetensors", TRAINING_STEPS]
            yield f"training step, {recipe}", "256px", arguments


def time_everything(output: PathLike, sizes: Sequence[str], ratios: bool = True) -> str:
    """Time what `output` has no time for yet, and write `speed.md` there. Returns the Markdown."""
    for size in sizes:
        check_choice("size", size, SIZES)
    folder, cells = Path(output), {}
    store = folder / f"times-{digest([library_version(), torch.get_num_threads()])[:8]}.json"
    known = json.loads(store.read_text()) if store.exists() else {}

    def remember(name: str, value: object) -> None:
        known[name] = value
        write(store, json.dumps(known).encode())

    Ledger(folder).claim(folder / "speed.md")
    with locked(folder / OWN), TemporaryDirectory() as name:
        for what, size, arguments in tqdm(list(_jobs(sizes, Path(name))), leave=False):
            if f"{what}, {size}" not in known:
                remember(f"{what}, {size}", _measure(arguments, Path(name)))
                for leftover in Path(name).glob("out*"):
                    leftover.unlink()
            spent, memory = known[f"{what}, {size}"]
            cells[what, size] = f"{spent:.3g} s, {memory:.1f} GiB"
    tables = [pd.Series(cells).unstack()[list(sizes)].rename_axis("what")]
    if ratios:
        if "races" not in known:
            remember("races", list(races()))
        rows = {w: (f"{a:.3g} s", f"{b:.3g} s", f"{b / a:.1f}×") for w, a, b in known["races"]}
        tables.append(pd.DataFrame(rows, ["cldps", "the other", "ratio"]).T.rename_axis("race"))
    text = "\n\n".join(map(to_markdown, tables)) + "\n"
    Ledger(folder).update(folder / "speed.md", text.encode())
    return text

"""Time the methods and training on this machine's device, as a table for the docs: make gpu-check.

The printed method runs with untrained networks of the paper's sizes, which cost the same.
"""

import statistics
import subprocess
import threading
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import torch
import typer
from deepinv.models import DiffUNet

from cldps_lib.contrastive import PatchEncoder
from cldps_lib.datasets.samples import sample_pictures, training_pictures
from cldps_lib.diffusion import alpha_bars, load_prior
from cldps_lib.diffusion.published import TimestepPrior
from cldps_lib.evaluation import simulate
from cldps_lib.evaluation.speed import seconds
from cldps_lib.evaluation.tables import to_markdown
from cldps_lib.images.files import write
from cldps_lib.methods import Problem, configure, solve
from cldps_lib.nn import pick_device
from cldps_lib.recipes import train_recipe

QUERY = ["nvidia-smi", "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits", "--id"]


def restoring(device: torch.device, size: int, steps: int, batch: int) -> Iterator[tuple[str, str]]:
    y = simulate(sample_pictures(1, size), ["motion"])[0].y.to(device)
    unet = DiffUNet(pretrained=None)
    large = TimestepPrior(unet, partial(unet, type_t="timestep"), alpha_bars(), size).to(device)
    printed = configure("cldps", "paper", encoder=PatchEncoder(), steps=steps)
    prior = load_prior(None, device)

    def timed(method: object, problem: Problem) -> float:
        job = partial(solve, configure(method), problem)  # type: ignore[arg-type]
        job()  # which loads the weights, and lets cuDNN choose its algorithms
        return seconds(job)

    spent = timed(printed, Problem(y, large, [0])) * 1000 / steps
    yield f"CL-DPS as printed, from {steps} of its 1000 steps", f"{spent:.3g} s"
    for name in ("blurfit", "cldps", "direct"):
        yield name, f"{timed(name, Problem(y, prior, [0])):.3g} s"
    many = Problem(y.repeat(batch, 1, 1, 1), prior, range(batch))
    yield f"cldps, {batch} at once", f"{batch / timed('cldps', many):.3g} pictures a second"


def training(device: torch.device, recipe: str, minutes: float, **settings: object) -> str:
    loads: list[float] = []
    done = threading.Event()

    def watch() -> None:
        while device.type == "cuda" and not done.wait(0.5):
            loads.append(float(subprocess.check_output([*QUERY, str(device.index)])))

    threading.Thread(target=watch, daemon=True).start()
    with TemporaryDirectory() as folder:
        path = Path(folder, "timed.safetensors")
        run = train_recipe(recipe, training_pictures(), path, minutes=minutes, **settings).history[
            -1
        ]  # type: ignore[arg-type]
    done.set()
    load = f", {statistics.median(loads):.0f}% load" if loads else ""
    return f"{60 * max(run['minutes'], minutes) / run['steps']:.3g} s a step{load}"


def main(
    output: Path, size: int = 256, steps: int = 50, batch: int = 32, minutes: float = 0.5
) -> None:
    device = pick_device()
    rows = dict(restoring(device, size, steps, batch))
    for recipe, pictures in (("prior", 2 * batch), ("tower", batch), ("paper", 8 * batch)):
        settings = {"batch": pictures} | ({} if recipe == "prior" else {"size": size})
        rows[f"training {recipe}, batch {pictures}"] = training(device, recipe, minutes, **settings)
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    table = to_markdown(pd.Series(rows, name=name).rename_axis(f"At {size} px").to_frame())
    write(output, f"{table}\n".encode())
    print(table)


if __name__ == "__main__":
    typer.run(main)

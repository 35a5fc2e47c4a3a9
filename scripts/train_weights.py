"""Retrain every shipped network from its recipe, within one budget: make weights.

Each goes on from the shipped weights. To be `wider`, the prior and the tracer gain channels, the
restorer begins as that prior, and the others start anew. Results go to OUTPUT/weights, under
the shipped files' names. Running it again resumes.
"""

from pathlib import Path
from typing import Any, NamedTuple

import typer

from cldps_lib import checkpoints
from cldps_lib.datasets.drawn import CIFAR, drawn_pictures
from cldps_lib.nn import gathered, join_group, pick_device
from cldps_lib.recipes import train_recipe

GPU_BATCHES = 4  # a GPU takes so many times a CPU's batch


class Run(NamedTuple):
    file: str
    recipe: str
    share: float  # of the budget
    batch: int
    settings: dict[str, Any] = {}  # noqa: RUF012
    uses: tuple[str, ...] = ()  # the files of earlier runs that are settings of this one


SMALL = {"protocol": "small wide", "size": 32}
RUNS = (
    Run("prior", "prior", 5, 12, {"size": 96, "widths": (64, 96, 128, 128), "depths": (2,) * 4}),
    Run("kernels", "kernels", 0.5, 16),
    Run("detector", "detector", 2, 16),
    Run("tracer", "tracer", 5, 8),
    Run("field", "field", 3, 16),
    Run("restorer", "restorer", 4, 8, uses=("prior", "field")),
    Run("encoder", "tower", 3, 10),
    Run("encoder", "encoder", 1, 8, uses=("prior",)),
    Run("encoder32", "tower", 2, 64, SMALL),
    Run("encoder32", "encoder", 1, 32, SMALL | {"reuse": 40}),
    Run("paper32", "paper", 1, 256, SMALL | {"backbone": "mlp", "patch": 8, "queue": 4096}),
    Run("voice", "voice", 3, 6),
)


def _start(run: Run, made: dict[str, Path], wider: float) -> dict[str, Any]:
    if run.recipe == "paper":  # its cosine schedule is one whole run
        return {}
    if run.file in made:
        return {"start": made[run.file]}
    shipped = {"start": checkpoints.SHIPPED / f"{run.file}.safetensors"}
    if wider == 1 or run.recipe == "kernels":
        return shipped
    if wider > 1 and run.recipe in ("prior", "tracer"):
        return shipped | {"wider": wider}
    return {} if run.recipe == "restorer" else {"wider": wider}  # that begins as the prior


def main(
    photos: Path,
    output: Path,
    minutes: float = 30,
    voices: Path | None = None,
    wider: float = 1,
    only: list[str] | None = None,
    small_prior: str = CIFAR,
    samples: int = 300,
) -> None:
    device = pick_device()
    rank, world = join_group(device)
    runs = [
        run for run in RUNS if run.file in (only or [run.file]) and (voices or run.file != "voice")
    ]
    made: dict[str, Path] = {}
    for run in runs:
        settings = run.settings | _start(run, made, wider)
        settings |= {name: made[name] for name in run.uses if name in made}
        if run.file.endswith("32"):
            if rank == 0:
                drawn_pictures(small_prior, output / "samples", samples)
            gathered(None)
            settings["samples"] = output / "samples"
            settings |= {"prior": small_prior} if run.recipe == "encoder" else {}
        batch = run.batch * world * (1 if device.type == "cpu" else GPU_BATCHES)
        budget = minutes * run.share / sum(one.share for one in runs)
        made[run.file] = path = output / f"{run.file}-{run.recipe}.safetensors"
        data = voices if voices and run.recipe == "voice" else photos
        network = train_recipe(run.recipe, data, path, minutes=budget, batch=batch, **settings)
        if rank == 0:
            checkpoints.save(network, output / "weights" / f"{run.file}.safetensors", half=True)
            print(f"{run.file}, by {run.recipe}: {network.history[-1]['steps']} steps")


if __name__ == "__main__":
    typer.run(main)

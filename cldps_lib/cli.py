"""The `cldps` command: a thin shell over the library."""

import json
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer
from tqdm import tqdm
from typer import Argument, Option

import cldps_lib
from cldps_lib.errors import DivergenceError, InputError, PictureError

app = typer.Typer(
    help="Blind restoration with diffusion priors.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Settings = Annotated[
    list[str] | None, Option("--set", metavar="NAME=VALUE", help="Change a setting, as steps=10.")
]
PriorName = Annotated[str | None, Option(help="A checkpoint, or a diffusers name or folder.")]
Lpips = Annotated[bool, Option(help="LPIPS downloads VGG-16 on first use.")]
Device = Annotated[str | None, Option(help="Such as cpu or cuda:1. Default: a GPU if present.")]


def _parse(settings: list[str] | None) -> dict[str, Any]:
    parsed: dict[str, Any] = {}
    for setting in settings or []:
        name, _, parsed[name] = setting.partition("=")
        with suppress(json.JSONDecodeError):  # then it is a word or a path
            parsed[name] = json.loads(parsed[name])
    return parsed


@app.command()
def restore(
    source: Annotated[Path, Argument(metavar="IN", help="A picture, or a folder of them.")],
    output: Annotated[Path, Option("--output", "-o", help="The file, or the folder, to write.")],
    method: str = "cldps",
    blur: Annotated[str, Option(help="auto, rotation, zoom, motion or gaussian.")] = "auto",
    prior: PriorName = None,
    seed: int = 0,
    preset: Annotated[str, Option(help="default, or paper.")] = "default",
    settings: Settings = None,
    device: Device = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace earlier results.")] = False,
) -> None:
    """Sharpen a blurred picture, or each one in a folder."""
    from cldps_lib.batch import plan_outputs
    from cldps_lib.methods import configure

    solver, folder = configure(method, preset, **_parse(settings)), source.is_dir()
    jobs, kept = plan_outputs(source, output, overwrite)
    failures = []
    for picture, target in tqdm(jobs, unit="picture", disable=not folder):
        try:
            result = cldps_lib.restore(
                picture, solver, blur, prior, seed, device=device, progress=True
            )
            result.save(target, overwrite)
        except (PictureError, DivergenceError) as error:
            failures.append(
                str(error) if isinstance(error, PictureError) else f"{picture}: {error}"
            )
    if folder:
        typer.echo(
            f"Restored {len(jobs) - len(failures)} into {output}; {kept} were there already."
        )
    if failures:
        raise InputError("\n".join(failures))


@app.command()
def train(
    recipe: Annotated[str, Argument(help="prior, tower, encoder, paper or kernels.")],
    folder: Annotated[Path, Argument(help="Sharp pictures to learn from.")],
    output: Annotated[Path, Option("--output", "-o", help="The checkpoint to write, or resume.")],
    steps: int | None = None,
    minutes: float | None = None,
    settings: Settings = None,
    device: Device = None,
) -> None:
    """Train a network until the steps or the minutes run out. Under torchrun, on every process."""
    from cldps_lib.recipes import train_recipe

    train_recipe(recipe, folder, output, steps, minutes, device=device, **_parse(settings))


@app.command()
def evaluate(
    folder: Annotated[Path, Argument(help="Sharp pictures, to blur and restore at 256 px.")],
    output: Annotated[Path, Option("--output", "-o", help="The sweep's folder. It resumes.")],
    method: str = "cldps",
    family: Annotated[
        list[str] | None, Option(help="Repeatable. Default: the paper's four.")
    ] = None,
    protocol: Annotated[str, Option(help="benchmark, or camera.")] = "benchmark",
    count: Annotated[int | None, Option(min=1, help="Use only the first pictures.")] = None,
    size: Annotated[int, Option(min=16)] = 256,
    prior: PriorName = None,
    preset: str = "default",
    settings: Settings = None,
    batch: Annotated[int, Option(min=1)] = 1,
    lpips: Lpips = True,
    device: Device = None,
) -> None:
    """Measure one method against the blurred input. Under torchrun, the pictures are shared out."""
    from cldps_lib.devices import is_first_process
    from cldps_lib.evaluation import load_pictures, simulate, summarise, sweep
    from cldps_lib.evaluation.metrics import METRICS, OFFLINE
    from cldps_lib.methods import configure
    from cldps_lib.operators.protocols import PAPER_FAMILIES

    solver, metrics = (
        configure(method, preset, **_parse(settings)),
        list(METRICS if lpips else OFFLINE),
    )
    pictures = load_pictures(folder, count, size)
    cases = simulate(pictures, family or PAPER_FAMILIES, protocol, dataset=folder.resolve().name)
    methods = {"input": configure("input"), "denoised": configure("denoised"), method: solver}
    table = sweep(methods, cases, output, prior=prior, metrics=metrics, batch=batch, device=device)
    if is_first_process():
        typer.echo(summarise(table, [*metrics, "gain", "seconds"]).to_string())


@app.command()
def benchmark(
    data: Annotated[Path, Argument(help="A folder with test/<set>/ and levin/, or of pictures.")],
    output: Annotated[Path, Option("--output", "-o", help="The sweep's folder. It resumes.")],
    count: Annotated[int | None, Option(min=1, help="Pictures a set. Default: all.")] = None,
    slow: Annotated[int, Option(min=1, help="Pictures a set for the slow methods.")] = 2,
    prior: PriorName = None,
    lpips: Lpips = True,
    device: Device = None,
) -> None:
    """Rank every method, and write benchmark.csv and benchmark.md into the output folder."""
    from cldps_lib.devices import is_first_process
    from cldps_lib.evaluation.benchmark import benchmark_cases, run_benchmark, write_report
    from cldps_lib.evaluation.metrics import METRICS, OFFLINE

    cases, metrics = benchmark_cases(data, count), list(METRICS if lpips else OFFLINE)
    table = run_benchmark(cases, output, slow, prior=prior, metrics=metrics, device=device)
    if is_first_process():
        typer.echo(write_report(table, output))


def main() -> None:
    try:
        app()
    except (InputError, DivergenceError, OSError) as error:
        sys.exit(f"cldps: {error}")
    except ModuleNotFoundError as error:
        sys.exit(f"cldps: this needs {error.name}. Install cldps with its [research] extra.")

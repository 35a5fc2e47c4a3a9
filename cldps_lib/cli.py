"""The `cldps` command: a thin shell over the library."""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import cldps_lib
from cldps_lib.errors import DivergenceError, InputError, missing_extra
from cldps_lib.plugins import REGISTRIES, load_plugins

app = typer.Typer(
    help="Blind restoration with diffusion priors.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Changes = Annotated[
    list[str] | None, Option("--set", metavar="NAME=VALUE", help="Change a setting, as steps=10.")
]
Output = Annotated[Path, Option("--output", "-o", help="The file, or the folder, to write.")]
Folder = Annotated[Path, Option("--output", "-o", help="The folder for the tables. It resumes.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace earlier results.")]
PriorName = Annotated[str | None, Option(help="A checkpoint, or a diffusers name or folder.")]
Lpips = Annotated[bool, Option(help="LPIPS downloads VGG-16 on first use.")]
Device = Annotated[str | None, Option(help="Such as cpu or cuda:1. Default: a GPU if present.")]
Plugins = Annotated[
    list[Path] | None,
    Option(callback=load_plugins, help=f"A Python file to run, with your {', '.join(REGISTRIES)}."),
]


def _is_first_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


def _parse(settings: list[str] | None) -> dict[str, Any]:
    parsed: dict[str, Any] = {}
    for setting in settings or []:
        name, _, parsed[name] = setting.partition("=")
        if parsed[name].startswith(("[", "null")):  # other text takes the setting's declared type
            with suppress(json.JSONDecodeError):
                parsed[name] = json.loads(parsed[name])
    return parsed


def _parse_region(region: str | None) -> list[float] | str | None:
    """Numbers between commas are a box, and any other text is a file."""
    if region and "," in region:
        with suppress(ValueError):
            return [float(side) for side in region.split(",")]
    return region


@app.command()
def restore(
    source: Annotated[Path, Argument(metavar="IN", help="A picture, or a folder of them.")],
    output: Output,
    method: str = "blurfit",
    blur: Annotated[str, Option(help="auto, rotation, zoom, motion or gaussian.")] = "auto",
    region: Annotated[
        str | None,
        Option(help="What should be sharp: LEFT,TOP,RIGHT,BOTTOM in px, or a mask file."),
    ] = None,
    operator: Annotated[
        str | None,
        Option(help="The blur, if known: a saved one, a PNG, TIFF or NPY kernel, or a plugin's."),
    ] = None,
    noise: Annotated[float | None, Option(help="The noise's std on [0, 1], if known.")] = None,
    save_operator: Annotated[
        Path | None, Option(help="A .safetensors file for the blur that is found.")
    ] = None,
    prior: PriorName = None,
    seed: int = 0,
    plugin: Plugins = None,
    preset: Annotated[str, Option(help="default, or paper.")] = "default",
    settings: Changes = None,
    device: Device = None,
    overwrite: Overwrite = False,
) -> None:
    """Sharpen a blurred picture, or each one in a folder."""
    from cldps_lib.diffusion import load_prior
    from cldps_lib.images import folders
    from cldps_lib.images.encoding import check_holds
    from cldps_lib.images.files import check_destination
    from cldps_lib.images.identity import digest, library_version
    from cldps_lib.images.pictures import SUFFIXES, open_picture
    from cldps_lib.methods import configure
    from cldps_lib.nn import pick_device
    from cldps_lib.operators.known import as_operator

    if save_operator:
        if source.is_dir():
            raise InputError("--save-operator takes the blur of one picture, not of a folder.")
        check_destination(save_operator, [".safetensors"], overwrite)
    known, found = operator and as_operator(operator), list[Any]()
    solver, where = configure(method, preset, **_parse(settings)), pick_device(device)
    options: dict[str, Any] = {"region": _parse_region(region), "device": device, "progress": True}
    options |= {"operator": known, "noise": noise}

    def work(path: Path, target: Path) -> tuple[bytes, str]:
        picture = open_picture(path)
        check_holds(target, picture.pixels, picture.metadata)
        result = cldps_lib.restore(picture, solver, blur, prior, seed, **options)
        found[:] = [result.operator] * (result.family != "none")
        return result.encode(target), result.note

    denoiser = load_prior(prior, where)
    given = [solver, blur, region, known, noise, denoiser, seed, where.type]
    folders.run(work, digest([library_version(), *given]), source, output, SUFFIXES, overwrite)
    if save_operator:
        if not (found and found[0]):
            raise InputError(
                f"{method} found no blur in {source}, so {save_operator} is not written."
            )
        found[0].save(save_operator, overwrite)


@app.command()
def dereverberate(
    source: Annotated[Path, Argument(metavar="IN", help="A WAV or FLAC file, or a folder.")],
    output: Output,
    method: Annotated[str, Option(help="gibbsddrm, or wpe.")] = "gibbsddrm",
    prior: Annotated[Path | None, Option(help="A voice prior's checkpoint.")] = None,
    seed: int = 0,
    settings: Changes = None,
    device: Device = None,
    overwrite: Overwrite = False,
) -> None:
    """Take the room out of a recorded voice, or each one in a folder."""
    from cldps_lib.audio import dereverberation
    from cldps_lib.audio.methods import configure
    from cldps_lib.audio.recordings import SUFFIXES
    from cldps_lib.images import folders
    from cldps_lib.images.identity import digest, library_version
    from cldps_lib.nn import pick_device

    solver = configure(method, **_parse(settings))

    def work(path: Path, target: Path) -> tuple[bytes, str]:
        options: dict[str, Any] = {"device": device, "progress": True}
        result = dereverberation.dereverberate(path, None, solver, prior, seed, **options)
        return result.encode(target), result.note

    origin = digest([library_version(), solver, prior, seed, pick_device(device).type])
    folders.run(work, origin, source, output, SUFFIXES, overwrite)


@app.command()
def train(
    recipe: Annotated[
        str,
        Argument(
            help="prior, detector, tracer, field, restorer, tower, encoder, paper, kernels, voice."
        ),
    ],
    folder: Annotated[Path, Argument(help="Sharp pictures, or dry voices, to learn from.")],
    output: Annotated[Path, Option("--output", "-o", help="The checkpoint to write, or resume.")],
    steps: int | None = None,
    minutes: float | None = None,
    plugin: Plugins = None,
    settings: Changes = None,
    device: Device = None,
) -> None:
    """Train a network until the steps or the minutes run out. Under torchrun, on every process."""
    from cldps_lib.recipes import train_recipe

    options: dict[str, Any] = {"steps": steps, "minutes": minutes, "device": device}
    train_recipe(recipe, folder, output, **options | _parse(settings))


@app.command()
def evaluate(
    folder: Annotated[
        Path, Argument(help="Sharp pictures to blur and restore, or pairs in blurred/ and sharp/.")
    ],
    output: Folder,
    method: Annotated[list[str] | None, Option(help="Repeatable. Default: blurfit.")] = None,
    family: Annotated[list[str] | None, Option(help="Repeatable. Default: all four.")] = None,
    protocol: Annotated[str | None, Option(help="benchmark (default), camera or small.")] = None,
    count: Annotated[int | None, Option(min=1, help="Use only the first pictures.")] = None,
    size: Annotated[
        int | None, Option(min=16, help="Of the squares to blur. Default: 256.")
    ] = None,
    metric: Annotated[list[str] | None, Option(help="Repeatable. Default: all.")] = None,
    name: Annotated[str | None, Option(help="Keep this run's table and figure by name.")] = None,
    prior: PriorName = None,
    preset: str = "default",
    settings: Changes = None,
    plugin: Plugins = None,
    batch: Annotated[int, Option(min=1)] = 1,
    lpips: Lpips = True,
    device: Device = None,
) -> None:
    """Measure methods against the blurred input. Under torchrun, the pictures are shared out."""
    from cldps_lib import evaluation
    from cldps_lib.evaluation.cases import cases_of
    from cldps_lib.evaluation.metrics import METRICS
    from cldps_lib.evaluation.reports import run_folder
    from cldps_lib.methods import configure_all

    solvers = configure_all(method or ["blurfit"], preset, _parse(settings))
    metrics = [one for one in metric or METRICS if lpips or one != "lpips"]
    if name:
        run_folder(output, name)  # a bad name is refused before the work
    cases = cases_of(folder, count, family, protocol, size)
    methods: dict[str, Any] = {"input": "input", "denoised": "denoised", **solvers}
    options: dict[str, Any] = {"prior": prior, "metrics": metrics, "batch": batch, "device": device}
    table = evaluation.sweep(methods, cases, output, **options)
    if _is_first_process():
        shown = [*metrics, *{"gain"} & {*table}, "seconds"]
        typer.echo(evaluation.summarise(table, shown).to_string())
        if name:
            from cldps_lib.plots import comparison

            figure = comparison(table, cases[:4], output, inset=True)
            typer.echo(f"Kept in {evaluation.save_run(table, output, name, figure)}.")


@app.command()
def compare(
    folder: Annotated[Path, Argument(help="The output folder of evaluate.")],
    before: Annotated[str, Argument(help="A run's name.")],
    after: Annotated[str, Argument(help="Another's.")],
    metric: str | None = None,
) -> None:
    """Compare two named runs, picture by picture."""
    from cldps_lib.evaluation import compare_runs, load_run

    change = compare_runs(load_run(folder, before), load_run(folder, after), metric)
    typer.echo(change.round(3).to_string())


@app.command()
def benchmark(
    data: Annotated[Path, Argument(help="A folder with test/, levin/ and pairs/, or of pictures.")],
    output: Folder,
    count: Annotated[int | None, Option(min=1, help="Pictures a set. Default: all.")] = None,
    slow: Annotated[int, Option(min=1, help="Pictures a set for the slow methods.")] = 2,
    prior: PriorName = None,
    batch: Annotated[int, Option(min=1, help="Pictures at once. Raise it on a GPU.")] = 1,
    lpips: Lpips = True,
    device: Device = None,
) -> None:
    """Rank every method, and write benchmark.csv and benchmark.md into the output folder."""
    from cldps_lib.evaluation.benchmark import benchmark_cases, run_benchmark, write_report
    from cldps_lib.evaluation.metrics import METRICS, OFFLINE

    cases, metrics = benchmark_cases(data, count), list(METRICS if lpips else OFFLINE)
    table = run_benchmark(
        cases, output, slow, prior=prior, metrics=metrics, batch=batch, device=device
    )
    if _is_first_process():
        typer.echo(write_report(table, output))


@app.command()
def speed(
    output: Folder,
    size: Annotated[list[str] | None, Option(help="Repeatable: 256px, 800px, 1MP, 12MP.")] = None,
    ratios: Annotated[bool, Option(help="Also race the peers, which takes minutes.")] = True,
    against: Annotated[Path | None, Option(help="Another checkout, to time beside.")] = None,
    pictures: Annotated[str, Option(help="Sharp pictures for the solvers' race.")] = "",
) -> None:
    """Time every method, training and each interface, at each size that suits it."""
    from cldps_lib.evaluation.speed import SIZES, time_everything

    typer.echo(time_everything(output, size or list(SIZES), ratios, against, pictures))


def main() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app()
    except (InputError, DivergenceError, OSError) as error:
        sys.exit(f"cldps: {error}")
    except ModuleNotFoundError as error:
        sys.exit(f"cldps: {missing_extra(error)}")

"""What every notebook starts with: its scale, and where its files go."""

import ast
import io
import os
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
from IPython import get_ipython
from IPython.display import Image, Markdown, display
from matplotlib.figure import Figure

import cldps_lib
from cldps_lib.datasets.corpus import Source
from cldps_lib.datasets.photos import Photos
from cldps_lib.datasets.samples import training_pictures
from cldps_lib.errors import check_choice
from cldps_lib.evaluation.reports import run_folder
from cldps_lib.images.files import PRIVATE, SHARED, write
from cldps_lib.images.identity import digest
from cldps_lib.recipes import train_recipe

RESULTS = Path(cldps_lib.__file__).parent.parent / "data" / "results"  # the committed tables
if not RESULTS.with_name("voice.flac").exists():  # an installed package carries a copy
    RESULTS = Path(cldps_lib.__file__).parent / "data" / "results"
COLOUR_BLIND = ("#0173b2", "#de8f05", "#029e73", "#d55e00", "#cc78bc", "#ca9161", "#949494")
STYLE = {
    "axes.prop_cycle": plt.cycler(color=COLOUR_BLIND),
    "figure.dpi": 100,
    "figure.constrained_layout.use": True,
    "image.cmap": "magma",
    "legend.frameon": True,
    "lines.markeredgewidth": 1,
}
SMOKE = "**This is a smoke run. It only proves that the code runs: its numbers mean nothing.**"


def _assigned(cell: str) -> list[str]:
    names = (node for node in ast.walk(ast.parse(cell)) if isinstance(node, ast.Name))
    return [name.id for name in names if isinstance(name.ctx, ast.Store)]


def check_parameters(cells: Sequence[str]) -> None:
    """Refuse a name in the cell that papermill injects which the cell before it does not set."""
    for declared, injected in pairwise(cells):
        if injected.startswith("# Parameters\n"):
            for name in _assigned(injected):
                if not name.startswith("PAPERMILL_"):
                    check_choice("parameter", name, _assigned(declared))
            return


class Workbook:
    """One notebook's run. Its files go under the checkout, or under $CLDPS_OUTPUT.

    Only `make notebooks` rewrites the committed figures. Any other run writes to an ignored
    subfolder of `figures`, and privately if it shows the user's `own` inputs. `changed` says that
    a parameter is not the stored one. A `run` with a name keeps its figures in a folder of its own.

    $CLDPS_REHEARSE=1 keeps a scale's sizes, networks and methods, but on `smoke`'s budgets.
    """

    def __init__(
        self, name: str, scale: str, own: object = False, changed: object = False, run: str = ""
    ) -> None:
        if shell := get_ipython():
            check_parameters(shell.user_ns["In"][:4])
        check_choice("scale", scale, ("smoke", "cpu", "paper"))
        if run:
            run_folder("", run)
        here = Path.cwd()
        checkout = here.parent if here.name == "notebooks" else here
        self.root = Path(os.path.relpath(os.environ.get("CLDPS_OUTPUT", checkout)))
        self.name, self.scale = name, scale
        if rehearsal := os.environ.get("CLDPS_REHEARSE") == "1":
            run = "rehearsal"
        self.stored = scale == "cpu" and not (own or changed or run)
        self.brief = scale == "smoke" or rehearsal
        if self.brief:
            display(Markdown(SMOKE))
        storing = self.stored and os.environ.get("CLDPS_STORE") == "1"
        self.runs = self.root / "runs" / name
        self.figures = self.root / "figures" / ("" if storing else f"{run or scale}-run")
        self.mode = PRIVATE if own else SHARED
        plt.style.use(["seaborn-v0_8-ticks", "seaborn-v0_8-paper", STYLE])

    def pick[T](self, smoke: T, cpu: T, paper: T) -> T:
        """The value for this run's scale."""
        return {"smoke": smoke, "cpu": cpu, "paper": paper}[self.scale]

    def budget[T](self, smoke: T, cpu: T, paper: T) -> T:
        """The same for how long or how many, which a rehearsal cuts short."""
        return smoke if self.brief else self.pick(smoke, cpu, paper)

    def check(self, held: object, claim: str) -> None:
        """Assert a conclusion at the stored settings. At any others, say what was found."""
        if self.stored:
            assert held, f"It is no longer true that {claim}."
        elif not self.brief:
            print(f"At these settings it is {'still' if held else 'not'} true that {claim}.")

    def checkpoint(self, label: str, *settings: object) -> Path:
        """A file named after the settings, so a rerun resumes and a changed one starts afresh."""
        return self.runs / f"{label}-{digest(settings)[:8]}.safetensors"

    def train(self, recipe: str, pictures: Source, steps: int, **settings: Any) -> Path:
        """Train or resume a recipe on a folder ("" for the bundled photos). Returns its file."""
        source = pictures or training_pictures()
        path = self.checkpoint(recipe, Photos(source).settings, steps, sorted(settings.items()))
        train_recipe(recipe, source, path, steps, **settings)
        return path

    def show(self, figure: Figure, label: str) -> None:
        """Save a figure and display it: as JPEG if it holds photos, which keeps notebooks small."""
        photos = any(axes.images for axes in figure.axes)
        path = self.figures / f"{self.name[:2]}_{label}.{'jpg' if photos else 'png'}"
        options, file = {"quality": 88} if photos else {"optimize": True}, io.BytesIO()
        figure.savefig(file, format=path.suffix[1:], pil_kwargs=options)
        plt.close(figure)
        write(path, file.getvalue(), mode=self.mode)
        display(Image(file.getvalue()))

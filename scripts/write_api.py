"""Write docs/api.md from the docstrings of the documented names: python scripts/write_api.py."""

import ast
import inspect
import textwrap
from importlib import import_module
from pathlib import Path
from typing import Any

PAGE = Path(__file__).parent.parent / "docs" / "api.md"
NAMES = {
    "cldps_lib": "restore Result dereverberate InputError DivergenceError",
    "cldps_lib.methods": "configure solve Problem Solution",
    "cldps_lib.operators": "Operator Convolution Rotation Zoom Field Exposure "
    "Downsampling Inpainting",
    "cldps_lib.operators.physics": "as_physics",
    "cldps_lib.methods.wrapping": "as_reconstructor",
    "cldps_lib.diffusion": "load_prior",
    "cldps_lib.recipes": "train_recipe",
    "cldps_lib.checkpoints": "save load",
    "cldps_lib.evaluation": "load_pictures simulate load_pairs sweep Informed psnr aligned_psnr "
    "registered_psnr distances summarise paired read_table to_latex save_run compare_runs",
    "cldps_lib.plots": "comparison",
}


def _arguments(thing: Any) -> str:
    """As the source has them, without their types."""
    node = ast.parse(textwrap.dedent(inspect.getsource(thing))).body[0]
    if isinstance(node, ast.FunctionDef):
        for argument in ast.walk(node.args):
            if isinstance(argument, ast.arg):
                argument.annotation = None
        return f"({ast.unparse(node.args).removeprefix('self').removeprefix(', ')})"
    plain = issubclass(thing, Exception) or inspect.isabstract(thing)
    return "" if plain else f"({', '.join(inspect.signature(thing).parameters)})"


def _described(name: str, thing: Any) -> str:
    """Its docstring's paragraphs. Examples and lists of arguments keep their lines."""
    parts = (inspect.getdoc(thing) or "").split("\n\n")
    parts = [f"```\n{p}\n```" if p.startswith((">>>", "Args:")) else p for p in parts]
    return "\n\n".join([f"### `{name}{_arguments(thing)}`", *parts])


def page() -> str:
    sections = ["# API reference", "Built from the docstrings by `python scripts/write_api.py`."]
    for module, names in NAMES.items():
        sections.append(f"## `{module}`")
        for name in names.split():
            sections.append(_described(name, thing := getattr(import_module(module), name)))
            members = vars(thing).items() if name in ("Result", "Operator") else ()
            sections += [
                _described(f"{name}.{own}", member)
                for own, member in members
                if inspect.isfunction(member) and not own.startswith("_")
            ]
    return "\n\n".join(sections) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")

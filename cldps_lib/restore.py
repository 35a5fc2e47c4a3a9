"""The main job: a blurred picture in, a sharp one out."""

from dataclasses import dataclass, field, replace
from typing import Any

from cldps_lib.devices import pick_device
from cldps_lib.diffusion.loading import PriorLike, load_prior
from cldps_lib.errors import check_choice
from cldps_lib.files import PathLike
from cldps_lib.images import (
    ImageLike,
    Picture,
    Pixels,
    open_picture,
    save_picture,
    to_pixels,
    to_tensor,
)
from cldps_lib.methods import Method, Problem, configure, solve
from cldps_lib.operators.base import Operator
from cldps_lib.operators.protocols import FAMILIES


@dataclass(frozen=True, eq=False)
class Result:
    image: Pixels = field(repr=False)  # float32 in [0, 1], of the input's shape
    operator: Operator | None  # the estimated blur, where the method estimates one
    blurred: Picture = field(repr=False)  # the input, as it was read

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        """Write the picture with the input's colour profile. Only `overwrite` replaces a file."""
        save_picture(replace(self.blurred, pixels=self.image), path, overwrite)


def restore(
    image: ImageLike,
    method: str | Method = "cldps",
    blur: str = "auto",
    prior: PriorLike = None,
    seed: int = 0,
    *,
    preset: str = "default",
    device: str | None = None,
    progress: bool = False,
    **settings: Any,
) -> Result:
    """Sharpen a picture that was blurred in an unknown way.

    Args:
        image: a path, a PIL image, or a NumPy array in scikit-image's conventions.
        method: a name in `cldps_lib.methods.METHODS`, or a function from Problem to Solution.
        blur: the family, if it is known: "rotation", "zoom", "motion" or "gaussian".
        prior: a checkpoint file, or a diffusers model's name or folder. None is the shipped one.
        seed: the same seed gives the same result.
        preset: "default", or "paper" for the method as published.
        device: such as "cpu" or "cuda:1". None takes a GPU if there is one.
        progress: whether to show a progress bar.
        settings: changes to the method's settings, such as `steps=10`.
    """
    solver, where = configure(method, preset, **settings), pick_device(device)
    check_choice("blur family", blur, ("auto", *FAMILIES))
    picture = open_picture(image)
    y = to_tensor(picture.pixels).to(where)
    solution = solve(solver, Problem(y, load_prior(prior, where), [seed], blur, progress=progress))
    operator = solution.operators[0] if solution.operators else None
    return Result(to_pixels(solution.x, picture.pixels), operator, picture)

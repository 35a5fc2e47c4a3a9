"""The main job: a blurred picture in, a sharp one out."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cldps_lib.diffusion import Callback, PriorLike, load_prior
from cldps_lib.errors import InputError, check_choice
from cldps_lib.images import previews
from cldps_lib.images.files import PathLike
from cldps_lib.images.pictures import (
    ImageLike,
    Picture,
    Pixels,
    encode_picture,
    open_picture,
    resized,
    save_picture,
    to_pixels,
    to_tensor,
)
from cldps_lib.images.regions import Region, RegionLike
from cldps_lib.methods import Method, Problem, configure, solve
from cldps_lib.nn import inpainted, pick_device
from cldps_lib.nn.settings import Share, checked
from cldps_lib.operators import FAMILIES, Operator
from cldps_lib.operators.known import OperatorLike, as_operator, check_fits


@dataclass(frozen=True, eq=False)
class Result:
    """A restored picture, with what the method found out about it."""

    image: Pixels = field(repr=False)  # float32 in [0, 1], of the input's shape unless it enlarges
    operator: Operator | None = field(repr=False)  # the blur, where the method estimates one
    blurred: Picture = field(repr=False)  # the input, as it was read
    family: str | None = None  # the blur's, where the method names one
    noise: float | None = None  # the std of the input's, likewise
    note: str = ""  # why the picture, or part of it, was left as it was
    samples: Pixels | None = field(default=None, repr=False)  # on request: (N, *image.shape)

    @property
    def spread(self) -> Pixels | None:
        """The samples' standard deviation at each pixel, if there are two or more."""
        samples = self.samples
        return None if samples is None or len(samples) < 2 else samples.std(0, ddof=1)

    def draw_blur(self) -> Pixels | None:
        """The blur as a grey picture: a kernel, or the streaks that a grid of dots would leave."""
        shape = (self.image.shape[0], self.image.shape[1])
        return self.operator.draw(shape).cpu().float().numpy() if self.operator else None

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        """Write the picture in the input's style. `overwrite` replaces any file but the input."""
        save_picture(replace(self.blurred, pixels=self.image), path, overwrite)

    def encode(self, path: PathLike) -> bytes:
        """The file that `save` would write."""
        return encode_picture(replace(self.blurred, pixels=self.image), path)

    def _before(self) -> Pixels:
        return resized(self.blurred.pixels, self.image.shape[:2])

    def html(self, actual_size: bool = False) -> str:
        """Before and after with a divider, fitted to the page or at their own size."""
        found = f"Blur: {self.family}. Noise: {self.noise:.3f}. " if self.family else ""
        pictures = (self._before(), self.image, self.draw_blur())
        return previews.divider(*pictures, found + self.note, actual_size)

    def _repr_html_(self) -> str:
        return self.html()

    def _repr_jpeg_(self) -> bytes:
        return previews.side_by_side(self._before(), self.image)


def restore(
    image: ImageLike | Picture,
    method: str | Method = "blurfit",
    blur: str = "auto",
    prior: PriorLike = None,
    seed: int = 0,
    *,
    operator: OperatorLike = None,
    noise: Share | None = None,
    region: RegionLike | None = None,
    preset: str = "default",
    device: str | None = None,
    progress: bool = False,
    callback: Callback | None = None,
    **settings: Any,
) -> Result:
    """Sharpen a picture that was blurred in an unknown way, or by a known `operator`.

    Args:
        image: a path, a PIL image, or a NumPy array in scikit-image's conventions.
        method: a name in `cldps_lib.methods.METHODS`, a function
            from Problem to Solution, or a deepinv reconstructor.
        blur: the family, if it is known: "rotation", "zoom", "motion" or "gaussian".
        prior: a checkpoint file, or a diffusers model's name or folder. None is the shipped one.
        seed: the same seed gives the same result.
        operator: the blur, if it is known: an earlier `result.operator` or its saved file, any
            `Operator`, a deepinv physics, or a point spread function as an array or a file.
        noise: the std of the picture's noise on [0, 1], if it is known.
        region: what should be sharp, as a box (left, top, right, bottom) or a mask. The blur is
            estimated there, and the rest comes back unchanged.
        preset: "default", or "paper" for the method as published.
        device: such as "cpu" or "cuda:1". None takes a GPU if there is one.
        progress: whether to show a progress bar.
        callback: gets (state, estimate, σ) after each call of the prior: two tensors and a number.
        settings: changes to the method's settings, such as `steps=10` or `samples=4`.

    >>> restore(np.zeros((8, 12))).image.shape
    (8, 12)
    """
    solver, where = configure(method, preset, **settings), pick_device(device)
    check_choice("blur family", blur, ("auto", *FAMILIES))
    picture = image if isinstance(image, Picture) else open_picture(image)
    part = None if region is None else Region.read(region, *picture.pixels.shape[:2])
    pixels = picture.pixels[part.box] if part else picture.pixels
    seed, noise = checked(restore, {"seed": seed, "noise": noise}).values()
    y, known = to_tensor(pixels).to(where), None if operator is None else as_operator(operator)
    if known:
        check_fits(known, y)
    if part:  # what lies outside it may have another blur, so it counts as not measured
        y = inpainted(y, torch.from_numpy(part.shares > 0).to(y)[None, None])

    def finished(x: Tensor) -> Pixels:
        if part and x.shape[-2:] != y.shape[2:]:
            raise InputError("A region cannot be enlarged. Crop the picture instead.")
        new = to_pixels(x, pixels)
        return part.pasted(new, picture.pixels) if part else new

    def in_place(state: Tensor, estimate: Tensor, sigma: float) -> None:
        assert callback
        before, after = (to_tensor(finished(x[0])).to(x) for x in (state, estimate))
        callback(before, after, sigma)

    watch = in_place if part and callback else callback
    problem = Problem(y, load_prior(prior, where), [seed], blur, watch, progress, bool(part))
    solution = solve(solver, replace(problem, operator=known, noise=noise))
    used = solution.operators[0] if solution.operators else known
    result = Result(finished(solution.x), used, picture)
    if not solution.findings:
        return result
    found = solution.findings[0]
    result = replace(result, family=found.family, noise=found.noise, note=found.note)
    if found.samples is None:
        return result
    return replace(result, samples=np.stack([finished(x) for x in found.samples]))

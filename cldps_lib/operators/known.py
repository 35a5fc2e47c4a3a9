"""Turning what a user gives as `operator` into one."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from cldps_lib.errors import FileError, InputError
from cldps_lib.images.files import PathLike
from cldps_lib.images.pictures import open_picture
from cldps_lib.operators import (
    CameraPath,
    Convolution,
    Exposure,
    Field,
    Inpainting,
    Operator,
    PolarBlur,
)
from cldps_lib.operators.physics import from_physics
from cldps_lib.operators.resampling import rms_radius
from cldps_lib.operators.storage import SUFFIX, load_operator

OperatorLike = Any
"""An `Operator` or its file, a deepinv physics, or a point spread function or its file."""

OPERATORS: dict[str, OperatorLike] = {}
"""Add an entry, and `operator` accepts its name."""


def _from_picture(source: PathLike | Image.Image) -> np.ndarray:
    picture = open_picture(source)
    planes, (black, white) = np.atleast_3d(picture.pixels), picture.metadata.span
    alpha = planes.shape[2] % 2 == 0
    if alpha and np.ptp(planes[..., -1]) > 0:  # drawn on a clear layer, in any colour
        lit = planes[..., :-1].mean(2) * planes[..., -1]
        return lit if lit.any() else planes[..., -1]
    return black + (white - black) * planes[..., : planes.shape[2] - alpha].mean(2, dtype=float)


def _from_npy(path: PathLike) -> np.ndarray:
    try:
        return np.load(path)
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"{path} cannot be read as a NumPy array ({error}).") from error


def point_spread(values: Any, name: object = "The point spread function") -> Convolution:
    """A kernel (h, w) at any scale, as an odd square that sums to 1 about the same origin."""
    array = values.detach().cpu().double().numpy() if isinstance(values, Tensor) else values
    array = np.asarray(array)
    if array.dtype.kind not in "buif":
        raise InputError(f"{name} has type {array.dtype}. Give real numbers.")
    while array.ndim > 2 and 1 in array.shape:
        array = array.squeeze(array.shape.index(1))
    if array.ndim != 2 or not array.size:
        raise InputError(f"{name} has shape {array.shape}. Give one kernel, (height, width).")
    k = torch.from_numpy(array.astype(float))
    if not k.isfinite().all():
        raise InputError(f"{name} holds NaN or infinity. Replace those values.")
    if not k.any():
        raise InputError(f"{name} is all zero. A blur must pass some light.")
    if not k.sum() > 0.1 * k.abs().sum():
        raise InputError(f"{name} sums to about zero or less. A blur must pass some light.")
    rim = torch.cat([k[0], k[-1], k[:, 0], k[:, -1]])
    if min(k.shape) > 2 and rim.median() > 0.9 * k.max() and k.min() < 0.5 * k.max():
        raise InputError(f"{name} is dark on a light ground. Invert it, so that 0 is no light.")
    (height, width), reach = k.shape, Convolution(k).radius
    top, left, side = reach - height // 2, reach - width // 2, 2 * reach + 1
    return Convolution(F.pad(k / k.sum(), (left, side - width - left, top, side - height - top)))


def as_operator(given: OperatorLike) -> Operator:
    if isinstance(given, str) and given in OPERATORS:
        given = OPERATORS[given]
    if isinstance(given, str | os.PathLike):
        suffix = Path(given).suffix.lower()
        if suffix == SUFFIX:
            return as_operator(load_operator(given))
        return point_spread(_from_npy(given) if suffix == ".npy" else _from_picture(given), given)
    if type(given) is Convolution:
        return point_spread(given.kernel)
    if isinstance(given, Exposure):
        return replace(given, blur=as_operator(given.blur))
    if isinstance(given, Operator):
        return given
    if hasattr(given, "A"):
        return from_physics(given)
    if isinstance(given, Image.Image):
        return point_spread(_from_picture(given))
    if isinstance(given, np.ndarray | Tensor | list | tuple):
        return point_spread(given)
    raise InputError(
        f"An operator cannot be a {type(given).__name__}. Give a point spread function, a saved "
        "operator, an Operator or a deepinv physics."
    )


def check_fits(operator: Operator, y: Tensor) -> None:
    """Refuse an operator that cannot have made a measurement of this shape."""
    size = f"{y.shape[3]}×{y.shape[2]} px"
    if isinstance(operator, Exposure):
        check_fits(operator.blur, y)
    elif isinstance(operator, Convolution):
        if 4 * (radius := rms_radius(operator.kernel.abs()).item()) > max(y.shape[2:]):
            raise FileError(
                f"The point spread function has an RMS radius of {radius:.0f} px, too wide for a "
                f"picture of {size}. Centre it, and take its background off."
            )
    elif isinstance(operator, Inpainting) and operator.mask.shape != y.shape[2:]:
        height, width = operator.mask.shape
        raise FileError(
            f"The mask is {width}×{height} px, and the picture {size}. Give them one size."
        )
    elif not isinstance(operator, Field | PolarBlur | CameraPath):
        try:
            made = operator(y.new_zeros(1, 3, *operator.scene_size(y))).shape
        except (RuntimeError, ValueError) as error:
            raise FileError(f"The operator does not suit a picture of {size}: {error}") from error
        if made != y.shape:
            raise FileError(
                f"The operator gives the shape {tuple(made)}, not that of {size} in RGB."
            )

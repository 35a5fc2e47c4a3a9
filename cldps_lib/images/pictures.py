"""Pictures in and out: files, PIL images and arrays, to tensors and back."""

import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from PIL import Image
from skimage.util import img_as_float32
from torch import Tensor

from cldps_lib.errors import FileError
from cldps_lib.images import formats
from cldps_lib.images.files import PathLike, atomic, check_destination, find_files
from cldps_lib.images.formats import Style

Pixels = NDArray[np.float32]
ImageLike = PathLike | Image.Image | np.ndarray

SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".webp", ".bmp")
MAX_PIXELS = 25_000_000
TOO_LARGE = f"above the limit of {MAX_PIXELS // 10**6} megapixels. Shrink or crop it."


@dataclass(frozen=True)
class Picture:
    """Upright pixels in [0, 1], (H, W) or (H, W, 1 to 4), and what saving them again needs."""

    pixels: Pixels
    style: Style = Style()  # noqa: RUF009 (it is frozen)
    source: Path | None = None


def find_pictures(folder: PathLike) -> list[Path]:
    return find_files(folder, SUFFIXES, "pictures")


def _check_size(name: object, height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise FileError(f"{name} is {width}×{height}, {TOO_LARGE}")


def _from_array(array: np.ndarray, name: object) -> Pixels:
    if array.size == 0 or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] <= 4)):
        raise FileError(f"{name} has shape {array.shape}. Give (H, W) or (H, W, channels).")
    _check_size(name, *array.shape[:2])
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    if array.dtype.kind not in "fb" and array.dtype not in (np.uint8, np.uint16):
        raise FileError(f"{name} has type {array.dtype}. Give uint8, uint16 or floats in [0, 1].")
    pixels = img_as_float32(array)
    if not np.isfinite(pixels).all():
        raise FileError(f"{name} holds NaN or infinity. Replace those pixels.")
    if pixels.min() < -0.5 or pixels.max() > 1.5:  # noise may overshoot a little
        raise FileError(
            f"{name} runs from {pixels.min():.3g} to {pixels.max():.3g}. Scale it to [0, 1]."
        )
    return pixels


def _from_pil(image: Image.Image, source: Path | None) -> Picture:
    name = source or "The image"
    _check_size(name, image.height, image.width)
    if source and formats.has_more_pictures(image):
        raise FileError(f"{name} holds several pages or frames. Save the one that you want alone.")
    array, style = formats.decode(image, source)
    return Picture(_from_array(array, name), style, source and source.absolute())


def open_picture(image: ImageLike) -> Picture:
    """Read a path, a PIL image, or an array in scikit-image's conventions."""
    if isinstance(image, np.ndarray):
        pixels = _from_array(image, "The array")
        return Picture(pixels, Style(deep=image.dtype.kind == "u" and image.itemsize == 2))
    if not isinstance(image, str | Path | Image.Image):
        raise FileError(f"Give a path, a PIL image or a NumPy array, not {type(image).__name__}.")
    if not isinstance(image, Image.Image):
        if not Path(image).is_file():
            raise FileError(f"There is no file at {image}. Check the path.")
        if not Path(image).stat().st_size:
            raise FileError(f"{image} is empty. Copy or save it again.")
    try:
        if isinstance(image, Image.Image):
            return _from_pil(image, None)
        quiet = warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning)
        with quiet, Image.open(image) as opened:
            return _from_pil(opened, Path(image))
    except Image.DecompressionBombError as error:
        raise FileError(f"{image} is far {TOO_LARGE}") from error
    except FileError:
        raise
    except formats.DAMAGE as error:
        raise FileError(
            f"{image} cannot be read as a picture ({error}). Save it again as PNG or JPEG."
        ) from error


def check_holds(path: PathLike, picture: Picture) -> None:
    """Refuse a format that would lose a picture's transparency."""
    pixels = picture.pixels
    clear = pixels.shape[2:] in ((2,), (4,)) and pixels[..., -1].min() < 1
    if clear and Path(path).suffix.lower() in formats.OPAQUE:
        raise FileError(f"{path} cannot hold the picture's transparency. Save it as PNG.")


def save_picture(picture: Picture, path: PathLike, overwrite: bool = False) -> None:
    """Write a picture atomically, in the format that the path's suffix names."""
    check_destination(path, SUFFIXES, overwrite, picture.source)
    check_holds(path, picture)
    try:
        with atomic(path) as partial:
            formats.encode(picture.pixels.clip(0, 1), picture.style, partial)
    except (OSError, ValueError) as error:
        raise FileError(f"{path} cannot be written ({error}). Choose another place.") from error


def to_tensor(pixels: Pixels) -> Tensor:
    """The colour of a picture as (1, 3, H, W): grey is repeated, and alpha left out."""
    planes = np.atleast_3d(pixels).transpose(2, 0, 1)
    return torch.from_numpy(
        np.ascontiguousarray(planes[[0, 1, 2] if len(planes) > 2 else [0] * 3])
    )[None]


def to_pixels(x: Tensor, like: Pixels | None = None) -> Pixels:
    """Clamp one picture (1, C, H, W) or (C, H, W), and give it the channels and alpha of `like`.

    If that is grey, even in three channels, so is the result.
    """
    colour = x.detach().reshape(x.shape[-3:]).float().clamp(0, 1).permute(1, 2, 0).cpu().numpy()
    if like is None:
        return colour
    pixels = np.atleast_3d(like).clip(0, 1)
    own = pixels[..., : 3 if pixels.shape[2] >= 3 else 1]
    own[:] = colour.mean(2, keepdims=True) if (own == own[..., :1]).all() else colour
    return pixels.reshape(like.shape)


def square(x: Tensor, size: int) -> Tensor:
    """The middle square of x (B, C, H, W), resized to `size` px."""
    side = min(x.shape[-2:])
    top, left = ((extent - side) // 2 for extent in x.shape[-2:])
    middle = x[..., top : top + side, left : left + side]
    return F.interpolate(middle, size, mode="bicubic", antialias=True).clamp(0, 1)

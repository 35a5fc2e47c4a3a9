"""Pictures in and out: files, PIL images and arrays, to tensors and back."""

import struct
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from PIL import Image, ImageCms
from skimage.util import img_as_float32
from torch import Tensor

from cldps_lib.errors import FileError
from cldps_lib.images import decoding, encoding
from cldps_lib.images.files import SHARED, PathLike, check_destination, permissions, write
from cldps_lib.images.folders import find_files
from cldps_lib.images.metadata import Metadata

Pixels = NDArray[np.float32]
ImageLike = PathLike | Image.Image | np.ndarray

SUFFIXES = tuple(encoding.FORMATS)
DAMAGE = (
    *(OSError, SyntaxError, ValueError, EOFError, RuntimeError, LookupError, TypeError),
    *(ArithmeticError, struct.error, ImageCms.PyCMSError),
)
"""What the codecs raise on a file that is cut short or corrupt, or that they cannot write."""


@dataclass(frozen=True)
class Picture:
    """Upright pixels in [0, 1], (H, W) or (H, W, 1 to 4), and what saving them again needs."""

    pixels: Pixels
    metadata: Metadata = field(default_factory=Metadata)
    source: Path | None = None
    mode: int = SHARED  # the permissions that its file may have


def find_pictures(folder: PathLike) -> list[Path]:
    return find_files(folder, SUFFIXES, "pictures")


def _check(array: np.ndarray, name: object) -> None:
    if array.size == 0 or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] <= 4)):
        raise FileError(f"{name} has shape {array.shape}. Give (H, W) or (H, W, channels).")
    decoding.check_size(name, *array.shape[:2])
    if array.dtype.kind not in "fb" and array.dtype.name not in ("uint8", "uint16"):
        raise FileError(f"{name} has type {array.dtype}. Give uint8, uint16 or floats.")
    if not np.isfinite([array.min(), array.max()]).all():
        raise FileError(f"{name} holds NaN or infinity. Replace those pixels.")


def _pixels(array: np.ndarray) -> Pixels:
    return img_as_float32(array.astype(array.dtype.newbyteorder("="), copy=False))


def _from_array(array: np.ndarray) -> Picture:
    _check(array, "The array")
    pixels = _pixels(array)
    if pixels.min() < -0.5 or pixels.max() > 1.5:  # noise may overshoot a little
        raise FileError(
            f"The array runs from {pixels.min():.3g} to {pixels.max():.3g}. Scale it to [0, 1]."
        )
    return Picture(pixels, Metadata(dtype="uint16" if array.dtype.name == "uint16" else "uint8"))


def _from_decoded(array: np.ndarray, metadata: Metadata, source: Path | None) -> Picture:
    _check(array, source or "The image")
    if array.dtype.kind == "f":  # a file's floats have a scale of their own
        array = array.astype(np.promote_types(array.dtype, np.float32))
        colour = np.atleast_3d(array)[..., : 3 if array.shape[2:] > (2,) else 1]
        black, white = min(float(colour.min()), 0), max(float(colour.max()), 1)
        colour -= black
        colour /= white - black
        metadata = replace(metadata, span=(black, white))
    return Picture(_pixels(array), metadata, source and source.absolute(), permissions(source))


def _from_pillow(image: Image.Image) -> Picture:
    name = getattr(image, "filename", "") or getattr(getattr(image, "fp", None), "name", "")
    source = Path(name) if isinstance(name, str) and Path(name).is_file() else None
    decoding.check_size(source or "The image", image.height, image.width)
    if source and image.format == "TIFF" and image.tile:  # type: ignore[attr-defined]
        return _from_decoded(*decoding.from_file(source, image.tell()), source)  # it is unread
    return _from_decoded(*decoding.from_pillow(image), source)


def open_picture(image: ImageLike) -> Picture:
    """Read a path, a PIL image, or an array in scikit-image's conventions."""
    if isinstance(image, np.ndarray):
        return _from_array(image)
    if not isinstance(image, str | Path | Image.Image):
        raise FileError(f"Give a path, a PIL image or a NumPy array, not {type(image).__name__}.")
    if not isinstance(image, Image.Image):
        if not Path(image).is_file():
            raise FileError(f"There is no file at {image}. Check the path.")
        if not Path(image).stat().st_size:
            raise FileError(f"{image} is empty. Copy or save it again.")
    try:
        if isinstance(image, Image.Image):
            return _from_pillow(image)
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            return _from_decoded(*decoding.from_file(Path(image)), Path(image))
    except Image.DecompressionBombError as error:
        raise FileError(f"{image} is far {decoding.TOO_LARGE}") from error
    except FileError:
        raise
    except DAMAGE as error:
        raise FileError(
            f"{image} cannot be read as a picture ({error}). Save it again as PNG or JPEG."
        ) from error


def encode_picture(picture: Picture, path: PathLike) -> bytes:
    """A picture's file, in the format that the path's suffix names."""
    encoding.check_holds(path, picture.pixels, picture.metadata)
    try:
        return encoding.encode(picture.pixels, picture.metadata, Path(path).suffix)
    except DAMAGE as error:
        raise FileError(f"{path} cannot be written ({error}). Save it as PNG.") from error


def save_picture(picture: Picture, path: PathLike, overwrite: bool = False) -> None:
    check_destination(path, SUFFIXES, overwrite, picture.source)
    write(path, encode_picture(picture, path), overwrite, picture.mode)


def to_tensor(pixels: Pixels) -> Tensor:
    """The colour of a picture as (1, 3, H, W): grey is repeated, and alpha left out."""
    planes = np.atleast_3d(pixels).transpose(2, 0, 1)
    colour = planes[:3] if len(planes) > 2 else np.broadcast_to(planes[:1], (3, *planes.shape[1:]))
    return torch.from_numpy(np.array(colour, order="C"))[None]


def resized(pixels: Pixels, size: Sequence[int]) -> Pixels:
    """Pixels with this height and width, by bicubic interpolation."""
    if pixels.shape[:2] == tuple(size):
        return pixels
    planes = torch.from_numpy(np.array(np.atleast_3d(pixels))).permute(2, 0, 1)[None]
    planes = F.interpolate(planes, tuple(size), mode="bicubic", antialias=True).clamp(0, 1)
    return planes[0].permute(1, 2, 0).numpy().reshape(*size, *pixels.shape[2:])


def to_pixels(x: Tensor, like: Pixels | None = None) -> Pixels:
    """Clamp one picture (1, C, H, W) or (C, H, W), and give it the channels and alpha of `like`.

    If that is grey, even in three channels, so is the result.
    """
    colour = x.detach().reshape(x.shape[-3:]).float().permute(1, 2, 0).cpu().numpy()
    if like is None:
        return colour.clip(0, 1)
    like = resized(like, colour.shape[:2])
    pixels = np.atleast_3d(like).clip(0, 1)
    own = pixels[..., : 3 if pixels.shape[2] >= 3 else 1]
    own[:] = colour.mean(2, keepdims=True) if (own == own[..., :1]).all() else colour
    own.clip(0, 1, out=own)
    return pixels.reshape(like.shape)


def square(x: Tensor, size: int) -> Tensor:
    """The middle square of x (B, C, H, W), resize to `size` px."""
    side = min(x.shape[-2:])
    top, left = ((extent - side) // 2 for extent in x.shape[-2:])
    middle = x[..., top : top + side, left : left + side]
    return F.interpolate(middle, size, mode="bicubic", antialias=True).clamp(0, 1)

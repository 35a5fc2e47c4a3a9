"""Pictures in and out: files, PIL images and arrays, to tensors and back."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from PIL import Image, ImageOps
from skimage.util import img_as_float32, img_as_ubyte, img_as_uint
from torch import Tensor

from cldps_lib.errors import InputError, PictureError
from cldps_lib.files import PathLike, atomic

Pixels = NDArray[np.float32]
ImageLike = PathLike | Image.Image | np.ndarray

SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".webp", ".bmp")
MAX_PIXELS = 25_000_000


@dataclass(frozen=True)
class Picture:
    """Upright pixels in [0, 1], (H, W) or (H, W, 1 to 4), and what saving them again needs."""

    pixels: Pixels
    profile: bytes | None = None
    deep: bool = False  # 16-bit grey


def find_pictures(folder: PathLike) -> list[Path]:
    """Every picture in a folder and its subfolders, sorted, without hidden ones."""
    folder = Path(folder)
    if not folder.is_dir():
        raise InputError(f"There is no folder at {folder}. Check the path.")
    paths = sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in SUFFIXES
        and path.is_file()
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )
    if not paths:
        raise InputError(f"{folder} holds no pictures ({', '.join(SUFFIXES)}).")
    return paths


def _check_size(name: object, height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise PictureError(
            f"{name} is {width}×{height}, above the limit of {MAX_PIXELS // 10**6} megapixels. "
            "Shrink or crop it."
        )


def _from_array(array: np.ndarray, name: object) -> Pixels:
    if array.size == 0 or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] <= 4)):
        raise PictureError(f"{name} has shape {array.shape}. Give (H, W) or (H, W, channels).")
    _check_size(name, *array.shape[:2])
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    if array.dtype.kind not in "fb" and array.dtype not in (np.uint8, np.uint16):
        raise PictureError(
            f"{name} has type {array.dtype}. Give uint8, uint16 or floats in [0, 1]."
        )
    pixels = img_as_float32(array)
    if not np.isfinite(pixels).all():
        raise PictureError(f"{name} holds NaN or infinity. Replace those pixels.")
    if pixels.min() < -0.5 or pixels.max() > 1.5:  # noise may overshoot a little
        raise PictureError(
            f"{name} runs from {pixels.min():.3g} to {pixels.max():.3g}. Scale it to [0, 1]."
        )
    return pixels


def _from_pil(image: Image.Image, name: object) -> Picture:
    _check_size(name, image.height, image.width)
    profile = None if image.mode in ("CMYK", "LAB") else image.info.get("icc_profile")
    image = ImageOps.exif_transpose(image)
    if not image.mode.startswith(("I", "F")):
        base = "L" if image.mode in ("1", "L", "LA") else "RGB"
        image = image.convert(base + "A" * image.has_transparency_data)
    return Picture(_from_array(np.array(image), name), profile, image.mode.startswith("I;16"))


def open_picture(image: ImageLike) -> Picture:
    """Read a path, a PIL image, or an array in scikit-image's conventions."""
    if isinstance(image, np.ndarray):
        return Picture(_from_array(image, "The array"))
    if isinstance(image, Image.Image):
        return _from_pil(image, "The image")
    if not isinstance(image, str | Path):
        raise PictureError(
            f"Give a path, a PIL image or a NumPy array, not {type(image).__name__}."
        )
    if not Path(image).is_file():
        raise PictureError(f"There is no file at {image}. Check the path.")
    try:
        with Image.open(image) as opened:
            return _from_pil(opened, image)
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise PictureError(
            f"{image} cannot be read as a picture ({error}). Save it again as PNG or JPEG."
        ) from error


def check_destination(path: PathLike, overwrite: bool) -> None:
    if Path(path).suffix.lower() not in SUFFIXES:
        raise PictureError(f"{path} must end in one of {', '.join(SUFFIXES)}.")
    if Path(path).exists() and not overwrite:
        raise PictureError(f"{path} exists already. Choose another name, or ask to overwrite it.")


def save_picture(picture: Picture, path: PathLike, overwrite: bool = False) -> None:
    """Write a picture atomically, in the format that the path's suffix names."""
    check_destination(path, overwrite)
    suffix, pixels = Path(path).suffix.lower(), picture.pixels.clip(0, 1)
    deep = picture.deep and suffix in (".png", ".tif", ".tiff")
    pixels = pixels[..., 0] if pixels.shape[2:] == (1,) else pixels
    image = Image.fromarray(img_as_uint(pixels) if deep else img_as_ubyte(pixels))
    if image.has_transparency_data and suffix in (".jpg", ".jpeg", ".bmp"):
        raise PictureError(f"{path} cannot hold the picture's transparency. Save it as PNG.")
    lossy = {"quality": 95, "subsampling": 0} if suffix in (".jpg", ".jpeg", ".webp") else {}
    with atomic(path) as partial:
        image.save(partial, None, icc_profile=picture.profile, **lossy)


def to_tensor(pixels: Pixels) -> Tensor:
    """The colour of a picture as (1, 3, H, W): grey is repeated, and alpha left out."""
    x = torch.tensor(np.ascontiguousarray(np.atleast_3d(pixels))).permute(2, 0, 1)[None]
    return (x[:, :3] if x.shape[1] >= 3 else x[:, :1].expand(-1, 3, -1, -1)).contiguous()


def to_pixels(x: Tensor, like: Pixels | None = None) -> Pixels:
    """Clamp one picture (1, C, H, W) or (C, H, W), and give it the channels and alpha of `like`."""
    colour = x.detach().reshape(x.shape[-3:]).float().clamp(0, 1).permute(1, 2, 0).cpu().numpy()
    if like is None:
        return colour
    pixels = np.atleast_3d(like).clip(0, 1)
    if pixels.shape[2] >= 3:
        pixels[..., :3] = colour
    else:
        pixels[..., 0] = colour.mean(2)
    return pixels.reshape(like.shape)


def square(x: Tensor, size: int) -> Tensor:
    """The middle square of x (B, C, H, W), resized to `size` px."""
    side = min(x.shape[-2:])
    top, left = ((extent - side) // 2 for extent in x.shape[-2:])
    middle = x[..., top : top + side, left : left + side]
    return F.interpolate(middle, size, mode="bicubic", antialias=True).clamp(0, 1)

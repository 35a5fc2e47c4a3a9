"""Picture files to arrays and back. Pillow does it all, but for 16-bit colour, which it lacks."""

import io
import zlib
from dataclasses import dataclass
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile
from PIL import ExifTags, Image, ImageCms, ImageOps, PngImagePlugin
from skimage.util import img_as_ubyte, img_as_uint

OPAQUE = (".jpg", ".jpeg", ".bmp")
DAMAGE = (OSError, SyntaxError, ValueError, EOFError, RuntimeError, ImageCms.PyCMSError)
"""What the decoders raise on a file that is cut short or corrupt."""

_UPRIGHT = {2: (1, 0), 3: (0, 2), 4: (1, 2), 5: (1, 1), 6: (0, 3), 7: (1, 3), 8: (0, 1)}
"""For each EXIF orientation: whether to mirror, and then how many quarter turns to make."""


@dataclass(frozen=True)
class Style:
    """How a file held its pixels."""

    profile: bytes | None = None  # ICC
    deep: bool = False  # 16 bits
    inks: bool = False  # CMYK, which is worked on as sRGB


def has_more_pictures(image: Image.Image) -> bool:
    """Whether a file is an animation or a stack. Previews and thumbnails do not count."""
    if image.format == "MPO" or not getattr(image, "is_animated", False):
        return False
    size = image.size
    image.seek(1)
    more = image.size == size
    image.seek(0)
    return more


def _is_deep_colour(image: Image.Image) -> bool:
    if image.mode not in ("RGB", "RGBA"):
        return False
    if image.format == "TIFF":
        return 16 in image.tag_v2[ExifTags.Base.BitsPerSample]  # type: ignore[attr-defined]
    return image.format == "PNG" and ";16" in str(image.tile)  # type: ignore[attr-defined]


def _decode_deep(image: Image.Image, path: Path) -> np.ndarray:
    if image.format == "PNG":
        pixels = imagecodecs.png_decode(path.read_bytes())
    else:
        with tifffile.TiffFile(path) as file:
            page = file.pages.first
            pixels = np.moveaxis(page.asarray(), page.axes.index("S"), -1)[..., : len(image.mode)]
    mirror, turns = _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1), (0, 0))
    return np.rot90(pixels[:, ::-1] if mirror else pixels, turns)


def _through_profile(image: Image.Image, profile: bytes | None, mode: str) -> Image.Image:
    """CMYK to sRGB, or back."""
    if profile is None:
        return image.convert(mode)
    ends = [ImageCms.ImageCmsProfile(io.BytesIO(profile)), ImageCms.createProfile("sRGB")]
    intent = ImageCms.Intent.RELATIVE_COLORIMETRIC
    source, target = ends if mode == "RGB" else ends[::-1]
    return ImageCms.profileToProfile(image, source, target, intent, mode)  # type: ignore[return-value,arg-type]


def decode(image: Image.Image, path: Path | None) -> tuple[np.ndarray, Style]:
    """The upright pixels of an image, which was opened from `path` if there is one."""
    profile = None if image.mode == "LAB" else image.info.get("icc_profile") or None
    if path and _is_deep_colour(image):
        return _decode_deep(image, path), Style(profile, deep=True)
    image = ImageOps.exif_transpose(image)
    if image.mode == "CMYK":
        return np.array(_through_profile(image, profile, "RGB")), Style(profile, inks=True)
    if image.mode.startswith(("I", "F")):
        return np.array(image), Style(profile, deep=True)
    grey, alpha = image.mode in ("1", "L", "LA"), "A" * image.has_transparency_data
    if image.mode in ("P", "PA"):
        image = image.convert("RGB" + alpha)
        grey = profile is None and not np.ptp(np.array(image)[..., :3], axis=2).any()
    return np.array(image.convert(("L" if grey else "RGB") + alpha)), Style(profile)


def _encode_deep(pixels: np.ndarray, profile: bytes | None, path: Path) -> None:
    if path.suffix.lower() != ".png":
        channels = np.atleast_3d(pixels).shape[2]
        kind, extra = "rgb" if channels > 2 else "minisblack", ["unassalpha"] * (1 - channels % 2)
        tifffile.imwrite(path, pixels, photometric=kind, extrasamples=extra, iccprofile=profile)
        return
    data, header = imagecodecs.png_encode(np.ascontiguousarray(pixels)), 33  # signature and IHDR
    with path.open("wb") as file:
        file.write(data[:header])
        if profile:
            PngImagePlugin.putchunk(file, b"iCCP", b"ICC Profile\0\0" + zlib.compress(profile))
        file.write(data[header:])


def encode(pixels: np.ndarray, style: Style, path: Path) -> None:
    """Write pixels in [0, 1] in as much of a style as the path's format allows."""
    suffix, profile = path.suffix.lower(), style.profile
    if suffix in OPAQUE and pixels.shape[2:] in ((2,), (4,)):
        pixels = pixels[..., :-1]
    pixels = pixels[..., 0] if pixels.shape[2:] == (1,) else pixels
    if style.deep and suffix in (".png", ".tif", ".tiff"):
        return _encode_deep(img_as_uint(pixels), profile, path)
    image = Image.fromarray(img_as_ubyte(pixels))
    if style.inks and suffix in (".jpg", ".jpeg", ".tif", ".tiff"):
        image = _through_profile(image, profile, "CMYK")
    elif style.inks or (suffix == ".webp" and image.mode in ("L", "LA")):
        profile = None  # it describes other channels than the file will have
    lossy = {"quality": 95, "subsampling": 0} if suffix in (".jpg", ".jpeg", ".webp") else {}
    image.save(path, None, icc_profile=profile, compress_level=3, **lossy)

"""Picture files to upright arrays, as a viewer shows them.

Pillow reads them, but for what it lacks: 16-bit colour, and most kinds of TIFF.
"""

import io
import math
from dataclasses import replace
from pathlib import Path

import imagecodecs
import numpy as np
import pillow_heif
import simplejpeg
import tifffile
from PIL import Image, ImageCms
from PIL.ExifTags import Base
from skimage.util import dtype_limits
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from cldps_lib.errors import FileError
from cldps_lib.images.folders import RAW, RAW_SUFFIXES
from cldps_lib.images.metadata import Metadata, describe, png_chunks

pillow_heif.register_heif_opener()

Decoded = tuple[np.ndarray, Metadata]

MAX_PIXELS = 64_000_000
TOO_LARGE = f"above the limit of {MAX_PIXELS // 10**6} megapixels. Shrink or crop it."
SEVERAL = "holds several pages or frames. Save the one that you want alone."
THUMBNAIL = 256  # px: a page up to this size, beside one four times as large, is its preview

_TIFF_HEADS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_UPRIGHT = {2: (1, 0), 3: (0, 2), 4: (1, 2), 5: (1, 1), 6: (0, 3), 7: (1, 3), 8: (0, 1)}
"""For each EXIF orientation: whether to mirror, and then how many quarter turns to make."""


def check_size(name: object, height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise FileError(f"{name} is {width}×{height}, {TOO_LARGE}")


def convert_colours(image: Image.Image, profile: bytes | None, mode: str) -> Image.Image:
    """Through a profile, if there is one: from sRGB if `mode` is CMYK, and otherwise to sRGB."""
    if profile is None:
        return image.convert(mode)
    ends = [ImageCms.ImageCmsProfile(io.BytesIO(profile)), ImageCms.createProfile("sRGB")]
    intent = ImageCms.Intent.RELATIVE_COLORIMETRIC
    source, target = ends[::-1] if mode == "CMYK" else ends
    return ImageCms.profileToProfile(image, source, target, intent, mode)  # type: ignore[return-value,arg-type]


def _upright(pixels: np.ndarray, metadata: Metadata, orientation: object) -> Decoded:
    mirror, turns = _UPRIGHT.get(orientation, (0, 0))  # type: ignore[call-overload]
    if turns % 2 and metadata.dpi:
        metadata = replace(metadata, dpi=metadata.dpi[::-1])
    return np.rot90(pixels[:, ::-1] if mirror else pixels, turns), metadata


def from_pillow(image: Image.Image, data: bytes = b"") -> Decoded:
    """The pixels of a PIL image, whose file's `data` is given if there is one."""
    deep_png = image.format == "PNG" and data[24:25] == b"\x10"  # the header's bit depth
    image.load()
    exif, info = image.getexif(), image.info
    if data and image.format == "AVIF":  # Pillow does not tell its depth or its colour space
        info = pillow_heif.open_heif(data).info | info
    metadata = describe(info, exif, tuple(png_chunks(data)) if image.format == "PNG" else ())
    metadata = replace(metadata, lossless=image.format == "WEBP" and b"VP8L" in data)
    if deep_png:
        pixels = imagecodecs.png_decode(data)
    elif data and (bits := info.get("bit_depth", 8)) > 8:
        if image.format == "AVIF":
            pixels = imagecodecs.avif_decode(data) << (16 - bits)
        else:
            pixels = np.array(pillow_heif.open_heif(data, convert_hdr_to_8bit=False))
        pixels |= pixels >> bits  # so that white is white
    elif image.mode == "CMYK":
        pixels = np.array(convert_colours(image, metadata.profile, "RGB"))
        metadata = replace(metadata, cmyk=True)
    elif image.mode.startswith(("I", "F")):
        pixels = np.array(image)
    else:
        grey, alpha = image.mode in ("1", "L", "LA"), "A" * image.has_transparency_data
        if image.mode == "LAB":
            metadata = replace(metadata, profile=None)
        if image.mode in ("P", "PA"):
            image = image.convert("RGB" + alpha)
            grey = metadata.profile is None and not np.ptp(np.array(image)[..., :3], axis=2).any()
        pixels = np.array(image.convert(("L" if grey else "RGB") + alpha))
    return _upright(pixels, replace(metadata, dtype=pixels.dtype.name), exif.get(Base.Orientation))


def _only_page(tiff: tifffile.TiffFile, path: Path) -> tifffile.TiffPage:
    """A TIFF file's one picture. Previews do not count, wherever they stand."""
    pages = [page.aspage() for page in tiff.pages]
    pages += [child.aspage() for page in pages for child in page.pages or ()]
    mosaics = (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW)
    if any(page.is_dng or page.photometric in mosaics for page in pages):
        raise FileError(f"{path} {RAW}")
    main = max(pages, key=lambda page: page.imagelength * page.imagewidth)
    preview = min(THUMBNAIL, max(main.shape) / 4)
    others = [p for p in pages if p is not main and not (p.is_reduced or p.is_mask)]
    stacked = main.imagedepth > 1 or math.prod(tiff.series[0].shape) > main.size
    if stacked or any(max(page.shape) > preview for page in others):
        raise FileError(f"{path} {SEVERAL}")
    return main


def _samples(page: tifffile.TiffPage, path: Path) -> np.ndarray:
    """A grey or RGB page, with 0 as black, its type's full range, and straight alpha."""
    colours = 3 if page.photometric == PHOTOMETRIC.RGB else 1
    extras = page.extrasamples or (EXTRASAMPLE.UNASSALPHA,) * (page.samplesperpixel - colours)
    if len(extras) > 1 or EXTRASAMPLE.UNSPECIFIED in extras:
        raise FileError(
            f"{path} has {page.samplesperpixel} bands, some of them neither colour nor alpha. "
            "Save the bands that you want alone."
        )
    pixels = page.asarray()
    pixels = np.moveaxis(pixels, page.axes.index("S"), -1) if "S" in page.axes else pixels
    pixels = pixels.astype(np.uint8) if pixels.dtype == bool else pixels
    white = 1 if pixels.dtype.kind == "f" else dtype_limits(pixels)[1]
    if pixels.dtype.kind == "u" and (stored := 2**page.bitspersample - 1) < white:
        pixels = np.rint(pixels * np.float32(white / stored)).astype(pixels.dtype)
    colour = np.atleast_3d(pixels)[..., :colours]
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        colour[:] = white - colour
    if EXTRASAMPLE.ASSOCALPHA in extras:
        alpha = pixels[..., -1:] / np.float32(white)
        straight = colour / np.where(alpha > 0, alpha, 1)
        colour[:] = straight if white == 1 else straight.round().clip(max=white)
    return pixels


def _from_tiff(file: io.BufferedReader, path: Path, frame: int | None) -> Decoded:
    with tifffile.TiffFile(file, name="picture") as tiff:
        page = _only_page(tiff, path) if frame is None else tiff.pages[frame].aspage()
        check_size(path, page.imagelength, page.imagewidth)
        if page.photometric > PHOTOMETRIC.RGB:  # a palette, CMYK, YCbCr or Lab
            image = Image.open(file)  # given a path, Pillow scrambles some that it must turn
            image.seek(page.index)
            return from_pillow(image)
        pixels, exif = _samples(page, path), Image.Exif()
        exif.endian, exif.bigtiff = tiff.byteorder, tiff.is_bigtiff
        exif.load_from_fp(file, page.offset)
        if page.is_shaped or page.is_ome:  # it describes the layout
            del exif[Base.ImageDescription]
        info = {"icc_profile": page.iccprofile, "xmp": exif.get(Base.XMLPacket)}
        if page.resolutionunit != tifffile.RESUNIT.NONE:
            info["dpi"] = page.get_resolution(tifffile.RESUNIT.INCH)
        metadata = replace(describe(info, exif), dtype=pixels.dtype.name)
        return _upright(pixels, metadata, exif.get(Base.Orientation))


def from_file(path: Path, frame: int | None = None) -> Decoded:
    """The one picture in a file, or a TIFF file's page number `frame`."""
    if path.suffix.lower() in RAW_SUFFIXES:
        raise FileError(f"{path} {RAW}")
    with path.open("rb") as file:
        if file.peek(4)[:4] in _TIFF_HEADS:
            return _from_tiff(file, path, frame)
        image = Image.open(file)
        check_size(path, image.height, image.width)
        layered = image.format in ("MPO", "PSD")  # their first picture is the whole one
        if frame is None and getattr(image, "is_animated", False) and not layered:
            raise FileError(f"{path} {SEVERAL}")
        data = path.read_bytes()
        try:
            return from_pillow(image, data)
        except OSError:
            if image.format != "JPEG":
                raise
        # Some phones leave out the end marker. A strict decoder tells if any row is missing too.
        data += b"\xff\xd9"
        simplejpeg.decode_jpeg(data, "CMYK" if image.mode == "CMYK" else "GRAY", strict=True)
        return from_pillow(Image.open(io.BytesIO(data)))

"""Arrays to the bytes of picture files, with as much of their metadata as each format holds."""

import io
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import pillow_heif
from PIL import Image, PngImagePlugin
from PIL.ExifTags import Base
from skimage.util import img_as_ubyte, img_as_uint

from cldps_lib.errors import FileError
from cldps_lib.images.decoding import convert_colours
from cldps_lib.images.files import PathLike
from cldps_lib.images.metadata import Metadata, as_exif, iptc_segment, png_chunks

FORMATS = {
    **dict.fromkeys((".jpg", ".jpeg", ".jfif"), "JPEG"),
    **dict.fromkeys((".heic", ".heif", ".hif"), "HEIF"),
    **dict.fromkeys((".tif", ".tiff"), "TIFF"),
    **{f".{name.lower()}": name for name in ("PNG", "WEBP", "AVIF", "GIF", "BMP")},
}
QUALITY = 95  # of lossy formats


def check_holds(path: PathLike, pixels: np.ndarray, metadata: Metadata) -> None:
    """Refuse a format in which a picture would look different, or lose its scale."""
    kind = FORMATS.get(Path(path).suffix.lower())
    alpha = pixels[..., -1] if pixels.shape[2:] in ((2,), (4,)) else np.ones(1)
    if (kind in ("JPEG", "BMP") and alpha.min() < 1) or (kind == "GIF" and (alpha % 1).any()):
        raise FileError(f"{path} cannot hold the picture's transparency. Save it as PNG.")
    if kind != "PNG" and (metadata.png_colour or (metadata.cicp and kind != "HEIF")):
        raise FileError(f"{path} cannot hold the picture's colour space. Save it as PNG.")
    if kind != "TIFF" and metadata.span != (0, 1):
        raise FileError(f"{path} cannot hold floats outside [0, 1]. Save the picture as TIFF.")


def _tiff(samples: np.ndarray, metadata: Metadata, tags: dict[int, Any]) -> bytes:
    """Pillow's directory of tags, then one plain strip: no library writes EXIF at every depth."""
    samples = np.atleast_3d(samples).astype(samples.dtype.newbyteorder("<"), copy=False)
    height, width, channels = samples.shape
    layout = {
        Base.ImageWidth: width,
        Base.ImageLength: height,
        Base.BitsPerSample: (8 * samples.itemsize,) * channels,
        Base.SampleFormat: (3 if samples.dtype.kind == "f" else 1,) * channels,
        Base.Compression: 1,
        Base.PhotometricInterpretation: 5 if metadata.cmyk else 2 if channels > 2 else 1,
        Base.SamplesPerPixel: channels,
        Base.ExtraSamples: (2,) if channels % 2 == 0 and not metadata.cmyk else None,
        Base.RowsPerStrip: height,
        Base.StripOffsets: 0,  # Pillow counts it from the directory's end
        Base.StripByteCounts: samples.nbytes,
        Base.InterColorProfile: metadata.profile,
        Base.XMLPacket: metadata.xmp,
    }
    tags = tags | {int(tag): value for tag, value in layout.items() if value is not None}
    return as_exif(tags).tobytes().removeprefix(b"Exif\0\0") + samples.tobytes()


def _png(samples: np.ndarray, metadata: Metadata, options: dict[str, Any]) -> bytes:
    """imagecodecs has every depth and Pillow the metadata, so the file takes chunks from each."""
    text = PngImagePlugin.PngInfo()
    if metadata.xmp:
        text.add_itxt("XML:com.adobe.xmp", metadata.xmp)
    if metadata.comment:
        text.add_text("Comment", metadata.comment)
    Image.new("L", (1, 1)).save(described := io.BytesIO(), "PNG", pnginfo=text, **options)
    chunks = [chunk for chunk in png_chunks(described.getvalue()) if not chunk[0].isupper()]
    chunks += [(b"cICP", bytes([*metadata.cicp, 0, 1]))] if metadata.cicp else []
    data, header = imagecodecs.png_encode(np.ascontiguousarray(samples), level=3), 33
    (file := io.BytesIO()).write(data[:header])
    for name, content in (*chunks, *metadata.png_chunks):
        PngImagePlugin.putchunk(file, name, content)
    file.write(data[header:])
    return file.getvalue()


def _heif(samples: np.ndarray, metadata: Metadata, options: dict[str, Any]) -> bytes:
    mode = ("L", "LA", "RGB", "RGBA")[np.atleast_3d(samples).shape[2] - 1]
    mode += ";16" * (samples.dtype == np.uint16)
    if metadata.cicp:
        options["color_primaries"], options["transfer_characteristics"] = metadata.cicp
    size, file = samples.shape[1::-1], io.BytesIO()
    pillow_heif.encode(mode, size, samples.tobytes(), file, quality=QUALITY, **options)
    return file.getvalue()


def encode(pixels: np.ndarray, metadata: Metadata, suffix: str) -> bytes:
    """The file for pixels in [0, 1], in the format that `suffix` names."""
    kind, profile = FORMATS[suffix.lower()], metadata.profile
    if kind in ("JPEG", "BMP") and pixels.shape[2:] in ((2,), (4,)):
        pixels = pixels[..., :-1]
    pixels = (pixels[..., 0] if pixels.shape[2:] == (1,) else pixels).clip(0, 1)
    tags = dict(metadata.exif)
    if metadata.dpi and (tags or kind not in ("JPEG", "PNG")):
        tags[Base.XResolution], tags[Base.YResolution] = metadata.dpi
        tags[Base.ResolutionUnit] = 2  # inches
    if kind == "TIFF" and metadata.dtype.startswith("float"):
        (black, white), colour = metadata.span, 3 if pixels.shape[2:] > (2,) else 1
        samples = np.atleast_3d(pixels).astype(metadata.dtype)
        samples[..., :colour] = black + (white - black) * samples[..., :colour].astype(float)
        return _tiff(samples, metadata, tags)

    deep = metadata.dtype != "uint8" and kind in ("PNG", "TIFF", "HEIF")
    samples = img_as_uint(pixels) if deep else img_as_ubyte(pixels)
    if metadata.cmyk and kind == "TIFF":
        samples = np.array(convert_colours(Image.fromarray(samples), profile, "CMYK"))
    elif metadata.cmyk and kind != "JPEG":
        profile = None  # it describes other channels than the file will have
    if kind == "TIFF":
        return _tiff(samples, metadata, tags)

    extra = iptc_segment(tags)
    tags.pop(Base.IPTCNAA, None)
    carried: dict[str, Any] = {"icc_profile": profile, "exif": tags and as_exif(tags).tobytes()}
    carried |= {"xmp": metadata.xmp, "dpi": metadata.dpi, "comment": metadata.comment}
    options: dict[str, Any] = {name: value for name, value in carried.items() if value}
    if kind in ("PNG", "HEIF"):
        return (_png if kind == "PNG" else _heif)(samples, metadata, options)

    image = Image.fromarray(samples)
    if kind == "JPEG":
        options |= {"subsampling": 0, "extra": extra}
        image = convert_colours(image, profile, "CMYK") if metadata.cmyk else image
    elif kind == "WEBP":
        options |= {"lossless": metadata.lossless, "exact": True}
    if profile and (kind in ("BMP", "GIF") or (kind == "WEBP" and image.mode in ("L", "LA"))):
        del options["icc_profile"]  # the file cannot hold it, so its colours become sRGB
        if profile[16:19] == (b"RGB" if image.mode.startswith("RGB") else b"GRA"):
            colours = convert_colours(image.convert(image.mode.removesuffix("A")), profile, "RGB")
            if "A" in image.mode:
                colours.putalpha(image.getchannel("A"))
            image = colours
    image.save(file := io.BytesIO(), kind, quality=QUALITY, **options)
    return file.getvalue()

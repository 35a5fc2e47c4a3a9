"""What a picture's file carries beside its pixels, for its result to carry too."""

import io
import re
import struct
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import imagecodecs
from PIL import Image, PngImagePlugin
from PIL.ExifTags import IFD, Base, Interop

Tags = dict[int, Any]
Chunk = tuple[bytes, bytes]  # of a PNG file: its name and its data

# The main directory's tags that stay true of a restored picture. The others describe how the
# pixels were stored. The numbers are Windows' rating and captions, and GeoTIFF's map coordinates.
_KEPT = {
    *(Base.DocumentName, Base.ImageDescription, Base.Make, Base.Model, Base.Software),
    *(Base.DateTime, Base.Artist, Base.HostComputer, Base.Copyright, Base.IPTCNAA),
    *(Base.XResolution, Base.YResolution, Base.ResolutionUnit),
    *(Base.WhitePoint, Base.PrimaryChromaticities),
    *(18246, 18249, *range(40091, 40096)),
    *(33550, 33922, 34264, 34735, 34736, 34737, 42112, 42113),
}
_STALE_XMP = re.compile(
    rb'\stiff:Orientation="\d"|<(tiff:Orientation|x[am]p:Thumbnails)>.*?</\1>', re.DOTALL
)
_IPTC = 0x0404  # its number among a JPEG file's Photoshop resources
_PNG_COLOUR, _PNG_TEXT = (b"gAMA", b"cHRM", b"sRGB", b"mDCV", b"cLLI"), (b"tEXt", b"zTXt", b"iTXt")
_SRGB_CHROMATICITIES = (0.3127, 0.329, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06)


@dataclass(frozen=True)
class Metadata:
    """How a file held its pixels, and what it said of them."""

    profile: bytes | None = None  # ICC
    dtype: str = "uint8"  # or "uint16", or a float's name
    span: tuple[float, float] = (0.0, 1.0)  # the floats that black and white stand for
    cmyk: bool = False  # it is worked on as sRGB
    lossless: bool = False  # for WebP, which has both
    exif: Tags = field(default_factory=dict)
    xmp: bytes | None = None
    comment: bytes | None = None
    dpi: tuple[float, float] | None = None
    cicp: tuple[int, int] | None = None  # ITU-T H.273's primaries and curve, unless sRGB's
    png_chunks: tuple[Chunk, ...] = ()  # text, and the colour space
    png_colour: bool = False  # whether only those chunks tell that it is not sRGB


def png_chunks(data: bytes) -> Iterator[Chunk]:
    file = io.BytesIO(data)
    stream = PngImagePlugin.ChunkStream(file)
    file.seek(8)
    while file.tell() + 12 <= len(data):
        name, start, length = stream.read()
        yield name, data[start : start + length]
        file.seek(start + length + 4 if name != b"IEND" else len(data))


def as_exif(tags: Mapping[int, Any]) -> Image.Exif:
    exif = Image.Exif()
    exif.endian = "<"
    exif.update(tags)
    return exif


def _writable(tags: Mapping[int, Any], *within: int) -> Tags:
    """Those tags that have their standard type. Cameras and editors mistype some."""
    kept = {}
    for tag, value in tags.items():
        alone = {tag: value}
        for directory in within:
            alone = {directory: alone}
        with suppress(ArithmeticError, AttributeError, TypeError, ValueError, struct.error):
            as_exif(alone).tobytes()
            kept[tag] = value
    return kept


def read_exif(exif: Image.Exif) -> Tags:
    """The tags to keep: without the orientation, the old size and the thumbnail."""
    tags = _writable({tag: exif[tag] for tag in _KEPT & set(exif)})
    camera = _writable(exif.get_ifd(IFD.Exif), IFD.Exif)
    if camera.pop(IFD.Interop, None):
        camera[IFD.Interop] = _writable(exif.get_ifd(IFD.Interop), IFD.Interop, IFD.Exif)
    for size in (Base.ExifImageWidth, Base.ExifImageHeight):
        camera.pop(size, None)
    directories = {IFD.Exif: camera, IFD.GPSInfo: _writable(exif.get_ifd(IFD.GPSInfo), IFD.GPSInfo)}
    return tags | {int(tag): directory for tag, directory in directories.items() if directory}


def _dpi(info: Mapping[Any, Any]) -> tuple[float, float] | None:
    with suppress(KeyError, TypeError, ValueError):
        across, down = map(float, info["dpi"])
        if 1 < min(across, down) <= max(across, down) < 2**16:  # 1 is Pillow's word for unknown
            return across, down
    return None


def describe(info: Mapping[Any, Any], exif: Image.Exif, chunks: tuple[Chunk, ...] = ()) -> Metadata:
    """The metadata in Pillow's `info` and EXIF of a file, and in a PNG file's `chunks`."""
    tags, profile = read_exif(exif), info.get("icc_profile") or None
    if (
        not profile
        and tags.get(IFD.Exif, {}).get(IFD.Interop, {}).get(Interop.InteropIndex) == "R03"
    ):
        profile = imagecodecs.cms_profile("adobergb")  # as a camera says so, without a profile
    if iptc := info.get("photoshop", {}).get(_IPTC):
        tags[Base.IPTCNAA] = iptc
    nclx = {} if profile else info.get("nclx_profile") or {}
    codes = (nclx.get("color_primaries", 1), nclx.get("transfer_characteristics", 13))
    primaries, curve = dict(chunks).get(b"cICP", codes)[:2]
    ordinary = primaries in (1, 2, 5, 6) and curve in (1, 2, 6, 13)  # sRGB, video, or unspecified
    shifts = [abs(info.get("gamma", 0.4545) - 0.4545)]
    shifts += [
        abs(a - b) for a, b in zip(info.get("chromaticity", ()), _SRGB_CHROMATICITIES, strict=False)
    ]
    xmp, comment = (info.get(name) or None for name in ("xmp", "comment"))
    return Metadata(
        profile,
        exif=tags,
        xmp=_STALE_XMP.sub(b"", xmp) if isinstance(xmp, bytes) else None,
        comment=comment if isinstance(comment, bytes) else None,
        dpi=_dpi(info),
        cicp=None if ordinary else (primaries, curve),
        png_chunks=tuple(
            (name, data)
            for name, data in chunks
            if name in _PNG_COLOUR + _PNG_TEXT
            and not data.startswith((b"XML:com.adobe.xmp", b"Raw profile type", b"exif"))
        ),
        png_colour=not profile and "srgb" not in info and max(shifts) > 0.01,
    )


def iptc_segment(tags: Tags) -> bytes:
    """A JPEG file's APP13 segment, which holds its caption and credits."""
    iptc = tags.get(Base.IPTCNAA)
    if not isinstance(iptc, bytes):
        return b""
    resource = b"Photoshop 3.0\x008BIM" + struct.pack(">HHI", _IPTC, 0, len(iptc)) + iptc
    resource += bytes(len(iptc) % 2)
    return struct.pack(">HH", 0xFFED, len(resource) + 2) + resource

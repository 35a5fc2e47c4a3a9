"""Every kind of picture file opens as a viewer shows it, and its result keeps what it carried."""

import io
import struct

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageOps, IptcImagePlugin, PngImagePlugin
from PIL.ExifTags import IFD, Base

from cldps_lib import InputError, restore
from cldps_lib.images.metadata import png_chunks
from cldps_lib.images.pictures import open_picture

PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
RGB = np.stack(np.meshgrid(np.arange(48) * 5, np.arange(32) * 7, indexing="xy"), -1).astype("u1")
RGB = np.dstack([RGB, 200 - RGB[..., 1] // 2])
GREY, PHOTO = RGB[..., 0], Image.fromarray(RGB)
XMP = b'<x:xmpmeta a="GPano" tiff:Orientation="6"><xmp:Thumbnails>old</xmp:Thumbnails></x:xmpmeta>'


def copied(path, suffix=None):
    """The file that results from doing nothing to a picture."""
    target = path.with_name(f"out{suffix or path.suffix}")
    restore(path, "input").save(target, overwrite=True)
    return target


def assert_shows(path, expected, atol=1e-6):
    np.testing.assert_allclose(open_picture(path).pixels, expected, atol=atol)


@settings(max_examples=60)
@given(
    st.sampled_from([(), (2,), (3,), (4,)]),
    st.sampled_from(["uint8", "uint16", "float32"]),
    st.integers(1, 8),
    st.sampled_from([".tif", ".png", ".webp"]),
    st.tuples(st.integers(1, 9), st.integers(5, 9)),
)
def test_modes_depths_orientations_and_formats_round_trip(
    tmp_path_factory, channels, dtype, orientation, suffix, size
):
    path, top = tmp_path_factory.mktemp("trip") / "a.tif", 255 if dtype == "uint8" else 65535
    shown = np.random.default_rng(0).integers(1, top, (*size, *channels)) / top
    stored = shown.astype(dtype) if dtype == "float32" else (shown * top).round().astype(dtype)
    layout = {"photometric": "rgb" if channels > (2,) else "minisblack", "planarconfig": "contig"}
    layout["extrasamples"] = ["unassalpha"] * (channels in ((2,), (4,)))
    tags = [(Base.Orientation, "H", 1, orientation)]
    tifffile.imwrite(path, stored, iccprofile=PROFILE, extratags=tags, **layout)
    places = Image.fromarray(np.arange(size[0] * size[1], dtype="u1").reshape(size))
    places.getexif()[Base.Orientation] = orientation
    shown = shown.reshape(-1, *channels)[np.array(ImageOps.exif_transpose(places))]
    if suffix == ".webp":  # which is lossless only if the input was
        if dtype != "uint8" or channels <= (2,):
            return
        upright = Image.open(copied(path, ".png"))
        upright.save(path := path.with_suffix(suffix), lossless=True, icc_profile=PROFILE)
    saved = open_picture(copied(path, suffix))
    np.testing.assert_allclose(saved.pixels, shown, atol=0.1 / top)
    assert saved.metadata.profile == PROFILE
    assert saved.metadata.dtype == (
        dtype if suffix == ".tif" else dtype.replace("float32", "uint16")
    )


def test_a_phones_folder_is_restored_whole(command, tmp_path):
    names = ["a.jpg", "b.HEIC", "g.gif", "p.avif", "x.jfif"]
    for name in names:
        PHOTO.save(tmp_path / name, quality=95)
    assert command("restore", tmp_path, "-o", tmp_path / "out", "--method", "input") == 0
    for name in names:
        assert Image.open(tmp_path / "out" / name).format == Image.open(tmp_path / name).format
        assert np.abs(open_picture(tmp_path / "out" / name).pixels - RGB / 255).mean() < 0.03


def test_ten_bits_stay_deep_in_heic_and_avif(tmp_path):
    ramp = np.linspace(0.4, 0.45, 64 * 64).reshape(64, 64, 1).repeat(3, 2)
    deep = (ramp * 65535).astype("u2")
    pillow_heif.encode("RGB;16", (64, 64), deep.tobytes(), tmp_path / "a.heic", quality=-1)
    (tmp_path / "a.avif").write_bytes(imagecodecs.avif_encode(deep >> 6, bitspersample=10))
    for name, suffix in (("a.heic", ".heic"), ("a.avif", ".png")):
        pixels = open_picture(copied(tmp_path / name, suffix)).pixels
        assert np.abs(pixels - ramp).max() < 0.004
        assert len(np.unique(pixels)) > 30  # 8 bits have 14 values in this range


def test_a_turned_tiff_is_upright_by_path_and_from_pillow(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.rot90(GREY), extratags=[(Base.Orientation, "H", 1, 6)])
    for image in (tmp_path / "a.tif", Image.open(tmp_path / "a.tif")):
        assert_shows(image, GREY / 255)


@pytest.mark.parametrize(
    "entry",
    [(Base.Software, 11, 1, 0x3F000000), (Base.XResolution, 2, 3, 0x3237), (Base.Make, 3, 1, 5)],
)
def test_a_mistyped_exif_tag_costs_only_itself(entry, tmp_path):
    entries = sorted([entry, (Base.Orientation, 3, 1, 6), (Base.Artist, 2, 3, 0x654D)])
    directory = b"".join(struct.pack("<HHII", *one) for one in entries)
    PHOTO.save(tmp_path / "a.jpg", exif=b"Exif\0\0II*\0\x08\0\0\0\x03\0" + directory + bytes(4))
    out = Image.open(copied(tmp_path / "a.jpg"))
    assert (out.size, out.getexif()[Base.Artist]) == ((32, 48), "Me")


def test_tiffs_other_ways_to_store_a_value(tmp_path):
    path, deep = tmp_path / "a.tif", RGB.astype("u2") * 257
    tifffile.imwrite(path, 65535 - deep[..., 0], photometric="miniswhite")
    assert_shows(path, GREY / 255)
    tifffile.imwrite(path, np.dstack([deep // 2, 0 * GREY.astype("u2") + 32768]), extrasamples=[1])
    assert_shows(path, np.dstack([RGB / 255, 0 * GREY + 0.5]), 1e-4)
    for mode in ("1", "P", "YCbCr"):
        PHOTO.convert(mode).save(path, compression="jpeg" if mode == "YCbCr" else "packbits")
        assert_shows(path, np.array(Image.open(path).convert("L" if mode == "1" else "RGB")) / 255)
    with tifffile.TiffWriter(path) as file:
        file.write(RGB[::4, ::4], subfiletype=1)
        file.write(RGB)
    assert_shows(path, RGB / 255)


def test_what_would_be_read_in_part_is_refused_by_name(tmp_path):
    PHOTO.save(tmp_path / "pages.tif", append_images=[PHOTO.rotate(90, expand=True), PHOTO])
    PHOTO.save(tmp_path / "lsm.tif", append_images=[PHOTO.reduce(4), PHOTO, PHOTO.reduce(4)])
    PHOTO.save(tmp_path / "moving.gif", append_images=[PHOTO.rotate(180)])
    tifffile.imwrite(tmp_path / "stack.tif", np.stack([GREY] * 5), imagej=True, truncate=True)
    tifffile.imwrite(tmp_path / "bands.tif", np.dstack([RGB, GREY]), extrasamples=["unspecified"])
    for name in ("raw.tif", "raw.dng"):
        with tifffile.TiffWriter(tmp_path / name) as file:
            file.write(RGB[::4, ::4], subfiletype=1, subifds=1)
            file.write(GREY.astype("u2"), photometric="cfa")
    for path in tmp_path.iterdir():
        cause = {"bands": "4 bands", "raw": "RAW"}.get(path.stem, "several pages")
        with pytest.raises(InputError, match=f"{path.name} .*{cause}"):
            open_picture(path)
    assert_shows(Image.open(tmp_path / "pages.tif"), RGB / 255)


@pytest.mark.parametrize("floats", [GREY / 140 - 0.25, RGB / 255, RGB * 40.0])
def test_floats_come_back_at_their_own_scale(floats, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", floats.astype("f4"))
    out = tifffile.imread(copied(tmp_path / "a.tif"))
    assert out.dtype == np.float32
    np.testing.assert_allclose(out, floats, atol=1e-6 * floats.max())
    if floats.max() > 1:
        with pytest.raises(InputError, match="Save the picture as TIFF"):
            copied(tmp_path / "a.tif", ".png")


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp", ".heic", ".avif"])
def test_date_place_copyright_xmp_and_dpi_are_kept(suffix, tmp_path):
    exif = Image.Exif()
    exif.update({Base.Copyright: "(c) Me", Base.Orientation: 6, IFD.GPSInfo: {1: "N"}})
    exif[IFD.Exif] = {Base.DateTimeOriginal: "2020:01:01 10:00:00"}
    PHOTO.save(tmp_path / "a.jpg", exif=exif, xmp=XMP, dpi=(600, 300))
    first = copied(tmp_path / "a.jpg", suffix).rename(tmp_path / f"b{suffix}")
    for out in map(Image.open, (first, copied(first))):
        tags = out.getexif()
        assert (out.size, tags.get(Base.Orientation, 1)) == ((32, 48), 1)
        assert (tags[Base.Copyright], tags.get_ifd(IFD.GPSInfo)) == ("(c) Me", {1: "N"})
        assert tags.get_ifd(IFD.Exif)[Base.DateTimeOriginal] == "2020:01:01 10:00:00"
        assert (tags[Base.XResolution], tags[Base.YResolution]) == pytest.approx((300, 600), 1e-4)
        assert out.info["xmp"] == b'<x:xmpmeta a="GPano"></x:xmpmeta>'


def test_a_jpegs_caption_is_kept_and_its_thumbnail_is_not(tmp_path):
    PHOTO.reduce(4).save(small := io.BytesIO(), "JPEG")
    entries = struct.pack("<HHIIHHII", 513, 4, 1, 56, 514, 4, 1, small.tell())
    main = b"II*\0\x08\0\0\0\x01\0" + struct.pack("<HHIII", Base.Artist, 2, 3, 0x654D, 26)
    exif = b"Exif\0\0" + main + b"\x02\0" + entries + bytes(4) + small.getvalue()
    credit = b"Photoshop 3.0\x008BIM\x04\x04\0\0\0\0\0\x08\x1c\x02\x74\0\x03(c)"
    extra = b"\xff\xed\0" + bytes([len(credit) + 2]) + credit
    PHOTO.save(tmp_path / "a.jpg", exif=exif, comment="a note", extra=extra)
    out = copied(tmp_path / "a.jpg")
    assert [path.read_bytes().count(b"\xff\xd8") for path in (tmp_path / "a.jpg", out)] == [2, 1]
    assert Image.open(out).info["comment"] == b"a note"
    assert IptcImagePlugin.getiptcinfo(Image.open(out)) == {(2, 116): b"(c)"}


@pytest.mark.parametrize(
    "chunk", [(b"gAMA", struct.pack(">I", 100000)), (b"cICP", b"\x09\x10\0\x01")]
)
def test_a_pngs_colour_space_is_kept_or_the_format_refused(chunk, tmp_path):
    info = PngImagePlugin.PngInfo()
    info.add(*chunk)
    info.add_text("Author", "Me")
    PHOTO.save(tmp_path / "a.png", pnginfo=info)
    out = copied(tmp_path / "a.png")
    assert chunk in png_chunks(out.read_bytes())
    assert Image.open(out).text == {"Author": "Me"}
    with pytest.raises(InputError, match="colour space"):
        copied(tmp_path / "a.png", ".jpg")


def test_adobe_rgb_by_exif_stays_so_and_becomes_srgb_where_no_profile_fits(tmp_path):
    exif = Image.Exif()
    exif[IFD.Exif] = {Base.ColorSpace: 65535, IFD.Interop: {1: "R03"}}
    PHOTO.save(tmp_path / "a.jpg", exif=exif)
    assert Image.open(copied(tmp_path / "a.jpg")).getexif().get_ifd(IFD.Interop) == {1: "R03"}
    tagged = Image.open(copied(tmp_path / "a.jpg", ".png"))
    profiles = io.BytesIO(tagged.info["icc_profile"]), io.BytesIO(PROFILE)
    shown = np.array(ImageCms.profileToProfile(tagged, *profiles)) / 255
    assert np.abs(shown - RGB / 255).max() > 0.1
    assert_shows(copied(tmp_path / "a.jpg", ".bmp"), shown, 0.01)


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_needs_every_row_but_not_its_end_marker(progressive, tmp_path):
    PHOTO.save(tmp_path / "a.jpg", progressive=progressive)
    whole, expected = (tmp_path / "a.jpg").read_bytes(), open_picture(tmp_path / "a.jpg").pixels
    (tmp_path / "a.jpg").write_bytes(whole[:-2])
    assert_shows(tmp_path / "a.jpg", expected)
    (tmp_path / "a.jpg").write_bytes(whole[:-6])
    with pytest.raises(InputError, match="cannot be read"):
        open_picture(tmp_path / "a.jpg")


def test_a_phones_fifty_megapixels_are_within_the_limit(tmp_path):
    Image.new("1", (8160, 6120)).save(tmp_path / "a.png")
    assert open_picture(tmp_path / "a.png").pixels.shape == (6120, 8160)

"""Files as people save them: each reads like its clean twin, and is written back in kind."""

import io
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms, ImageOps, PngImagePlugin

from cldps_lib import InputError, restore
from cldps_lib.datasets.samples import sample_pictures
from cldps_lib.images.metadata import Metadata
from cldps_lib.images.pictures import Picture, open_picture, save_picture, to_pixels
from cldps_lib.operators import Convolution, disc_kernel

PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


@pytest.fixture(scope="module")
def clean():
    y = Convolution(disc_kernel(2.5))(sample_pictures(1, 80)["astronaut"])[..., :67, :]
    return Image.fromarray((255 * to_pixels(y)).round().astype(np.uint8))


def exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags


def test_every_lossless_form_restores_like_its_clean_twin(clean, tmp_path):
    clean.rotate(90, expand=True).save(tmp_path / "café 1.PNG", exif=exif(6))
    clean.convert("CMYK").save(tmp_path / "print.TIF")
    clean.convert("RGBA").save(tmp_path / "alpha.tiff", compression="tiff_lzw")
    clean.save(tmp_path / "web.webp", lossless=True)
    clean.save(tmp_path / "paint.bmp")
    clean.save(tmp_path / "really a png.jpg", "PNG")
    deep = np.array(clean).astype(np.uint16) * 257
    (tmp_path / "deep.png").write_bytes(imagecodecs.png_encode(deep))
    tifffile.imwrite(
        tmp_path / "planes.tif",
        deep.transpose(2, 0, 1),
        photometric="rgb",
        planarconfig="separate",
        compression="lzw",
    )
    expected = restore(clean, steps=2)
    assert expected.family != "none"
    for path in tmp_path.iterdir():
        np.testing.assert_allclose(
            restore(path, steps=2).image[..., :3], expected.image, atol=1 / 255, err_msg=path.name
        )


def test_grey_is_grey_however_it_is_stored(clean, tmp_path):
    grey = clean.convert("L")
    expected = restore(grey, steps=2).image
    for mode, shape in (("P", (67, 80)), ("LA", (67, 80, 2)), ("RGB", (67, 80, 3))):
        grey.convert(mode).save(tmp_path / f"{mode}.png")
        found = restore(tmp_path / f"{mode}.png", steps=2).image
        assert found.shape == shape
        np.testing.assert_allclose(np.atleast_3d(found)[..., 0], expected, atol=1e-6)
    assert not np.ptp(found, axis=2).any()


def test_a_colour_palette_reads_as_its_colours(clean):
    palette = clean.quantize()
    assert np.array_equal(open_picture(palette).pixels, open_picture(palette.convert("RGB")).pixels)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_comes_upright_at_either_depth(orientation, clean, tmp_path):
    clean.save(tmp_path / "phone.JPG", exif=exif(orientation))
    expected = np.array(ImageOps.exif_transpose(Image.open(tmp_path / "phone.JPG"))) / 255
    stored = np.array(Image.open(tmp_path / "phone.JPG")).astype(np.uint16) * 257
    tifffile.imwrite(tmp_path / "deep.tif", stored, extratags=[(0x0112, "H", 1, orientation)])
    for name in ("phone.JPG", "deep.tif"):
        np.testing.assert_allclose(open_picture(tmp_path / name).pixels, expected, atol=1e-6)
    restore(tmp_path / "phone.JPG", "input").save(tmp_path / "out.jpg")
    assert open_picture(tmp_path / "out.jpg").pixels.shape == expected.shape


@pytest.mark.parametrize("suffix", [".jpg", ".webp", ".avif", ".heic"])
def test_lossy_formats_keep_the_profile(suffix, clean, tmp_path):
    clean.save(tmp_path / f"a{suffix}", icc_profile=PROFILE)
    restore(tmp_path / f"a{suffix}", "input").save(tmp_path / f"b{suffix}")
    assert Image.open(tmp_path / f"b{suffix}").info["icc_profile"] == PROFILE


def test_cmyk_stays_cmyk_where_the_format_has_it(clean, tmp_path):
    clean.convert("CMYK").save(tmp_path / "a.jpg", quality=98)
    result = restore(tmp_path / "a.jpg", "input")
    for name, mode in (("b.jpg", "CMYK"), ("b.png", "RGB")):
        result.save(tmp_path / name)
        assert Image.open(tmp_path / name).mode == mode
        assert np.abs(open_picture(tmp_path / name).pixels - np.array(clean) / 255).mean() < 0.01


def test_transparency_is_never_dropped_silently(clean, tmp_path):
    restore(clean.convert("RGBA"), "input").save(tmp_path / "opaque.jpg")
    clear = clean.convert("RGBA")
    clear.putalpha(128)
    with pytest.raises(InputError, match="transparency"):
        restore(clear, "input").save(tmp_path / "clear.jpg")
    assert [path.name for path in tmp_path.iterdir()] == ["opaque.jpg"]


@pytest.mark.parametrize(
    "name",
    [
        "a.png",
        "a.jpg",
        "a.tif",
        "a.webp",
        "a.bmp",
        "a.heic",
        "a.avif",
        "a.gif",
        "deep.png",
        "deep.tif",
    ],
)
def test_a_truncated_or_empty_file_is_named(name, clean, tmp_path):
    path, depth = tmp_path / name, "uint16" if "deep" in name else "uint8"
    save_picture(Picture(open_picture(clean).pixels, Metadata(dtype=depth)), path)
    whole = path.read_bytes()
    for share, message in ((0.6, "cannot be read"), (0.003, "cannot be read"), (0, "is empty")):
        path.write_bytes(whole[: int(len(whole) * share) + 3 * bool(share)])
        with pytest.raises(InputError, match=f"{name} {message}"):
            open_picture(path)


@pytest.mark.parametrize("side", [8001, 12000, 60000])
def test_too_large_a_picture_is_refused_from_its_header(side, tmp_path):
    file = io.BytesIO()
    file.write(b"\x89PNG\r\n\x1a\n")
    PngImagePlugin.putchunk(file, b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    PngImagePlugin.putchunk(file, b"IDAT", zlib.compress(b"no pixels follow"))
    (tmp_path / "huge.png").write_bytes(file.getvalue())
    with pytest.raises(InputError, match=r"huge\.png .* 64 megapixels\. Shrink"):
        open_picture(tmp_path / "huge.png")


def test_a_stack_is_refused_but_a_thumbnail_is_not(clean, tmp_path):
    clean.save(tmp_path / "stack.tif", append_images=[clean])
    clean.save(tmp_path / "preview.tif", append_images=[clean.resize((8, 8))])
    with pytest.raises(InputError, match="several pages"):
        open_picture(tmp_path / "stack.tif")
    assert np.array_equal(open_picture(tmp_path / "preview.tif").pixels, open_picture(clean).pixels)


def test_a_result_never_replaces_its_input(clean, tmp_path):
    clean.save(tmp_path / "a.png")
    (tmp_path / "link.png").symlink_to(tmp_path / "a.png")
    for name in ("a.png", "link.png"):
        for source in (tmp_path / "a.png", Image.open(tmp_path / "a.png")):
            with pytest.raises(InputError, match="is an input"):
                restore(source, "input").save(tmp_path / name, overwrite=True)

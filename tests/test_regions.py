"""Restoring only the part of a picture that the user marks."""

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from cldps_lib import InputError, restore
from cldps_lib.cli import app
from cldps_lib.datasets.samples import sample_pictures
from cldps_lib.evaluation import aligned_psnr
from cldps_lib.images.pictures import to_pixels, to_tensor
from cldps_lib.images.regions import Region
from cldps_lib.methods import Solution
from cldps_lib.operators import Capture, Convolution, shake_kernel

BOX = (10, 4, 50, 36)
MASK = np.zeros((40, 60), bool)
MASK[4:36, 10:50] = True


def white(problem):
    return Solution(problem.y * 0 + 1)


def test_the_blur_is_estimated_in_the_region_and_the_rest_is_unchanged():
    x = sample_pictures(1)["astronaut"]
    y, blur = x.clone(), Convolution(shake_kernel(np.random.default_rng(3), 12))
    inside = (..., slice(0, 180), slice(40, 220))
    y[inside] = Capture(blur, 0.005).measure(x, np.random.default_rng(0))[inside].clamp(0, 1)
    result = restore(to_pixels(y), region=(40, 0, 220, 180), samples=1)
    ours = to_tensor(result.image)
    assert result.family == "motion"
    assert aligned_psnr(ours[inside], x[inside]) > aligned_psnr(y[inside], x[inside]) + 3
    for picture in (ours, to_tensor(result.samples[0])):
        picture[inside] = y[inside]
        assert picture.equal(y)


def test_the_result_fades_in_but_not_at_the_pictures_own_edge():
    image = restore(np.zeros((40, 60)), white, region=(0, 4, 50, 36)).image
    assert image[20, 0] == 1
    assert image[20, 45:51].tolist() == [1, 1, 0.75, 0.5, 0.25, 0]
    assert restore(np.zeros((40, 60)), white, region=(0, 0, 60, 40)).image.min() == 1


@pytest.mark.parametrize(
    "mask",
    [
        np.array(BOX),
        MASK,
        MASK.astype(int),
        MASK.astype(np.uint8),
        Image.fromarray(MASK),
        np.dstack([MASK, 0 * MASK, 0 * MASK]).astype(float),  # painted red
        np.dstack([0 * MASK] * 3 + [MASK]).astype(float),  # painted black on a clear layer
        np.dstack([MASK, 1 + 0 * MASK]).astype(float),  # with an alpha that says nothing
    ],
)
def test_a_mask_in_any_form_is_its_box(mask):
    ours, box = (Region.read(region, 40, 60) for region in (mask, BOX))
    assert ours.box == box.box
    assert np.array_equal(ours.shares, box.shares)


@pytest.mark.parametrize(
    ("region", "words"),
    [
        ((10, 4, 70, 36), "60 px wide"),
        ((50, 4, 10, 36), "not a box"),
        ((1, 2, 3), "four numbers"),
        (5, "four numbers"),
        ((0, 0, np.nan, 9), "four numbers"),
        (MASK.T, "40×60"),
        (MASK & False, "all black"),
        ("missing.png", "no file"),
    ],
)
def test_a_bad_region_is_named(region, words):
    with pytest.raises(InputError, match=words):
        restore(np.zeros((40, 60)), region=region)


def test_the_command_takes_a_box_or_a_mask_file(tmp_path):
    noisy = np.random.default_rng(0).integers(100, 160, (40, 60, 3), np.uint8)
    Image.fromarray(noisy).save(tmp_path / "in.png")
    Image.fromarray(MASK).save(tmp_path / "the, mask.png")
    results = []
    for i, region in enumerate(["10, 4,50,36", tmp_path / "the, mask.png"]):
        words = [tmp_path / "in.png", "-o", tmp_path / f"{i}.png", "--region", region]
        run = CliRunner().invoke(app, ["restore", *map(str, words), "--method", "denoised"])
        assert run.exit_code == 0, run.exception
        results.append(np.array(Image.open(tmp_path / f"{i}.png")))
    assert np.array_equal(*results)
    assert np.array_equal(results[0][~MASK], noisy[~MASK])
    assert results[0][MASK].std() < noisy[MASK].std() / 2

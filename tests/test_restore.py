import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

from cldps_lib import DivergenceError, InputError, restore
from cldps_lib.datasets.samples import sample_pictures
from cldps_lib.diffusion import load_prior
from cldps_lib.evaluation import psnr, simulate, sweep
from cldps_lib.images.pictures import to_pixels, to_tensor
from cldps_lib.methods import METHODS, Problem, Solution, configure, is_informed, solve
from cldps_lib.operators import Convolution, gaussian_kernel

QUICK = {
    "blurfit": {"steps": 3, "rounds": 2},
    "gibbsddrm": {"steps": 3, "langevin_steps": 10},
    "fastem": {"steps": 3},
    "blinddps": {"steps": 3},
    "selfdeblur": {"iterations": 3, "squared_for": 2},
}


def told(name):
    blur = Convolution(gaussian_kernel(0.4, 3))
    return {"operator": blur} if is_informed(configure(name)) else {}


@pytest.mark.slow
def test_cldps_sharpens_every_family_without_being_told_which(tmp_path):
    table = sweep({"cldps": "cldps"}, simulate(sample_pictures(3)), tmp_path, metrics=["psnr"])
    assert (table.groupby("family")["gain"].mean() > 1).all()


@pytest.mark.parametrize(("method", "least"), [("direct", 35), ("cldps", 30)])
def test_a_sharp_picture_is_left_nearly_alone(method, least):
    x = sample_pictures(2)["cat"]
    assert psnr(to_tensor(restore(to_pixels(x), method).image), x) > least


@pytest.mark.parametrize("name", METHODS)
def test_a_batch_equals_single_runs_and_a_seed_repeats(name, small_cases):
    method, y = configure(name, **QUICK.get(name, {})), torch.cat([c.y for c in small_cases[::2]])
    both = solve(method, Problem(y, load_prior(), [5, 6], **told(name))).x
    single, again = (
        solve(method, Problem(y[1:], load_prior(), [6], **told(name))).x for _ in range(2)
    )
    assert torch.equal(single, again)
    assert (both[1:] - single).abs().mean() < 1e-3


def test_seeds_differ(photos):
    results = (restore(photos / "cat.png", "cldps", seed=seed) for seed in (0, 1))
    assert not np.array_equal(*(result.image for result in results))


@settings(max_examples=30)
@given(
    st.integers(1, 130),
    st.integers(1, 130),
    st.sampled_from([(), (1,), (2,), (3,), (4,)]),
    st.sampled_from([np.uint8, np.uint16, np.float32, np.float64, bool]),
    st.sampled_from(["auto", "rotation", "zoom", "motion", "gaussian"]),
    st.sampled_from([(0, 1), (0, 0.02), (0.98, 1), (0.5, 0.5)]),
)
def test_any_array_comes_back_in_its_shape(height, width, channels, dtype, blur, span):
    array = np.random.default_rng(0).uniform(*span, (height, width, *channels))
    array = gaussian_filter(array, 1.5, axes=(0, 1))
    array = (array * (np.iinfo(dtype).max if np.issubdtype(dtype, np.integer) else 1)).astype(dtype)
    untouched, result = array.copy(), restore(array, blur=blur, steps=2, rounds=4)
    assert (result.image.shape, result.image.dtype) == (array.shape, np.float32)
    assert 0 <= result.image.min() <= result.image.max() <= 1
    assert np.array_equal(array, untouched)


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize("shape", [(40, 33), (2, 3)])
def test_every_method_survives_a_black_picture(name, shape):
    settings = QUICK.get(name, {}) | ({"squared_for": 3} if name == "selfdeblur" else {})
    assert restore(np.zeros(shape), name, **settings, **told(name)).image.shape == shape


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [
        ("missing.png", {}, "no file at missing.png"),
        (__file__, {}, "cannot be read as a picture"),
        ([[0.5]], {}, "not list"),
        (np.full((8, 8), np.nan), {}, "NaN"),
        (np.full((8, 8), 255.0), {}, r"Scale it to \[0, 1\]"),
        (np.zeros((3, 8, 8)), {}, "has shape"),
        (np.zeros((8, 8), int), {}, "has type int64"),
        (np.zeros((8001, 8000), np.uint8), {}, "megapixels"),
        (np.zeros((8, 8)), {"method": "magic"}, "Unknown method 'magic'"),
        (np.zeros((8, 8)), {"blur": "fog"}, "Unknown blur family"),
        (np.zeros((8, 8)), {"stepz": 3}, "Unknown setting 'stepz'"),
        (np.zeros((8, 8)), {"steps": 0}, "steps cannot be 0"),
        (np.zeros((8, 8)), {"steps": "many"}, "steps cannot be 'many'"),
        (np.zeros((8, 8)), {"caution": np.inf}, "caution cannot be inf"),
        (np.zeros((8, 8)), {"caution": np.nan}, "caution cannot be nan"),
        (np.zeros((8, 8)), {"seed": "lucky"}, "seed cannot be"),
        (np.zeros((8, 8)), {"method": "pan", "smoothing": -1}, "smoothing cannot be -1"),
        (np.zeros((8, 8)), {"method": "cldps", "noise_range": (0.1, 1)}, "higher level"),
        (np.zeros((5100, 5000), bool), {"method": "gibbsddrm"}, "25 megapixels"),
        (np.zeros((8, 8)), {"device": "abacus"}, "device"),
        (np.zeros((8, 8)), {"method": "cldps", "preset": "paper"}, "not shipped"),
        (np.zeros((8, 8)), {"prior": "missing.pt"}, "no checkpoint"),
    ],
)
def test_bad_input_gets_a_message(image, options, message):
    with pytest.raises(InputError, match=message):
        restore(image, **options)


def test_nan_is_never_returned():
    with pytest.raises(DivergenceError):
        restore(np.zeros((8, 8)), lambda problem: Solution(problem.y / 0))

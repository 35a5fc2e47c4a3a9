"""`operator=`: point spread functions as users have them, saved blurs, and other operators."""

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

from cldps_lib import InputError, checkpoints, restore
from cldps_lib.contrastive import DenseEncoder
from cldps_lib.datasets.samples import sample_pictures
from cldps_lib.evaluation import Informed, psnr, registered_psnr, simulate, sweep
from cldps_lib.images.pictures import Picture, open_picture, save_picture, to_pixels, to_tensor
from cldps_lib.methods import Problem, configure
from cldps_lib.nn import resize
from cldps_lib.operators import (
    Capture,
    Convolution,
    Downsampling,
    Exposure,
    Inpainting,
    Operator,
    Rotation,
    Zoom,
    gaussian_kernel,
    shake_kernel,
    streaks_and_discs,
)
from cldps_lib.operators.known import as_operator
from cldps_lib.recipes import train_recipe

X = sample_pictures(1, 96)["astronaut"]
KERNEL = shake_kernel(np.random.default_rng(1), 9, 15)[1:, 2:-1]  # 14×12: even, and not square
BYTES = (255 * KERNEL / KERNEL.max()).round().byte().numpy()


def measured(operator, x=X):
    return to_pixels(Capture(operator, 0.01).measure(x, np.random.default_rng(0)))


def opened(path):
    return to_tensor(open_picture(path).pixels)


def gain(y, result, x=X):
    return psnr(to_tensor(result.image), x) - psnr(resize(to_tensor(y), x.shape[2:]), x)


def saved(folder, name, array):
    path = folder / name
    writers = {".npy": np.save, ".tif": tifffile.imwrite}
    writers.get(path.suffix, lambda p, a: Image.fromarray(a).save(p))(path, array)
    return path


def test_every_form_of_a_point_spread_function_is_the_same_blur(tmp_path):
    white, opaque = np.full_like(BYTES, 255), np.dstack([BYTES] * 3)
    files = {
        "grey.png": BYTES,
        "deep.png": BYTES.astype(np.uint16) * 16,
        "rgb.png": opaque,
        "rgba.png": np.dstack([opaque, white]),
        "white on clear.png": np.dstack([white, white, white, BYTES]),
        "black on clear.png": np.dstack([0 * opaque, BYTES]),
        "counts.tif": BYTES.astype(np.float32) * 4e3,
        "faint.tif": BYTES * 1e-9,
        "whole.npy": BYTES.astype(int)[None, None],
    }
    forms = [saved(tmp_path, name, array) for name, array in files.items()]
    forms += [
        BYTES,
        BYTES.tolist(),
        torch.tensor(BYTES),
        Image.fromarray(BYTES),
        Convolution(BYTES),
    ]
    forms += [np.pad(BYTES, 40), np.asfortranarray(BYTES)]
    wanted = Convolution(BYTES / BYTES.sum())(X)
    for form in forms:
        torch.testing.assert_close(as_operator(form)(X), wanted, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("operator", "message"),
    [
        (np.zeros((5, 5)), "all zero"),
        (np.ones((3, 5, 5)), r"has shape \(3, 5, 5\)"),
        (np.ones(5), r"has shape \(5,\)"),
        (np.array([[1, np.nan]]), "NaN"),
        (np.array([[1, -1]]), "sums to about zero"),
        (255 - BYTES, "dark on a light ground"),
        (np.fft.ifftshift(gaussian_kernel(2, 95).numpy()), "too wide"),
        (Inpainting(torch.ones(8, 8)), "The mask is 8×8 px"),
        ("missing.npy", "missing.npy cannot be read"),
        (checkpoints.SHIPPED / "prior.safetensors", "holds a prior"),
        (3.0, "cannot be a float"),
    ],
)
def test_a_bad_operator_is_named(operator, message):
    with pytest.raises(InputError, match=message):
        restore(to_pixels(X), operator=operator)


@pytest.mark.parametrize(
    ("method", "least"), [("blurfit", 5), ("pnp", 5), ("ddrm", 2), ("dps", 0.5)]
)
def test_each_informed_method_uses_the_kernel(method, least):
    y = measured(Convolution(KERNEL))
    assert gain(y, restore(y, method, operator=BYTES, noise=0.01)) > least


def test_a_method_that_cannot_use_or_do_without_an_operator_says_so():
    with pytest.raises(InputError, match="is blind"):
        restore(to_pixels(X), "cldps", operator=BYTES)
    with pytest.raises(InputError, match="Give it the operator"):
        restore(to_pixels(X), "dps")
    with pytest.raises(InputError, match="Give it the operator"):
        restore(to_pixels(X), blur="inpainting")


FIELD = streaks_and_discs(torch.tensor([[[0.0, 5], [7, 0]]] * 2), torch.zeros(2, 2))


@pytest.mark.parametrize(
    "operator",
    [
        Rotation(12, (0.4, 0.6)),
        Zoom(1.3, magnify=True, anchor=0.5),
        Exposure(Convolution(KERNEL)),
        FIELD,
        Inpainting(torch.rand(96, 96, generator=torch.Generator().manual_seed(0)) < 0.3),
        Downsampling(2),
    ],
    ids=lambda operator: type(operator).__name__,
)
def test_a_saved_operator_restores_a_photo(operator, tmp_path):
    operator.save(path := tmp_path / "blur.safetensors")
    assert checkpoints.read(path)[1]["format"] == checkpoints.FORMAT
    torch.testing.assert_close(as_operator(path)(X), operator(X), atol=1e-4, rtol=0)
    y = measured(operator)
    assert gain(y, restore(y, operator=path, noise=0.01)) > 1
    with pytest.raises(InputError, match="exists already"):
        operator.save(path)


@pytest.mark.slow
def test_the_command_carries_one_photos_blur_to_a_folder(command, tmp_path):
    blur, (first, second) = Convolution(KERNEL), sample_pictures(2, 192).values()
    for name, x in (("one.png", first), ("in/two.png", second)):
        save_picture(Picture(measured(blur, x)), tmp_path / name)
    kept, out = tmp_path / "blur.safetensors", tmp_path / "out"
    assert (
        command("restore", tmp_path / "one.png", "-o", f"{out}.png", "--save-operator", kept) == 0
    )
    assert command("restore", tmp_path / "in", "-o", out, "--operator", kept, "--noise", 0.01) == 0
    scores = [
        registered_psnr(opened(folder / "two.png"), second) for folder in (out, tmp_path / "in")
    ]
    assert scores[0] > scores[1] + 2
    assert "not of a folder" in command(
        "restore", tmp_path / "in", "-o", out, "--save-operator", kept
    )
    another = saved(tmp_path, "k.png", BYTES)
    assert "not made from" in command("restore", tmp_path / "in", "-o", out, "--operator", another)


@pytest.mark.slow
@pytest.mark.parametrize("blur", [Rotation(14, (0.4, 0.55)), Zoom(1.6)], ids=["rotation", "zoom"])
def test_an_estimated_rotation_or_zoom_restores_a_second_photo(blur, tmp_path):
    first, second = sample_pictures(2, 192).values()
    restore(measured(blur, first)).operator.save(path := tmp_path / "blur.safetensors")
    y = measured(blur, second)
    assert gain(y, restore(y, operator=path), second) > 1.5


def test_holes_are_not_taken_for_noise_and_no_noise_is_a_level_too():
    holes = Inpainting(np.random.default_rng(0).random((96, 96)) < 0.3)
    y = measured(holes)
    assert gain(y, restore(y, operator=holes)) > gain(y, restore(y, operator=holes, noise=0.01)) - 1
    y = measured(Convolution(KERNEL))
    assert gain(y, restore(y, operator=BYTES, noise=0)) > 2


class Halving(Operator):
    def __call__(self, x):
        return torch.nn.functional.avg_pool2d(x, 2)


class Squaring(Operator):
    def __call__(self, x):
        return x**2


def test_a_users_operator_may_shrink_a_picture_with_alpha():
    y = measured(Halving())
    result = restore(np.dstack([y, np.ones_like(y[..., 0])]), operator=Halving(), noise=0.01)
    assert result.image.shape == (96, 96, 4) and result._repr_jpeg_()
    assert gain(y, result) > 0.5


def test_a_nonlinear_operator_is_sent_to_dps():
    y = measured(Squaring())
    with pytest.raises(InputError, match="not linear"):
        restore(y, operator=Squaring())
    assert gain(y, restore(y, "dps", operator=Squaring())) > 3


@pytest.mark.parametrize("family", ["superresolution", "inpainting"])
def test_the_other_families_train_sample_and_score(family, photos, tmp_path):
    path, options = tmp_path / "e.safetensors", {"family": family, "size": 64, "batch": 2}
    train_recipe("tower", photos, first := tmp_path / "t.safetensors", 1, **options)
    train_recipe("encoder", photos, path, 1, start=first, **options)
    (case,) = simulate({"x": X}, [family])
    methods = {
        "input": "input",
        "told": Informed("blurfit"),
        "cldps": configure("cldps", encoder=path),
    }
    table = sweep(methods, [case], tmp_path).set_index("method")
    assert table["gain"]["input"] == pytest.approx(0, abs=0.05) and table["gain"]["told"] > 0.5
    assert restore(to_pixels(case.y), "cldps", encoder=path, steps=2).image.shape == (96, 96, 3)


@pytest.mark.parametrize(
    "method", ["blurfit", "cldps", "gibbsddrm", "fastem", "blinddps", "dps", "ddrm", "pnp"]
)
def test_every_sampler_gives_samples_and_frames_of_the_inputs_size(method):
    y, frames = measured(Convolution(KERNEL))[:64], []
    given = {"operator": BYTES} if method in ("dps", "ddrm", "pnp") else {}
    given |= {"size": 15} if method in ("gibbsddrm", "fastem", "blinddps") else {}
    result = restore(y, method, steps=3, samples=2, callback=lambda *f: frames.append(f), **given)
    assert result.samples.shape == (2, *y.shape) and result.spread.max() > 0
    assert len(frames) >= 3 and {z.shape[2:] for frame in frames for z in frame[:2]} == {(64, 96)}


@pytest.mark.parametrize("family", ["gaussian", "motion", "rotation", "zoom"])
def test_naming_the_family_of_a_thumbnail_loses_nothing(family):
    (case,) = simulate(sample_pictures(1, 32), [family], "small")
    auto, named = (
        psnr(to_tensor(restore(to_pixels(case.y), blur=b).image), case.x) for b in ("auto", family)
    )
    assert named > auto - 0.1


def test_a_picture_is_encoded_once_for_all_its_samples(monkeypatch):
    read = []
    monkeypatch.setattr(DenseEncoder, "read", lambda self, y: read.append(len(y)) or y)
    assert len(restore(to_pixels(X), "cldps", steps=2, samples=3).samples) == 3
    assert read == [1]


def test_holes_do_not_pass_for_noise():
    holes = Inpainting(torch.rand(96, 96) < 0.3)
    y = holes(X + 0.01 * torch.randn_like(X))
    assert Problem(y, None, [0], operator=holes).noise_of(y) < 0.04  # a fill has errors too
    assert Problem(y, None, [0]).noise_of(y) > 0.1

"""Test cases: a sharp picture with its measurement, simulated or real."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cldps_lib.datasets.samples import sample_pictures
from cldps_lib.errors import InputError, check_choice
from cldps_lib.estimation.noise import estimate_noise
from cldps_lib.images.decoding import check_size
from cldps_lib.images.files import PathLike, as_text
from cldps_lib.images.folders import Failures
from cldps_lib.images.pictures import find_pictures, open_picture, square, to_tensor
from cldps_lib.nn import resize
from cldps_lib.operators import (
    PAPER_FAMILIES,
    PROTOCOLS,
    Capture,
    Convolution,
    Exposure,
    Operator,
    Rotation,
    Zoom,
    shaky_path,
)


@dataclass(frozen=True, eq=False)
class Case:
    """x and y are (1, 3, H, W). Blind methods are shown y alone."""

    dataset: str
    protocol: str
    family: str
    picture: str
    x: Tensor
    y: Tensor
    operator: Operator | None  # a real photo's may be unknown
    noise: float
    seed: int


def _refuse_pairs(folder: PathLike, paths: Sequence[Path]) -> None:
    """Blurring a blurred photo again, and scoring against it, would measure nothing."""
    words = {part.lower() for path in paths for part in path.relative_to(folder).parent.parts}
    words |= {path.stem.lower().rpartition("_")[2] for path in paths if "_" in path.stem}
    if words & {"blurred", "blur", "input"} and words & {"sharp", "target", "gt"}:
        raise InputError(f"{folder} holds blurred and sharp pairs. Give sharp pictures only.")


def load_pictures(folder: PathLike, count: int | None = None, size: int = 256) -> dict[str, Tensor]:
    """The first `count` pictures of a folder as squares, by path. "" gives the bundled samples."""
    check_size("The size", size, size)
    if not folder:
        return sample_pictures(count, size)
    paths, failures = find_pictures(folder), Failures()
    pictures: dict[str, Tensor] = {}
    _refuse_pairs(folder, paths)
    for path in paths:
        if len(pictures) == count:
            break
        with failures.attempt(path):
            name = as_text(path.relative_to(folder).as_posix())
            pictures[name] = square(to_tensor(open_picture(path).pixels), size)
    failures.list_as_skipped()
    if not pictures:
        raise InputError(f"No picture in {folder} can be read.")
    return pictures


def _through_a_frame(
    capture: Capture, x: Tensor, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """The middle of x, enlarged, and its measurement, which holds light from the rest of x."""
    shape, exposure = (x.shape[2], x.shape[3]), capture.operator
    margin = min(shape) // 8
    sides = [side + 2 * margin for side in shape]
    if isinstance(exposure, Exposure) and isinstance(blur := exposure.blur, Rotation | Zoom):
        row, column = (np.add(blur.centre_pixel(shape), margin) / np.subtract(sides, 1)).tolist()
        exposure = replace(exposure, blur=replace(blur, centre=(row, column)))
    scene = resize(x, sides).clamp(0, 1)
    y = replace(capture, operator=exposure).measure(scene, rng)
    return F.pad(scene, [-margin] * 4), F.pad(y, [-margin] * 4)


def simulate(
    pictures: Mapping[str, Tensor],
    families: Sequence[str] = PAPER_FAMILIES,
    protocol: str = "benchmark",
    *,
    dataset: str = "samples",
    noise: float | None = None,
    seed: int = 0,
) -> list[Case]:
    """Blur each picture once for each family. A draw depends on the two names and `seed` alone."""
    check_choice("protocol", protocol, PROTOCOLS)
    cases = []
    for name, picture in pictures.items():
        for family in dict.fromkeys(families):
            own_seed = zlib.crc32(f"{seed} {name} {family}".encode(errors="replace"))
            rng = np.random.default_rng(own_seed)
            capture = PROTOCOLS[protocol].draw(family, rng, max(picture.shape[-2:]))
            capture = capture if noise is None else replace(capture, noise=noise)
            if PROTOCOLS[protocol].camera:
                x, y = _through_a_frame(capture, picture, rng)
            else:
                x, y = picture, capture.measure(picture, rng)
            labels = (as_text(dataset), protocol, family, name)
            cases.append(Case(*labels, x, y, capture.operator, capture.noise, own_seed))
    return cases


def load_pairs(folder: PathLike, count: int | None = None) -> list[Case]:
    """Photos in `blurred/` with their truths under the same names in `sharp/`, at full size.

    The two may be offset, so score them with `registered_psnr`.
    """
    folder, cases = Path(folder), []
    for seed, path in enumerate(find_pictures(folder / "blurred")[:count]):
        name = path.relative_to(folder / "blurred")
        x, y = (to_tensor(open_picture(p).pixels) for p in (folder / "sharp" / name, path))
        if x.shape != y.shape:
            raise InputError(f"{path} and its sharp picture differ in size.")
        labels = (as_text(folder.resolve().name), "real", "unknown", as_text(name.as_posix()))
        cases.append(Case(*labels, x, y, None, estimate_noise(y[0]), seed))
    return cases


def with_roll(case: Case, side: int = 800) -> Case:
    """Its sharp picture, shaken through 10 to 35 px by a camera that also rolls by up to 2°."""
    rng = np.random.default_rng(zlib.crc32(case.picture.encode(errors="replace")))
    path, margin = shaky_path(rng, rng.uniform(10, 35), rng.uniform(0, 2)), side // 25
    x = square(case.x, side + 2 * margin)
    y = Capture(Exposure(path), 0.006, 95).measure(x, rng)
    x, y = (F.pad(z, [-margin] * 4) for z in (x, y))
    return replace(case, protocol="roll", x=x, y=y, noise=0.006)


def levin(folder: PathLike) -> list[Case]:
    """Really shaken photos: `imI_kK_blurred.png` and `imI_kK_sharp.png`, with kernels `kK.npy`.

    Levin et al., "Understanding and Evaluating Blind Deconvolution Algorithms". The pairs are
    offset by a few pixels, so score them with `aligned_psnr`. Their noise is about 0.01.
    """
    cases = []
    for seed, path in enumerate(sorted(Path(folder).glob("*_blurred.png"))):
        name = path.stem.removesuffix("_blurred")
        x, y = (to_tensor(open_picture(p).pixels) for p in (path.with_stem(f"{name}_sharp"), path))
        kernel = torch.from_numpy(np.load(path.with_name(f"{name.split('_')[1]}.npy")))
        cases.append(Case("levin", "real", "motion", name, x, y, Convolution(kernel), 0.01, seed))
    if not cases:
        raise InputError(f"{folder} holds no files named like im1_k1_blurred.png.")
    return cases

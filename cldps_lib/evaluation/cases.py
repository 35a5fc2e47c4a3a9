"""Test cases: a sharp picture with its measurement, simulated or real."""

import re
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
from cldps_lib.operators.protocols import SUBSAMPLINGS


@dataclass(frozen=True, eq=False)
class Case:
    """x and y are (1, 3, H, W), and y may be the smaller. Blind methods are shown y alone."""

    dataset: str
    protocol: str
    family: str
    picture: str
    x: Tensor
    y: Tensor
    operator: Operator | None  # a real photo's may be unknown
    noise: float
    seed: int


BLURRED, SHARP = ("blurred", "blur", "input"), ("sharp", "target", "gt")  # folders of pairs


def pair_folders(folder: PathLike) -> tuple[Path, Path] | None:
    """A folder's subfolders of blurred and of sharp pictures, if it has both."""
    inside = {path.name.lower(): path for path in Path(folder).glob("*") if path.is_dir()}
    found = [next((inside[n] for n in names if n in inside), None) for names in (BLURRED, SHARP)]
    return (found[0], found[1]) if found[0] and found[1] else None


def _refuse_pairs(folder: PathLike, paths: Sequence[Path]) -> None:
    """Blurring a blurred photo again, and scoring against it, would measure nothing."""
    words = {part.lower() for path in paths for part in path.relative_to(folder).parent.parts}
    words |= {path.stem.lower().rpartition("_")[2] for path in paths if "_" in path.stem}
    if words & {*BLURRED} and words & {*SHARP}:
        raise InputError(
            f"{folder} holds blurred and sharp pairs. Give sharp pictures only, "
            "or put the pairs in blurred/ and sharp/ to score them as pairs."
        )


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
            if PROTOCOLS[protocol].camera and family not in SUBSAMPLINGS:
                x, y = _through_a_frame(capture, picture, rng)
            else:
                x, y = picture, capture.measure(picture, rng)
            labels = (as_text(dataset), protocol, family, name)
            cases.append(Case(*labels, x, y, capture.operator, capture.noise, own_seed))
    return cases


def _by_name(folder: Path) -> dict[str, Path]:
    """Pictures by their path without its suffix, or a last word such as `_sharp`."""
    found: dict[str, Path] = {}
    for path in find_pictures(folder):
        name = path.relative_to(folder).with_suffix("").as_posix()
        name = re.sub(f"[_-]({'|'.join(BLURRED + SHARP)})$", "", name, flags=re.IGNORECASE)
        if found.setdefault(name, path) != path:
            raise InputError(f"{found[name]} and {path} have one name. Rename or move one.")
    return found


def load_pairs(folder: PathLike, count: int | None = None) -> list[Case]:
    """Photos in `blurred/` with their truths under the same names in `sharp/`, at full size.

    The folders may also be `blur/` or `input/`, and `target/` or `gt/`. The two pictures may be
    offset: a sweep registers them.
    """
    if not (folders := pair_folders(folder)):
        raise InputError(f"{folder} needs a folder blurred/ and a folder sharp/.")
    (blurred, sharp), cases = map(_by_name, folders), []
    if lone := [str((blurred | sharp)[name]) for name in sorted(blurred.keys() ^ sharp.keys())]:
        raise InputError(f"These have no partner of the same name: {', '.join(lone)}.")
    for seed, (name, path) in enumerate(list(blurred.items())[:count]):
        x, y = (to_tensor(open_picture(one).pixels) for one in (sharp[name], path))
        if x.shape != y.shape:
            sizes = [f"{z.shape[3]}×{z.shape[2]} px" for z in (y, x)]
            raise InputError(f"{path} is {sizes[0]}, but {sharp[name]} is {sizes[1]}.")
        own = as_text(path.relative_to(folders[0]).as_posix())
        labels = (as_text(Path(folder).resolve().name), "real", "unknown", own)
        cases.append(Case(*labels, x, y, None, estimate_noise(y[0]), seed))
    return cases


def cases_of(
    folder: PathLike,
    count: int | None = None,
    families: Sequence[str] | None = None,
    protocol: str | None = None,
    size: int | None = None,
) -> list[Case]:
    """A folder's real pairs if it has some, and otherwise its pictures under simulated blur."""
    if pair_folders(folder):
        if families or protocol or size:
            raise InputError(f"{folder} holds real pairs, which take no family, protocol or size.")
        return load_pairs(folder, count)
    protocol, name = protocol or "benchmark", Path(folder).resolve().name
    pictures = load_pictures(folder, count, size or (32 if protocol == "small" else 256))
    return simulate(pictures, families or PAPER_FAMILIES, protocol, dataset=name)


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

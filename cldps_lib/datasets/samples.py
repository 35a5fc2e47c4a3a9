"""Pictures that every installation has: scikit-image's public-domain and CC0 photos.

No shipped network has learnt from them, so notebooks can measure on them.
"""

from pathlib import Path

import skimage.data
from torch import Tensor

from cldps_lib.images.files import PathLike
from cldps_lib.images.pictures import open_picture, square, to_tensor

FOLDER = Path(skimage.data.__file__).parent
CLOCK = FOLDER / "clock_motion.png"  # really blurred: the camera moved

# Pictures to measure on, as (file, left, top, side), and other files for the notebooks to train on.
_CUTS = {
    "astronaut": ("astronaut.png", 64, 0, 336),
    "cat": ("chelsea.png", 75, 0, 300),
    "coffee": ("coffee.png", 100, 0, 400),
    "cameraman": ("camera.png", 96, 32, 384),
    "suit": ("astronaut.png", 0, 192, 320),
    "spoon": ("coffee.png", 280, 120, 280),
}
_TRAINING = (
    "rocket.jpg",
    "ihc.png",
    "hubble_deep_field.jpg",
    "retina.jpg",
    "brick.png",
    "coins.png",
)


def sample_pictures(count: int | None = None, size: int = 256) -> dict[str, Tensor]:
    """Up to six squares (1, 3, size, size), by name."""
    pictures = {}
    for name, (file, left, top, side) in list(_CUTS.items())[:count]:
        whole = to_tensor(open_picture(FOLDER / file).pixels)
        pictures[name] = square(whole[..., top : top + side, left : left + side], size)
    return pictures


def training_pictures(folder: PathLike = "") -> PathLike | list[Path]:
    """The user's folder, or without one, six photos that `sample_pictures` does not use."""
    return folder or [FOLDER / name for name in _TRAINING]

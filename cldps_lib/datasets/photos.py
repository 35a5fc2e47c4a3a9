"""Training pictures: random crops from a folder of photos."""

import math
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from cldps_lib.datasets.corpus import Corpus, Source
from cldps_lib.images.pictures import SUFFIXES, open_picture, to_tensor


def _decode(path: Path) -> Image.Image:
    """A picture as 8-bit RGB of at most 1024 px a side, which bounds the cache."""
    pixels = to_tensor(open_picture(path).pixels)[0].permute(1, 2, 0)
    picture = Image.fromarray(pixels.mul(255).round().byte().numpy())
    picture.thumbnail((1024, 1024), Image.Resampling.LANCZOS)
    return picture


class Photos(Corpus[Image.Image]):
    def __init__(self, source: Source) -> None:
        super().__init__(source, SUFFIXES, "pictures", _decode)

    def crop(
        self, size: int, rng: np.random.Generator, shrink: tuple[float, float] = (1.0, 2.5)
    ) -> Tensor:
        """A random square (3, size, size) of a random photo, shrunk by a factor in `shrink`."""
        photo = self.decode(self.paths[rng.integers(len(self.paths))])
        side = min(size * math.exp(rng.uniform(*np.log(shrink))), *photo.size)
        left, top = (int(rng.integers(int(extent - side) + 1)) for extent in photo.size)
        box = (left, top, left + side, top + side)
        crop = photo.resize((size, size), Image.Resampling.LANCZOS, box)
        return torch.from_numpy(np.array(crop)).permute(2, 0, 1) / 255

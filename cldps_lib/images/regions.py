"""The part of a picture that a user wants sharp."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from cldps_lib.errors import FileError
from cldps_lib.images.pictures import ImageLike, Pixels, open_picture

RegionLike = ImageLike | Sequence[float]
"""A box (left, top, right, bottom) in px, or a mask that is white or opaque in the region."""

FEATHER = 0.04  # the width of the fade inside a region's edge, as a share of its shorter side


def _box_mask(box: Sequence[float], height: int, width: int) -> NDArray[np.bool_]:
    if len(box) != 4 or not all(isinstance(side, Real) and np.isfinite(side) for side in box):
        raise FileError(f"A region's box is four numbers (left, top, right, bottom), not {box}.")
    left, top, right, bottom = (round(side) for side in box)
    if not (0 <= left < right <= width and 0 <= top < bottom <= height):
        raise FileError(
            f"The region (left, top, right, bottom) = {(left, top, right, bottom)} is not a box "
            f"within a picture {width} px wide and {height} high."
        )
    mask = np.zeros((height, width), bool)
    mask[top:bottom, left:right] = True
    return mask


def _painted_mask(image: ImageLike, height: int, width: int) -> NDArray[np.bool_]:
    if isinstance(image, np.ndarray) and image.dtype.kind == "i":
        image = image != 0
    pixels = np.atleast_3d(open_picture(image).pixels)
    if pixels.shape[:2] != (height, width):
        raise FileError(
            f"The region's mask is {pixels.shape[1]}×{pixels.shape[0]} px, and the picture is "
            f"{width}×{height}. Give them one size."
        )
    alpha = pixels.shape[2] % 2 == 0
    on_clear_layer = alpha and pixels[..., -1].min() < pixels[..., -1].max()
    paint = pixels[..., -1] if on_clear_layer else pixels[..., : pixels.shape[2] - alpha].max(2)
    if not paint.max() > 0:
        raise FileError("The region's mask is all black. Paint white what should be sharp.")
    return paint > paint.max() / 2


@dataclass(frozen=True, eq=False)
class Region:
    box: tuple[slice, slice]  # the rows and columns that bound it
    shares: Pixels  # of the result at each pixel of the box: 0 outside, fading in to 1

    @classmethod
    def read(cls, region: RegionLike, height: int, width: int) -> Region:
        """For an upright picture of this size."""
        if isinstance(region, str | os.PathLike | Image.Image):
            mask = _painted_mask(region, height, width)
        elif (array := np.atleast_1d(region)).ndim > 1:
            mask = _painted_mask(array, height, width)
        else:
            mask = _box_mask(array.tolist(), height, width)
        rows, columns = ndimage.find_objects(mask.view(np.uint8))[0]
        top, left = min(rows.start, 1), min(columns.start, 1)  # the picture's own edge is no seam
        inner, around = mask[rows, columns], mask[rows.start - top :, columns.start - left :]
        around = around[: top + inner.shape[0] + 1, : left + inner.shape[1] + 1]
        depth = np.full(inner.shape, np.inf)
        if not around.all():
            depth = ndimage.distance_transform_cdt(around)[top:, left:][
                : len(inner), : inner.shape[1]
            ]
        fade = max(FEATHER * min(inner.shape), 4)
        return cls((rows, columns), (depth / fade).clip(max=1).astype(np.float32))

    def pasted(self, part: Pixels, whole: Pixels) -> Pixels:
        """A copy of the picture, in [0, 1], with the box's new pixels faded in."""
        result = whole.clip(0, 1)
        inside = np.atleast_3d(result)[self.box]
        inside += self.shares[..., None] * (np.atleast_3d(part) - inside)
        return result

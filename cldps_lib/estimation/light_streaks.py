"""At night each small lamp draws the kernel, and a shape that several of them share is likely it.

Hu et al., "Deblurring Low-Light Images with Light Streaks", DOI 10.1109/CVPR.2014.432.
"""

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from skimage.filters import apply_hysteresis_threshold
from torch import Tensor

from cldps_lib.operators.fourier import cosines
from cldps_lib.operators.resampling import normalised, trimmed

THICKEST = 11  # px, of a streak's line
FAINT, BRIGHT = 0.15, 0.4  # above its surroundings: all of a streak, and some of it
SHORTEST, LONGEST = 5, 105  # px
COMPARED = 24  # the brightest so many
ALIKE = 0.95  # a cosine above which two streaks have one shape


def _as_kernel(brightness: np.ndarray) -> Tensor:
    light, side = torch.from_numpy(brightness) ** 2, 2 * max(brightness.shape) + 1
    top, left = ((side - n) // 2 for n in light.shape)
    margins = (left, side - light.shape[1] - left, top, side - light.shape[0] - top)
    return trimmed(normalised(F.pad(light, margins)))


def light_streak(y: Tensor) -> Tensor | None:
    """The most typical of the thin, bright shapes in one picture, as a kernel, if it recurs."""
    planes = y[0].float().cpu().numpy()
    excess = ndimage.white_tophat(planes, (1, THICKEST, THICKEST)).max(0)
    labels = ndimage.label(apply_hysteresis_threshold(excess, FAINT, BRIGHT), np.ones((3, 3)))[0]
    boxes = enumerate(ndimage.find_objects(labels), 1)
    shapes = [excess[box] * (labels[box] == label) for label, box in boxes]
    shapes = [shape for shape in shapes if SHORTEST <= max(shape.shape) <= LONGEST]
    kernels = [*map(_as_kernel, sorted(shapes, key=lambda s: -np.square(s).sum())[:COMPARED])]
    if len(kernels) < 2:
        return None
    likeness = cosines(kernels).fill_diagonal_(0)
    typical = int((likeness**8).sum(1).argmax())
    return kernels[typical].to(y) if likeness[typical].max() > ALIKE else None

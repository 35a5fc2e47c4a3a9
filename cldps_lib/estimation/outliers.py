"""Pixels that mislead the search for a blur: a frame, a caption, a burnt-out screen or a lamp.

Their edges are far sharper than the rest of the picture, and would pass for proof that all of it is
sharp. So they count as not measured, and are filled in from their surroundings.
"""

import numpy as np
import torch
from scipy import ndimage
from skimage.filters import apply_hysteresis_threshold
from torch import Tensor

from cldps_lib.nn import laplacian

SHARPER = 8.0  # an outlier's Laplacian, as a multiple of the picture's 90th percentile
LEAST = 0.25  # and at least this, so that a plain picture's faint details are none
MOST = 0.1  # with a larger share of such edges, the picture is simply sharp
BURNT = 0.95  # white, less the noise
GLOW = 0.25  # above the median brightness, a pixel that leads to a burnt-out one is of its streak
ABRUPT = 0.68  # a drawn edge takes more than this share of its rise in one step; a lens's, less
WIDE = 16  # a burnt-out area is no lamp if fewer than so many fit across the picture
WORD = 9  # px: outliers this near each other are judged together, as letters must be
REACH = 2  # px around them that are mixed with them


def outliers(y: Tensor) -> Tensor | None:
    """A mask (1, 1, H, W) of such edges and the flat areas that they bound, if y has any."""
    bends = torch.stack([laplacian(plane).abs_() for plane in y.split(1, 1)]).amax(0)
    usual = bends[..., :: max(y.shape[2] // 512, 1), :: max(y.shape[3] // 512, 1)]
    usual = usual[usual > 0]
    if not len(usual):
        return None
    high = max(SHARPER * usual.cpu().quantile(0.9).item(), LEAST)
    if bends.max() <= high:
        return None
    edges = apply_hysteresis_threshold(bends[0, 0].cpu().numpy(), high / 4, high)  # they may fade
    edges = ndimage.maximum_filter(edges, 2 * REACH + 1)
    if edges.mean() > MOST:
        return None
    flat = (bends == 0) | (y.amin(1, keepdim=True) > BURNT)
    areas = ndimage.label(flat[0, 0].cpu().numpy())[0]
    bounded = np.isin(areas, areas[edges & (areas > 0)])
    mask = edges | ndimage.maximum_filter(bounded, 2 * REACH + 1)
    return torch.from_numpy(mask).to(y.device)[None, None]


def lamps(y: Tensor) -> Tensor | None:
    """A mask of burnt-out pixels and their streaks, if y has some and they leave enough of it."""
    bright = y[0].amax(0).cpu().numpy()
    glow = apply_hysteresis_threshold(bright, min(np.median(bright) + GLOW, BURNT), BURNT)
    glow = ndimage.maximum_filter(glow, 2 * REACH + 1)
    return torch.from_numpy(glow).to(y.device)[None, None] if 0 < glow.mean() < 0.5 else None


def drawn(y: Tensor, mask: Tensor) -> Tensor | None:
    """The mask, less any lights: they passed through the lens, so the blur does explain them.

    However soft its edge, what spans the picture is a frame, and a wide burnt-out area would ring.
    """
    planes, marked = y[0].cpu().numpy(), mask[0, 0].cpu().numpy()
    labels, count = ndimage.label(ndimage.maximum_filter(marked, WORD))
    bright, groups = planes.max(0), np.arange(1, count + 1)
    down, across = (np.diff(bright, axis=axis, append=bright.take([-1], axis)) for axis in (0, 1))
    step = ndimage.maximum_filter(np.maximum(abs(down), abs(across)), 5)
    rise = ndimage.morphological_gradient(bright, 7)
    abrupt = ndimage.sum_labels((step - ABRUPT * rise) * marked, labels, groups) >= 0
    spanning = [
        np.equal(labels[box].shape, labels.shape).any() for box in ndimage.find_objects(labels)
    ]
    burnt = ndimage.minimum_filter(planes.min(0) > BURNT, min(labels.shape) // WIDE + 1)
    kept = marked & np.isin(labels, groups[abrupt | spanning | np.isin(groups, labels[burnt])])
    return torch.from_numpy(kept).to(mask.device)[None, None] if kept.any() else None

"""How noisy a picture is. Blind methods are never told."""

import torch.nn.functional as F
from torch import Tensor

LEAST = 0.014  # no blur model fits a photo more closely than this


def _diagonal_detail(y: Tensor) -> Tensor:
    """The finest diagonal band of the brightness, where white noise in y keeps its std.

    A blurred picture has little else there, and a grey or JPEG one has all its noise there.
    """
    brightness = y.mean(-3, keepdim=True) * y.shape[-3] ** 0.5
    return brightness.diff(n=2, dim=-1).diff(n=2, dim=-2) / 6


def _colour(y: Tensor) -> Tensor:
    """Red against blue, where white noise keeps its std."""
    return (y[:1] - y[2:]) / 2**0.5


def estimate_noise(y: Tensor) -> float:
    """The noise's std in one picture, by Donoho and Johnstone's median estimator."""
    if min(y.shape[-2:]) < 3:
        return 1e-3
    return max(_diagonal_detail(y).abs().median().item() / 0.6745, 1e-3)


def _coarse_noise(y: Tensor) -> float:
    """The same an octave lower, where JPEG leaves the noise alone, from the flattest blocks."""
    if min(y.shape[-2:]) < 36:
        return 0
    power = F.avg_pool2d(_diagonal_detail(2 * F.avg_pool2d(y, 2)) ** 2, 16)
    return power.quantile(0.25).item() ** 0.5


def least_noise(y: Tensor) -> float:
    """The white noise in a sharp picture, whose texture would pass for more.

    It is what even the flattest blocks have, in the colours as in the brightness.
    """
    if min(y.shape[-2:]) < 34:
        return 0
    powers = (F.avg_pool2d(_diagonal_detail(part) ** 2, 16) for part in (y, _colour(y)))
    return 1.1 * min(power.quantile(0.1).item() for power in powers) ** 0.5


def photo_noise(y: Tensor) -> float:
    """The noise in a blurred picture, with what JPEG has hidden from the finest band."""
    return max(estimate_noise(y), min(_coarse_noise(y), 0.03))


def processed(y: Tensor) -> bool | None:
    """Whether a camera has been at a picture, or None if it is grey.

    Demosaicing and JPEG leave less fine noise in the colours than in the brightness.
    """
    colour = _colour(y)
    if not colour.any() or min(y.shape[-2:]) < 3:
        return None
    return estimate_noise(colour) < max(0.6 * estimate_noise(y), 0.002)


def noise_levels(y: Tensor) -> Tensor:
    """The noise (B, 1, 1, 1) for a deconvolution to assume: too little would make it ring."""
    levels = [max(photo_noise(one), LEAST) for one in y]
    return y.new_tensor(levels).view(-1, 1, 1, 1)

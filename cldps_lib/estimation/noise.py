"""How noisy a picture y (C, H, W) is."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cldps_lib.diffusion import Denoiser

MODEL_ERROR = 0.014  # no blur model fits a photo more closely than this
QUIETEST, HIDDEN = 1e-3, 0.03  # the least that is estimated, and the most that JPEG can hide
BLOCK = 16  # px: the side of the blocks among which flat ones are sought


def _diagonal_detail(y: Tensor) -> Tensor:
    """The finest diagonal band of the brightness, where white noise in y keeps its std.

    A blurred picture has little else there, and a grey or JPEG one has all its noise there.
    """
    brightness = y.mean(-3, keepdim=True) * y.shape[-3] ** 0.5
    return brightness.diff(n=2, dim=-1).diff(n=2, dim=-2) / 6


def _colour(y: Tensor) -> Tensor:
    """Red against blue, where white noise keeps its std."""
    return (y[:1] - y[2:]) / 2**0.5


def _median(y: Tensor) -> Tensor:
    """Donoho and Johnstone's estimator (DOI 10.1093/biomet/81.3.425)."""
    typical = _diagonal_detail(y).abs().median() if min(y.shape[-2:]) > 2 else y.new_zeros(())
    return (typical / 0.6745).clamp(min=QUIETEST)


def _flattest(y: Tensor, share: float) -> Tensor:
    """The detail's std in the flattest `share` of the blocks."""
    if min(y.shape[-2:]) < BLOCK + 2:
        return y.new_zeros(())
    return F.avg_pool2d(_diagonal_detail(y) ** 2, BLOCK).quantile(share).sqrt()


def estimate_noise(y: Tensor) -> float:
    """The noise's std in a blurred picture. JPEG hides some of it, but not an octave lower.

    >>> round(estimate_noise(0.1 * torch.randn(3, 200, 200)), 2)
    0.1
    """
    coarse = _flattest(2 * F.avg_pool2d(y, 2) if min(y.shape[-2:]) > 1 else y, 0.25)
    return _median(y).maximum(coarse.clamp(max=HIDDEN)).item()


def least_noise(y: Tensor) -> float:
    """A lower bound, for a sharp picture, whose texture would pass for noise."""
    if min(y.shape[-2:]) < 2 * BLOCK + 2:
        return 0
    return (
        1.1 * torch.stack([_median(y), _flattest(y, 0.1), _flattest(_colour(y), 0.1)]).min().item()
    )


def processed(y: Tensor) -> bool | None:
    """Whether a camera has been at a picture, or None if it is grey.

    Demosaicing and JPEG leave less fine noise in the colours than in the brightness.
    """
    colour = _colour(y)
    if min(y.shape[-2:]) < 3:
        return None
    tinted, chroma, luma = torch.stack([colour.any(), _median(colour), _median(y)]).tolist()
    return chroma < max(0.6 * luma, 0.002) if tinted else None


def residual_std(y: Tensor, noise: float | None = None) -> Tensor:
    """What a deconvolution of pictures y should leave unexplained, as (B, 1, 1, 1)."""
    levels = [estimate_noise(one) if noise is None else noise for one in y]
    return y.new_tensor(levels).clamp(min=MODEL_ERROR).view(-1, 1, 1, 1)


def denoised(denoise: Denoiser, y: Tensor) -> Tensor:
    """Pictures y (B, 3, H, W), each less the noise that it seems to have."""
    return torch.cat([denoise(one[None], estimate_noise(one)) for one in y])

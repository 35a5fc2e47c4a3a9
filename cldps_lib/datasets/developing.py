"""From light to a camera's file, for whole batches: tone curves, noise and JPEG."""

import io
from functools import cache

import torch
import torch.nn.functional as F
from PIL import Image
from scipy.fft import dct
from torch import Tensor

from cldps_lib.datasets.lots import Draws
from cldps_lib.nn.filters import LUMA

TOE = 0.05  # of a tone curve, which keeps a slope in the blacks
GAMMAS = (1.6, 2.4)


def as_light(x: Tensor, gamma: float | Tensor) -> Tensor:
    return (x.clamp(min=0) + TOE) ** gamma


def as_seen(light: Tensor, gamma: float | Tensor) -> Tensor:
    """The inverse of `as_light`, for a sensor that clips at white."""
    return (light.clamp(min=1e-6) ** (1 / gamma) - TOE).clamp(max=1)


def any_gamma(draws: Draws) -> Tensor:
    """That of a tone curve, or 1 where pixel values are what is blurred."""
    return draws.uniform(*GAMMAS).where(draws.chance(0.5), 1)


@cache
def _tables(device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """JPEG's two tables of steps at quality 50, its cosines, and its colour transform."""
    file = io.BytesIO()
    Image.new("RGB", (8, 8)).save(file, "JPEG", quality=50)
    steps = torch.tensor(list(Image.open(file).quantization.values())).view(2, 8, 8)  # type: ignore[attr-defined]
    cosines = torch.from_numpy(dct(torch.eye(8).numpy(), axis=0, norm="ortho"))
    luma = torch.tensor(LUMA)
    colours = torch.stack([luma, *((torch.eye(3)[i] - luma) / (2 - 2 * luma[i]) for i in (2, 0))])
    return (
        steps.to(device),
        cosines.to(device),
        torch.stack([colours, colours.inverse()]).to(device),
    )


def like_jpeg(y: Tensor, quality: Tensor) -> Tensor:
    """What JPEG makes of pictures (B, 3, H, W), at a quality (B, 1, 1, 1) above 50."""
    tables, cosines, (to_planes, to_colours) = _tables(y.device)

    def quantised(planes: Tensor, table: Tensor) -> Tensor:
        steps = (table * (2 - quality / 50)).round().clamp(min=1)[:, :, None] / 255
        blocks = cosines @ planes.unfold(2, 8, 8).unfold(3, 8, 8) @ cosines.T
        blocks = cosines.T @ ((blocks / steps[:, :, None]).round() * steps[:, :, None]) @ cosines
        return blocks.transpose(3, 4).reshape(planes.shape)

    padded = F.pad(y - 0.5, (0, -y.shape[3] % 16, 0, -y.shape[2] % 16), "replicate")
    luma, chroma = torch.einsum("ij,bjhw->bihw", to_planes, padded).split([1, 2], 1)
    chroma = quantised(F.avg_pool2d(chroma, 2), tables[1])
    planes = [quantised(luma, tables[0]), F.interpolate(chroma, scale_factor=2, mode="bilinear")]
    x = torch.einsum("ij,bjhw->bihw", to_colours, torch.cat(planes, 1))
    return (x[..., : y.shape[2], : y.shape[3]] + 0.5).clamp(0, 1)


def developed(y: Tensor, draws: Draws) -> tuple[Tensor, Tensor]:
    """Square pictures with noise, which a camera may smooth or sharpen, in 8 bits or as JPEGs.

    They have three channels, which are equal in some. The noise's std comes with them.
    """
    side, std = y.shape[-1], draws.log_uniform(0.0015, 0.03).where(draws.chance(0.85), 0.02)
    smooth = draws.smooth(3, side, round(side * draws.rng.uniform(0.5, 0.9)))
    noise, grey = smooth.where(draws.chance(0.2), draws.normal(3, side, side)), draws.chance(0.12)
    y = (y.mean(1, keepdim=True) + std * noise[:, :1]).where(grey, y + std * noise).clamp(0, 1)
    halo = y - F.avg_pool2d(y, 3, 1, 1, count_include_pad=False)
    y = (y + halo * draws.uniform(0, 0.8) * draws.chance(0.12)).clamp(0, 1)
    y = like_jpeg(y, draws.uniform(72, 98)).where(draws.chance(0.4), y)
    return (255 * y).round() / 255, std * (1 + grey * (3**0.5 - 1))

"""Small operations on pictures (B, C, H, W): padding, resizing, windows and derivatives."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

LUMA = (0.299, 0.587, 0.114)  # the colours' shares of the brightness


def alike(x: Tensor) -> dict[str, Any]:
    """The arguments that make a new tensor on the device of x, which saves an upload."""
    return {"dtype": x.dtype, "device": x.device}


def reflect(index: Tensor, size: int) -> Tensor:
    """Fold any pixel indices into [0, size), mirroring about the first and last pixels."""
    return size - 1 - (index % max(2 * size - 2, 1) - (size - 1)).abs()


def pad_reflect(x: Tensor, rows: tuple[int, int], columns: tuple[int, int]) -> Tensor:
    """Mirror the last two axes outwards by (before, after) pixels, even beyond their own size."""
    if x.ndim == 4 and max(rows) < x.shape[2] and max(columns) < x.shape[3]:
        return F.pad(x, (*columns, *rows), "reflect")
    for axis, (before, after) in ((-2, rows), (-1, columns)):
        size = x.shape[axis]
        index = reflect(torch.arange(-before, size + after, device=x.device), size)
        x = x.index_select(axis, index)
    return x


def pad_to_multiple(x: Tensor, multiple: int) -> Tensor:
    """Repeat the bottom and right edges of x (B, C, H, W) until `multiple` divides both sides."""
    bottom, right = -x.shape[-2] % multiple, -x.shape[-1] % multiple
    return F.pad(x, (0, right, 0, bottom), mode="replicate") if bottom or right else x


def resize(y: Tensor, size: Sequence[int]) -> Tensor:
    if list(y.shape[-2:]) == list(size):
        return y
    return F.interpolate(y, size, mode="bicubic", antialias=True)


def downscale(x: Tensor, factor: float) -> Tensor:
    return resize(x, [max(round(side / factor), min(side, 4)) for side in x.shape[-2:]])


def sine_window(shape: Sequence[int], like: Tensor) -> Tensor:
    """Half a sine wave along each of two axes. Its square is Hann's window."""
    return torch.outer(*(torch.signal.windows.cosine(side, **alike(like)) for side in shape))


def ramp_window(shape: Sequence[int], width: float, like: Tensor) -> Tensor:
    """1, but for a linear fall to 0 over the outermost `width` samples of each of two axes."""
    ramps = (torch.arange(side, **alike(like)) + 0.5 for side in shape)
    return torch.outer(*((torch.minimum(r, r.flip(0)) / width).clamp(max=1) for r in ramps))


def overlap_add(pieces: Tensor, hop: int) -> Tensor:
    """Pieces (…, count, size, ·), which begin `hop` apart, as (…, length, ·)."""
    count, size = pieces.shape[-3:-1]
    total = pieces.new_zeros(*pieces.shape[:-3], count + (size - 1) // hop, hop, pieces.shape[-1])
    for i, part in enumerate(pieces.split(hop, -2)):
        total[..., i : i + count, : part.shape[-2], :] += part
    return total.flatten(-3, -2)[..., : (count - 1) * hop + size, :]


def laplacian(x: Tensor) -> Tensor:
    """∇ᵀ∇x, the negative Laplacian, which flattens a photo's spectrum."""
    down, across = F.pad(x.diff(dim=2), (0, 0, 1, 1)), F.pad(x.diff(dim=3), (1, 1))
    return -down.diff(dim=2) - across.diff(dim=3)


def power(spectra: Tensor) -> Tensor:
    return spectra.real**2 + spectra.imag**2


def per_picture(sigma: float | Tensor, x: Tensor) -> Tensor:
    """One noise level, or one for each picture of x, as (B, 1, 1, 1)."""
    if not isinstance(sigma, Tensor):
        return x.new_full((len(x), 1, 1, 1), sigma)
    return sigma.to(x).reshape(-1, 1, 1, 1).expand(len(x), 1, 1, 1)


def inpainted(y: Tensor, seen: Tensor) -> Tensor:
    """y, filled in smoothly where `seen` (1, 1, H, W), from 0 to 1, says that it is unknown."""
    if max(y.shape[2:]) == 1:
        return y
    sums, shares = (F.avg_pool2d(z, 2, ceil_mode=True) for z in (y * seen, seen))
    coarse = inpainted(sums / shares.clamp(min=1e-6), (4 * shares).clamp(max=1))
    return F.interpolate(coarse, y.shape[2:], mode="bilinear").lerp_(y, seen)

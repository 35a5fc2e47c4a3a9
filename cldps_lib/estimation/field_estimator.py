"""The field estimator: a streak and a disc for each cell of a picture, and how sure they are.

It reads the power spectrum around each cell, where a blur leaves gaps, and the cell's own edges.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cldps_lib.checkpoints import Network
from cldps_lib.nn import (
    UNet,
    gated,
    laplacian,
    mixed_precision,
    pad_reflect,
    pad_to_multiple,
    power,
    sine_window,
)

CELL, WINDOW = 16, 32  # px, and the side of a spectrum
BINS = WINDOW * (WINDOW // 2 + 1)
SHORT, SMALL = 4.0, 1.5  # px: a streak's length and a disc's radius count in logs above these


class LocalBlur(NamedTuple):
    """Maps over cells, (B, ·, rows, columns), in the network's own terms."""

    streaks: Tensor  # 2: log(1 + length / SHORT) times the cosine and sine of twice the angle
    discs: Tensor  # 1: log(1 + radius / SMALL)
    log_errors: Tensor  # 2: of the distance that each of those may be off by

    @classmethod
    def from_moments(cls, moments: Tensor) -> LocalBlur:
        """For blurs with these variances down and across, and this covariance, (B, 3, ·, ·)."""
        down, across, both = moments.split(1, 1)
        stretch = torch.cat([across - down, 2 * both], 1)
        excess = stretch.norm(dim=1, keepdim=True)  # the larger variance over the smaller
        streaks = stretch / (excess + 1e-6) * ((12 * excess).sqrt() / SHORT).log1p()
        radii = (2 * (down + across - excess)).clamp(min=0).sqrt()
        return cls(streaks, (radii / SMALL).log1p(), torch.zeros_like(streaks))

    def motions(self) -> Tensor:
        """The streaks in px down and across, (B, rows, columns, 2)."""
        angle = torch.atan2(self.streaks[:, 1], self.streaks[:, 0]) / 2
        length = SHORT * self.streaks.norm(dim=1, keepdim=True).expm1()
        return (length * torch.stack([angle.sin(), angle.cos()], 1)).permute(0, 2, 3, 1)

    def radii(self) -> Tensor:
        return SMALL * self.discs[:, 0].clamp(min=0).expm1()


def _log_spectra(y: Tensor, hop: int) -> Tensor:
    """(B, BINS + 1, rows, columns): each less its mean, and that mean."""
    windows = F.pad(laplacian(y)[:, 0], [(WINDOW - hop) // 2] * 4)
    windows = windows.unfold(1, WINDOW, hop).unfold(2, WINDOW, hop)
    spectra = power(torch.fft.rfft2(windows * sine_window((WINDOW, WINDOW), y))).flatten(3)
    logs = (spectra + 0.02 * spectra.mean(3, keepdim=True) + 1e-4).log()
    level = logs.mean(3, keepdim=True)
    return torch.cat([(logs - level) / 2, level / 2 + 1], 3).permute(0, 3, 1, 2)


class FieldEstimator(Network):
    kind = "field"

    def __init__(self, width: int = 80, edge_width: int = 32) -> None:
        super().__init__(width=width, edge_width=edge_width)
        self.edges = nn.Conv2d(32, 2 * edge_width, 3, padding=1)
        self.shapes = nn.Conv2d(edge_width, 2 * edge_width, 3, padding=1)
        self.fine, self.coarse = (nn.Conv2d(BINS + 1, width, 1) for _ in range(2))
        self.merge = nn.Conv2d(width + 2 * edge_width, width, 1)
        self.unet = UNet(width, 5, (width, width + 16, width + 32), (2, 1, 2), context=width)

    def forward(self, y: Tensor) -> LocalBlur:
        """For grey pictures (B, 1, H, W), whose sides are multiples of CELL."""
        detail = y - F.avg_pool2d(pad_reflect(y, (3, 3), (3, 3)), 7, 1)
        contrast = F.avg_pool2d(F.avg_pool2d(detail**2, 4), 5, 1, 2, count_include_pad=False)
        bands = F.pixel_unshuffle(torch.cat([detail, laplacian(y) / 2], 1), 4)
        bands = (bands / (contrast + 3e-5).sqrt()).contiguous(memory_format=torch.channels_last)
        fine, coarse = _log_spectra(y, CELL), _log_spectra(F.avg_pool2d(y, 2), CELL // 2)
        with mixed_precision(y.device, cpu=True):
            edges = gated(self.edges(bands))
            edges = F.avg_pool2d(torch.cat([edges, gated(self.shapes(edges))], 1), CELL // 4)
            spectra = self.fine(fine) + self.coarse(coarse)
            h = F.silu(self.merge(torch.cat([spectra, 3 * edges], 1))) + spectra
            out = self.unet(pad_to_multiple(h, self.unet.multiple), h.mean((2, 3))).float()
        streaks, discs, errors = out[..., : h.shape[2], : h.shape[3]].split([2, 1, 2], 1)
        return LocalBlur(streaks, discs + 0.3, errors - 1)

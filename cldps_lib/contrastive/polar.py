"""Filter gains from a whole picture's power spectrum, angle by angle.

In polar coordinates, turning a picture only shifts its spectrum along the angles. A network that
is convolutional there learns every direction of motion from each example of one.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cldps_lib.nn import alike, gated, power, sine_window, zeroed

SIDE = 128  # of the pieces of the half-size picture whose spectra are averaged
ANGLES, RADII = 48, 48


def _polar_power(detail: Tensor) -> Tensor:
    """The log power (B, RADII, ANGLES) of grey pictures (B, 1, H, W), over half a turn."""
    height, width = detail.shape[-2:]
    padded = F.pad(detail[:, 0], (0, max(SIDE - width, 0), 0, max(SIDE - height, 0)))
    pieces = padded.unfold(1, SIDE, SIDE // 2).unfold(2, SIDE, SIDE // 2)
    spectra = torch.fft.fft2(pieces * sine_window((SIDE, SIDE), detail) ** 0.4)
    mean = power(spectra).mean((1, 2)) / min(height, SIDE) / min(width, SIDE)
    mean = torch.fft.fftshift(mean, (1, 2))[:, None, 1:, 1:]
    angles = torch.arange(3 * ANGLES, **alike(detail)) * torch.pi / (3 * ANGLES)
    radii = torch.linspace(1.5 / 63, 1, 2 * RADII, **alike(detail))[:, None]
    grid = torch.stack([radii * angles.cos(), radii * angles.sin()], -1)
    fine = F.grid_sample(mean, grid.expand(len(mean), -1, -1, -1), align_corners=True)
    return (F.avg_pool2d(fine.roll(1, -1), (2, 3))[:, 0] + 1e-4).log() / 2 + 3


class _Ring(nn.Module):
    """A gated residual block along the circle of angles, told the mean and the largest value."""

    def __init__(self, width: int, dilation: int) -> None:
        super().__init__()
        self.conv = nn.Conv1d(width, 2 * width, 3, 1, dilation, dilation, padding_mode="circular")
        self.overall = nn.Linear(2 * width, 2 * width)
        self.mix = nn.Conv1d(width, width, 1, bias=False)

    def forward(self, h: Tensor) -> Tensor:
        overall = self.overall(torch.cat([h.mean(2), h.amax(2)], 1))
        return h + self.mix(gated(self.conv(h) + overall[..., None]))


class PolarGains(nn.Module):
    """Maps a half-size Laplacian to real gains for the `rfft2` of a square of side `window`."""

    def __init__(self, window: int, width: int = 64) -> None:
        super().__init__()
        self.window = window
        rings = [_Ring(width, dilation) for dilation in (1, 2, 4, 8, 1, 3, 9)]
        self.layers = nn.Sequential(nn.Conv1d(RADII, width, 1), *rings)
        self.gains = zeroed(nn.Conv1d(width, window // 2 + 1, 1))

    def forward(self, detail: Tensor) -> tuple[Tensor, Tensor]:
        """The gains, and a summary (B, width) of what was seen."""
        h = self.layers(_polar_power(detail))
        gains = self.gains(h).to(detail)
        rows = torch.fft.fftfreq(self.window, **alike(detail))[:, None]
        columns = torch.fft.rfftfreq(self.window, **alike(detail))
        angle = torch.atan2(rows, columns) % torch.pi / torch.pi
        grid = 2 * torch.stack([angle, 2 * torch.hypot(rows, columns)], -1) - 1
        wrapped = torch.cat([gains, gains[..., :1]], -1)[:, None]
        square = F.grid_sample(wrapped, grid.expand(len(h), -1, -1, -1), "bilinear", "border", True)
        return square[:, 0], h.mean(2)

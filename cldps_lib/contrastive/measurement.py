"""The measurement encoder: what the dense encoder reads out of a blurred picture y.

It has no model of the blur. An equaliser looks at power spectra and predicts a filter for
each neighbourhood, on a grid of cells; a small U-Net then corrects the filtered
picture. A plain network must learn to recognise a blur and to filter for it in the same weights,
which takes far longer than predicting gains for a filter that is already there.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cldps_lib.contrastive.polar import PolarGains
from cldps_lib.diffusion.prior import MEAN
from cldps_lib.nn import (
    Block,
    UNet,
    alike,
    downscale,
    gated,
    laplacian,
    mixed_precision,
    pad_reflect,
    pad_to_multiple,
    power,
    resize,
    sine_window,
    voted,
    zeroed,
)

HOP, WINDOW = 8, 32  # cells between neighbourhoods, and across one
BINS = WINDOW * (WINDOW // 2 + 1)
HINTS = 8  # channels that the equaliser passes on to the U-Net


def _windows(x: Tensor, hop: int) -> Tensor:
    """(B, C, rows, columns, WINDOW, WINDOW) views of a padded picture."""
    return x.unfold(2, WINDOW, hop).unfold(3, WINDOW, hop)


def _places(x: Tensor) -> Tensor:
    """Each pixel's row and column (1, 2, H, W), from −1 to 1."""
    axes = (torch.linspace(-1, 1, side, **alike(x)) for side in x.shape[2:])
    return torch.stack(torch.meshgrid(*axes, indexing="ij"))[None]


def _detail(x: Tensor) -> Tensor:
    """The Laplacian, with 0 for the outermost pixels, which lack a neighbour."""
    return F.pad(laplacian(x)[..., 1:-1, 1:-1], [1] * 4)


def _local_power(detail: Tensor, hop: int) -> Tensor:
    """The power spectrum (B, BINS, rows, columns) of each neighbourhood of a grey picture."""
    padded = F.pad(detail, [(WINDOW - hop) // 2] * 4)
    spectra = torch.fft.rfft2(_windows(padded, hop)[:, 0] * sine_window((WINDOW, WINDOW), detail))
    return power(spectra).flatten(3).permute(0, 3, 1, 2)


def _filter_locally(low: Tensor, gains: Tensor) -> Tensor:
    """Filter each neighbourhood of `low` by its gains (B, 2·BINS, rows, columns), and blend."""
    margin, keep = (WINDOW - HOP) // 2, slice(HOP, WINDOW - HOP)
    spectra = torch.fft.rfft2(_windows(pad_reflect(low, (margin,) * 2, (margin,) * 2), HOP))
    gains = gains.float().permute(0, 2, 3, 1).unflatten(3, (WINDOW, -1, 2)).contiguous()
    tiles = torch.fft.irfft2(spectra * torch.view_as_complex(gains)[:, None])[..., keep, keep]
    taper = sine_window((2 * HOP, 2 * HOP), low) ** 2

    def overlap_add(pieces: Tensor) -> Tensor:
        columns = pieces.permute(0, 1, 4, 5, 2, 3).flatten(4).flatten(1, 3)
        return F.fold(columns, low.shape[-2:], 2 * HOP, stride=HOP, padding=HOP // 2)

    return overlap_add(tiles * taper) / overlap_add(taper.expand_as(tiles[:1, :1]))


class Equaliser(nn.Module):
    """Predicts and applies the local filters. Neighbours, and the whole picture, vote on each."""

    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.local = nn.Conv2d(2 * BINS, width, 1)
        self.overall = nn.Linear(2 * BINS, width)
        self.place = nn.Conv2d(2, width, 1)
        self.edges = nn.ModuleList(  # the phase, which power spectra lack
            [nn.Conv2d(1, 32, 4, stride=2, padding=1), nn.Conv2d(16, 64, 4, stride=2, padding=1)]
        )
        self.pooled_edges = nn.Conv2d(32, width, 1)
        self.neighbours = nn.ModuleList(Block(width, 3 * width) for _ in range(depth))
        self.votes = nn.ModuleList(nn.Linear(3 * width, width) for _ in range(depth))
        self.hidden = nn.Conv2d(width, 2 * width, 1)
        self.gains = zeroed(nn.Conv2d(width, 2 * BINS, 1))
        self.polar = PolarGains(WINDOW)
        self.from_polar = zeroed(nn.Linear(self.polar.gains.in_channels, width))
        self.share = zeroed(nn.Conv2d(width, 1, 1))  # how much of the polar gains suits each place
        self.hints = nn.Conv2d(width, HINTS, 1)

    def _describe(self, detail: Tensor, low: Tensor, place: Tensor) -> Tensor:
        low_grey = low.mean(1, keepdim=True)
        scales = [_local_power(detail, 2 * HOP), _local_power(_detail(low_grey), HOP)]
        powers = torch.cat(scales, 1)
        local = (powers + 0.02).log() / 2
        overall = (powers.mean((2, 3)) + 0.02).log() / 2 + local.mean((2, 3))
        edges = 8 * (low_grey - F.avg_pool2d(F.pad(low_grey, [2] * 4, mode="replicate"), 5, 1))
        for layer in self.edges:
            edges = gated(layer(edges))
        h = self.local(local) + self.place(place) + self.pooled_edges(F.avg_pool2d(edges, 2))
        return h + self.overall(overall)[..., None, None]

    def forward(self, y: Tensor, low: Tensor) -> tuple[Tensor, Tensor]:
        """The change to `low`, which is y with a pixel for each cell, and hints for each cell."""
        place = _places(low[..., ::HOP, ::HOP])
        detail = _detail(resize(y.mean(1, keepdim=True), [2 * side for side in low.shape[2:]]))
        shared, seen = self.polar(detail)
        h = self._describe(detail, low, place) + self.from_polar(seen)[..., None, None]
        h = voted(h, place, self.neighbours, self.votes)
        real = torch.stack([shared, torch.zeros_like(shared)], -1).flatten(1)[..., None, None]
        gains = self.gains(gated(self.hidden(h))) + 8 * self.share(h).sigmoid() * real
        hints = F.interpolate(self.hints(h), scale_factor=HOP, mode="bilinear")
        return _filter_locally(low - MEAN, gains * self._reach(gains)), hints

    @staticmethod
    def _reach(like: Tensor) -> Tensor:
        """Scales the gains by frequency: no blur changes the mean, and little changes near it."""
        rows, columns = (
            f(WINDOW, device=like.device) for f in (torch.fft.fftfreq, torch.fft.rfftfreq)
        )
        reach = (4 * torch.hypot(rows[:, None], columns)).clamp(max=0.7)
        return reach.flatten().repeat_interleave(2).to(like)[:, None, None]


class MeasurementEncoder(nn.Module):
    """Maps y (B, 3, H, W) to a sharper picture. A `cell` is 4 px, or 1 in a small picture."""

    def __init__(
        self, width: int = 96, depth: int = 4, cell_width: int = 32, cell: int = 4
    ) -> None:
        super().__init__()
        self.cell, self.equaliser = cell, Equaliser(width, depth)
        widths, values = (cell_width, 3 * cell_width // 2, 2 * cell_width), 3 * cell**2
        if cell == 1:
            self.unet = UNet(4 * (8 + HINTS), 12, widths, (3, 1, 1), context=HINTS)
        else:
            self.unet = UNet(values + 3 + HINTS, values + 2, widths, (2, 1, 2), context=HINTS)

    def equalise(self, y: Tensor) -> Tensor:
        """For each cell of y: its colour, the equaliser's change to it, and the hints."""
        low = downscale(y, self.cell)
        return torch.cat([low, *self.equaliser(y, low)], 1)

    def _refine_pixels(self, y: Tensor, change: Tensor, hints: Tensor) -> Tensor:
        seen = torch.cat([3 * (y - MEAN), 8 * change, hints, _places(y).expand_as(y[:, :2])], 1)
        with mixed_precision(y.device, cpu=self.training):
            out = self.unet(F.pixel_unshuffle(seen, 2), hints.mean((2, 3)))
        return y + change + F.pixel_shuffle(out.to(y), 2) / 10

    def refine(self, y: Tensor, cells: Tensor) -> Tensor:
        """The local part, which training runs on crops of y and its cells."""
        (low, change, hints), cell = cells.split([3, 3, HINTS], 1), self.cell
        if cell == 1:
            return self._refine_pixels(y, change, hints)
        coarse, middle = resize(low, y.shape[2:]), resize(downscale(y, 2), y.shape[2:])
        seen = F.pixel_unshuffle(10 * (y - coarse) + (coarse - MEAN), cell)
        out = self.unet(torch.cat([seen, 8 * change, hints], 1), hints.mean((2, 3)))
        # Where y is blurred its two finest bands are mere noise, and gates shut them.
        keep = F.interpolate(out[:, :2], scale_factor=cell, mode="bilinear") + 0.5
        detail = keep[:, :1] * (middle - coarse) + keep[:, 1:] * (y - middle)
        return (
            coarse + resize(change, y.shape[2:]) + detail + F.pixel_shuffle(out[:, 2:], cell) / 20
        )

    def forward(self, y: Tensor) -> Tensor:
        padded = pad_to_multiple(y, self.cell * HOP)
        return self.refine(padded, self.equalise(padded))[..., : y.shape[2], : y.shape[3]]

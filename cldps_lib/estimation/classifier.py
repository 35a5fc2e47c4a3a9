"""The family detector (CL-DPS, appendix H), which also says roughly where and how large a blur is.

It reads the energy in each direction and octave around every cell of 16 px, and estimates the
streak there. The cells then vote on a centre: rotation's streaks circle it and zoom's point at it.
"""

from functools import cache
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cldps_lib.checkpoints import Network
from cldps_lib.nn import Block, pad_reflect, power, resize, sine_window, uploaded_once, voted

KINDS = ("none", "gaussian", "defocus", "motion", "rotation", "zoom")
SIDE = 256  # px: what it was trained on, so larger pictures are shrunk to about this
CELL, WINDOW, OCTAVES, RINGS, SECTORS = 16, 16, 4, 3, 8
CENTRES = torch.cartesian_prod(*[torch.linspace(-0.1, 1.1, 31)] * 2)  # (row, column) fractions


@cache
def _sectors() -> Tensor:
    """Soft shares (bins, RINGS·SECTORS) of a window's spectrum."""
    rows, columns = torch.fft.fftfreq(WINDOW)[:, None], torch.fft.rfftfreq(WINDOW)
    radius, angle = torch.hypot(rows, columns).flatten(), torch.atan2(rows, columns).flatten()
    rings = torch.exp(-(((radius[:, None] - torch.tensor([0.15, 0.26, 0.38])) / 0.06) ** 2))
    turned = 2 * (angle[:, None] - torch.arange(SECTORS) * torch.pi / SECTORS)
    shares = (rings[:, :, None] * torch.exp(7 * turned.cos())[:, None]).flatten(1)
    shares = shares * torch.where(columns % 0.5 == 0, 0.5, 1).repeat(WINDOW)[:, None]
    return shares / shares.sum(0)


def energies(y: Tensor) -> Tensor:
    """Log energies (B, OCTAVES·RINGS, SECTORS, rows, columns) around the cells of grey pictures."""
    cells = [max(round(side / CELL), 1) for side in y.shape[-2:]]
    taper, found = sine_window((WINDOW, WINDOW), y), []
    for octave in range(OCTAVES):
        hop = CELL >> octave
        y = resize(y, (cells[0] * hop, cells[1] * hop))
        shading = F.avg_pool2d(pad_reflect(y, (1, 1), (1, 1)), 3, 1)
        padded = F.pad(y - shading, [(WINDOW - hop) // 2] * 4)[:, 0]
        windows = padded.unfold(1, WINDOW, hop).unfold(2, WINDOW, hop)
        found.append(
            power(torch.fft.rfft2(windows * taper)).flatten(3) @ uploaded_once(_sectors(), y)
        )
    logs = (torch.cat(found, 3) + 1e-4).log()
    return logs.permute(0, 3, 1, 2).unflatten(1, (-1, SECTORS))


def cell_places(rows: int, columns: int) -> Tensor:
    """The cells' middles (rows·columns, 2), as fractions of the picture."""
    return torch.cartesian_prod(*((torch.arange(n) + 0.5) / n for n in (rows, columns)))


class Prediction(NamedTuple):
    kinds: Tensor  # (B, KINDS), logits
    centres: Tensor  # (B, 2, CENTRES), logits for rotation and for zoom
    spreads: Tensor  # (B, 2), log std of the angle in radians, and of the log of the scale
    streaks: Tensor  # (B, 3, rows, columns), the log of each streak's covariance + 1 px², / 2


class Detector(Network):
    kind = "detector"

    def __init__(self, width: int = 64, depth: int = 4) -> None:
        super().__init__(width=width, depth=depth)
        self.stem = nn.Conv2d(OCTAVES * RINGS * (SECTORS + 1) + 3, width, 1)
        self.blocks = nn.ModuleList(Block(width, 3 * width) for _ in range(depth))
        self.votes = nn.ModuleList(nn.Linear(3 * width, width) for _ in range(depth))
        self.local = nn.Conv2d(width, 7, 1)
        self.verdict = nn.Sequential(
            nn.Linear(2 * width + 6, 2 * width), nn.SiLU(), nn.Linear(2 * width, len(KINDS) + 2)
        )

    def forward(self, y: Tensor) -> Prediction:
        logs = energies(y)
        level, (rows, columns) = logs.mean(2), logs.shape[-2:]
        places = cell_places(rows, columns).to(y)
        place = (2 * places - 1).T.reshape(1, 2, rows, columns).expand(len(y), -1, -1, -1)
        steps = torch.cat([level[:, :1] / 3 + 1, level.diff(dim=1)], 1)
        shade = F.adaptive_avg_pool2d(y, (rows, columns))
        seen = torch.cat([(logs - level[:, :, None]).flatten(1, 2), steps, place, shade], 1)
        h = self.stem(seen.contiguous(memory_format=torch.channels_last))
        h = voted(h, place, self.blocks, self.votes)
        streaks, ballots = self.local(h).float().split([3, 4], 1)

        down, across = (
            (places - uploaded_once(CENTRES, y)[:, None]) * y.new_tensor([rows, columns])
        ).unbind(2)
        doubled = torch.cat([across**2 - down**2, 2 * across * down], 1)
        doubled = doubled / (across**2 + down**2 + 1).repeat(1, 2)
        outward = streaks[:, None, 1:].detach() * y.new_tensor([-1, 1]).view(2, 1, 1, 1)
        scores = (ballots.unflatten(1, (2, 2)) + outward).flatten(2) @ doubled.T / len(places)
        drift = streaks[:, 1:].mean((2, 3))
        facts = [
            h.mean((2, 3)),
            h.std((2, 3), correction=0),
            3 * scores.amax(2),
            3 * scores.mean(2),
        ]
        facts += [3 * drift.norm(dim=1, keepdim=True), streaks[:, :1].mean((2, 3))]
        kinds, spreads = self.verdict(torch.cat(facts, 1)).float().split([len(KINDS), 2], 1)
        return Prediction(2 * kinds, 40 * scores, spreads - 2.3, streaks)

"""A blur that differs from place to place, where subjects move or lie at different depths."""

import math
from dataclasses import dataclass
from types import NoneType
from typing import NamedTuple

import torch
from torch import Tensor

from cldps_lib.estimation.field_estimator import CELL, FieldEstimator, LocalBlur
from cldps_lib.estimation.noise import estimate_noise
from cldps_lib.estimation.path_fit import RollingKernel
from cldps_lib.estimation.ranking import WINDOW, local_evidence
from cldps_lib.nn import alike, downscale, resize
from cldps_lib.operators import CameraPath, Convolution, Field, streaks_and_discs
from cldps_lib.operators.cells import grid_of, regridded

FIELD_CELL = 40  # px
FIELD_ERROR, FIELD_STEPS = 0.02, 3  # a field is rough: its model-error std, and its data steps
BOKEH = 0.012  # of the picture's side: a background with wider discs was meant to be soft
# The nats that a field needs over each rival. A path that is hardly better has fitted the subjects.
MARGINS: dict[type, float] = {NoneType: 0.15, Convolution: 0.05, CameraPath: -0.035}
SHAKE_MARGIN = 0.135  # over the kernel of a sure shake, which is still rough
SURE = 0.9  # a chance of a shake that rules defocus out
TREMOR = 0.17  # nats that discs need over a round shake, for each unit of its chance
VETO = 0.05  # nats by which no blur must beat a cell's own
SHARP_STREAK, SHARP_DISC = 2.0, 1.3  # px: a cell with less than both is sharp
LONGEST, WIDEST = 48.0, 12.0  # px, of a streak and of a disc's radius


def _at_scale(
    estimator: FieldEstimator, grey: Tensor, scale: int, grid: tuple[int, int]
) -> LocalBlur:
    """The mean for a shrunken picture and its half turn, in the px of the picture itself."""
    small = downscale(grey, scale)
    small = resize(small, [CELL * count for count in grid_of(small.shape[2:], CELL)])
    maps, turned = torch.cat(estimator(torch.cat([small, small.flip(2, 3)])), 1).chunk(2)
    streaks, discs, errors = regridded((maps + turned.flip(2, 3)) / 2, grid).split([2, 1, 2], 1)
    sizes = torch.cat([streaks.norm(dim=1, keepdim=True), discs.clamp(min=0)], 1)
    grown = (scale * sizes.expm1()).log1p()
    errors = errors + math.log(scale) + sizes - grown
    return LocalBlur(streaks * grown[:, :1] / (sizes[:, :1] + 1e-6), grown[:, 1:], errors)


@dataclass(frozen=True, eq=False)
class Streaks:
    """A streak (rows, columns, 2) and a disc's radius (rows, columns) for each cell, in px."""

    motions: Tensor
    radii: Tensor

    def only(self, cells: Tensor) -> Streaks:
        """With the other cells sharp."""
        return Streaks(self.motions * cells[..., None], self.radii * cells)

    def widths(self) -> Tensor:
        """Each cell's RMS spread."""
        return (self.motions.square().sum(2) / 12 + self.radii**2 / 2).sqrt()

    def moving(self) -> bool:
        """Whether motion does more of the blurring than defocus does."""
        return bool(self.motions.norm(dim=2).mean() > 2.5 * self.radii.mean())

    def unevenness(self) -> float:
        """The widths' std, as a share of their mean."""
        return (self.widths().std() / self.widths().mean()).item()

    def field(self, scale: float = 1) -> Field:
        """For the picture shrunk by `scale`."""
        return streaks_and_discs(self.motions / scale, self.radii / scale)


def _intended(found: Streaks, y: Tensor) -> Tensor:
    """The cells of a soft background behind a sharp subject, which is nearer the middle."""
    rows, columns = (torch.linspace(-1, 1, count, **alike(y)) for count in found.radii.shape)
    central, sharp = (-2 * (rows[:, None] ** 2 + columns**2)).exp(), found.widths() == 0
    if not sharp.any() or central[sharp].mean() < central.mean():
        return torch.zeros_like(sharp)
    still = found.motions.norm(dim=2) < 2 * found.radii
    creamy = found.radii[still].median() > BOKEH * math.sqrt(y[0, 0].numel())
    return still & creamy


def estimated_streaks(estimator: FieldEstimator, y: Tensor) -> Streaks:
    """The blur in each cell of pictures y: at full size and at half, as far as each is sure."""
    grey, grid = y.mean(1, keepdim=True), grid_of(y.shape[2:], FIELD_CELL)
    fine, coarse = (_at_scale(estimator, grey, scale, grid) for scale in (1, 2))
    shares = (2 * (fine.log_errors - coarse.log_errors)).sigmoid()
    local = fine._replace(
        streaks=fine.streaks.lerp(coarse.streaks, shares[:, :1]),
        discs=fine.discs.lerp(coarse.discs, shares[:, 1:]),
    )
    motions, radii = local.motions(), local.radii().clamp(max=WIDEST)
    lengths = motions.norm(dim=3)
    found = Streaks(motions * (LONGEST / lengths.clamp(min=LONGEST))[..., None], radii)
    return found.only((lengths > SHARP_STREAK) | (radii > SHARP_DISC))


def local_blur(estimator: FieldEstimator, y: Tensor) -> Streaks:
    """The same for one picture. A cell that has detail which its blur would remove is sharp."""
    batch = estimated_streaks(estimator, y)
    found = Streaks(batch.motions[0], batch.radii[0])
    if not found.widths().any():
        return found
    blurs = [found.field(), Convolution(y.new_ones(1, 1))]
    evidence = local_evidence(y, blurs, estimate_noise(y[0]))
    own, sharp = regridded(evidence[None], grid_of(y.shape[2:], FIELD_CELL))[0]
    return found.only(own > sharp - VETO)


class Rival(NamedTuple):
    """The best blur that is not a field."""

    blur: Convolution | CameraPath
    scale: float  # the px of y to one of its own, at which the two are compared
    shaken: float = 0.0  # the detector's chance of a shake
    free: bool = False  # whether it is free-form, and so can pass for a disc


def _spread(blur: Convolution | CameraPath) -> float:
    """Its RMS radius in the middle of the picture, in px."""
    path = blur if isinstance(blur, CameraPath) else RollingKernel.level(blur.kernel).path()
    return (path.weights @ path.shifts.square().sum(1)).sqrt().item()


def find_field(
    estimator: FieldEstimator, y: Tensor, rival: Rival | None, marked: bool
) -> Streaks | None:
    """A field that explains y better than a rival blur does, or than no blur.

    Unless the user has `marked` y, a soft background counts as sharp.
    """
    blur, scale, shaken, free = rival or Rival(
        Convolution(y.new_ones(1, 1)), 1 + (y[0, 0].numel() > 520**2)
    )
    small = downscale(y, scale)
    spread = scale * _spread(blur)
    if min(small.shape[2:]) < 2 * WINDOW or spread > LONGEST / 3:
        return None
    found = local_blur(estimator, y)
    widths = found.widths()
    # A winding shake is beyond streaks, which then fit a part of it, or the picture's texture.
    if not widths.mean() > spread / 2 or (shaken > SURE and not found.moving()):
        return None
    own, other = local_evidence(small, [found.field(scale), blur], estimate_noise(small[0]))
    needed = MARGINS[type(blur) if rival else NoneType]
    # A kernel much narrower than an uneven field fits only the sharpest part of the picture.
    narrow = spread < widths.median() * min(0.6 + found.unevenness(), 0.9)
    if rival and isinstance(blur, Convolution):
        if shaken > SURE:
            needed = SHAKE_MARGIN
        elif narrow:
            needed = -MARGINS[NoneType]
        elif free and not found.moving():
            needed = TREMOR * shaken - MARGINS[NoneType]
    if (own - other).mean() < needed:
        return None
    return found if marked else found.only(~_intended(found, y))

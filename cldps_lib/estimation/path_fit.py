"""From one kernel to a camera's path, whose roll makes the kernel differ across the picture.

Each tap of the kernel is a view, and its roll is a polynomial in the tap's place. As in Pan-ℓ0, the
path and cartoons of the picture's tiles are fitted in turn.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from cldps_lib.estimation.kernel_fit import KernelFit, fista
from cldps_lib.estimation.kernel_refinement import FAINT, despeckled
from cldps_lib.estimation.l0_kernel import OpenL0Kernel, standardised
from cldps_lib.operators import CameraPath, Canvas, pruned, resampled
from cldps_lib.operators.cells import grid_of
from cldps_lib.operators.resampling import Splat, rms_radius, tangents, trimmed

POWERS = [(i, degree - i) for degree in (1, 2, 3) for i in range(degree + 1)]
TILES = 5  # along a side, unless the kernel is too long for so many
DAMPING = 0.03  # of a Gauss–Newton step, as a share of the mean curvature
STRIDE = 1.7  # the cartoons take up part of any error in the path, so steps fall short without it


def tiles_of(y: Tensor, n: int) -> tuple[Tensor, Tensor]:
    """Tiles (B, C, ·, ·) that suit n×n kernels, and their places (B, 2) from the middle of y."""
    grid = grid_of((y.shape[2], y.shape[3]), max(math.sqrt(y[0, 0].numel()) / TILES, 2.5 * n))
    height, width = (side // count for side, count in zip(y.shape[2:], grid, strict=True))
    tiles = y[0].unfold(1, height, height).unfold(2, width, width).flatten(1, 2).transpose(0, 1)
    middles = (torch.cartesian_prod(*map(torch.arange, grid)) + 0.5) * torch.tensor([height, width])
    return tiles, (middles - torch.tensor(y.shape[2:]) / 2).to(y)


@dataclass(frozen=True, eq=False)
class RollingKernel:
    """The kernel in the middle of a picture, and the roll at each of its taps."""

    kernel: Tensor
    terms: Tensor  # in radians, one for each of POWERS
    unit: float  # px, of the polynomial's variables

    @classmethod
    def level(cls, kernel: Tensor) -> RollingKernel:
        """One that does not roll."""
        spread = rms_radius(kernel).item()
        return cls(kernel, kernel.new_zeros(len(POWERS)), max(spread, 0.5))

    def scaled(self, factor: float) -> RollingKernel:
        """For the picture magnified by `factor`."""
        kernel = resampled(self.kernel, factor, round(factor * len(self.kernel)) + 2 | 1)
        return RollingKernel(trimmed(pruned(kernel, FAINT)), self.terms, factor * self.unit)

    def rolled(self, other: RollingKernel) -> RollingKernel:
        """With the roll of another, which may be at another scale."""
        return replace(self, terms=other.terms)

    def _basis(self, shifts: Tensor, weights: Tensor) -> Tensor:
        """Each term's rolls (views, POWERS), about their mean. They level off far from the path."""
        down, across = 2 * (shifts.T / self.unit / 2).tanh()
        terms = torch.stack([down**i * across**j for i, j in POWERS], 1)
        return terms - weights @ terms

    def path(self, taps: Tensor | None = None) -> CameraPath:
        """With a view for each tap in a mask, or for each that is lit."""
        taps = self.kernel > 0 if taps is None else taps
        shifts, weights = (taps.nonzero() - len(taps) // 2).to(self.kernel), self.kernel[taps]
        return CameraPath(shifts, self._basis(shifts, weights) @ self.terms, weights)

    def _turned(self, path: CameraPath, splat: Splat, fit: KernelFit, places: Tensor) -> Tensor:
        """The terms after a Gauss–Newton step."""
        moves, changes = tangents(places)[..., None, None], []
        for rolls in self._basis(path.shifts, path.weights).T:
            down, across = torch.gradient(splat(path.weights * rolls), dim=(1, 2))
            changes.append(-moves[:, 0] * down - moves[:, 1] * across)
        jacobian = torch.stack(changes).flatten(1)
        curvature = jacobian @ torch.stack([fit.hessian(k) for k in changes]).flatten(1).T
        ridge = (DAMPING * curvature.diag().mean() + 1e-9).expand(len(POWERS)).diag()
        slope = jacobian @ fit.gradient(splat(path.weights)).flatten()
        return self.terms - STRIDE * torch.linalg.solve(curvature + ridge, slope)

    def refitted(self, y: Tensor, costs: Sequence[float], reweigh: bool = True) -> RollingKernel:
        """After an alternation for each cost of an edge. Only to `reweigh` changes the kernel."""
        best, l0 = replace(self, kernel=F.pad(self.kernel, [2] * 4)), OpenL0Kernel()
        tiles, places = tiles_of(standardised(y), len(best.kernel))
        for cost in costs:
            taps = F.max_pool2d(best.kernel[None], 5, 1, 2)[0] > 0 if reweigh else None
            path = best.path(taps)
            splat = Splat(path.points(places))
            canvas, kernels = Canvas(tiles, splat.n), splat(path.weights)
            fit = l0.kernel_fit(
                canvas, l0.cartoon(canvas, canvas.extended(), kernels, cost), kernels
            )
            best = replace(best, terms=best._turned(path, splat, fit, places))
            if taps is not None:
                best = best._reweighed(taps, Splat(best.path(taps).points(places), splat.n), fit)
        return best

    def _reweighed(self, taps: Tensor, splat: Splat, fit: KernelFit) -> RollingKernel:
        def hessian(weights: Tensor) -> Tensor:
            return splat.adjoint(fit.hessian(splat(weights)))

        weights = fista(
            hessian, splat.adjoint(fit.target), self.kernel[taps], OpenL0Kernel.ridge, 0, 20
        )
        kernel = self.kernel.masked_scatter(taps, weights)
        return replace(self, kernel=despeckled(pruned(kernel[None], FAINT))[0])

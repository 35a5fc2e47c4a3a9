"""Pan-ℓ0: blind deconvolution without learning.

Pan et al., "L0-Regularized Intensity and Gradient Prior for Deblurring Text Images and Beyond",
DOI 10.1109/TPAMI.2016.2551244. The result is a total-variation deconvolution with its kernel.
"""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field
from torch import Tensor

from cldps_lib.estimation.l0_kernel import L0Kernel, half_quadratic
from cldps_lib.methods.base import Problem, Solution
from cldps_lib.operators import Canvas, Convolution


@dataclass(frozen=True)
class PanL0(L0Kernel):
    smoothing: Annotated[float, Field(gt=0, le=1)] = 4e-3  # λ_tv of the final deconvolution

    def __call__(self, problem: Problem) -> Solution:
        def soften(edges: Tensor, coupling: float) -> Tensor:
            size = edges.square().sum((0, 2), keepdim=True).sqrt().clamp(min=1e-9)
            return edges * (1 - self.smoothing / coupling / size).clamp(min=0)

        kernel = self.estimate(problem.y)
        canvas = Canvas(problem.y, kernel.shape[-1])
        couplings = [self.smoothing * 4 * 1.4**i for i in range(16)]
        x = half_quadratic(canvas, canvas.extended(), kernel, soften, couplings)
        return Solution(x[canvas.frame], [Convolution(k) for k in kernel])


PAPER = PanL0(edge_cost=(4e-3, 1e-4), dark_cost=1, alternations=(5, 5), smoothing=1e-3)

"""DDRM with the true kernel: a ceiling, not a blind method.

Kawar et al., "Denoising Diffusion Restoration Models", arXiv:2201.11793.
It is GibbsDDRM that never redraws the kernel.
"""

from dataclasses import dataclass, field

from cldps_lib.errors import InputError
from cldps_lib.methods.base import Problem, Solution
from cldps_lib.methods.gibbsddrm import GibbsDDRM
from cldps_lib.operators import Convolution, Exposure, Operator


@dataclass(frozen=True)
class DDRM:
    operator: Operator  # a square kernel's convolution; a camera's nonlinearity is ignored
    sampler: GibbsDDRM = field(default_factory=lambda: GibbsDDRM(rounds=0))

    def __call__(self, problem: Problem) -> Solution:
        blur = self.operator.blur if isinstance(self.operator, Exposure) else self.operator
        if not isinstance(blur, Convolution):
            raise InputError("DDRM needs a convolution: no FFT diagonalises rotation or zoom.")
        kernel = blur.kernel.to(problem.y).expand(len(problem.y), -1, -1)
        return Solution(self.sampler.sample(problem, kernel)[0])

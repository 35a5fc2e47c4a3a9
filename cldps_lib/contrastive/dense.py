"""The default encoder: a unit vector for the 8×8 patch at every cell of a stride-4 grid.

One convolution turns a patch into n angles p. The measurement has its own encoder first, and
gives angles q. With weights w(σ) in (0, 1),

    query = (w·cos p, w·sin p, slack) / √n,   key = (cos q, sin q, 0) / √n,

so ⟨query, key⟩ = mean(w·cos(p − q)). Unlike a normalised feature, whose gradient shrinks as the
patch's contrast grows, this pulls every patch equally, and w says how far to trust y at each σ.
"""

import math
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cldps_lib.contrastive.encoder import Encoder
from cldps_lib.contrastive.measurement import CELL, MeasurementEncoder
from cldps_lib.diffusion.prior import MEAN
from cldps_lib.nn import dihedral, pad_reflect, per_picture, undo_dihedral

RADIANS = 0.4  # per unit of a coefficient: black and white patches stay under half a turn apart


def lapped_cosines() -> Tensor:
    """(48, 3, 8, 8) orthonormal filters at stride 4: the lapped cosine transform of each colour."""
    n, k = torch.arange(2 * CELL) + 0.5, torch.arange(CELL)[:, None] + 0.5
    window = torch.signal.windows.cosine(2 * CELL)
    line = math.sqrt(2 / CELL) * window * torch.cos(math.pi / CELL * (n + CELL / 2) * k)
    colours = F.normalize(torch.tensor([[1.0, 1, 1], [1, 0, -1], [1, -2, 1]]), dim=1)
    return torch.einsum("oc,ai,bj->oabcij", colours, line, line).flatten(0, 2)


class DenseEncoder(Encoder):
    """`width`, `depth` and `cell_width` size the measurement encoder."""

    kind = "dense encoder"

    def __init__(
        self,
        width: int = 96,
        depth: int = 4,
        cell_width: int = 32,
        temperature: float = 0.001,
        point: str = "estimate",
    ) -> None:
        filters = lapped_cosines()
        sizes = {"width": width, "depth": depth, "cell_width": cell_width}
        super().__init__(2 * len(filters) + 1, **sizes, temperature=temperature, point=point)
        self.feature_width = len(filters)
        self.measurement_encoder = MeasurementEncoder(**sizes)
        self.filters = nn.Parameter(filters)
        self.trust = nn.Parameter(torch.zeros(2, len(filters), 1, 1))

    def _angles(self, x: Tensor) -> Tensor:
        # Neighbouring patches' similarities differ in the fourth decimal, beyond 16-bit floats.
        with torch.autocast(x.device.type, enabled=False):
            z = F.pad(x.to(self.filters) - MEAN, (0, -x.shape[3] % CELL, 0, -x.shape[2] % CELL))
            return RADIANS * F.conv2d(z, self.filters, stride=CELL, padding=CELL)

    def _vectors(self, angles: Tensor, weights: Tensor) -> Tensor:
        slack = (1 - weights**2).sum(1, keepdim=True).clamp(min=1e-12).sqrt()
        parts = [weights * angles.cos(), weights * angles.sin(), slack.expand_as(angles[:, :1])]
        return torch.cat(parts, 1).flatten(2).mT / math.sqrt(self.feature_width)

    def weights(self, sigma: Tensor) -> Tensor:
        """w (B, n, 1, 1). It starts as σ² / (σ² + 0.5²): how two Gaussian estimates are fused."""
        offset, slope = 10 * self.trust
        return torch.sigmoid(offset + (2 + slope / 3) * (sigma / 0.5).log())

    def encode(self, x: Tensor, sigma: float | Tensor, noisy: bool) -> tuple[Tensor, Tensor]:
        angles = self._angles(x)
        return self._vectors(angles, self.weights(per_picture(sigma, angles))), angles

    def read(self, y: Tensor) -> Tensor:
        """The measurement encoder's output; outside training, its mean over dihedral transforms."""
        if self.training:
            return self.measurement_encoder(y)
        # A tiny picture's spectrum says too little, and would be misread: mirror it out.
        height, width = y.shape[-2:]
        top, left = ((128 - side) // 2 if side < 96 else 0 for side in (height, width))
        y = pad_reflect(y, (top, top), (left, left))
        total = torch.zeros_like(y)
        for index in range(8):
            total += undo_dihedral(self.measurement_encoder(dihedral(y, index)), index)
        return total[..., top : top + height, left : left + width] / 8

    def keys(self, y: Tensor) -> Tensor:
        angles = self._angles(self.read(y))
        return self._vectors(angles, torch.ones_like(angles[..., :1, :1]))

    def step_size(self, patches: int) -> float:
        """The multiple of the similarity's gradient that moves each p by w·(q − p)."""
        return patches * self.feature_width / RADIANS**2

    def tempered(self, sigma: float, strength: float) -> float:
        return sigma * math.sqrt(strength)

    def training_levels(self, count: int, rng: np.random.Generator) -> Tensor:
        return torch.from_numpy(10 ** rng.uniform(-1.3, 1, count))  # the range that it samples over

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """MoCo's keys carry no gradient, so the measurement encoder has a stage of its own."""
        super().requires_grad_(requires_grad).measurement_encoder.requires_grad_(False)
        return self

"""The default encoder: a measurement encoder that reads y once, and a critic on what it read."""

import torch
from torch import Tensor

from cldps_lib.checkpoints import Network
from cldps_lib.contrastive.critic import Critic
from cldps_lib.contrastive.measurement import MeasurementEncoder
from cldps_lib.nn import dihedral, pad_reflect, undo_dihedral


class DenseEncoder(Network):
    """The arguments size the measurement encoder. A `cell` of 1 px suits the scale model."""

    kind = "dense encoder"

    def __init__(
        self, width: int = 96, depth: int = 4, cell_width: int = 32, cell: int = 4
    ) -> None:
        super().__init__(width=width, depth=depth, cell_width=cell_width, cell=cell)
        self.measurement_encoder = MeasurementEncoder(width, depth, cell_width, cell)
        self.critic = Critic()

    def read(self, y: Tensor) -> Tensor:
        """The measurement encoder's mean output over the eight dihedral transforms of y."""
        # A tiny picture's spectrum says too little, and would be misread: mirror it out.
        (height, width), least = y.shape[-2:], 32 * self.config["cell"]
        top, left = ((least - n) // 2 if 4 * n < 3 * least else 0 for n in (height, width))
        y = pad_reflect(y, (top, top), (left, left))
        total = torch.zeros_like(y)
        for index in range(8):
            total += undo_dihedral(self.measurement_encoder(dihedral(y, index)), index)
        return total[..., top : top + height, left : left + width] / 8

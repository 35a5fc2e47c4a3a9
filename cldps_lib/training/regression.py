"""The dense encoder's first stage: its measurement encoder learns to give the sharp picture."""

import numpy as np
from torch import Tensor

from cldps_lib.contrastive import DenseEncoder
from cldps_lib.datasets.pairs import Pairs, turned
from cldps_lib.datasets.stream import Stream
from cldps_lib.errors import InputError
from cldps_lib.nn import downscale
from cldps_lib.training.loop import Task


def relative_error(after: Tensor, before: Tensor) -> Tensor:
    """The share of each picture's error that is left, so that mild blurs count like heavy ones."""
    left, was = (error.square().mean((1, 2, 3)) for error in (after, before))
    return (left / (was + 5e-4)).mean()


class Regression(Task):
    """The U-Net, which is local, sees only a crop of 96 px."""

    network: DenseEncoder
    stream: Stream
    CROP = 96

    def __init__(self, encoder: DenseEncoder, pairs: Pairs, batch: int = 10) -> None:
        super().__init__()
        if pairs.size % 32:
            raise InputError(f"The size must be a multiple of 32 px, not {pairs.size}.")
        self.network, self.stream = (
            encoder.requires_grad_(False),
            pairs.stream(batch, lambda: self.device),
        )
        encoder.measurement_encoder.requires_grad_(True)
        self.settings = {"task": "readout", **pairs.describe(), "batch": batch}

    def forward(self, step: int, rng: np.random.Generator) -> dict[str, Tensor]:
        x, y = turned(self.stream.draw(step, rng))
        reader = self.network.measurement_encoder
        cells, count = reader.equalise(y), self.CROP // reader.cell
        spare = max(cells.shape[-1] - count, 0)
        top, left = np.clip(rng.integers(-8, spare + 9, 2), 0, spare)  # borders get their share

        def crop(z: Tensor, unit: int = reader.cell) -> Tensor:
            return z[..., top * unit :, left * unit :][..., : count * unit, : count * unit]

        equalised = cells[:, :3] + cells[:, 3:6]
        return {
            "coarse": relative_error(equalised - downscale(x, reader.cell), y - x)
            * (reader.cell / 4),
            "fine": relative_error(reader.refine(crop(y), crop(cells, 1)) - crop(x), y - x),
        }

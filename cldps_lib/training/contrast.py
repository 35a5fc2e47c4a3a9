"""How the paper's encoder learns."""

from dataclasses import asdict, dataclass

import numpy as np
from torch import Tensor

from cldps_lib.contrastive import ColourHead, MoCo, PatchEncoder
from cldps_lib.contrastive.patches import VIEWS
from cldps_lib.datasets.pairs import Pairs, turned
from cldps_lib.datasets.stream import Stream
from cldps_lib.diffusion import alpha_bars, sigma_of, to_vp
from cldps_lib.nn import own, own_noise, per_picture
from cldps_lib.training.loop import Task


@dataclass(frozen=True)
class Losses:
    """The colour term's weight and MoCo's settings. The defaults are the paper's."""

    colour: float = 1.0
    queue: int = 65536
    momentum: float = 0.996


class Contrast(Task):
    """InfoNCE between noisy pictures and their measurements, with the colour term (eq. 16)."""

    network: PatchEncoder
    stream: Stream

    def __init__(self, encoder: PatchEncoder, pairs: Pairs, batch: int, losses: Losses) -> None:
        super().__init__()
        self.network, self.losses = encoder.requires_grad_(True), losses
        self.stream = pairs.stream(batch, lambda: self.device)
        self.moco = MoCo(encoder, losses.queue, losses.momentum)
        self.colour = ColourHead(encoder.feature_width)
        self.settings = {"task": "contrast", **pairs.describe(), "batch": batch, **asdict(losses)}
        self.settings["keys_at_sampling"] = "online"

    def forward(self, step: int, rng: np.random.Generator) -> dict[str, Tensor]:
        drawn = self.stream.draw(step, rng)
        x, y = turned(drawn)
        x, y = self.network.views(x, y, [generator for _, generator in drawn])
        times = own(rng.integers(1000, size=VIEWS * self.stream.batch))
        sigma = per_picture(sigma_of(alpha_bars()[times]), x)
        state = to_vp(x + sigma * own_noise(x), sigma)
        queries, features = self.network.embed(state)
        keys = self.moco.momentum_encoder.keys(y).flatten(0, 1)
        return {
            "contrast": self.moco(queries.flatten(0, 1), keys),
            "colour": self.losses.colour * self.colour(features, state),
        }

    def after_step(self) -> None:
        self.moco.update(self.network)

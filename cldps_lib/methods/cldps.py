"""CL-DPS: diffusion sampling guided by a contrastive likelihood. It never estimates the blur.

"CL-DPS: A Contrastive Learning Approach to Blind Nonlinear Inverse Problem Solving via Diffusion
Posterior Sampling" (anonymous and under review, so with no DOI), Algorithms 1 and 2 and appendix E.
"""

import math
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field
from torch import Tensor

from cldps_lib.contrastive import Encoder, load_encoder, log_softmax, shipped_encoder, similarity
from cldps_lib.contrastive.encoder import DICTIONARY
from cldps_lib.diffusion import SAMPLERS, Denoiser, Noise, guided, karras_levels, step_weight
from cldps_lib.diffusion.guidance import Weight, cosine_weight
from cldps_lib.diffusion.schedules import ddpm_levels
from cldps_lib.errors import InputError, check_choice
from cldps_lib.images.files import PathLike
from cldps_lib.methods.base import Problem, Solution
from cldps_lib.nn.settings import NoiseRange, Positive, Settings, Steps


@dataclass(frozen=True)
class CLDPS(Settings):
    """The defaults suit the shipped dense encoder; `PAPER` holds the printed algorithm."""

    encoder: PathLike | Encoder | None = "shipped"  # a checkpoint file, or an encoder
    sampler: str = "ddpm"  # or "dpmpp"
    steps: Steps = 4
    noise_range: NoiseRange | None = (1.0, 0.012)  # None: all of DDPM's schedule
    strength: Positive = 2000.0  # η or λ; for a dense encoder, a factor on its trust in y
    point: Literal["state", "estimate", "through"] | None = None  # None: the encoder's own
    dictionary: Annotated[int, Field(ge=0, le=DICTIONARY)] = 0  # negatives; 0 is numerator-only

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("sampler", self.sampler, SAMPLERS)

    def levels(self) -> list[float]:
        if self.noise_range is not None:
            return karras_levels(self.steps, *self.noise_range)
        return ddpm_levels(self.steps) if self.sampler == "ddpm" else karras_levels(self.steps)

    def _weight(self, encoder: Encoder, patches: int) -> Weight:
        if step := encoder.step_size(patches):
            return lambda sigma: step
        if self.noise_range == CLDPS.noise_range:
            raise InputError('The default settings suit a dense encoder. Use preset="paper".')
        if self.sampler == "ddpm":
            return step_weight(self.strength, self.levels())
        return cosine_weight(self.strength / encoder.temperature, self.levels())

    def guide(self, problem: Problem) -> Denoiser:
        """The problem's prior, guided towards its y."""
        y = problem.y
        if self.encoder is None:
            raise InputError(
                "The paper preset's encoder is not shipped. Train one with the notebook "
                "02_train_encoder, and pass its file as encoder."
            )
        source = shipped_encoder(problem.blur) if self.encoder == "shipped" else self.encoder
        encoder = load_encoder(source, y.device)
        point, keys = self.point or encoder.point, encoder.keys(y)  # y is encoded once
        negatives, tau = encoder.dictionary[: self.dictionary], encoder.temperature

        def log_likelihood(x: Tensor, sigma: float) -> Tensor:
            queries, _ = encoder.encode(
                x, encoder.tempered(sigma, self.strength), noisy=point == "state"
            )
            if self.dictionary:
                return tau * log_softmax(queries, keys, negatives, tau)
            return similarity(queries, keys)

        return guided(problem.prior, log_likelihood, self._weight(encoder, keys.shape[1]), point)

    def __call__(self, problem: Problem) -> Solution:
        y, levels, noise = problem.y, self.levels(), Noise(problem.seeds)
        if self.noise_range is None:
            start = 0.5 + math.hypot(levels[0], 0.5) * noise.like(y)
        else:
            start = y + levels[0] * noise.like(y)
        with problem.watching(self.guide(problem), self.steps) as denoise:
            return Solution(SAMPLERS[self.sampler](denoise, start, levels, noise))


PAPER = CLDPS(encoder=None, steps=1000, noise_range=None, strength=1.0)

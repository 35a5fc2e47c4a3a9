"""CL-DPS: diffusion sampling guided by a contrastive likelihood. It never estimates the blur.

"CL-DPS: A Contrastive Learning Approach to Blind Nonlinear Inverse Problem Solving via Diffusion
Posterior Sampling" (anonymous and under review, so with no DOI), Algorithms 1 and 2 and appendix E.
"""

import math
from dataclasses import dataclass, replace
from typing import Annotated, Literal

import numpy as np
from pydantic import Field
from torch import Tensor

from cldps_lib.checkpoints import SHIPPED
from cldps_lib.contrastive import (
    DenseEncoder,
    Encoder,
    PatchEncoder,
    at_its_size,
    is_small,
    load_encoder,
    log_softmax,
    shipped_encoder,
    similarity,
)
from cldps_lib.contrastive.patches import DICTIONARY
from cldps_lib.diffusion import SAMPLERS, Denoiser, Noise, guided, karras_levels, step_weight
from cldps_lib.diffusion.guidance import cosine_weight
from cldps_lib.diffusion.published import TimestepPrior
from cldps_lib.diffusion.schedules import ddpm_levels
from cldps_lib.errors import InputError, check_choice
from cldps_lib.images.files import PathLike
from cldps_lib.methods.base import Problem, Solution
from cldps_lib.methods.sampling import Sampling
from cldps_lib.nn.settings import NoiseRange, Positive, Steps

SMALL_PAPER = SHIPPED / "paper32.safetensors"
PURE_NOISE = 10.0  # the σ at which a picture is lost
# A compact prior knows texture but no objects, so the first step leaps to where that suffices.
OBJECTS, TEXTURE = (1.0, 0.008), (0.08, 0.005)
TUNED = {"ddpm": 4200.0, "dpmpp": 80.0}  # its η times the number of steps, and its λ


@dataclass(frozen=True)
class CLDPS(Sampling):
    """The defaults suit a dense encoder; `PAPER` holds the printed algorithm."""

    encoder: PathLike | Encoder | None = "shipped"  # a file or an encoder; None is the paper's
    sampler: str = "dpmpp"  # or "ddpm"
    steps: Steps = 8
    noise_range: NoiseRange | Literal["auto"] | None = "auto"  # None: all of DDPM's schedule
    strength: Positive | None = None  # η or λ; for a dense encoder, 1 is Bayes' rule
    point: Literal["state", "estimate", "through"] | None = None  # None: the encoder's own
    dictionary: Annotated[int, Field(ge=0, le=DICTIONARY)] = 0  # negatives; 0 is numerator-only

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("sampler", self.sampler, SAMPLERS)

    def levels(self, prior: Denoiser) -> list[float]:
        """From pure noise to 0. All steps but the first lie within the `noise_range`."""
        if self.noise_range is None:
            return ddpm_levels(self.steps) if self.sampler == "ddpm" else karras_levels(self.steps)
        usual = OBJECTS if isinstance(prior, TimestepPrior) else TEXTURE
        high, low = usual if self.noise_range == "auto" else self.noise_range
        return [max(PURE_NOISE, 2 * high), *np.geomspace(high, low, self.steps - 1).tolist(), 0.0]

    def _by_critic(self, encoder: DenseEncoder, problem: Problem, reading: Tensor) -> Denoiser:
        if self.dictionary or self.point not in (None, "estimate"):
            raise InputError('`dictionary` and `point` are for a patch encoder: preset="paper".')
        shift = encoder.critic.guidance(reading, problem.y, self.strength or 1)

        def denoise(x: Tensor, sigma: float) -> Tensor:
            estimate = problem.prior(x, sigma)
            return estimate + shift(estimate, sigma)

        return denoise

    def _by_similarity(
        self, encoder: PatchEncoder, problem: Problem, keys: Tensor, levels: list[float]
    ) -> Denoiser:
        if self.noise_range == "auto":
            raise InputError('The default settings suit a dense encoder. Use preset="paper".')
        point = self.point or "state"
        negatives, tau = encoder.dictionary[: self.dictionary], encoder.temperature

        def log_likelihood(x: Tensor, sigma: float) -> Tensor:
            queries = encoder.queries(x, sigma * (point == "state"))
            if self.dictionary:
                return tau * log_softmax(queries, keys, negatives, tau)
            return similarity(queries, keys)

        tuned = TUNED.get(self.sampler, 1) / (self.steps if self.sampler == "ddpm" else 1)
        strength = self.strength or (1 if self.encoder else tuned)
        if self.sampler == "ddpm":
            weight = step_weight(strength, levels)
        else:
            weight = cosine_weight(strength / tau, levels)
        return guided(problem.prior, log_likelihood, weight, point)

    def _load(self, problem: Problem) -> Encoder:
        if self.encoder is None and not is_small(problem.prior):
            raise InputError(
                "The paper preset's encoder is not shipped for this size. Pass "
                'prior="google/ddpm-cifar10-32" for pictures of 32 px, or train one with the '
                "notebook 02_train_encoder, and pass its file as encoder."
            )
        own = self.encoder or SMALL_PAPER
        source = shipped_encoder(problem.blur, problem.prior) if own == "shipped" else own
        return load_encoder(source, problem.y.device)

    def prepare(self, problem: Problem) -> Tensor:
        encoder = self._load(problem)
        y = at_its_size(encoder, problem.y)
        return encoder.read(y) if isinstance(encoder, DenseEncoder) else encoder.keys(y)

    def draw(self, problem: Problem, prepared: Tensor) -> Solution:
        encoder, levels, noise = (
            self._load(problem),
            self.levels(problem.prior),
            Noise(problem.seeds),
        )
        problem = replace(problem, y=at_its_size(encoder, problem.y))
        if isinstance(encoder, DenseEncoder):
            guided_prior = self._by_critic(encoder, problem, prepared)
        else:
            guided_prior = self._by_similarity(encoder, problem, prepared, levels)
        start = 0.5 + math.hypot(levels[0], 0.5) * noise.like(problem.y)  # pure noise
        with problem.watching(guided_prior, self.steps) as denoise:
            return Solution(SAMPLERS[self.sampler](denoise, start, levels, noise))


PAPER = CLDPS(encoder=None, sampler="ddpm", steps=1000, noise_range=None)

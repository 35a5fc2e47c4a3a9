"""How each network is trained: its task, its data and its optimiser's settings."""

import inspect
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any, cast

from pydantic import Field

from cldps_lib import checkpoints
from cldps_lib.checkpoints import SHIPPED, N, Network
from cldps_lib.contrastive import DenseEncoder, PatchEncoder
from cldps_lib.datasets.corpus import Source
from cldps_lib.datasets.pairs import Pairs, mix_for
from cldps_lib.datasets.photos import Photos
from cldps_lib.diffusion import KernelPrior, Prior
from cldps_lib.errors import InputError, check_choice
from cldps_lib.estimation.classifier import Detector
from cldps_lib.estimation.field_estimator import FieldEstimator
from cldps_lib.estimation.kernel_estimator import KernelEstimator
from cldps_lib.estimation.restorer import Restorer
from cldps_lib.images.files import PathLike, file_sha
from cldps_lib.nn import seeded
from cldps_lib.nn.settings import Count, Rate, Share, Weight, checked
from cldps_lib.training import Task, TrainingConfig, train
from cldps_lib.training.classification import BlurClassification
from cldps_lib.training.contrast import DENSE_LOSSES, Contrast, Losses, Regression
from cldps_lib.training.denoising import Denoising, KernelDenoising
from cldps_lib.training.field_estimation import FieldEstimation
from cldps_lib.training.kernel_estimation import KernelEstimation
from cldps_lib.training.loop import Optimiser
from cldps_lib.training.restoration import Restoring

Side = Annotated[int, Field(ge=8, le=4096)]  # of a training picture, in px
Levels = Annotated[tuple[Count, ...], Field(min_length=1, max_length=6)]  # of a U-Net
Start = PathLike | None  # a checkpoint to continue from
Setup = tuple[Task, TrainingConfig]
"""What a recipe makes of (data, config, **settings): its task, and its optimiser filled in."""


def _begin(network: type[N], start: Start, *size: Levels) -> N:
    return checkpoints.load(start, network).requires_grad_(True) if start else network(*size)


def prior(
    photos: Photos,
    config: TrainingConfig,
    start: Start = None,
    batch: Count = 16,
    size: Side = 64,
    widths: Levels = (48, 80, 112),
    depths: Levels = (2, 2, 3),
) -> Setup:
    """The diffusion prior: from the checkpoint `start`, or new with these channels and blocks."""
    if len(widths) != len(depths):
        raise InputError("Give as many depths as widths: one for each level of the U-Net.")
    return Denoising(_begin(Prior, start, widths, depths), photos, batch, size), config


def tower(
    photos: Photos,
    config: TrainingConfig,
    start: Start = None,
    family: str = "auto",
    protocol: str = "wide",
    batch: Count = 10,
    size: Side = 256,
) -> Setup:
    """The dense encoder's first stage, new or from the checkpoint `start`. It then restores."""
    network = _begin(DenseEncoder, start)
    pairs = Pairs(photos, mix_for(family, protocol), size, seed=config.seed + len(network.history))
    return Regression(network, pairs, batch), replace(config, weight_decay=0.15)


def encoder(
    photos: Photos,
    config: TrainingConfig,
    start: PathLike = SHIPPED / "encoder.safetensors",
    prior: PathLike = SHIPPED / "prior.safetensors",
    family: str = "auto",
    protocol: str = "wide",
    batch: Count = 4,
    size: Side = 160,
    point: str = "estimate",
    gradient: Weight = DENSE_LOSSES.gradient,
) -> Setup:
    """The dense encoder's second stage: the embedding, learnt anew around `start`'s first stage."""
    first = checkpoints.load(start, DenseEncoder)
    network = DenseEncoder(**cast(Any, first.config | {"point": point}))
    network.measurement_encoder = first.measurement_encoder
    network.history = [run for run in first.history if run["task"] == "readout"]
    pairs = Pairs(photos, mix_for(family, protocol), size, reuse=2, seed=config.seed)
    losses = replace(DENSE_LOSSES, gradient=gradient)
    task = Contrast(network, pairs, batch, losses, checkpoints.load(prior, Prior))
    return task, replace(config, optimiser="adamw", lr=1e-3, weight_decay=0, warmup=5)


def paper(
    photos: Photos,
    config: TrainingConfig,
    family: str = "auto",
    protocol: str = "paper",
    backbone: str = "resnet18",
    dimension: Count = 128,
    temperature: Rate = 0.07,
    queue: Count = 65536,
    momentum: Share = 0.996,
    colour: Weight = 1.0,
    batch: Count = 256,
    size: Side = 256,
    patch: Side = 64,
    resize: bool = True,
    optimiser: Optimiser = "sgd",
) -> Setup:
    """The paper's encoder with its settings (G.1). `batch` counts views, four to a picture."""
    network = PatchEncoder(backbone, dimension, patch, patch // 2, temperature, resize=resize)
    whole = (size, size)  # no photo can be shrunk this much, so each is used whole
    pairs = Pairs(photos, mix_for(family, protocol), size, 4, config.seed, shrink=whole)
    task = Contrast(network, pairs, max(batch // 4, 1), Losses(1, colour, 0, queue, momentum))
    warmup = max((config.steps or 0) * 5 // 400, 5)  # 5 of its 400 epochs
    rate, decay = (0.03, 1e-4) if optimiser == "sgd" else (3e-3, 0.01)
    config = replace(config, optimiser=optimiser, lr=rate, weight_decay=decay, warmup=warmup)
    return task, replace(config, decay="cosine", clip=math.inf if optimiser == "sgd" else 1)


def kernels(photos: Photos, config: TrainingConfig, batch: Count = 16) -> Setup:
    """The baselines' kernel prior. Its data is synthetic, so the photos go unused."""
    return KernelDenoising(KernelPrior(), batch), replace(config, lr=4e-3)


def detector(
    photos: Photos, config: TrainingConfig, start: Start = None, batch: Count = 16, reuse: Count = 5
) -> Setup:
    """blurfit's family detector, new or from the checkpoint `start`."""
    return BlurClassification(_begin(Detector, start), photos, batch, reuse), config


def tracer(
    photos: Photos, config: TrainingConfig, start: Start = None, batch: Count = 8, fresh: Count = 1
) -> Setup:
    """blurfit's kernel estimator, new or from the checkpoint `start`."""
    return KernelEstimation(_begin(KernelEstimator, start), photos, batch, fresh), replace(
        config, weight_decay=0.1
    )


def field(
    photos: Photos, config: TrainingConfig, start: Start = None, batch: Count = 16, reuse: Count = 6
) -> Setup:
    """blurfit's field estimator, new or from the checkpoint `start`."""
    task = FieldEstimation(_begin(FieldEstimator, start), photos, batch, reuse)
    return task, replace(config, lr=6e-4, weight_decay=0.5)


def restorer(
    photos: Photos,
    config: TrainingConfig,
    start: Start = None,
    prior: PathLike = SHIPPED / "prior.safetensors",
    field: PathLike = SHIPPED / "field.safetensors",
    batch: Count = 8,
    size: Side = 96,
) -> Setup:
    """blurfit's restorer, from the checkpoint `start` or else from the prior that it works with."""
    denoiser = checkpoints.load(prior, Prior)
    network = _begin(Restorer, start) if start else Restorer.from_prior(denoiser)
    task = Restoring(
        network, denoiser, checkpoints.load(field, FieldEstimator), photos, batch, size
    )
    return task, replace(config, lr=4e-4, weight_decay=0.1, warmup=100)


def voice(voices: Source, config: TrainingConfig, start: Start = None, batch: Count = 6) -> Setup:
    """The prior on dry voices, new or from the checkpoint `start`. It learns from recordings."""
    from cldps_lib.audio.prior import VoicePrior
    from cldps_lib.audio.voices import Voices
    from cldps_lib.training.voice import VoiceDenoising

    return VoiceDenoising(_begin(VoicePrior, start), Voices(voices), batch), config


RECIPES: dict[str, Callable[..., Setup]] = {
    recipe.__name__: recipe
    for recipe in (prior, tower, encoder, paper, kernels, detector, tracer, field, restorer, voice)
}


def train_recipe(
    name: str,
    pictures: Source,
    output: PathLike,
    steps: int | None = None,
    minutes: float | None = None,
    *,
    seed: int = 0,
    lr: float | None = None,
    device: str | None = None,
    progress: bool = True,
    **settings: Any,
) -> Network:
    """Train the network that a recipe names on a folder of examples, or resume doing so.

    It ends after `steps` or `minutes`. `settings` are the recipe's, and `lr` replaces its rate.
    """
    check_choice("recipe", name, RECIPES)
    recipe = RECIPES[name]
    defaults = {k: p.default for k, p in list(inspect.signature(recipe).parameters.items())[2:]}
    for setting in settings:
        check_choice("setting", setting, defaults)
    settings, config = checked(recipe, settings), TrainingConfig(steps, minutes, seed=seed)
    rate = {} if lr is None else checked(TrainingConfig, {"lr": lr})
    with seeded(config.seed):
        task, config = recipe(pictures if recipe is voice else Photos(pictures), config, **settings)
    if start := (defaults | settings).get("start"):
        task.settings["start_contents"] = file_sha(start)
    return train(task, replace(config, **rate), output, device=device, progress=progress)

"""How each network is trained: its task, its data and its optimiser's settings."""

import inspect
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from cldps_lib import checkpoints
from cldps_lib.checkpoints import SHIPPED, Network
from cldps_lib.contrastive import SMALL, DenseEncoder, PatchEncoder
from cldps_lib.contrastive.patches import VIEWS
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
from cldps_lib.nn import inherit, seeded
from cldps_lib.nn.settings import Count, Natural, Rate, Share, Weight, checked
from cldps_lib.training import Task, TrainingConfig, train
from cldps_lib.training.classification import BlurClassification
from cldps_lib.training.contrast import Contrast, Losses
from cldps_lib.training.critic import CriticContrast
from cldps_lib.training.denoising import Denoising, KernelDenoising
from cldps_lib.training.field_estimation import FieldEstimation
from cldps_lib.training.kernel_estimation import KernelEstimation
from cldps_lib.training.loop import Optimiser
from cldps_lib.training.regression import Regression
from cldps_lib.training.restoration import Restoring

Side = Annotated[int, Field(ge=8, le=4096)]  # of a training picture, in px
Wider = Annotated[float, Field(ge=0.25, le=8)]  # multiplies a new network's widths
Levels = Annotated[tuple[Count, ...], Field(min_length=1, max_length=6)]  # of a U-Net
Start = PathLike | None  # a checkpoint to continue from
Setup = tuple[Task, TrainingConfig]
"""What a recipe makes of (data, config, **settings): its task, and its optimiser filled in."""


def _begin[N: Network](network: type[N], start: Start, wider: float = 1, **config: Any) -> N:
    """The checkpoint `start`, or else a new network, with its widths multiplied by `wider`."""
    earlier = checkpoints.load(start, network).requires_grad_(True) if start else None
    if earlier and (wider <= 1 or network not in (Prior, KernelEstimator)):
        return earlier
    defaults = {name: p.default for name, p in inspect.signature(network).parameters.items()}
    config = dict(earlier.config) if earlier else config
    for name, usual in (defaults | config).items():
        if "width" in name and wider != 1:
            config[name] = (8 * np.ceil(wider * np.array(usual) / 8)).astype(int).tolist()
    wide = network(**config)
    if earlier:
        inherit(wide, earlier)
        wide.history = earlier.history
    return wide


def _seed(config: TrainingConfig, network: Network) -> int:
    """For a run's examples: one that goes on from another sees new ones."""
    return config.seed * 1000 + len(network.history)


def prior(
    photos: Photos,
    config: TrainingConfig,
    start: Start = None,
    batch: Count = 16,
    size: Side = 64,
    widths: Levels = (48, 80, 112),
    depths: Levels = (2, 2, 3),
    wider: Wider = 1,
) -> Setup:
    """The diffusion prior: from the checkpoint `start`, or new with these channels and blocks."""
    if len(widths) != len(depths):
        raise InputError("Give as many depths as widths: one for each level of the U-Net.")
    network = _begin(Prior, start, wider, widths=widths, depths=depths)
    return Denoising(network, photos, batch, size, _seed(config, network)), config


def _pairs(
    photos: Photos, family: str, protocol: str, size: int, samples: Start, **options: Any
) -> Pairs:
    """Under a small protocol a crop is shrunk until it shows whole things, as CIFAR's do."""
    if protocol.startswith("small"):
        options["shrink"] = (2.5, 14)
    own = Photos(samples) if samples else None
    return Pairs(photos, mix_for(family, protocol), size, samples=own, **options)


def tower(
    photos: Photos,
    config: TrainingConfig,
    start: Start = None,
    family: str = "auto",
    protocol: str = "wide",
    batch: Count = 10,
    size: Side = 256,
    samples: PathLike | None = None,
    wider: Wider = 1,
) -> Setup:
    """The dense encoder's first stage, new or from the checkpoint `start`. `direct` runs it."""
    network = _begin(DenseEncoder, start, wider)
    if protocol.startswith("small") and network.config["cell"] > 1:
        larger, network = (
            network,
            DenseEncoder(
                **network.config | {"cell": 1, "cell_width": 5 * network.config["cell_width"] // 2}
            ),
        )
        # Its equaliser works on cells, so what it has learnt carries over to small pictures.
        network.measurement_encoder.equaliser = larger.measurement_encoder.equaliser
        network.history = [run for run in larger.history if run["task"] == "readout"]
    seed = config.seed + len(network.history)
    pairs = _pairs(photos, family, protocol, size, samples, seed=seed)
    return Regression(network, pairs, batch), replace(config, weight_decay=0.15)


def encoder(
    photos: Photos,
    config: TrainingConfig,
    start: PathLike = SHIPPED / "encoder.safetensors",
    prior: PathLike | None = None,
    family: str = "auto",
    protocol: str = "wide",
    batch: Count = 8,
    size: Side = 256,
    samples: PathLike | None = None,
    reuse: Count = 16,
    gradient: Weight = 0.3,
) -> Setup:
    """The dense encoder's second stage: its critic, which goes on from the one in `start`."""
    network = checkpoints.load(start, DenseEncoder)
    seed = config.seed + 100 + len(network.history)
    pairs = _pairs(photos, family, protocol, size, samples, seed=seed)
    task = CriticContrast(network, pairs, prior, batch, reuse, gradient)
    return task, replace(config, lr=2e-3, weight_decay=0.05)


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
    patch: Annotated[int, Field(ge=2, le=4096)] = 64,
    resize: bool = True,
    optimiser: Optimiser = "sgd",
    samples: PathLike | None = None,
) -> Setup:
    """The paper's encoder with its settings (G.1). `batch` counts views, four to a picture."""
    network = PatchEncoder(backbone, dimension, patch, patch // 2, temperature, resize=resize)
    whole = (size, size)  # no photo can be shrunk this much, so each is used whole
    reuse = 16 if size <= SMALL else 4  # beside so small a network, blurring is dear
    options = {"reuse": reuse, "seed": config.seed, "shrink": whole}
    pairs = _pairs(photos, family, protocol, size, samples, **options)
    task = Contrast(network, pairs, max(batch // VIEWS, 1), Losses(colour, queue, momentum))
    warmup = max((config.steps or 0) * 5 // 400, 5)  # 5 of its 400 epochs
    rate, decay = (0.03, 1e-4) if optimiser == "sgd" else (3e-3, 0.01)
    config = replace(config, optimiser=optimiser, lr=rate, weight_decay=decay, warmup=warmup)
    return task, replace(config, decay="cosine", clip=math.inf if optimiser == "sgd" else 1)


def kernels(
    photos: Photos, config: TrainingConfig, start: Start = None, batch: Count = 16
) -> Setup:
    """The baselines' kernel prior. Its data is synthetic, so the photos go unused."""
    network = _begin(KernelPrior, start)
    return KernelDenoising(network, batch, _seed(config, network)), replace(config, lr=4e-3)


def detector(
    photos: Photos,
    config: TrainingConfig,
    start: Start = None,
    batch: Count = 16,
    reuse: Count = 5,
    wider: Wider = 1,
) -> Setup:
    """blurfit's family detector, new or from the checkpoint `start`."""
    network = _begin(Detector, start, wider)
    return BlurClassification(network, photos, batch, reuse, _seed(config, network)), config


def tracer(
    photos: Photos,
    config: TrainingConfig,
    start: Start = None,
    batch: Count = 8,
    fresh: Count = 1,
    wider: Wider = 1,
) -> Setup:
    """blurfit's kernel estimator, new or from the checkpoint `start`."""
    network = _begin(KernelEstimator, start, wider)
    task = KernelEstimation(network, photos, batch, fresh, _seed(config, network))
    return task, replace(config, weight_decay=0.1)


def field(
    photos: Photos,
    config: TrainingConfig,
    start: Start = None,
    batch: Count = 16,
    reuse: Count = 6,
    wider: Wider = 1,
) -> Setup:
    """blurfit's field estimator, new or from the checkpoint `start`."""
    network = _begin(FieldEstimator, start, wider)
    task = FieldEstimation(network, photos, batch, reuse, _seed(config, network))
    return task, replace(config, lr=6e-4, weight_decay=0.5)


def restorer(
    photos: Photos,
    config: TrainingConfig,
    start: Start = None,
    prior: PathLike = SHIPPED / "prior.safetensors",
    field: PathLike = SHIPPED / "field.safetensors",
    batch: Count = 8,
    size: Side = 96,
    widths: Levels | None = None,
) -> Setup:
    """blurfit's restorer, from the checkpoint `start` or else from the prior that it works with."""
    denoiser = checkpoints.load(prior, Prior)
    earlier = checkpoints.load(start, Restorer) if start else denoiser
    own, wanted = earlier.config["widths"], widths or earlier.config["widths"]
    if len(wanted) != len(own) or np.less(wanted, own).any():
        raise InputError(f"The widths must be as many as those of its start, and no less: {own}.")
    network = Restorer(wanted, earlier.config["depths"])
    inherit(network, earlier)
    network.history = earlier.history if start else []
    estimator = checkpoints.load(field, FieldEstimator)
    task = Restoring(network, denoiser, estimator, photos, batch, size, _seed(config, network))
    return task, replace(config, lr=4e-4, weight_decay=0.1, warmup=100)


def voice(
    voices: Source, config: TrainingConfig, start: Start = None, batch: Count = 6, wider: Wider = 1
) -> Setup:
    """The prior on dry voices, new or from the checkpoint `start`. It learns from recordings."""
    from cldps_lib.audio.prior import VoicePrior
    from cldps_lib.audio.voices import Voices
    from cldps_lib.training.voice import VoiceDenoising

    network = _begin(VoicePrior, start, wider)
    return VoiceDenoising(network, Voices(voices), batch, _seed(config, network)), config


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
    workers: Natural | None = None,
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
    workers = checked(train_recipe, {"workers": workers})["workers"]
    rate = {} if lr is None else checked(TrainingConfig, {"lr": lr})
    with seeded(config.seed):
        task, config = recipe(pictures if recipe is voice else Photos(pictures), config, **settings)
    if start := (defaults | settings).get("start"):
        task.settings["start_contents"] = file_sha(start)
    return train(
        task, replace(config, **rate), output, device=device, workers=workers, progress=progress
    )

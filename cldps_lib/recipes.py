"""How each network is trained: its task, its data and its optimiser's settings."""

import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import torch
from pydantic import Field

from cldps_lib import checkpoints
from cldps_lib.checkpoints import N, Network
from cldps_lib.contrastive.dense import DenseEncoder
from cldps_lib.contrastive.pairs import Pairs, mix_for
from cldps_lib.contrastive.patches import PatchEncoder
from cldps_lib.contrastive.tasks import DENSE_LOSSES, Contrast, Losses, Readout
from cldps_lib.diffusion.kernel_prior import KernelPrior
from cldps_lib.diffusion.prior import Prior
from cldps_lib.errors import check_choice
from cldps_lib.images.files import PathLike, file_sha
from cldps_lib.methods.blurfit.detecting import Detecting
from cldps_lib.methods.blurfit.detector import Detector
from cldps_lib.methods.blurfit.tracer import Tracer
from cldps_lib.methods.blurfit.tracing import Tracing
from cldps_lib.methods.settings import (
    Count,
    Rate,
    Share,
    Weight,
    checked,
)
from cldps_lib.photos import Photos
from cldps_lib.training import Plan, Task, train
from cldps_lib.training.denoising import Denoising, KernelDenoising
from cldps_lib.training.loop import Optimiser

if TYPE_CHECKING:
    from cldps_lib.audio.voices import Voices

Side = Annotated[int, Field(ge=8, le=4096)]  # of a training picture, in px
Recipe = Callable[..., tuple[Task, Plan]]
"""(photos, plan, **settings) to the task, and the plan with the recipe's optimiser filled in."""


def _begin(network: type[N], start: PathLike | None) -> N:
    return checkpoints.load(start, network).requires_grad_(True) if start else network()


def _data(recipe: str, source: PathLike | Sequence[Path]) -> "Photos | Voices":
    if recipe != "voice":
        return Photos(source)
    from cldps_lib.audio.voices import Voices

    return Voices(source)


def prior(
    photos: Photos, plan: Plan, start: PathLike | None = None, batch: Count = 16, size: Side = 64
) -> tuple[Task, Plan]:
    """The diffusion prior, new or from the checkpoint `start`."""
    return Denoising(_begin(Prior, start), photos, batch, size), plan


def tower(
    photos: Photos,
    plan: Plan,
    start: PathLike | None = None,
    family: str = "auto",
    protocol: str = "wide",
    batch: Count = 10,
    size: Side = 256,
) -> tuple[Task, Plan]:
    """The dense encoder's first stage, new or from the checkpoint `start`. It then restores."""
    network = checkpoints.load(start, DenseEncoder) if start else DenseEncoder()
    pairs = Pairs(photos, mix_for(family, protocol), size, seed=plan.seed + len(network.history))
    return Readout(network, pairs, batch), replace(plan, weight_decay=0.15)


def encoder(
    photos: Photos,
    plan: Plan,
    start: PathLike = checkpoints.SHIPPED / "encoder.safetensors",
    prior: PathLike = checkpoints.SHIPPED / "prior.safetensors",
    family: str = "auto",
    protocol: str = "wide",
    batch: Count = 4,
    size: Side = 160,
    point: str = "estimate",
    gradient: Weight = DENSE_LOSSES.gradient,
) -> tuple[Task, Plan]:
    """The dense encoder's second stage: the embedding, learnt anew around the tower in `start`."""
    first = checkpoints.load(start, DenseEncoder)
    config: dict[str, Any] = first.config | {"point": point}
    network = DenseEncoder(**config)
    network.tower = first.tower
    network.history = [run for run in first.history if run["task"] == "readout"]
    pairs = Pairs(photos, mix_for(family, protocol), size, reuse=2, seed=plan.seed)
    losses = replace(DENSE_LOSSES, gradient=gradient)
    task = Contrast(network, pairs, batch, losses, checkpoints.load(prior, Prior))
    return task, replace(plan, optimiser="adamw", lr=1e-3, weight_decay=0, warmup=5)


def paper(
    photos: Photos,
    plan: Plan,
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
) -> tuple[Task, Plan]:
    """The paper's encoder with its settings (G.1). `batch` counts views, four to a picture."""
    network = PatchEncoder(backbone, dimension, patch, patch // 2, temperature, resize=resize)
    whole = (size, size)  # no photo can be shrunk this much, so each is used whole
    pairs = Pairs(photos, mix_for(family, protocol), size, 4, plan.seed, shrink=whole)
    task = Contrast(network, pairs, max(batch // 4, 1), Losses(1, colour, 0, queue, momentum))
    warmup = max((plan.steps or 0) * 5 // 400, 5)  # 5 of its 400 epochs
    rate, decay = (0.03, 1e-4) if optimiser == "sgd" else (3e-3, 0.01)
    plan = replace(plan, optimiser=optimiser, lr=rate, weight_decay=decay, warmup=warmup)
    return task, replace(plan, decay="cosine", clip=math.inf if optimiser == "sgd" else 1)


def kernels(photos: Photos, plan: Plan, batch: Count = 16) -> tuple[Task, Plan]:
    """The baselines' kernel prior. Its data is synthetic, so the photos go unused."""
    return KernelDenoising(KernelPrior(), batch), replace(plan, lr=4e-3)


def detector(
    photos: Photos, plan: Plan, start: PathLike | None = None, batch: Count = 16, reuse: Count = 5
) -> tuple[Task, Plan]:
    """blurfit's family detector, new or from the checkpoint `start`."""
    return Detecting(_begin(Detector, start), photos, batch, reuse), plan


def tracer(
    photos: Photos, plan: Plan, start: PathLike | None = None, batch: Count = 8, fresh: Count = 1
) -> tuple[Task, Plan]:
    """blurfit's kernel estimator, new or from the checkpoint `start`."""
    return Tracing(_begin(Tracer, start), photos, batch, fresh), replace(plan, weight_decay=0.1)


def voice(
    voices: Any, plan: Plan, start: PathLike | None = None, batch: Count = 6
) -> tuple[Task, Plan]:
    """The prior on dry voices, new or from the checkpoint `start`. It learns from recordings."""
    from cldps_lib.audio.prior import VoiceDenoising, VoicePrior

    return VoiceDenoising(_begin(VoicePrior, start), voices, batch), plan


RECIPES: dict[str, Recipe] = {
    recipe.__name__: recipe
    for recipe in (prior, tower, encoder, paper, kernels, detector, tracer, voice)
}


def train_recipe(
    name: str,
    pictures: PathLike | Sequence[Path],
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
    """Train the network that a recipe names on a folder of examples, or resume doing so."""
    check_choice("recipe", name, RECIPES)
    recipe = RECIPES[name]
    defaults = {k: p.default for k, p in list(inspect.signature(recipe).parameters.items())[2:]}
    for setting in settings:
        check_choice("setting", setting, defaults)
    settings, plan = checked(recipe, settings), Plan(steps, minutes, seed=seed)
    rate = {} if lr is None else checked(Plan, {"lr": lr})
    torch.manual_seed(plan.seed)
    task, plan = recipe(_data(name, pictures), plan, **settings)
    if start := (defaults | settings).get("start"):
        task.settings["start_contents"] = file_sha(start)
    return train(task, replace(plan, **rate), output, device=device, progress=progress)

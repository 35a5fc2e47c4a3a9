"""The paper's encoder: one network applied to overlapping patches (CL-DPS, 4.2.1 and G.1)."""

import copy
import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cldps_lib.checkpoints import Network
from cldps_lib.diffusion import to_vp
from cldps_lib.errors import InputError, check_choice
from cldps_lib.nn import mixed_precision, resize

BACKBONES = ("resnet18", "resnet50", "small", "mlp", "deep mlp")
DICTIONARY = 1024
VIEWS = 4  # of each pair, so that a batch has negatives from the same picture too


def cut_patches(x: Tensor, size: int, stride: int) -> Tensor:
    """(B, patches, C, size, size), row by row. They cover every pixel."""
    if not 1 <= stride <= size:
        raise InputError(f"A stride of {stride} would skip pixels. Keep it from 1 to {size}.")
    for axis in (2, 3):
        length = min(size, x.shape[axis])
        patches = x.unfold(axis, length, stride)
        if (x.shape[axis] - length) % stride:  # one more, flush with the edge
            last = x.narrow(axis, -length, length).unfold(axis, length, stride)
            patches = torch.cat([patches, last], axis)
        x = patches
    return x.flatten(2, 3).transpose(1, 2)


class _Residual(nn.Sequential):
    def forward(self, h: Tensor) -> Tensor:
        return h + super().forward(h)


def _mlp(inputs: int, depth: int, width: int = 256) -> nn.Module:
    """A ResNet for patches too small for convolutions. Its feature map is 1×1."""
    blocks = [
        _Residual(nn.LayerNorm(width), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width))
        for _ in range(depth)
    ]
    return nn.Sequential(
        nn.Flatten(), nn.Linear(inputs, width), *blocks, nn.Unflatten(1, (width, 1, 1))
    )


def _backbone(name: str, channels: int, patch: int) -> tuple[nn.Module, int]:
    """A network from patches to feature maps, and their width."""
    check_choice("backbone", name, BACKBONES)
    if name.endswith("mlp"):  # as deep, in proportion, as ResNet-18 and ResNet-50
        return _mlp(channels * patch**2, 2 if name == "mlp" else 5), 256
    if name == "small":
        layers: list[nn.Module] = []
        for before, after in pairwise((channels, 16, 32, 64, 128)):
            layers += [nn.Conv2d(before, after, 3, stride=2, padding=1), nn.SiLU()]
        return nn.Sequential(*layers), 128
    from torchvision.models import get_model  # slow to import, and only this preset needs it

    # MoCo's batch norm must be shuffled over several GPUs, or it leaks the positive. Group norm
    # cannot leak, and a patch's feature does not depend on its batch mates.
    resnet = get_model(name, norm_layer=lambda width: nn.GroupNorm(32, width))
    return nn.Sequential(*list(resnet.children())[:-2]), resnet.fc.in_features


class PatchEncoder(Network):
    """A backbone, global pooling and a linear projection to `dimension`. It is not told σ.

    With `resize`, training views are the paper's random crops, scaled to `patch` px. Without it
    they are cut at their own scale, as they are when sampling. `dictionary` holds keys from
    training, the negatives of denominator-aware guidance.
    """

    kind = "patch encoder"
    dictionary: Tensor

    def __init__(
        self,
        backbone: str = "resnet18",
        dimension: int = 128,
        patch: int = 64,
        stride: int = 32,
        temperature: float = 0.07,
        resize: bool = True,
        channels: int = 3,
    ) -> None:
        config = {"backbone": backbone, "dimension": dimension, "patch": patch, "stride": stride}
        config |= {"temperature": temperature, "resize": resize}
        super().__init__(**config, channels=channels)
        self.temperature = temperature
        self.register_buffer("dictionary", F.normalize(torch.randn(DICTIONARY, dimension), dim=1))
        self.patch, self.stride, self.resize = patch, stride, resize
        self.trained_patch = patch  # an MLP takes no other size, on any grid
        self.backbone, self.feature_width = _backbone(backbone, channels, patch)
        self.projection = nn.Linear(self.feature_width, dimension)

    def on_grid(self, patch: int, stride: int) -> Self:
        """The same weights, applied to other patches."""
        other = copy.copy(self)
        other.patch, other.stride = patch, stride
        other.config = self.config | {"patch": patch, "stride": stride}
        return other

    def embed(self, x_vp: Tensor) -> tuple[Tensor, Tensor]:
        """Unit vectors and feature maps for the patches of a picture on the papers' scale."""
        patches = cut_patches(x_vp, self.patch, self.stride).flatten(0, 1)
        if self.config["backbone"].endswith("mlp"):
            patches = resize(patches, [self.trained_patch] * 2)
        with mixed_precision(x_vp.device):
            features = self.backbone(patches.contiguous(memory_format=torch.channels_last))
        pooled = features.to(x_vp).mean((2, 3))
        vectors = F.normalize(self.projection(pooled).to(x_vp), dim=1)
        return vectors.unflatten(0, (len(x_vp), -1)), features

    def queries(self, x: Tensor, sigma: float) -> Tensor:
        """Unit vectors (B, patches, d) of a state at noise level σ, which may be 0."""
        return self.embed(to_vp(x, sigma))[0]

    def keys(self, y: Tensor) -> Tensor:
        return self.queries(y, 0)

    def _box(self, side: int, rng: np.random.Generator) -> tuple[slice, slice]:
        sizes = (self.patch, self.patch)
        if self.resize:
            edge, aspect = side * math.sqrt(rng.uniform(0.045, 0.5)), 2 ** rng.uniform(-0.5, 0.5)
            sizes = (round(edge * aspect), round(edge / aspect))
        top, left = (int(rng.integers(max(side - size, 0) + 1)) for size in sizes)
        return slice(top, top + sizes[0]), slice(left, left + sizes[1])

    def views(
        self, x: Tensor, y: Tensor, rngs: Sequence[np.random.Generator]
    ) -> tuple[Tensor, Tensor]:
        """The same random places of x and y, with a generator for each pair."""
        crops = [
            pair[..., *self._box(x.shape[-1], rng)]
            for pair, rng in zip(torch.stack([x, y], 1), rngs, strict=True)
            for _ in range(VIEWS)
        ]
        scaled = [F.interpolate(c, self.patch, mode="bilinear", antialias=True) for c in crops]
        both = torch.stack(scaled, 1)
        return both[0], both[1]

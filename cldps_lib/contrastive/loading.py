"""Turning what a user names as `encoder` into one."""

from functools import lru_cache
from pathlib import Path

import torch

from cldps_lib import checkpoints
from cldps_lib.contrastive.dense import DenseEncoder
from cldps_lib.contrastive.encoder import Encoder
from cldps_lib.contrastive.patches import PatchEncoder
from cldps_lib.images.files import PathLike, stamp


def shipped_encoder(blur: str = "auto") -> Path:
    """The family's specialist if one ships, and otherwise the universal encoder."""
    specialist = checkpoints.SHIPPED / f"encoder-{blur}.safetensors"
    return specialist if specialist.exists() else checkpoints.SHIPPED / "encoder.safetensors"


@lru_cache(maxsize=4)
def _load(path: Path, version: object, device: torch.device) -> Encoder:
    kinds: tuple[type[Encoder], ...] = (DenseEncoder, PatchEncoder)
    return checkpoints.load(path, *kinds).to(device)


def load_encoder(encoder: PathLike | Encoder, device: torch.device | str = "cpu") -> Encoder:
    if isinstance(encoder, Encoder):
        return encoder.to(device).eval()
    return _load(Path(encoder), stamp(encoder), torch.device(device))

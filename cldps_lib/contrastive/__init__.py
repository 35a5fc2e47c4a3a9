"""Encoders whose critic stands in for the likelihood, and their losses."""

from pathlib import Path

from torch import Tensor

from cldps_lib.checkpoints import SHIPPED, Device, cached
from cldps_lib.contrastive.dense import DenseEncoder
from cldps_lib.contrastive.moco import ColourHead, MoCo
from cldps_lib.contrastive.patches import PatchEncoder
from cldps_lib.contrastive.similarity import log_softmax, logits, similarity
from cldps_lib.images.files import PathLike
from cldps_lib.nn import resize

Encoder = DenseEncoder | PatchEncoder
SMALL = 32  # px: the scale model's size


def is_small(prior: object) -> bool:
    """Whether a prior is for pictures of the scale model's size."""
    return getattr(prior, "size", SMALL + 1) <= SMALL


def shipped_encoder(blur: str = "auto", prior: object = None) -> Path:
    """The dense encoder for the prior's size: the family's specialist if one ships."""
    name = f"encoder{SMALL}" if is_small(prior) else "encoder"
    specialist = SHIPPED / f"{name}-{blur}.safetensors"
    return specialist if specialist.exists() else SHIPPED / f"{name}.safetensors"


def at_its_size(encoder: Encoder, y: Tensor) -> Tensor:
    """y, enlarged if the encoder has learnt from measurements that are smaller than the picture."""
    factor = encoder.history and encoder.history[-1].get("enlargement")
    return resize(y, [factor * side for side in y.shape[2:]]) if factor else y


def load_encoder(encoder: PathLike | Encoder, device: Device = "cpu") -> Encoder:
    """An encoder as it is, or from its checkpoint."""
    if isinstance(encoder, Encoder):
        return encoder.to(device).eval()
    return cached(encoder, DenseEncoder, PatchEncoder, device=device)

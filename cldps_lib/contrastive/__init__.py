"""Encoders whose similarity stands in for the likelihood, and their losses."""

from pathlib import Path

from cldps_lib.checkpoints import SHIPPED, Device, cached
from cldps_lib.contrastive.dense import DenseEncoder
from cldps_lib.contrastive.encoder import Encoder, log_softmax, logits, similarity
from cldps_lib.contrastive.moco import ColourHead, MoCo
from cldps_lib.contrastive.patches import PatchEncoder
from cldps_lib.images.files import PathLike


def shipped_encoder(blur: str = "auto") -> Path:
    """The family's specialist if one ships, and otherwise the universal encoder."""
    specialist = SHIPPED / f"encoder-{blur}.safetensors"
    return specialist if specialist.exists() else SHIPPED / "encoder.safetensors"


def load_encoder(encoder: PathLike | Encoder, device: Device = "cpu") -> Encoder:
    """An encoder as it is, or from its checkpoint."""
    if isinstance(encoder, Encoder):
        return encoder.to(device).eval()
    return cached(encoder, DenseEncoder, PatchEncoder, device=device)

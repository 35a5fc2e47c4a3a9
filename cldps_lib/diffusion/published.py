"""Published priors, wrapped as denoisers: diffusers models and guided-diffusion checkpoints."""

import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cldps_lib.diffusion.schedules import alpha_bars, sigma_of, to_vp, vp_gain
from cldps_lib.errors import InputError, check_choice
from cldps_lib.images.files import PathLike
from cldps_lib.nn import full_precision, mixed_precision, pad_reflect, per_picture, tiled

USUAL_SIZE = 256  # px, of the tiles for a network that states no size
ROUGH = 10.0  # above this σ, bfloat16's rounding of the predicted noise would show in the estimate


class TimestepPrior(nn.Module):
    """A DDPM network for squares of `size` px. Other sizes are tiled, or mirrored outwards.

    `predict(x_t, t)` calls `network`, whose first three channels are what `prediction` names.
    """

    def __init__(
        self,
        network: nn.Module,
        predict: Callable[[Tensor, Tensor], Tensor],
        schedule: Tensor,
        size: int,
        prediction: str = "epsilon",
    ) -> None:
        super().__init__()
        check_choice("prediction type", prediction, ("epsilon", "v_prediction", "sample"))
        network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.network, self.predict = network.eval().requires_grad_(False), predict
        self.size, self.prediction = size, prediction
        self.log_sigmas = sigma_of(schedule.double()).log().numpy()

    def forward(self, x: Tensor, sigma: float | Tensor) -> Tensor:
        """D(x, σ) for x (B, 3, H, W), and one σ or one for each."""
        levels = np.broadcast_to(torch.as_tensor(sigma).detach().cpu().flatten().numpy(), len(x))
        rough = levels <= ROUGH
        if rough.any() and not rough.all():
            return torch.cat([self(x[i : i + 1], float(levels[i])) for i in range(len(x))])
        times = np.interp(np.log(levels), self.log_sigmas, np.arange(len(self.log_sigmas)))
        alike = not isinstance(sigma, Tensor)  # a number needs no upload
        t = per_picture(float(times[0]) if alike else torch.from_numpy(times), x).flatten()
        level = per_picture(sigma, x)
        signal, noise = vp_gain(level), 2 * level * vp_gain(level)

        def denoise(tile: Tensor) -> Tensor:
            x_t = to_vp(tile, level).contiguous(memory_format=torch.channels_last)
            out = self.predict(x_t, t)[:, :3].to(tile.dtype)
            if self.prediction == "epsilon":
                out = (x_t - noise * out) / signal
            elif self.prediction == "v_prediction":
                out = signal * x_t - noise * out
            return (out.clamp(-1, 1) + 1) / 2

        (height, width), size = x.shape[-2:], self.size
        padded = pad_reflect(x, (0, max(size - height, 0)), (0, max(size - width, 0)))
        with mixed_precision(x.device, cpu=True) if rough.all() else full_precision(x.device):
            return tiled(denoise, padded, size, size // 4, exact=True)[..., :height, :width]


def _check_is_ddpm(name: str, index: Any, unet: Any, scheduler: Any) -> None:
    """Other kinds of model load as well, and would give nonsense without a word."""
    if "vqvae" in index or "vae" in index or unet["in_channels"] != 3:
        raise InputError(f"{name} is not a pixel-space RGB model. Choose a DDPM.")
    if unet.get("num_class_embeds") or unet.get("class_embed_type"):
        raise InputError(f"{name} needs a class label. Choose an unconditional DDPM.")
    kinds = (
        ("flow matching", scheduler.get("use_flow_sigmas") or "Flow" in scheduler["_class_name"]),
        ("consistency", scheduler["_class_name"].startswith(("CM", "LCM", "TCD", "SCM"))),
        (
            "score-SDE",
            "Sde" in scheduler["_class_name"] or unet.get("time_embedding_type") == "fourier",
        ),
        ("EDM or another process", "beta_schedule" not in scheduler),
    )
    for kind, found in kinds:
        if found:
            raise InputError(
                f"{name} was trained for {kind} ({scheduler['_class_name']}), which cldps cannot "
                "run. Choose a DDPM, or pass a function denoise(x, sigma) that wraps it."
            )


def load_diffusers(name: str) -> TimestepPrior:
    """An unconditional pixel-space DDPM, by hub name or folder. No code from there is run."""
    from diffusers import DDPMPipeline, DDPMScheduler, UNet2DModel

    try:
        index = DDPMPipeline.load_config(name)
        try:  # newer repositories keep each part in a folder of its own
            folders, config = ("unet", "scheduler"), UNet2DModel.load_config(name, subfolder="unet")
        except OSError:
            folders, config = ("", ""), UNet2DModel.load_config(name)
        settings = DDPMScheduler.load_config(name, subfolder=folders[1])
        _check_is_ddpm(name, index, config, settings)
        options = {"subfolder": folders[0], "low_cpu_mem_usage": False}
        halved = any(Path(name, folders[0]).glob("*.fp16.*"))
        halved &= not any(Path(name, folders[0]).glob("*_model.[bs]*"))
        unet = UNet2DModel.from_pretrained(name, variant="fp16" if halved else None, **options)
    except OSError as error:
        raise InputError(
            f"The prior {name} is not a file, nor a diffusers model that can be loaded: {error}"
        ) from error
    scheduler = DDPMScheduler.from_config(settings)
    return TimestepPrior(
        unet.float(),
        lambda x_t, t: unet(x_t, t).sample,
        scheduler.alphas_cumprod.clamp(min=1e-8),  # a schedule may end in no signal at all
        int(np.min(unet.config.sample_size or USUAL_SIZE)),
        scheduler.config.prediction_type,
    )


def load_guided_diffusion(path: PathLike) -> TimestepPrior:
    """A 256 px checkpoint as the papers use: `ffhq_10m.pt`, `imagenet256.pt` and their like."""
    from deepinv.models import DiffUNet

    with Path(path).open("rb") as file:
        if file.read(1) == pickle.PROTO:
            raise InputError(
                f"{path} is a plain pickle, as before PyTorch 1.6, which cannot be read safely. If "
                "you trust it, convert it: torch.save(torch.load(OLD, weights_only=False), NEW)."
            )
    try:
        weights = torch.load(path, map_location="cpu", weights_only=True)
        large = len(weights["input_blocks.0.0.weight"]) == 256
        unet = DiffUNet(large_model=large, pretrained=None)
        unet.load_state_dict(dict(unet.named_buffers()) | weights)  # the papers' files have none
    except (pickle.UnpicklingError, EOFError, KeyError, RuntimeError, TypeError) as error:
        raise InputError(
            f"{path} is damaged, or is not the weights of a 256 px guided-diffusion U-Net."
        ) from error
    return TimestepPrior(unet, lambda x_t, t: unet(x_t, t, type_t="timestep"), alpha_bars(), 256)

"""Published priors, wrapped as denoisers: diffusers models and guided-diffusion checkpoints."""

import pickle
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from cldps_lib.diffusion.schedules import alpha_bars, sigma_of, to_vp, vp_gain
from cldps_lib.errors import InputError, check_choice
from cldps_lib.images.files import PathLike
from cldps_lib.nn import mixed_precision, pad_reflect, tiled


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
        self.network, self.predict = network.eval().requires_grad_(False), predict
        self.size, self.prediction = size, prediction
        self.log_sigmas = sigma_of(schedule.double()).log().numpy()

    def forward(self, x: Tensor, sigma: float) -> Tensor:
        t = np.interp(np.log(sigma), self.log_sigmas, np.arange(len(self.log_sigmas)))
        signal = vp_gain(sigma)
        noise = 2 * sigma * signal

        def denoise(tile: Tensor) -> Tensor:
            x_t = to_vp(tile, sigma)
            out = self.predict(x_t, tile.new_full((len(tile),), float(t)))[:, :3].to(tile.dtype)
            if self.prediction == "epsilon":
                out = (x_t - noise * out) / signal
            elif self.prediction == "v_prediction":
                out = signal * x_t - noise * out
            return (out.clamp(-1, 1) + 1) / 2

        (height, width), size = x.shape[-2:], self.size
        padded = pad_reflect(x, (0, max(size - height, 0)), (0, max(size - width, 0)))
        with mixed_precision(x.device):
            return tiled(denoise, padded, size, size // 4, exact=True)[..., :height, :width]


def load_diffusers(name: str) -> TimestepPrior:
    """An unconditional pixel-space DDPM, by hub name or folder. No code from there is run."""
    from diffusers import DDPMPipeline, DDPMScheduler, UNet2DModel

    try:
        index = DDPMPipeline.load_config(name)
        try:  # newer repositories keep each part in a folder of its own
            folders, config = ("unet", "scheduler"), UNet2DModel.load_config(name, subfolder="unet")
        except OSError:
            folders, config = ("", ""), UNet2DModel.load_config(name)
        if "vqvae" in index or "vae" in index or config["in_channels"] != 3:
            raise InputError(f"{name} is not a pixel-space RGB model. Choose a DDPM.")
        unet = UNet2DModel.from_pretrained(name, subfolder=folders[0], low_cpu_mem_usage=False)
        scheduler = DDPMScheduler.from_pretrained(name, subfolder=folders[1])
    except OSError as error:
        raise InputError(
            f"The prior {name} is not a file, nor a diffusers model that can be loaded: {error}"
        ) from error
    return TimestepPrior(
        unet,
        lambda x_t, t: unet(x_t, t).sample,
        scheduler.alphas_cumprod,
        unet.config.sample_size,
        scheduler.config.prediction_type,
    )


def load_guided_diffusion(path: PathLike) -> TimestepPrior:
    """A 256 px checkpoint as the papers use: `ffhq_10m.pt`, `imagenet256.pt` and their like."""
    from deepinv.models import DiffUNet

    try:
        weights = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
        large = len(weights["input_blocks.0.0.weight"]) == 256
        unet = DiffUNet(large_model=large, pretrained=str(path))
    except (pickle.UnpicklingError, EOFError, KeyError, RuntimeError, TypeError) as error:
        raise InputError(
            f"{path} is damaged, or is not the weights of a 256 px guided-diffusion U-Net."
        ) from error
    return TimestepPrior(unet, lambda x_t, t: unet(x_t, t, type_t="timestep"), alpha_bars(), 256)

import sys

import pytest
import torch
from hypothesis import settings

from cldps_lib import checkpoints, cli
from cldps_lib.contrastive import PatchEncoder
from cldps_lib.datasets.samples import sample_pictures
from cldps_lib.evaluation import simulate
from cldps_lib.images.pictures import Picture, save_picture, to_pixels

settings.register_profile("quick", max_examples=15, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """A folder of four small sharp pictures."""
    folder = tmp_path_factory.mktemp("photos")
    for name, x in sample_pictures(4, 96).items():
        save_picture(Picture(to_pixels(x)), folder / f"{name}.png")
    return folder


@pytest.fixture(scope="session")
def small_cases():
    return simulate(sample_pictures(2, 48), ["gaussian", "rotation"])


@pytest.fixture(scope="session")
def stand_ins(tmp_path_factory):
    """A tiny DDPM for 256 px, and an encoder of the paper's size. Neither has learnt anything."""
    from diffusers import DDPMPipeline, DDPMScheduler, UNet2DModel

    folder = tmp_path_factory.mktemp("stand-ins")
    blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"]}
    sizes = {"block_out_channels": [8], "layers_per_block": 1, "norm_num_groups": 2}
    unet = UNet2DModel(256, add_attention=False, **blocks, **sizes)
    DDPMPipeline(unet, DDPMScheduler()).save_pretrained(folder / "prior")
    checkpoints.save(PatchEncoder(), folder / "encoder.safetensors")
    return {"prior": str(folder / "prior"), "encoder": str(folder / "encoder.safetensors")}


@pytest.fixture
def command(monkeypatch):
    """Run `cldps` in this process. Returns 0, or the message or code that it exits with."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["cldps", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code

    return run

"""A prior's own samples, as a folder of pictures to train and measure on."""

from pathlib import Path

from cldps_lib.diffusion import PriorLike, load_prior
from cldps_lib.diffusion.unconditional import prior_samples
from cldps_lib.images.files import PathLike
from cldps_lib.images.pictures import Picture, save_picture, to_pixels
from cldps_lib.nn import pick_device

CIFAR = "google/ddpm-cifar10-32"  # the scale model's prior


def drawn_pictures(prior: PriorLike, folder: PathLike, count: int, size: int = 32) -> list[Path]:
    """The files of the samples with seeds 0 to `count` − 1. Those that are missing are drawn."""
    paths, device = [Path(folder, f"{seed:05}.png") for seed in range(count)], pick_device()
    if missing := [seed for seed, path in enumerate(paths) if not path.exists()]:
        samples = prior_samples(load_prior(prior, device), missing, size, device=device)
        for seed, x in zip(missing, samples.split(1), strict=True):
            save_picture(Picture(to_pixels(x)), paths[seed])
    return paths

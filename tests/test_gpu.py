import pytest
import torch

from cldps_lib import checkpoints
from cldps_lib.datasets.samples import sample_pictures
from cldps_lib.evaluation import simulate, sweep
from cldps_lib.methods import METHODS
from cldps_lib.recipes import RECIPES, train_recipe

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.mark.parametrize("method", METHODS)
def test_the_gpu_restores_as_the_cpu_does(method, tmp_path):
    cases = simulate(sample_pictures(2, 128), ["gaussian"])
    cpu, gpu = (
        sweep({method: method}, cases, tmp_path, device=d, batch=2) for d in ("cpu", "cuda")
    )
    assert gpu["aligned_psnr"].mean() == pytest.approx(cpu["aligned_psnr"].mean(), abs=0.5)


@pytest.mark.parametrize("recipe", sorted(RECIPES.keys() - {"voice"}))
def test_every_recipe_trains_in_mixed_precision(recipe, photos, tmp_path):
    train_recipe(recipe, photos, tmp_path / "a.safetensors", steps=3, device="cuda", batch=4)
    tensors, _ = checkpoints.read(tmp_path / "a.safetensors")
    assert all(tensor.isfinite().all() for tensor in tensors.values())

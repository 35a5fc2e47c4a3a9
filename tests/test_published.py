import pytest
import torch

from cldps_lib import InputError
from cldps_lib.diffusion import alpha_bars, load_prior, sigma_of, to_vp
from cldps_lib.diffusion.published import TimestepPrior


@pytest.mark.parametrize("prediction", ["epsilon", "v_prediction", "sample"])
def test_a_perfect_network_of_each_kind_returns_the_picture(prediction):
    x, noise, alpha_bar = torch.rand(1, 3, 8, 8), torch.randn(1, 3, 8, 8), alpha_bars()[300].float()

    def perfect(x_t, t):
        assert t.item() == pytest.approx(300, abs=0.01)
        velocity = alpha_bar.sqrt() * noise - (1 - alpha_bar).sqrt() * (2 * x - 1)
        return {"epsilon": noise, "v_prediction": velocity, "sample": 2 * x - 1}[prediction]

    prior, sigma = (
        TimestepPrior(torch.nn.Identity(), perfect, alpha_bars(), 8, prediction),
        sigma_of(alpha_bar).item(),
    )
    torch.testing.assert_close(prior(x + sigma * noise, sigma), x)


@pytest.mark.slow
def test_a_diffusers_folder_loads_and_tiles(tmp_path):
    from diffusers import DDPMPipeline, DDPMScheduler, UNet2DModel

    blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"]}
    unet = UNet2DModel(16, block_out_channels=[32], layers_per_block=1, **blocks)
    DDPMPipeline(unet, DDPMScheduler()).save_pretrained(tmp_path)
    prior, x, sigma = (
        load_prior(tmp_path),
        torch.rand(1, 3, 16, 16),
        sigma_of(alpha_bars()[20]).item(),
    )
    expected = x - sigma * unet(to_vp(x, sigma), 20).sample
    torch.testing.assert_close(prior(x, sigma), expected.clamp(0, 1), atol=1e-4, rtol=0)
    assert prior(torch.rand(1, 3, 9, 40), sigma).shape == (1, 3, 9, 40)


@pytest.mark.slow
def test_a_guided_diffusion_checkpoint_loads(tmp_path):
    from deepinv.models import DiffUNet

    # The papers' files hold the parameters alone. This one always predicts the same noise.
    weights = {name: p.detach().half() for name, p in DiffUNet(pretrained=None).named_parameters()}
    weights["out.2.bias"] = torch.tensor([0.5, -0.5, 0.25, 9, 9, 9])
    torch.save(weights, tmp_path / "ffhq_10m.pt")
    prior, x = load_prior(tmp_path / "ffhq_10m.pt"), torch.full((1, 3, 32, 32), 0.5)
    assert prior.size == 256
    prior.size = 32  # a full-size call costs 400 GFLOP
    torch.testing.assert_close(prior(x, 0.1)[0, :, 5, 5], torch.tensor([0.45, 0.55, 0.475]))


@pytest.mark.slow
def test_a_pickle_cannot_run_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    torch.save({"input_blocks.0.0.weight": Trap()}, tmp_path / "trap.pt")
    with pytest.raises(InputError, match="damaged"):
        load_prior(tmp_path / "trap.pt")
    assert not (tmp_path / "ran").exists()

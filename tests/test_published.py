import pytest
import torch

from cldps_lib import InputError
from cldps_lib.diffusion import alpha_bars, load_prior, published, sigma_of, to_vp
from cldps_lib.diffusion.published import TimestepPrior
from cldps_lib.images.identity import digest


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


def test_bfloat16_is_kept_from_high_noise_levels(monkeypatch):
    monkeypatch.setattr(published, "mixed_precision", lambda device, cpu: torch.autocast("cpu"))
    layer, types = torch.nn.Conv2d(3, 3, 1), []

    def predict(x_t, t):
        types.append((out := layer(x_t)).dtype)
        return out

    TimestepPrior(layer, predict, alpha_bars(), 8)(torch.rand(2, 3, 8, 8), torch.tensor([70.0, 1]))
    assert types == [torch.float32, torch.bfloat16]


def tiny_pipeline(folder, scheduler="DDPMScheduler", size=16, half=False):
    import diffusers

    blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"]}
    unet = diffusers.UNet2DModel(size, block_out_channels=[32], layers_per_block=1, **blocks)
    pipeline = diffusers.DDPMPipeline(
        unet.half() if half else unet, getattr(diffusers, scheduler)()
    )
    pipeline.save_pretrained(folder, variant="fp16" if half else None)
    return unet


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scheduler", "kind"),
    [
        ("EDMEulerScheduler", "EDM"),
        ("ScoreSdeVeScheduler", "score-SDE"),
        ("CMStochasticIterativeScheduler", "consistency"),
        ("FlowMatchEulerDiscreteScheduler", "flow matching"),
    ],
)
def test_other_kinds_of_model_are_refused_by_name(scheduler, kind, tmp_path):
    tiny_pipeline(tmp_path, scheduler)
    with pytest.raises(InputError, match=f"trained for {kind}"):
        load_prior(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "size"),
    [
        ({"size": (16, 24)}, 16),
        ({"size": None}, 256),
        ({"half": True}, 16),
        ({"scheduler": "DDIMScheduler"}, 16),
    ],
)
def test_a_ddpm_loads_however_it_was_saved(options, size, tmp_path):
    tiny_pipeline(tmp_path, **options)
    prior = load_prior(tmp_path)
    assert prior.size == size
    prior.size = 16
    assert prior(torch.rand(1, 3, 16, 16), 20.0).isfinite().all()


@pytest.mark.slow
def test_a_published_priors_hash_ignores_the_order_of_its_defaults(tmp_path):
    tiny_pipeline(tmp_path)
    prior, hashes = load_prior(tmp_path), set()
    for order in (["a", "b"], ["b", "a"]):
        prior.network.register_to_config(_use_default_values=order)
        hashes.add(digest(prior))
    assert len(hashes) == 1


@pytest.mark.slow
def test_a_diffusers_folder_loads_and_tiles(tmp_path):
    unet = tiny_pipeline(tmp_path)
    prior, x, sigma = (
        load_prior(tmp_path),
        torch.rand(1, 3, 16, 16),
        sigma_of(alpha_bars()[20]).item(),
    )
    expected = x - sigma * unet(to_vp(x, sigma), 20).sample
    torch.testing.assert_close(prior(x, sigma), expected.clamp(0, 1), atol=2e-3, rtol=0)
    assert prior(torch.rand(1, 3, 9, 40), sigma).shape == (1, 3, 9, 40)


def test_a_checkpoint_in_the_old_format_is_refused_with_its_remedy(tmp_path):
    torch.save({"a": torch.ones(1)}, tmp_path / "old.pt", _use_new_zipfile_serialization=False)
    with pytest.raises(InputError, match=r"before PyTorch 1\.6.*torch\.save"):
        load_prior(tmp_path / "old.pt")


@pytest.mark.slow
@pytest.mark.parametrize("whole", [False, True])
def test_a_guided_diffusion_checkpoint_loads(whole, tmp_path):
    from deepinv.models import DiffUNet

    # The papers' files hold the parameters alone. This one always predicts the same noise.
    unet = DiffUNet(pretrained=None)
    weights = unet.state_dict() if whole else dict(unet.named_parameters())
    weights = {name: tensor.detach().half() for name, tensor in weights.items()}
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

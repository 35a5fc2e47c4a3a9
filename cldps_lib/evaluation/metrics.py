"""Metrics for pictures (1, C, H, W) in [0, 1]. Results are clamped, never stretched.

LPIPS, FID and KID download their networks from huggingface.co on first use.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from skimage.registration import phase_cross_correlation
from torch import Tensor, nn

from cldps_lib.errors import check_choice
from cldps_lib.nn import ramp_window
from cldps_lib.nn.filters import LUMA

MARGIN = 50  # px
REACH = 5  # px: a blind kernel fixes the picture only up to a shift


def _array(x: Tensor) -> np.ndarray:
    return x[0].detach().clamp(0, 1).cpu().numpy()


def psnr(x: Tensor, truth: Tensor) -> float:
    """In dB, for a range of 1.

    >>> round(psnr(torch.full((1, 3, 8, 8), 0.1), torch.zeros(1, 3, 8, 8)))
    20
    """
    return float(peak_signal_noise_ratio(_array(truth), _array(x), data_range=1))


def aligned_psnr(x: Tensor, truth: Tensor) -> float:
    """The best PSNR over whole-pixel shifts of up to `REACH`, without a border that wide."""
    inner = truth[..., REACH:-REACH, REACH:-REACH]
    height, width = inner.shape[-2:]
    x = x.clamp(0, 1)
    shifts = product(range(2 * REACH + 1), repeat=2)
    shifted = (x[..., i : i + height, j : j + width] for i, j in shifts)
    return psnr(min(shifted, key=lambda view: F.mse_loss(view, inner).item()), inner)


def _brightness(x: np.ndarray) -> np.ndarray:
    return np.tensordot(LUMA, x.astype(float), 1)


def _register(x: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Planes (C, H, W) after the shift and the gain that suit their brightness, less a margin."""
    grey = _brightness if len(x) == 3 else lambda z: z[0]
    margin = max(min(MARGIN, min(x.shape[1:]) // 4), 1)
    taper = ramp_window(x.shape[1:], margin, torch.empty(0)).numpy()
    both = ((z - z.mean()) * taper for z in map(grey, (truth, x)))
    move = phase_cross_correlation(*both, upsample_factor=10, normalization=None)[0]
    inner = (slice(None), *(slice(margin, -margin),) * 2)
    x = np.stack([ndimage.shift(plane, move, mode="nearest") for plane in x])[inner]
    gain = (grey(x) * grey(truth[inner])).sum() / (np.square(grey(x)).sum() + 1e-12)
    return gain * x, truth[inner]


def registered(x: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
    """x after the best shift, to a tenth of a pixel, and the best gain; and the truth.

    A margin of `MARGIN` px is left out, or a quarter of a side that is shorter than four of them.
    """
    ours, theirs = (torch.from_numpy(z)[None].to(x) for z in _register(_array(x), _array(truth)))
    return ours, theirs


def registered_psnr(x: Tensor, truth: Tensor) -> float:
    """The PSNR of the brightness, once `registered`."""
    return _unclamped_psnr(*_register(*(_brightness(_array(z))[None] for z in (x, truth))))


def _unclamped_psnr(x: np.ndarray, truth: np.ndarray) -> float:
    return float(peak_signal_noise_ratio(truth, x, data_range=1))


def ssim(x: Tensor, truth: Tensor) -> float:
    """With the original paper's Gaussian window, averaged over the colours."""
    window = {"gaussian_weights": True, "use_sample_covariance": False}
    return float(
        structural_similarity(_array(truth), _array(x), data_range=1, channel_axis=0, **window)
    )


class _Remembering(nn.Module):
    """Answers at once for either of its last two inputs: a sweep scores many results per truth."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network
        self.recent: list[tuple[Tensor, Any]] = []

    def forward(self, x: Tensor) -> Any:
        known = [entry for entry in self.recent if torch.equal(entry[0], x)]
        entry = known[0] if known else (x, self.network(x.to(memory_format=torch.channels_last)))
        self.recent = [*self.recent[-1:], entry]
        return entry[1]


@cache
def _lpips_network(device: torch.device) -> nn.Module:
    import lpips as library
    import timm

    # The library's own VGG comes from another host. Without this load, its scores are nonsense.
    network = library.LPIPS(net="vgg", pretrained=False, pnet_rand=True, verbose=False)
    # Its heads are in a format that PyTorch only unpickles. They are as trusted as its own code.
    heads = Path(library.__file__).parent / "weights/v0.1/vgg.pth"
    network.load_state_dict(torch.load(heads, "cpu", weights_only=False), strict=False)
    vgg = timm.create_model("vgg16.tv_in1k", pretrained=True).features.state_dict()
    network.net.load_state_dict({k: vgg[k.split(".", 1)[1]] for k in network.net.state_dict()})
    network.net = _Remembering(network.net.to(memory_format=torch.channels_last))
    return network.to(device).eval()


@torch.no_grad()
def lpips(x: Tensor, truth: Tensor) -> float:
    """LPIPS with VGG-16, the network that the DPS family of papers uses."""
    return _lpips_network(x.device)(truth, x.clamp(0, 1), normalize=True).item()


Metric = Callable[[Tensor, Tensor], float]
"""Maps a result and its truth, each (1, 3, H, W), to a number."""

METRICS: dict[str, Metric] = {
    metric.__name__: metric for metric in (psnr, aligned_psnr, registered_psnr, ssim, lpips)
}
ALIGNING = (aligned_psnr, registered_psnr)  # these find the shift themselves
OFFLINE = ("psnr", "aligned_psnr", "registered_psnr", "ssim")
GAINS = {"psnr": "gain", "aligned_psnr": "aligned_gain", "registered_psnr": "registered_gain"}


def named(metrics: Iterable[str | Metric] | Mapping[str, Metric]) -> dict[str, Metric]:
    """Metrics by the names of their columns. A function of your own goes by its `__name__`."""
    if isinstance(metrics, Mapping):
        return dict(metrics)
    found = {}
    for metric in metrics:
        if isinstance(metric, str):
            check_choice("metric", metric, METRICS)
            found[metric] = METRICS[metric]
        else:
            found[getattr(metric, "__name__", type(metric).__name__)] = metric
    return found


def scores(
    x: Tensor, truth: Tensor, metrics: Mapping[str, Metric], register: bool
) -> dict[str, float]:
    """Each metric's value. With `register`, all see the pair after one registration."""
    shared = register and any(metric not in ALIGNING for metric in metrics.values())
    pair = registered(x, truth) if shared else (x, truth)

    def score(metric: Metric) -> float:
        if shared and metric is registered_psnr:
            return _unclamped_psnr(*(_brightness(z[0].cpu().numpy()) for z in pair))
        return float(metric(x, truth) if metric in ALIGNING else metric(*pair))

    return {name: score(metric) for name, metric in metrics.items()}


class _Given(nn.Identity):
    """Lets torchmetrics take features that are already computed."""

    num_features = 2048


@cache
def _inception() -> nn.Module:
    import timm

    network = timm.create_model("inception_v3.tv_in1k", pretrained=True, num_classes=0)
    return network.to(memory_format=torch.channels_last).eval()


@torch.no_grad()
def inception_features(pictures: Iterable[Tensor]) -> Tensor:
    """(N, 2048) from torchvision's Inception-v3, which is not the papers' FID network."""
    enlarged = partial(F.interpolate, size=299, mode="bilinear", antialias=True)
    return torch.cat([_inception()(2 * enlarged(x.cpu().clamp(0, 1)) - 1) for x in pictures])


def distribution_distances(features: Tensor, truths: Tensor) -> dict[str, float]:
    """FID and KID between two sets of features. Below thousands of pictures, trust only KID."""
    from torchmetrics.image.fid import FrechetInceptionDistance
    from torchmetrics.image.kid import KernelInceptionDistance

    if min(len(features), len(truths)) < 2:  # one picture has no covariance
        return {"fid": np.nan, "kid": np.nan}
    # Both sets lie in the span of their N rows. Rotating into it changes no distance, and turns
    # FID's 2048×2048 eigenproblem into a small one.
    both = torch.cat([features, truths]).double()
    span, given = torch.linalg.qr(both.T).Q, _Given()
    given.num_features = span.shape[1]
    fid = FrechetInceptionDistance(given)
    kid = KernelInceptionDistance(_Given(), subsets=1, subset_size=min(len(features), len(truths)))
    for values, real in ((features, False), (truths, True)):
        fid.update(values.double() @ span, real)
        kid.update(values, real)
    return {"fid": fid.compute().item(), "kid": kid.compute()[0].item()}

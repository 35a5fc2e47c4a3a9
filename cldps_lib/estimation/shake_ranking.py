"""Choosing among shakes: each is given to the kernel estimator, which guesses the sharp picture.

A wrong kernel leaves ringing, so the guess has many weak edges in place of a few strong ones. The
weights were fitted to 247 tuning pictures, 22 of them real. Under cross-validation the choice was
0.2 dB below the best candidate on average.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from cldps_lib.estimation.kernel_estimator import TAPS, KernelEstimator
from cldps_lib.nn import downscale
from cldps_lib.operators import resampled
from cldps_lib.operators.fourier import cosines

# The weights of: the logs of the guess's mean root slope and mean squared slope; the estimator's
# own log model-error std; and the entropy of its taps, since a thick kernel oversharpens.
WEIGHTS = (-37.0, 12.9, -4.2, -2.8)
AGREED = 1.0  # the log odds of a kernel that another source found too
AGE = 10  # steps, as which a candidate is passed off
BORDER = 6  # px of the guess, which are unsure


def shake_scores(
    estimator: KernelEstimator,
    y: Tensor,
    kernels: Sequence[Tensor],
    sources: Sequence[int],
    noise: float,
) -> Tensor:
    """The log odds of kernels for one picture y. Two `sources` seldom make the same mistake."""
    scale = 2 if max(map(len, kernels)) <= TAPS + 8 else 3
    grey = downscale(y.mean(1, keepdim=True), scale).expand(len(kernels), -1, -1, -1)
    levels = grey.new_full((len(kernels),), max(noise / 3**0.5 / scale, 3e-3))
    taps = torch.stack([resampled(kernel, 2 / scale, TAPS) for kernel in kernels])
    update, edge = estimator(grey, levels, taps, AGE), min(BORDER, min(grey.shape[2:]) // 4)
    x = update.sharp[..., edge:-edge, edge:-edge]
    slopes = (x.diff(dim=2)[..., 1:] ** 2 + x.diff(dim=3)[..., 1:, :] ** 2 + 1e-6).flatten(1)
    entropy = torch.stack([torch.special.entr(kernel.clamp(min=0)).sum() for kernel in kernels])
    features = [(slopes**0.25).mean(1).log(), slopes.mean(1).log(), update.log_model_error, entropy]
    others = torch.tensor(sources)[:, None] != torch.tensor(sources)
    agreement = (cosines(list(kernels)) * others).amax(1) ** 16
    return torch.tensor(WEIGHTS) @ torch.stack(features).cpu() + AGREED * agreement

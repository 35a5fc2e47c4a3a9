"""The default likelihood: a quadratic critic on the prior's estimate, cell by cell.

The estimate x̂ is cut into overlapping 8×8 patches, each with lapped-cosine coefficients c. The
measurement gives each coefficient a target h and a variance v, and the prior's own error in it has
variance r. The critic, which stands for log p(y | x_t), is

    f = −½ Σ (h − c)² / (r + v).

Bayes' rule moves the estimate by its covariance times ∇f, which is r·(h − c) / (r + v).
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cldps_lib.diffusion.prior import MEAN, Denoiser
from cldps_lib.nn import Block, full_precision, gated, per_picture, zeroed

STRIDE = 4  # px between patches
GRIDS = (0, 1, 2, 3)  # px by which each grid of them is moved
LEVELS = 32  # features of the noise level
START = 0.03  # √v before training


def lapped_cosines(channels: int = 3) -> Tensor:
    """(16·channels, channels, 8, 8) filters that are orthonormal at stride 4."""
    n, k = torch.arange(2 * STRIDE) + 0.5, torch.arange(STRIDE)[:, None] + 0.5
    window = torch.signal.windows.cosine(2 * STRIDE)
    line = math.sqrt(2 / STRIDE) * window * torch.cos(math.pi / STRIDE * (n + STRIDE / 2) * k)
    colours = torch.tensor([[1.0, 1, 1], [1, 0, -1], [1, -2, 1]])[:channels, :channels]
    return torch.einsum("oc,ai,bj->oabcij", F.normalize(colours, dim=1), line, line).flatten(0, 2)


def _sizes(*coefficients: Tensor) -> Tensor:
    return (torch.cat(coefficients, 1).abs() + 0.01).log() / 2 + 2


def _moved(x: Tensor, offset: int) -> Tensor:
    return F.pad(x, (offset, 0, offset, 0), value=MEAN)


class Key(NamedTuple):
    """What the critic keeps of a measurement, which is encoded once."""

    coefficients: Tensor  # (B, n, rows, columns), of the measurement encoder's output
    features: Tensor  # (B, ·, rows, columns)


class Terms(NamedTuple):
    """The critic's terms at one noise level, each of the coefficients' shape."""

    h: Tensor
    v: Tensor
    r: Tensor


class Critic(nn.Module):
    """For pictures with so many `channels`. A network `width` wide gives its terms from y and σ."""

    filters: Tensor

    def __init__(self, channels: int = 3, width: int = 64) -> None:
        super().__init__()
        self.register_buffer("filters", lapped_cosines(channels))
        n = len(self.filters)
        self.trust = nn.Parameter(torch.zeros(2, n, 1, 1))  # −log v's offset, and slope in log σ
        self.stem, self.widen = nn.Conv2d(3 * n, width, 1), nn.Conv2d(width, 3 * width, 1)
        self.blocks = nn.ModuleList(Block(width, width) for _ in range(3))
        self.embed = nn.Sequential(
            nn.Linear(1, LEVELS), nn.SiLU(), nn.Linear(LEVELS, LEVELS), nn.SiLU()
        )
        self.shift, self.bias = nn.Linear(LEVELS, 3 * width), zeroed(nn.Linear(LEVELS, 3 * n))
        self.head = zeroed(nn.Conv2d(3 * width // 2, 3 * n, 1))

    def coefficients(self, x: Tensor) -> Tensor:
        with full_precision(x.device):
            z = F.pad(x - MEAN, (0, -x.shape[3] % STRIDE, 0, -x.shape[2] % STRIDE))
            z = z.contiguous(memory_format=torch.channels_last)
            return F.conv2d(z, self.filters.to(z), stride=STRIDE, padding=STRIDE)

    def key(self, reading: Tensor, y: Tensor) -> Key:
        """For a measurement y, of which the measurement encoder made a picture, `reading`."""
        own, seen = self.coefficients(reading), self.coefficients(y)
        h = self.stem(_sizes(own, seen, own - seen))
        for block in self.blocks:
            h = block(h, h.mean((2, 3)))
        return Key(own, self.widen(h))

    def terms(self, key: Key, sigma: float | Tensor) -> Terms:
        """r depends on y too, which tells how busy each place is.

        A reading hedges towards 0 where it is unsure, so h is that reading with a gain.
        """
        level = per_picture(sigma, key.coefficients)
        log_level = level.clamp(0.005, 10).log()
        label = self.embed(log_level.flatten(1) + 1.5)
        hidden = gated(key.features + self.shift(label)[..., None, None])
        out = (self.head(hidden) + self.bias(label)[..., None, None]).to(level)
        (gain, v, r), (offset, slope) = out.chunk(3, 1), 10 * self.trust
        v = (3 * v - offset - slope / 3 * (log_level + math.log(2))).clamp(-20, 20)
        r = (3 * r).clamp(-20, 20).exp() / (level**-2 + 1)
        return Terms((1 + gain) * key.coefficients, START**2 * v.exp(), r)

    def _shift(self, x: Tensor, key: Key, sigma: float, strength: float) -> Tensor:
        c, (h, v, r) = self.coefficients(x), self.terms(key, sigma)
        with full_precision(x.device):
            moves = r / (r + v / strength) * (h - c)
            moved = F.conv_transpose2d(moves, self.filters.to(c), stride=STRIDE, padding=STRIDE)
        return moved[..., : x.shape[2], : x.shape[3]]

    def guidance(self, reading: Tensor, y: Tensor, strength: float = 1) -> Denoiser:
        """Maps an estimate and its σ to what Bayes' rule adds to it. y counts `strength` times.

        It is the mean over grids of patches that lie along a diagonal, so that no grid shows.
        """
        keys = {n: self.key(_moved(reading, n), _moved(y, n)) for n in GRIDS}

        def shift(x: Tensor, sigma: float) -> Tensor:
            shifts = (
                self._shift(_moved(x, n), key, sigma, strength)[..., n:, n:]
                for n, key in keys.items()
            )
            return sum(shifts, torch.zeros_like(x)) / len(keys)

        return shift


def contrast_loss(positive: Tensor, context: Tensor, h: Tensor, precision: Tensor) -> Tensor:
    """InfoNCE over x, with y fixed, in nats a coefficient.

    `context` is the prior's estimate from a noisier copy of the positive's state. What the positive
    adds to it is as likely with the other sign, unless one knows y. So every pattern of signs is a
    negative with the positive's own surroundings, and the softmax over all of them factorises.
    """
    return F.softplus(-2 * precision * (positive - context) * (h - context)).mean()


def variance_loss(error: Tensor, variance: Tensor) -> Tensor:
    """The Gaussian negative log-likelihood, up to a constant: least where the variance is right."""
    return F.gaussian_nll_loss(error, torch.zeros_like(error), variance, eps=1e-8)

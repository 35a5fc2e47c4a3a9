"""A reverberant recording as the spectral model that DDRM and its Gibbs sampler work on.

In each bin of the short-time spectrum, the room is a filter along time, which an FFT along time
makes diagonal. Its first tap is 1, which sets the voice's level and colour, and its second is 0,
because neighbouring frames overlap too much to tell an echo from the voice.
"""

import torch
import torch.nn.functional as F
from scipy.fft import next_fast_len
from torch import Tensor

from cldps_lib.audio.spectra import to_spectra, to_state
from cldps_lib.diffusion import Noise, langevin
from cldps_lib.nn import power

BINS_AT_ONCE = 16
TEMPER = 0.008  # the misfit's variance, as a share of the voice's power. Low keeps draws steady.


def _local_power(spectra: Tensor, size: int) -> Tensor:
    return F.avg_pool2d(power(spectra), size, 1, size // 2)


class Room:
    """wet = filter ∗ dry + noise, for spectra (1, BINS, frames).

    The dry spectra start `lead` frames early, because earlier sound is still ringing.
    """

    def __init__(self, wet: Tensor, taps: int, noise_level: float, langevin_steps: int) -> None:
        self.wet, self.frames = wet, next_fast_len(wet.shape[-1] + taps)
        self.lead, self.langevin_steps = self.frames - wet.shape[-1], langevin_steps
        self.noise_level = wet.real.new_tensor(noise_level)
        lags = torch.arange(taps, device=wet.device)
        self.spread = 0.15 * torch.exp(-lags / 50) * (lags > 1)  # the prior's std of each tap
        self._use(wet.new_zeros(*wet.shape[:2], taps))

    def _use(self, echoes: Tensor) -> None:
        self.echoes = echoes  # the filter, less its first tap
        self.otf = 1 + torch.fft.fft(echoes, self.frames)

    def state(self, spectra: Tensor) -> Tensor:
        return to_state(F.pad(spectra, (self.lead, 0)))

    def spectra(self, state: Tensor) -> Tensor:
        return to_spectra(state)[..., self.lead :]

    def transform(self, x: Tensor) -> Tensor:
        return torch.fft.fft(to_spectra(x), norm="ortho")

    def invert(self, coefficients: Tensor) -> Tensor:
        return to_state(torch.fft.ifft(coefficients, norm="ortho"))

    def measured(self, estimate: Tensor, sigma: float, noise: Noise) -> Tensor:
        wet = torch.fft.ifft(self.otf * self.transform(estimate), norm="ortho")
        wet[..., self.lead :] = self.wet
        return torch.fft.fft(wet, norm="ortho")

    def quadratic(self, estimate: Tensor) -> tuple[Tensor, Tensor]:
        """H and b of −log p(w | dry) = wᴴHw − 2·Re bᴴw in each bin, where echoes = spread · w.

        The misfit is largest where the echoes or the estimate are loud, so those count least.
        """
        dry, taps = self.spectra(estimate), len(self.spread)
        left, loud = self.wet - dry, _local_power(dry, 3)
        variance = loud + 0.025 * loud.mean(2, keepdim=True) + 20 * _local_power(left, 5)
        weight = (TEMPER * variance[0] + 1e-6).rsqrt()
        past = to_spectra(estimate)[0].unfold(1, dry.shape[-1], 1)[:, -taps:]  # oldest first
        curvatures, targets = [], []
        parts = (part.split(BINS_AT_ONCE) for part in (past, weight, left[0]))
        for rows, weights, goal in zip(*parts, strict=True):
            rows = rows * weights[:, None]
            curvatures.append(rows.conj() @ rows.mT)
            targets.append(rows.conj() @ (weights * goal)[..., None])
        column = self.spread[:, None]
        curvature = (column * torch.cat(curvatures).flip(1, 2) * self.spread).to(torch.cdouble)
        ridge = 1 + 1e-5 * curvature.diagonal(dim1=1, dim2=2).real  # covers float32's rounding
        return curvature + ridge.diag_embed(), (column * torch.cat(targets).flip(1)).to(
            torch.cdouble
        )

    def resample(self, estimate: Tensor, sigma: float, noise: Noise) -> None:
        """Langevin steps, in coordinates where the posterior is round, so that a few suffice."""
        curvature, target = self.quadratic(estimate)
        root = torch.linalg.cholesky(curvature)
        mode = torch.view_as_real(torch.linalg.solve_triangular(root, target, upper=False))[None]
        here = root.mH @ (self.echoes[0] / self.spread.clamp(min=1e-9)).to(root)[..., None]
        start, step = torch.view_as_real(here)[None], mode.new_tensor(0.3)
        there = langevin(lambda v: 2 * (v - mode), start, step, self.langevin_steps, noise)
        w = torch.linalg.solve_triangular(root.mH, torch.view_as_complex(there[0]), upper=True)
        self._use((self.spread * w[..., 0]).to(self.wet)[None])

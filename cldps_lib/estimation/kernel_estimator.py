"""The kernel estimator: a learnt step that turns a kernel into a better one.

A step deconvolves the picture with the kernel it has, lets a small network guess the sharp
picture from that, and correlates the guess with what is left unexplained. A second network reads
those correlations, and the picture's power spectrum, beside the kernel, and redraws it. Kernels
have two taps to a pixel, so that a thin path keeps its shape.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cldps_lib.checkpoints import Network
from cldps_lib.nn import UNet, alike, mixed_precision, pad_to_multiple, power, ramp_window
from cldps_lib.operators import (
    Canvas,
    convolve,
    frequencies,
    gaussian_kernel,
    gradient_power,
    to_psf,
)

TAPS, LAGS = 63, 32  # a kernel's side in taps, and in pixels
TEXTURE = 0.15  # a photo's mean squared gradient, as a share of its variance


def first_guess(like: Tensor) -> Tensor:
    return gaussian_kernel(4.0, TAPS).to(like).expand(len(like), TAPS, TAPS)


def otf_of_taps(kernel: Tensor, size: tuple[int, ...]) -> Tensor:
    """The spectrum (B, 1, ·, ·), on a canvas of `size` px, of kernels with two taps to a pixel."""
    taps = kernel.shape[-1]
    lags = (torch.arange(taps, **alike(kernel)) - taps // 2) / 2
    rows, columns = frequencies(size, kernel)
    down, across = torch.exp(-1j * rows * lags), torch.exp(-1j * lags[:, None] * columns)
    return (down @ (kernel.to(across.dtype) @ across))[:, None]


def _mean(x: Tensor) -> Tensor:
    return x.mean((-2, -1), keepdim=True)


def _to_light(x: Tensor) -> Tensor:
    return (x.clamp(min=0) + 0.1) ** 2


def _from_light(x: Tensor) -> Tensor:
    return x.clamp(min=0.005).sqrt() - 0.1


class KernelUpdate(NamedTuple):
    """What one step concludes."""

    kernel: Tensor  # (B, TAPS, TAPS)
    sharp: Tensor  # (B, 1, H, W), the guess
    log_model_error: (
        Tensor  # (B,), log std of the white noise that harms as much as the kernel's error
    )


class _View:
    """Grey pictures (B, 1, H, W) with their noise levels and kernels, on a canvas."""

    def __init__(self, y: Tensor, noise: Tensor, kernel: Tensor) -> None:
        self.y, self.canvas = y, Canvas(y, LAGS + 1)
        self.size = self.canvas.size
        self.contrast = y.std((2, 3), keepdim=True).clamp(min=0.03)
        self.noise = noise.view(-1, 1, 1, 1) / self.contrast
        self.otf, self.penalty = otf_of_taps(kernel, self.size), gradient_power(self.size, y)
        self.otf_power = power(self.otf)
        self.floor = (self.noise**2 + 0.02**2) * self.penalty / TEXTURE
        self.taper = ramp_window(y.shape[-2:], 8, y)

    def deconvolved(self, y: Tensor, firmness: float) -> Tensor:
        """A Wiener estimate of the whole canvas."""
        canvas = Canvas(y, LAGS + 1)
        gain = self.otf.conj() / (self.otf_power + firmness * self.floor)
        return canvas.invert(
            canvas.wiener(self.otf, gain, gain * canvas.transform(canvas.extended()))
        )

    def blurred(self, x: Tensor) -> Tensor:
        return convolve(x, self.otf, self.size)[self.canvas.frame]

    def spectrum(self, x: Tensor) -> Tensor:
        """Of something the size of the frame, tapered and at unit contrast."""
        scale = (x.shape[-2] * x.shape[-1]) ** 0.5 * self.contrast
        return torch.fft.rfft2((x - _mean(x)) * self.taper / scale, self.size)

    def lags(self, spectra: list[Tensor]) -> Tensor:
        stack = torch.cat(spectra, 1)
        return to_psf(stack.flatten(0, 1), self.size, LAGS).unflatten(0, stack.shape[:2])

    def magnitudes(self) -> tuple[Tensor, Tensor]:
        """What y's power spectrum says: a change to the kernel, and three autocorrelations."""
        observed = power(self.spectrum(self.y)) * self.penalty
        band = (self.penalty < 1.5) / (self.otf_power + 0.02)
        level = (_mean(observed * band) / _mean((self.otf_power + self.floor) * band)).clamp(
            min=1e-4
        )
        noise_power = self.noise**2 * self.penalty / level
        seen, expected = observed / level, self.otf_power + noise_power + 2e-3
        misfit = ((seen + 2e-3 + noise_power / 2) / (expected + noise_power / 2)).log() + 0.3
        clear = 1 / (1 + 40 * noise_power)
        flattened = clear * (seen + noise_power + 1e-3).log()
        model = clear * (expected + noise_power).log()
        change = self.otf * misfit * (self.otf_power + 2e-3) / expected
        return self.lags([change]), self.lags([clear * misfit + 0j, flattened + 0j, model + 0j])


class KernelEstimator(Network):
    kind = "tracer"

    def __init__(self, picture_width: int = 24, kernel_width: int = 32) -> None:
        super().__init__(picture_width=picture_width, kernel_width=kernel_width)
        p, k = picture_width, kernel_width
        self.embed = nn.Sequential(nn.Linear(4, 16), nn.SiLU(), nn.Linear(16, 16))
        self.picture = UNet(16, 13, (p, p + 16, p + 32), (1, 2, 2), context=16)
        self.kernel = UNet(15, 9, (k, k + 16, k + 32, k + 48), (2, 1, 1, 2), context=16)

    def forward(self, y: Tensor, noise: Tensor, kernel: Tensor, age: int) -> KernelUpdate:
        """One step for grey pictures y (B, 1, H, W), with noise levels (B,), after `age` steps."""
        view = _View(y, noise, kernel)
        frame, contrast = view.canvas.frame, view.contrast
        peak = kernel.norm(dim=(1, 2)).view(-1, 1, 1, 1)
        facts = [view.noise.log() / 2 + 1.5, peak.log() + 2.3, contrast.log() + 1.5]
        facts.append(torch.full_like(peak, math.log1p(min(age, 16)) / 2 - 0.4))
        context = self.embed(torch.cat(facts, 1).flatten(1))

        bold, gentle = view.deconvolved(y, 0.8), view.deconvolved(y, 10)
        lit = _from_light(view.deconvolved(_to_light(y), 0.8)[frame])
        start = bold[frame]
        shading = F.avg_pool2d(F.pad(start, [2] * 4, mode="replicate"), 5, 1)
        bands = [3 * (start - shading) + start - _mean(y), 6 * (start - gentle[frame])]
        bands += [6 * (lit - start), 2 * (start - y)]
        cells = pad_to_multiple(torch.cat(bands, 1) / contrast / 1.5, 2 * self.picture.multiple)
        with mixed_precision(y.device, cpu=True):
            out = self.picture(F.pixel_unshuffle(cells, 2), context).float()
        maps = F.pixel_shuffle(out[:, :12], 2)[..., : y.shape[2], : y.shape[3]] * contrast / 4
        sharp = start + maps[:, :1]

        canvas = bold.clone()
        canvas[frame] = sharp
        light = _from_light(view.blurred(_to_light(canvas)))
        left, left_lit = view.spectrum(y - view.blurred(canvas)), view.spectrum(y - light)
        guess, seen = view.spectrum(sharp), view.spectrum(y)
        cues = [*map(view.spectrum, (maps[:, 1:2] + maps[:, :1], maps[:, 2:] + shading - start))]
        level = _mean(power(guess.detach()) * view.penalty) + 1e-3
        usual = level / (view.penalty + 1e-3) * (0.4 + 6 * view.floor)
        precondition = 1 / (power(guess.detach()) + usual)  # which makes each a least-squares step
        pairs = [(guess, 4 * left), (guess, 4 * left_lit), (cues[0], 4 * left), (cues[0], 2 * seen)]
        pairs += [(cues[1], 4 * left), (cues[1], seen)]
        change, echoes = view.magnitudes()
        moves = torch.cat([view.lags([a.conj() * b * precondition for a, b in pairs]), change], 1)

        taps = 10 * F.pixel_unshuffle(F.pad(kernel[:, None], (1, 0, 1, 0)), 2) / peak
        axis = torch.linspace(-1, 1, LAGS, **alike(y))
        radius = torch.hypot(axis[:, None], axis).expand_as(change)
        seen = torch.cat([taps, 2 * (2.5 * moves / peak).asinh(), (20 * echoes).asinh(), radius], 1)
        with mixed_precision(y.device, cpu=True):
            drawn = self.kernel(seen, context).float()
        taps = F.softplus(taps * (1.4 + drawn[:, :4]) + drawn[:, 4:8] - 0.6, beta=8)
        taps = F.pixel_shuffle(taps, 2)[:, 0, 1:, 1:] + 1e-12
        verdict = 2 * (out[:, 12].mean((1, 2)) + drawn[:, 8].mean((1, 2)))
        log_model_error = verdict + contrast.log().flatten() - 3
        return KernelUpdate(taps / taps.sum((1, 2), keepdim=True), sharp, log_model_error)

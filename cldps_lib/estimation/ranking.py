"""Ranking candidate blurs, with no blur among them, by how well each explains one picture y.

Whittle's likelihood sees only power spectra. So a kernel's score also asks whether a picture with
few edges explains y, which needs the right phase. Its weights were fitted to 55 tuning pictures.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from cldps_lib.estimation.evidence import log_evidence
from cldps_lib.estimation.l0_kernel import L0Kernel, edges_of, standardised
from cldps_lib.nn import alike, laplacian, power, sine_window
from cldps_lib.operators import (
    CameraPath,
    Canvas,
    Convolution,
    Field,
    Operator,
    PolarBlur,
    Zoom,
    gradient_power,
    normalised,
    to_otf,
)

SLACK = 0.01  # the least share of power that any real blur passes
EDGE_COST = 2e-3  # of the cartoon
RESIDUAL, FREEDOM = 3.0, 2.3  # the weights of the cartoon's log residual, and of its freedom
PROPOSAL = 0.08  # the weight of the log of the detector's chance
UNEXPLAINED = 2.0  # a cartoon's log residual this far above a sharp one's rules a kernel out
WINDOW = 48  # px, within which a rotation or a zoom is nearly one kernel
LEAKAGE = (0.11, 0.62, 1, 0.62, 0.11)  # a sine window's power spectrum, every half frequency
MANY = 800  # windows: more would not overlap


class Verdict(NamedTuple):
    best: int  # which kernel
    support: float  # its log-likelihood over no blur's, in nats a frequency


def _cartoon_residual(canvas: Canvas, kernels: Tensor, scene: Tensor) -> Tensor:
    """The log of the edges' power that pictures with few edges leave unexplained."""
    cartoon = L0Kernel().cartoon(canvas, canvas.invert(scene), kernels, EDGE_COST)
    left = edges_of(canvas.y - canvas.blurred(cartoon, kernels)[canvas.frame])[..., :-1, :-1]
    return (left.square().mean() + 1e-12).log()


def _phase_terms(canvas: Canvas, kernel: Tensor, ridge: Tensor) -> Tensor:
    """A cartoon's log residual, the share of frequencies passed, and the edges' negentropy."""
    otf, frame = to_otf(kernel[None], canvas.size), canvas.frame
    gain = otf.conj() / (power(otf) + ridge * gradient_power(canvas.size, kernel))
    scene = canvas.scene(otf)
    wiener = canvas.invert(gain * canvas.completed(otf * scene))
    edges = edges_of(wiener).square().sum(0)[frame][..., 8:-8, 8:-8] + 1e-12
    negentropy = (edges.mean().log() - (edges + 0.03 * edges.mean()).log().mean()) / 2
    freedom = (otf * gain).real.mean()
    return torch.stack([_cartoon_residual(canvas, kernel[None], scene), freedom, negentropy])


def cartoon_score(tiles: Tensor, kernels: Tensor) -> float:
    """The part of a ranking's score that needs no spectrum, for grey tiles with a kernel each."""
    canvas = Canvas(tiles, kernels.shape[-1])
    otf = to_otf(kernels, canvas.size)
    passed, residual = power(otf), _cartoon_residual(canvas, kernels, canvas.scene(otf))
    freedom = (passed / (passed + 0.005 * gradient_power(canvas.size, tiles))).mean()
    return -(RESIDUAL * residual + FREEDOM * freedom).item()


def rank_kernels(
    y: Tensor, kernels: Sequence[Tensor], noise: float, chances: Sequence[float]
) -> Verdict:
    """The best of some odd, square kernels for y (1, 3, H, W), whose kinds have these `chances`."""
    n = max(map(len, kernels))
    stack = torch.stack([F.pad(k, [(n - len(k)) // 2] * 4) for k in (y.new_ones(1, 1), *kernels)])
    canvas, contrast = Canvas(standardised(y), n), y.mean(1).std().clamp(min=0.02)
    ridge = ((0.25 * noise / contrast) ** 2 / 3 + 0.006**2) / 0.01  # noise power over edge power
    terms = torch.stack([_phase_terms(canvas, kernel, ridge) for kernel in stack], 1)
    terms = torch.cat([log_evidence(y[0], stack, noise, SLACK)[None], terms])
    evidence, residual, freedom, negentropy = terms[:, 1:] - terms[:, :1]
    odds = PROPOSAL * (y.new_tensor(chances) + 1e-3).log()
    best = int((evidence - RESIDUAL * residual - FREEDOM * freedom + odds).argmax())
    support = (evidence + negentropy).masked_fill(residual > UNEXPLAINED, -math.inf)
    return Verdict(best, support[best].item())


def _windowed_power(kernels: Tensor) -> Tensor:
    """|OTF|² as a window's spectrum shows it, whose leakage fills narrow gaps in."""
    size = (WINDOW * math.ceil(kernels.shape[-1] / WINDOW + 1),) * 2
    window = sine_window((WINDOW, WINDOW), kernels)
    ours, leakage = (torch.fft.irfft2(power(torch.fft.rfft2(z, size))) for z in (kernels, window))
    step = size[0] // WINDOW
    return torch.fft.rfft2(ours * leakage / leakage[0, 0]).real[..., ::step, ::step].clamp(min=0)


def _local_otf_power(blur: Operator, places: Tensor, shape: tuple[int, int]) -> Tensor:
    """|OTF|² (places, WINDOW, ·) about some pixels (places, 2)."""
    blur = blur.field(shape, 6) if isinstance(blur, CameraPath) else blur
    if isinstance(blur, Convolution | Field):
        kernels = blur.kernels if isinstance(blur, Field) else blur.kernel[None, None]
        cells = (places * places.new_tensor(kernels.shape[:2]) / places.new_tensor(shape)).long()
        return _windowed_power(kernels.to(places))[cells[:, 0], cells[:, 1]]
    assert isinstance(blur, PolarBlur)
    # Between the window's frequencies as well, and a little beyond them, for its leakage.
    rows, columns = (torch.arange(-2, n + 1, **alike(places)) for n in (2 * WINDOW, WINDOW + 2))
    rows = (rows[:, None] + WINDOW) % (2 * WINDOW) - WINDOW
    down, across = (places - places.new_tensor(blur.centre_pixel(shape))).T[..., None, None]
    waves = (
        rows * down + columns * across if isinstance(blur, Zoom) else rows * across - columns * down
    )
    waves = (waves * math.pi / WINDOW).abs().round().long()
    phases = torch.arange(int(waves.max()) + 1)[:, None] * blur.positions()
    passed = power((1j * phases).exp() @ blur.weights.to(torch.cdouble)).to(places)[waves]
    leakage = normalised(torch.outer(*[places.new_tensor(LEAKAGE)] * 2))
    return F.conv2d(passed[:, None], leakage[None, None], stride=2)[:, 0]


def local_evidence(y: Tensor, blurs: Sequence[Operator], noise: float) -> Tensor:
    """Whittle's likelihood (blurs, rows, columns) window by window, which suits any blur."""
    grey, hop, size = y[0].mean(0), WINDOW // 2, (WINDOW, WINDOW)
    hop *= 1 + (grey.numel() > MANY * hop**2)
    windows = laplacian(grey[None, None])[0, 0].unfold(0, WINDOW, hop).unfold(1, WINDOW, hop)
    places = torch.cartesian_prod(
        *(torch.arange(n, **alike(y)) * hop + WINDOW // 2 for n in windows.shape[:2])
    )
    penalty = gradient_power(size, y)
    band = (penalty > 0.03) & (penalty < 3)
    observed = 4 * power(
        torch.fft.rfft2(windows.flatten(0, 1) * sine_window(size, y), norm="ortho")
    )
    observed, floor = observed[:, band], (penalty**2 * noise**2 / 3)[band]
    levels, scores = torch.logspace(-5, -1, 17, **alike(y))[:, None, None], []
    for blur in blurs:
        passed = _local_otf_power(blur, places, (y.shape[2], y.shape[3]))[:, band] + SLACK / 3
        variance = levels * passed * penalty[band] ** 0.75 + floor
        scores.append(-(variance.log() + observed / variance).mean(2).amin(0))
    return torch.stack(scores).unflatten(1, windows.shape[:2])

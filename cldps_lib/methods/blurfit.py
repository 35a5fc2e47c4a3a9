"""blurfit: propose several blurs, rank them by likelihood, refine the best, and restore with it.

It is this project's own: GibbsDDRM's alternation (arXiv:2301.12686), carried to rotation and zoom,
around a plug-and-play solver (arXiv:2008.13751).
"""

import math
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from cldps_lib.checkpoints import SHIPPED, Network, cached
from cldps_lib.diffusion import Callback, Denoiser, Noise
from cldps_lib.diffusion.loading import in_low_precision
from cldps_lib.errors import InputError
from cldps_lib.estimation.classification import BLOBS, POLAR, select_patch
from cldps_lib.estimation.classifier import KINDS, Detector
from cldps_lib.estimation.field_estimator import FieldEstimator
from cldps_lib.estimation.field_search import FIELD_STEPS
from cldps_lib.estimation.fit import Fit, scaled, unwrapped
from cldps_lib.estimation.kernel_estimator import KernelEstimator
from cldps_lib.estimation.known_blur import PLANNED, known_fit
from cldps_lib.estimation.noise import QUIETEST, estimate_noise, least_noise
from cldps_lib.estimation.outliers import drawn, outliers
from cldps_lib.estimation.restoration import Restoration, at_full_size, gently_denoised
from cldps_lib.estimation.restorer import Restorer
from cldps_lib.estimation.search import Search
from cldps_lib.estimation.uniform_search import Found
from cldps_lib.images.files import PathLike
from cldps_lib.methods.base import Finding, Problem, Solution
from cldps_lib.methods.pnp import PlugAndPlay
from cldps_lib.nn import downscale, inpainted, resize
from cldps_lib.nn.settings import Factor, Natural, Settings, Steps
from cldps_lib.operators import CameraPath, Convolution, Exposure, Field, Operator
from cldps_lib.operators.protocols import SUBSAMPLINGS

POLAR_SIDE = 720  # px: a rotation or zoom is undone at about this size at most
PATCH = 320  # px: enough to tell the noise, and whether a camera made it
LEAST_SIDE = 24  # px: below this, no blur is estimated
THUMBNAIL = 96  # px
DARK = 0.4  # a picture whose peak is below this is brightened while it is worked on
ALL_STEPS = 400  # px: a larger picture gets fewer steps, down to half
# The model-error std, by whether a camera's tone curve is in the way. A grey picture does not tell.
MODEL_ERROR = {False: 0.007, None: 0.01, True: 0.014}
DEPTH = 0.012  # and what a real lens adds to a blob's, since its focus varies across the picture
TOO_SMALL = "This picture is too small to estimate its blur, so it was left as it was."
BOKEH = "The soft background looks meant, so it was left. Give a region to sharpen part of it."
SUSPECT = 0.08  # the share of a picture that may go unexplained without a note
PARTLY = "The blur does not explain {:.0%} of this picture, so it was restored gently."


def _network[N: Network](path: PathLike | None, network: type[N], y: Tensor) -> N:
    return cached(path or SHIPPED / f"{network.kind}.safetensors", network, device=y.device)


def _allowed(blur: str, y: Tensor) -> tuple[str, ...]:
    """The kinds that a user's word leaves open. A word that the detector lacks leaves all.

    So does a thumbnail, in which even the right family is fitted less well than the likeliest one.
    """
    if min(y.shape[2:]) < THUMBNAIL:
        return KINDS
    if blur == "gaussian":
        return BLOBS
    return (blur,) if blur in KINDS else KINDS


def _operator(fit: Fit, scale: float, small: Tensor) -> Operator:
    """The blur that was fitted to a `small` copy of a picture, in the picture's own pixels."""
    blur = fit.blur
    if isinstance(blur, CameraPath):
        blur = blur.field((small.shape[2], small.shape[3]))
    blur = scaled(blur, scale)
    return blur if fit.gamma == 1 else Exposure(blur)


def _show(
    callback: Callback, y: Tensor, gain: float, state: Tensor, estimate: Tensor, sigma: float
) -> None:
    callback(resize(state, y.shape[2:]) / gain, resize(estimate, y.shape[2:]) / gain, sigma)


@dataclass(frozen=True)
class BlurFit(Settings):
    steps: Steps = 8  # data steps in the restoration; fewer in a large picture
    rounds: Natural = 8  # calls of the prior while blur and picture are refined together
    caution: Factor = 1.0  # multiplies the model-error std: more is gentler
    samples: Natural = 0  # to draw from the posterior, beside its mean
    detector: PathLike | None = None  # checkpoints, in place of the shipped ones
    tracer: PathLike | None = None
    restorer: PathLike | None = None
    field: PathLike | None = None
    varying: bool = True  # whether the blur may be a field of kernels

    def search(self, denoise: Denoiser, y: Tensor, blur: str = "auto") -> Search:
        networks = _network(self.detector, Detector, y), _network(self.tracer, KernelEstimator, y)
        field = _network(self.field, FieldEstimator, y) if self.varying else None
        return Search(denoise, *networks, _allowed(blur, y), self.rounds, field_estimator=field)

    def _find(self, problem: Problem, y: Tensor) -> tuple[Found | None, Tensor | None]:
        if problem.operator is not None:
            found, mask = known_fit(problem.prior, y, problem.operator), outliers(y)
            return found, None if mask is None else drawn(y, mask)
        with problem.watching(problem.prior, 10 + self.rounds) as denoise:
            marked = problem.marked or problem.blur != "auto"
            return replace(self.search(denoise, y, problem.blur), marked=marked).around_outliers(y)

    def _restore(self, problem: Problem, y: Tensor, seed: int) -> tuple[Tensor, Operator, Finding]:
        def unchanged(note: str) -> tuple[Tensor, Operator, Finding]:
            x = gently_denoised(problem.prior, y)
            samples = x.expand(self.samples, -1, -1, -1) if self.samples else None
            finding = Finding("none", least_noise(y[0]), note, samples)
            return x, Convolution(y.new_ones(1, 1)), finding

        if min(y.shape[2:]) < LEAST_SIDE:
            return unchanged(TOO_SMALL)
        # The networks expect a picture that uses its range, as 12 bits in 16 do not.
        peak = y.max().item()
        gain = 0.9 / peak if 0 < peak < DARK else 1
        lit = gain * y if gain != 1 else y
        quiet = replace(problem, callback=None)  # the search sees only pieces of the picture
        found, mask = self._find(quiet, lit)
        if found is None:
            return unchanged("")
        family, fit, scale, *_ = found
        soft = fit.blur.blurred((y.shape[2], y.shape[3])) if isinstance(fit.blur, Field) else None
        if soft is not None and not soft.any():
            return unchanged(BOKEH)
        seen = lit if mask is None else inpainted(lit, (~mask).to(y))
        side = math.sqrt(y.shape[2] * y.shape[3])
        scale = max(side / POLAR_SIDE, 1) if family in POLAR else scale
        small, usual = downscale(seen, scale), MODEL_ERROR[fit.gamma != 1 or fit.camera]
        depth = DEPTH * (family in BLOBS and fit.camera is not False)
        error = math.hypot(usual, depth, fit.model_error) if soft is None else fit.model_error
        told = None if problem.noise is None else max(gain * problem.noise / scale, QUIETEST)
        fit = replace(
            fit,
            noise=estimate_noise(select_patch(small, 2 * PATCH)[0]) if told is None else told,
            model_error=self.caution * error,
        )
        restorer = _network(self.restorer, Restorer, y)
        steps = math.ceil(self.steps * min(max(ALL_STEPS * scale / side, 0.5), 1))
        steps = steps if soft is None else math.ceil(FIELD_STEPS * self.steps / BlurFit.steps)
        restoration = Restoration(restorer, problem.prior, fit, steps, self.samples, Noise([seed]))
        shown = problem.callback and partial(_show, problem.callback, y, gain)
        with quiet.watching(problem.prior, restoration.calls(small)) as denoise:
            frames, failed = replace(restoration, denoise=denoise, callback=shown)(small)
        frames = at_full_size(problem.prior, seen, small, frames).div_(gain)
        if soft is not None:
            frames = gently_denoised(problem.prior, y).lerp(frames, soft)
        frames = frames if mask is None else torch.where(mask.to(y.device), y, frames)
        note = PARTLY.format(failed) if failed > SUSPECT else ""
        samples = frames[1:].clamp(0, 1) if self.samples else None
        finding = Finding(family or None, problem.noise_of(select_patch(y, PATCH)), note, samples)
        return frames[:1], problem.operator or _operator(fit, scale, small), finding

    def __call__(self, problem: Problem) -> Solution:
        if problem.operator is None and problem.blur in SUBSAMPLINGS:
            raise InputError(f"blurfit cannot estimate {problem.blur}. Give it the operator.")
        known, tiny = problem.operator, min(problem.y.shape[2:]) < LEAST_SIDE
        if known is not None and (tiny or not isinstance(unwrapped(known)[0], PLANNED)):
            return PlugAndPlay(self.steps, samples=self.samples)(problem)
        problem = replace(problem, prior=in_low_precision(problem.prior))
        pairs = zip(problem.y.split(1), problem.seeds, strict=True)
        frames, operators, findings = zip(*(self._restore(problem, *p) for p in pairs), strict=True)
        if problem.callback:
            problem.callback(torch.cat(frames), torch.cat(frames), 0.0)
        return Solution(torch.cat(frames), operators, findings)

"""blurfit: estimate the blur, refine it together with the picture, and restore.

It is this project's own: GibbsDDRM's alternation (arXiv:2301.12686), carried to rotation and zoom,
around a plug-and-play solver (arXiv:2008.13751).
"""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from cldps_lib.checkpoints import SHIPPED, N, cached
from cldps_lib.diffusion import Denoiser, Noise
from cldps_lib.estimation.borders import with_borders
from cldps_lib.estimation.classification import POLAR, Classification, classify, select_patch
from cldps_lib.estimation.classifier import KINDS, Detector
from cldps_lib.estimation.fit import Fit
from cldps_lib.estimation.kernel_estimator import KernelEstimator
from cldps_lib.estimation.kernel_search import blob, likelier, motion_fits, refine_kernel
from cldps_lib.estimation.noise import estimate_noise, least_noise, processed
from cldps_lib.estimation.polar_search import polar_fits, refine_polar
from cldps_lib.estimation.restoration import (
    HOPELESS,
    SUSPECT,
    Restoration,
    at_full_size,
    gently_denoised,
    rings,
)
from cldps_lib.estimation.selection import best_of
from cldps_lib.images.files import PathLike
from cldps_lib.methods.base import Finding, Problem, Solution
from cldps_lib.nn import downscale
from cldps_lib.nn.settings import Factor, Natural, Settings, Steps
from cldps_lib.operators import Convolution, Exposure, Operator, resampled

POLAR_SIDE = 720  # px: a rotation or zoom is undone at about this size at most
LEAST_SIDE = 24  # px: below this, no blur is estimated, and below twice this only motion
LOST = 0.014  # the model-error std of an estimator that has found no kernel
TOO_SMALL = "This picture is too small to estimate its blur, so it was left as it was."
UNEXPLAINED = "No blur model explains this picture, so it was left as it was."
PARTLY = "The blur does not explain {:.0%} of this picture, so it was restored gently."


def _network(path: PathLike | None, network: type[N], y: Tensor) -> N:
    return cached(path or SHIPPED / f"{network.kind}.safetensors", network, device=y.device)


def _allowed(blur: str) -> tuple[str, ...]:
    """The kinds that a user's word leaves open. A word that the detector lacks leaves all."""
    if blur == "gaussian":
        return ("gaussian", "defocus")
    return (blur,) if blur in KINDS else KINDS


def _model_error(fit: Fit) -> float:
    """No blur fits a real photo exactly, least of all through a camera's tone curve.

    Elsewhere, refinement removes about half of the estimator's error.
    """
    if fit.camera or fit.gamma != 1:
        return math.hypot(fit.model_error * (2 if fit.camera else 1), 0.015)
    return math.hypot(fit.model_error / 2, 0.004)


def _operator(fit: Fit, shrink: float) -> Operator:
    """The fit's blur, in the picture's own pixels."""
    blur = fit.blur
    if isinstance(blur, Convolution) and shrink > 1:
        blur = Convolution(resampled(blur.kernel, shrink, round(len(blur.kernel) * shrink) | 1))
    return blur if fit.gamma == 1 else Exposure(blur)


@dataclass(frozen=True)
class BlurFit(Settings):
    steps: Steps = 12  # calls of the prior in the restoration; fewer above 2 megapixels
    rounds: Natural = 14  # calls of it while blur and picture are refined together
    caution: Factor = 1.0  # multiplies the model-error std: more is gentler
    samples: Natural = 0  # to draw from the posterior, beside its mean
    detector: PathLike | None = None  # checkpoints, in place of the shipped ones
    tracer: PathLike | None = None

    def classify(self, y: Tensor, blur: str = "auto") -> Classification:
        return classify(_network(self.detector, Detector, y), y, _allowed(blur))

    def _kernel(
        self, denoise: Denoiser, y: Tensor, seen: Classification, camera: bool | None
    ) -> tuple[str, Fit]:
        noise, chances = estimate_noise(y[0]), seen.chances
        disc = math.log((chances["defocus"] + 1e-4) / (chances["gaussian"] + 1e-4))
        # Clipped highlights give a disc hard edges, which the detector can take for a shake's.
        unsure = camera and chances["defocus"] + chances["gaussian"] > 0.03
        if seen.family != "motion" or unsure:
            family, blur = blob(y, noise, seen.widths[1], disc + 2.5 * bool(camera))
        if seen.family == "motion":
            ways = motion_fits(_network(self.tracer, KernelEstimator, y), y, noise, camera)
            if not unsure or likelier(y, noise, ways[0].blur, blur):
                return "motion", refine_kernel(
                    denoise, y, best_of(denoise, y, ways, 0.1), self.rounds
                )
        return family, best_of(denoise, y, [Fit(blur, noise, camera)], 0.35 if camera else 0.1)

    def fit(self, denoise: Denoiser, y: Tensor, seen: Classification) -> tuple[str, Fit]:
        """The family and the blur of one picture, at the classification's scale."""
        family, camera = seen.family, processed(select_patch(y)[0])
        patch = seen.y if family in POLAR else select_patch(seen.y)
        if family in POLAR:
            guess = (family == "zoom", seen.centres[family], seen.spreads[family])
            ways = polar_fits(patch, estimate_noise(patch[0]), camera, *guess)
            fit = best_of(denoise, patch, ways, 0.6 if camera else 0.3)
            fit = refine_polar(denoise, patch, fit, self.rounds)
        else:
            family, fit = self._kernel(denoise, patch, seen, camera)
        simulated = camera is False and (family in POLAR or patch.shape == y.shape)
        if simulated or family == "zoom":
            fit = with_borders(patch, fit, family == "motion")
        return family, fit

    def _restore(self, problem: Problem, y: Tensor, seed: int) -> tuple[Tensor, Operator, Finding]:
        def unchanged(note: str) -> tuple[Tensor, Operator, Finding]:
            x = gently_denoised(problem.prior, y)
            samples = x.expand(self.samples, -1, -1, -1) if self.samples else None
            return (
                x,
                Convolution(y.new_ones(1, 1)),
                Finding("none", least_noise(y[0]), note, samples),
            )

        least, side = min(y.shape[2:]), math.sqrt(y.shape[2] * y.shape[3])
        if least < LEAST_SIDE:
            return unchanged(TOO_SMALL)
        seen = self.classify(y, problem.blur)
        if seen.family == "none" or y.std((2, 3)).max() < 1e-3:
            return unchanged("")
        if seen.family != "motion" and least < 2 * LEAST_SIDE:
            return unchanged(TOO_SMALL)
        with problem.watching(problem.prior, 13 + self.rounds) as denoise:
            family, fit = self.fit(denoise, y, seen)
        if fit.model_error > LOST:
            return unchanged(UNEXPLAINED)
        fit = replace(fit, model_error=self.caution * _model_error(fit))

        shrink = max(side / POLAR_SIDE, 1) if family in POLAR else seen.shrink
        small = downscale(y, shrink)
        if shrink != seen.shrink:
            fit = replace(fit, noise=estimate_noise(small[0]))
        steps = min(max(round(self.steps * 1400 * shrink / side), self.steps // 2, 1), self.steps)
        restoration = Restoration(problem.prior, fit, steps, self.samples, Noise([seed]))
        with problem.watching(problem.prior, restoration.calls(small)) as denoise:
            frames, failed = replace(restoration, denoise=denoise)(small)
        if failed > HOPELESS or (family == "motion" and rings(frames[:1], small)):
            return unchanged(UNEXPLAINED)
        frames = at_full_size(problem.prior, y, small, frames)
        note = PARTLY.format(failed) if failed > SUSPECT else ""
        samples = frames[1:].clamp(0, 1) if self.samples else None
        noise = estimate_noise(select_patch(y)[0])
        return frames[:1], _operator(fit, shrink), Finding(family, noise, note, samples)

    def __call__(self, problem: Problem) -> Solution:
        pairs = zip(problem.y.split(1), problem.seeds, strict=True)
        frames, operators, findings = zip(
            *(self._restore(problem, *pair) for pair in pairs), strict=True
        )
        return Solution(torch.cat(frames), operators, findings)

"""blurfit: estimate the blur, refine it together with the picture, and restore."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import torch
from torch import Tensor

from cldps_lib import checkpoints
from cldps_lib.checkpoints import SHIPPED, N
from cldps_lib.diffusion.prior import Denoiser
from cldps_lib.diffusion.samplers import Noise
from cldps_lib.images.files import PathLike, stamp
from cldps_lib.methods.base import Finding, Problem, Solution
from cldps_lib.methods.blurfit.borders import with_borders
from cldps_lib.methods.blurfit.choices import best_of
from cldps_lib.methods.blurfit.detector import KINDS, Detector
from cldps_lib.methods.blurfit.fit import Fit, shrunk
from cldps_lib.methods.blurfit.kernel_search import blob, likelier, motion_fits, refine_kernel
from cldps_lib.methods.blurfit.restoration import (
    HOPELESS,
    SUSPECT,
    Restoration,
    at_full_size,
    gently_denoised,
    rings,
)
from cldps_lib.methods.blurfit.survey import SWEEPS, Survey, survey, telling_piece
from cldps_lib.methods.blurfit.sweep_search import refine_sweep, sweep_fits
from cldps_lib.methods.blurfit.tracer import Tracer
from cldps_lib.methods.noise import least_noise, photo_noise, processed
from cldps_lib.methods.settings import (
    Factor,
    Natural,
    Settings,
    Steps,
)
from cldps_lib.operators.base import Operator
from cldps_lib.operators.camera import Exposure
from cldps_lib.operators.convolution import Convolution
from cldps_lib.operators.kernel_fit import resampled

SWEEP_SIDE = 720  # px: a rotation or zoom is undone at about this size at most
LEAST_SIDE = 24  # px: below this, no blur is estimated, and below twice this only motion
LOST = 0.014  # the doubt of a tracer that has found no kernel
TOO_SMALL = "This picture is too small to estimate its blur, so it was left as it was."
UNEXPLAINED = "No blur model explains this picture, so it was left as it was."
PARTLY = "The blur does not explain {:.0%} of this picture, so it was restored gently."


@lru_cache(maxsize=4)
def _load(path: str, version: object, network: type[N], device: torch.device) -> N:
    return checkpoints.load(path, network).to(device)


def load(path: PathLike | None, network: type[N], device: torch.device | str = "cpu") -> N:
    """A detector or a tracer, from a file or as shipped."""
    path = str(path or SHIPPED / f"{network.kind}.safetensors")
    return _load(path, stamp(path), network, torch.device(device))  # type: ignore[arg-type]


def _allowed(blur: str) -> tuple[str, ...]:
    """The kinds that a user's word leaves open. A word that the detector lacks leaves all."""
    if blur == "gaussian":
        return ("gaussian", "defocus")
    return (blur,) if blur in KINDS else KINDS


def _doubt(fit: Fit) -> float:
    """No blur fits a real photo exactly, least of all through a camera's tone curve.

    Elsewhere, refinement removes about half of the tracer's error.
    """
    if fit.camera or fit.gamma != 1:
        return math.hypot(fit.doubt * (2 if fit.camera else 1), 0.015)
    return math.hypot(fit.doubt / 2, 0.004)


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
    caution: Factor = 1.0  # multiplies the doubt in the blur: more is gentler
    samples: Natural = 0  # to draw from the posterior, beside its mean
    detector: PathLike | None = None  # checkpoints, in place of the shipped ones
    tracer: PathLike | None = None

    def survey(self, y: Tensor, blur: str = "auto") -> Survey:
        return survey(load(self.detector, Detector, y.device), y, _allowed(blur))

    def _kernel(
        self, denoise: Denoiser, y: Tensor, seen: Survey, camera: bool | None
    ) -> tuple[str, Fit]:
        noise, chances = photo_noise(y[0]), seen.chances
        disc = math.log((chances["defocus"] + 1e-4) / (chances["gaussian"] + 1e-4))
        # Clipped highlights give a disc hard edges, which the detector can take for a shake's.
        unsure = camera and chances["defocus"] + chances["gaussian"] > 0.03
        if seen.family != "motion" or unsure:
            family, blur = blob(y, noise, seen.widths[1], disc + 2.5 * bool(camera))
        if seen.family == "motion":
            ways = motion_fits(load(self.tracer, Tracer, y.device), y, noise, camera)
            if not unsure or likelier(y, noise, ways[0].blur, blur):
                return "motion", refine_kernel(
                    denoise, y, best_of(denoise, y, ways, 0.1), self.rounds
                )
        return family, best_of(denoise, y, [Fit(blur, noise, camera)], 0.35 if camera else 0.1)

    def fit(self, denoise: Denoiser, y: Tensor, seen: Survey) -> tuple[str, Fit]:
        """The family and the blur of one picture, at the survey's scale."""
        family, camera = seen.family, processed(telling_piece(y)[0])
        piece = seen.y if family in SWEEPS else telling_piece(seen.y)
        if family in SWEEPS:
            guess = (family == "zoom", seen.centres[family], seen.spreads[family])
            ways = sweep_fits(piece, photo_noise(piece[0]), camera, *guess)
            fit = best_of(denoise, piece, ways, 0.6 if camera else 0.3)
            fit = refine_sweep(denoise, piece, fit, self.rounds)
        else:
            family, fit = self._kernel(denoise, piece, seen, camera)
        simulated = camera is False and (family in SWEEPS or piece.shape == y.shape)
        if simulated or family == "zoom":
            fit = with_borders(piece, fit, family == "motion")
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
        seen = self.survey(y, problem.blur)
        if seen.family == "none" or y.std((2, 3)).max() < 1e-3:
            return unchanged("")
        if seen.family != "motion" and least < 2 * LEAST_SIDE:
            return unchanged(TOO_SMALL)
        with problem.watching(problem.prior, 13 + self.rounds) as denoise:
            family, fit = self.fit(denoise, y, seen)
        if fit.doubt > LOST:
            return unchanged(UNEXPLAINED)
        fit = replace(fit, doubt=self.caution * _doubt(fit))

        shrink = max(side / SWEEP_SIDE, 1) if family in SWEEPS else seen.shrink
        small = shrunk(y, shrink)
        if shrink != seen.shrink:
            fit = replace(fit, noise=photo_noise(small[0]))
        steps = min(max(round(self.steps * 1400 * shrink / side), self.steps // 2, 1), self.steps)
        restoration = Restoration(problem.prior, fit, steps, self.samples, Noise([seed]))
        with problem.watching(problem.prior, restoration.calls(small)) as denoise:
            frames, failed = replace(restoration, denoise=denoise)(small)
        if failed > HOPELESS or (family == "motion" and rings(frames[:1], small)):
            return unchanged(UNEXPLAINED)
        frames = at_full_size(problem.prior, y, small, frames)
        note = PARTLY.format(failed) if failed > SUSPECT else ""
        samples = frames[1:].clamp(0, 1) if self.samples else None
        noise = photo_noise(telling_piece(y)[0])
        return frames[:1], _operator(fit, shrink), Finding(family, noise, note, samples)

    def __call__(self, problem: Problem) -> Solution:
        pairs = zip(problem.y.split(1), problem.seeds, strict=True)
        frames, operators, findings = zip(
            *(self._restore(problem, *pair) for pair in pairs), strict=True
        )
        return Solution(torch.cat(frames), operators, findings)

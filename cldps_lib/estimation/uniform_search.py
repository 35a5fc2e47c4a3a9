"""Finding one kernel for a whole picture: candidates from all of it, from coarse to fine."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

from torch import Tensor

from cldps_lib.diffusion import Denoiser
from cldps_lib.estimation.classification import POLAR, classify, select_patch
from cldps_lib.estimation.classifier import SIDE, Detector
from cldps_lib.estimation.fit import Fit, scaled
from cldps_lib.estimation.kernel_estimator import KernelEstimator
from cldps_lib.estimation.kernel_refinement import FINE_POLISH, polished, refine_kernel
from cldps_lib.estimation.kernel_search import (
    LONGEST,
    blob,
    learnt_kernels,
    likeliest_shake,
    shake_kernels,
    without_noise,
)
from cldps_lib.estimation.noise import estimate_noise, processed
from cldps_lib.estimation.ranking import rank_kernels
from cldps_lib.estimation.selection import best_turn, with_tone_curve
from cldps_lib.nn import downscale
from cldps_lib.operators import Convolution, pruned, resampled
from cldps_lib.operators.fourier import cosines
from cldps_lib.operators.resampling import reach, rms_radius, trimmed

SEARCHED = 400  # px: kernels are sought with the picture at about this side
NEARLY = 1.3  # a picture within this factor of a size is not resampled
SPECK = 4  # taps: a kernel that reaches no farther needs a closer look
DOT = 0.7  # px: a kernel with a smaller RMS radius is no blur
ROUND = 0.96  # the cosine of a round kernel with its quarter turn, at least
WIDEST = 4.0  # px: the detector underrates a blob of a greater std, so it looks at half size
FINEST = 2.6  # at or below this scale, polishing finds the rest
POLISHED = 832  # px: the most that a kernel is polished on
SUPPORT, SUPPORT_IF_SHARP = 0.1, 0.25  # nats that a blur needs, by the detector's verdict
SHAKEN = 0.12  # and what a shake gets if the detector is sure of it: lamps spoil a likelihood
SOFT = 1.2  # nats: with more, y lacks all fine detail, and any blob would outrank a thin path
UNSUPPORTED = 0.08  # the model-error std of a kernel that explains y no better than no blur
OCCAM = 50  # a blob has one parameter, so its chance counts this many times a free-form kernel's
# How far the residual must speak against the expected tone curve. A shake needs no handicap.
HANDICAP = {"gaussian": 0.2, "defocus": 0.2, "rotation": 0.5, "zoom": 0.5}
CERTAIN = 0.999  # a chance at which the detector's proposal needs no rivals


class Found(NamedTuple):
    family: str
    fit: Fit
    scale: float  # the picture's pixels to one of the fit's
    support: float = 0.0  # a kernel's, over no blur
    shaken: float = 0.0  # the detector's chance of a shake


def snapped(scale: float) -> float:
    return scale if scale > NEARLY else 1


@dataclass(frozen=True)
class UniformSearch:
    """The stages that find a kernel of the `allowed` kinds for y (1, 3, H, W)."""

    denoise: Denoiser
    detector: Detector
    estimator: KernelEstimator
    allowed: tuple[str, ...]
    rounds: int  # of refinement with the prior
    lit: Tensor | None = None  # y with its outliers, which may be lamps that drew the kernel
    streak: Convolution | None = None  # what lamps drew, in the px of the whole picture

    def _shake(self, y: Tensor, scale: float, noise: float) -> Tensor:
        streak = None
        if self.streak:
            streak = trimmed(scaled(self.streak, 1 / scale).kernel)
            streak = streak.to(y) if len(streak) <= min(LONGEST, *y.shape[2:]) else None
        shakes = shake_kernels(self.estimator, self.denoise, y, noise, streak=streak)
        if self.lit is not None:
            lit = select_patch(downscale(self.lit, scale), max(y.shape[2:]))
            for name, kernel in learnt_kernels(self.estimator, lit, noise).items():
                shakes[f"{name}, with its lights"] = kernel
            if streak is not None:  # what is left of the lamps is sharp, and would flatter a dot
                shakes = {name: k for name, k in shakes.items() if rms_radius(k) > DOT} or shakes
        return shakes[likeliest_shake(self.estimator, y, shakes, noise)]

    def kernel(self, y: Tensor, scale: float = 1) -> Found | None:
        """The best kernel at y's own scale, if it beats no blur."""
        kinds = tuple(kind for kind in self.allowed if kind not in POLAR)
        seen, noise = classify(self.detector, select_patch(y, 320), kinds), estimate_noise(y[0])
        chances, candidates, odds = seen.chances, [], []
        if chances["none"] > CERTAIN:
            return None
        if "motion" in kinds:
            candidates.append(("motion", self._shake(y, scale, noise)))
            odds.append(chances["motion"])
        if "gaussian" in kinds or "defocus" in kinds:
            disc = math.log((chances["defocus"] + 1e-4) / (chances["gaussian"] + 1e-4))
            spread = seen.widths[1]
            if spread > WIDEST and min(y.shape[2:]) >= SIDE:
                spread = 2 * classify(self.detector, downscale(y, 2), kinds).widths[1]
            # A lens's blur is round. A speck that is not is a tremor, which polishing will show.
            speck = candidates[0][1] if candidates and scale > 1 and spread < SPECK / 2 else None
            if speck is None or cosines([speck, speck.rot90()])[0, 1] > ROUND:
                candidates.append(blob(y, noise, spread, disc + 2.5 * bool(processed(y[0]))))
                odds.append(OCCAM * (1 - chances["motion"]))
        best, support = rank_kernels(y, [kernel for _, kernel in candidates], noise, odds)
        family, kernel = candidates[best]
        backed = support + SHAKEN * chances["motion"] * (family == "motion")
        needed = SUPPORT + (SUPPORT_IF_SHARP - SUPPORT) * chances["none"]
        if "none" in kinds and backed < needed:
            return None
        doubt = UNSUPPORTED * min(max(1 - backed / SUPPORT_IF_SHARP, 0), 1)
        fit = Fit(Convolution(kernel), noise, None, doubt)
        return Found(family, fit, scale, support, chances["motion"])

    def coarse_to_fine(self, y: Tensor) -> Found | None:
        """Look closer until a kernel is more than a speck, or stand back from a soft picture."""
        scale = snapped(math.sqrt(y.shape[2] * y.shape[3]) / SEARCHED)
        while True:
            found = self.kernel(select_patch(downscale(y, scale), 4 * SEARCHED // 3), scale)
            soft = found and found.family == "motion" and found.support > SOFT
            if soft and min(y.shape[2:]) >= scale * SEARCHED * 0.8:
                return (
                    self.kernel(select_patch(downscale(y, 2 * scale), SEARCHED), 2 * scale) or found
                )
            if scale <= FINEST or (
                found and reach(cast(Convolution, found.fit.blur).kernel) > SPECK
            ):
                return found
            scale = max(scale / FINEST, 2)

    def refined_kernel(self, y: Tensor, found: Found, camera: bool | None) -> Found:
        """The kernel at twice the search's resolution, and whether it acted on light."""
        fit = replace(found.fit, camera=camera)
        kernel, scale = cast(Convolution, fit.blur).kernel, snapped(found.scale / 2)
        if found.family == "gaussian" and reach(kernel) > 2 * SPECK:  # it left no finer detail
            scale = found.scale
        finer = scale < found.scale
        y = select_patch(downscale(y, scale), POLISHED)
        if finer:
            factor = found.scale / scale
            kernel = resampled(kernel, factor, round(factor * len(kernel)) + 2 | 1)
            noise = estimate_noise(y[0])
            if found.family == "motion":
                kernel = polished(without_noise(self.denoise, y, noise), kernel, FINE_POLISH)
            fit = replace(fit, blur=Convolution(pruned(kernel)), noise=noise)
        patch = select_patch(y, 4 * SEARCHED // 3)
        if found.family == "motion":
            fit = best_turn(self.denoise, patch, fit)
        else:
            fit = with_tone_curve(self.denoise, patch, fit, HANDICAP[found.family])
        if found.family == "motion" and not finer:
            fit = refine_kernel(self.denoise, y, fit, self.rounds)
        elif found.family == "motion" and len(kernel) <= SEARCHED // 8:
            # A cartoon and the prior err in different ways, so the mean of their kernels is best.
            fit = refine_kernel(
                self.denoise, select_patch(y, SEARCHED), fit, self.rounds * 3 // 8, 0.6
            )
        return Found(found.family, fit, scale)

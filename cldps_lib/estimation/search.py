"""Finding one picture's blur, among kernels, rotations, zooms, camera paths and fields."""

import math
from dataclasses import dataclass, replace
from typing import cast

from torch import Tensor

from cldps_lib.estimation.classification import BLOBS, POLAR, classify, select_patch
from cldps_lib.estimation.classifier import SIDE
from cldps_lib.estimation.field_estimator import FieldEstimator
from cldps_lib.estimation.field_search import FIELD_ERROR, Rival, find_field
from cldps_lib.estimation.fit import LIGHT, Fit, scaled
from cldps_lib.estimation.light_streaks import light_streak
from cldps_lib.estimation.noise import estimate_noise, processed
from cldps_lib.estimation.outliers import drawn, lamps, outliers
from cldps_lib.estimation.path_fit import RollingKernel
from cldps_lib.estimation.path_search import find_roll, refined_path
from cldps_lib.estimation.polar_search import polar_fit, refine_polar
from cldps_lib.estimation.ranking import WINDOW, local_evidence
from cldps_lib.estimation.selection import with_tone_curve
from cldps_lib.estimation.uniform_search import (
    CERTAIN,
    HANDICAP,
    SEARCHED,
    SPECK,
    SUPPORT,
    Found,
    UniformSearch,
    snapped,
)
from cldps_lib.nn import downscale, inpainted
from cldps_lib.operators import Convolution, Field, disc_kernel
from cldps_lib.operators.resampling import reach, trimmed

PLAUSIBLE = 0.25  # a chance of a shake at which a roll is sought
EVEN = 0.16  # discs that vary by less than this share are one disc
OUTLIER_PIXELS = 25_000_000  # above this, a second copy of the picture would not fit in memory
# The weight of the detector's log odds for a rotation or zoom, less ten's: against no blur, and
# against a kernel, which has more freedom to fit.
POLAR_PROPOSAL = (0.015, 0.08)


def _with_lights(found: Found, y: Tensor, mask: Tensor | None) -> tuple[Found, Tensor | None]:
    """Lights only mislead the search, and are restored. A camera blurred them before its curve."""
    if mask is None or isinstance(found.fit.blur, Field):
        return found, mask
    rest = drawn(y, mask)
    if found.fit.camera and (rest is None or not rest.equal(mask)):
        found = found._replace(fit=replace(found.fit, gamma=LIGHT))
    return found, rest


@dataclass(frozen=True)
class Search(UniformSearch):
    """Called on y (1, 3, H, W), it gives the likeliest blur of the `allowed` kinds, or None."""

    field_estimator: FieldEstimator | None = None  # without one, no roll is sought either
    marked: bool = False  # whether the user wants all of y sharp

    def beyond_one_kernel(
        self, y: Tensor, found: Found | None, camera: bool | None
    ) -> Found | None:
        """What the search for a kernel found, refined, unless a blur that varies does better."""
        coarse = math.sqrt(y.shape[2] * y.shape[3]) / SEARCHED
        scale = snapped(coarse / 2)
        speck = found and found.scale < scale  # which only a closer look could find
        if speck or not self.field_estimator:
            return found and self.refined_kernel(y, found, camera)
        fine, rival, rolling = downscale(y, scale), None, None
        if found:
            blur, shaken = cast(Convolution, found.fit.blur), found.shaken
            rival = Rival(blur, found.scale / scale, shaken, found.family == "motion")
            if found.shaken > PLAUSIBLE and coarse >= 1:
                start = RollingKernel.level(blur.kernel).scaled(found.scale / coarse)
                rolling = find_roll(self.estimator, downscale(y, coarse), start.kernel)
            if rolling:
                rival = Rival(rolling.path(), coarse / scale, shaken)
        streaks = find_field(self.field_estimator, fine, rival, self.marked)
        family = "motion" if streaks and streaks.moving() else "defocus"
        streaks = streaks if family in self.allowed else None
        if streaks and found and family == "defocus" and streaks.unevenness() < EVEN:
            if found.family == "motion" and reach(blur.kernel) <= SPECK:  # a tremor, after all
                return self.refined_kernel(y, found, camera)
            disc = trimmed(disc_kernel(streaks.radii.median().item()).to(y))
            found = Found(family, Fit(Convolution(disc), estimate_noise(fine[0])), scale)
            return self.refined_kernel(y, found, camera)
        if streaks:
            fit = Fit(streaks.field(), estimate_noise(fine[0]), camera, FIELD_ERROR)
            return Found(family, fit, scale)
        if found and rolling:
            fit = refined_path(self.denoise, fine, rolling.scaled(coarse / scale), camera)
            return Found("motion", replace(fit, model_error=found.fit.model_error), scale)
        return found and self.refined_kernel(y, found, camera)

    def around_outliers(self, y: Tensor) -> tuple[Found | None, Tensor | None]:
        """The blur of y, and a mask of the pixels that it does not explain, if there are any."""
        coarse, host = math.sqrt(y.shape[2] * y.shape[3]) / SEARCHED, y.cpu()  # SciPy labels shapes
        large, fine = y[0, 0].numel() > OUTLIER_PIXELS, snapped(coarse / 2)
        mask = None if large else outliers(host)
        letters = None if mask is None else drawn(host, mask)  # which recur as streaks do
        scene = host if letters is None else inpainted(host, (~letters).to(host))
        streak = light_streak(downscale(scene, fine))
        search = self if streak is None else replace(self, streak=scaled(Convolution(streak), fine))

        def without(mask: Tensor, allowed: tuple[str, ...]) -> Found | None:
            return replace(search, lit=y, allowed=allowed)(inpainted(y, (~mask).to(y)))

        found = search(y) if mask is None else without(mask, self.allowed)
        if found and mask is not None and found.family in BLOBS:
            found, mask = search(y), None  # what is sharp there may be in focus
        if found or large:
            return _with_lights(found, host, mask) if found else (None, None)
        # Clipping gives a lamp's streak edges that no kernel explains, and they outweigh the rest.
        patch = select_patch(downscale(y, snapped(coarse)), 320)
        shaken = classify(self.detector, patch, self.allowed).chances["motion"]
        if shaken > PLAUSIBLE and (mask := lamps(host)) is not None:
            found = without(mask, ("none", "motion"))
        return _with_lights(found, host, mask) if found else (None, None)

    def __call__(self, y: Tensor) -> Found | None:
        if y.std((2, 3)).max() < 1e-3:
            return None
        whole = downscale(y, snapped(math.sqrt(y.shape[2] * y.shape[3]) / SIDE))
        seen, noise = classify(self.detector, whole, self.allowed), estimate_noise(whole[0])
        family, kernels = seen.family, set(self.allowed) - set(POLAR)
        camera = processed(select_patch(y, 320)[0])
        if family not in POLAR or min(whole.shape[2:]) < WINDOW * (2 if kernels else 1):
            return self.beyond_one_kernel(y, self.coarse_to_fine(y), camera) if kernels else None

        fit = polar_fit(
            whole, noise, camera, family == "zoom", seen.centres[family], seen.spreads[family]
        )
        if kernels:
            chance = min(seen.chances[family], CERTAIN)
            rival = self.kernel(whole) if chance < CERTAIN else None
            blur = rival.fit.blur if rival else Convolution(y.new_ones(1, 1))
            polar, other = local_evidence(whole, [fit.blur, blur], noise).mean((1, 2)).tolist()
            other += 0 if rival or "none" not in kernels else SUPPORT  # fur is much like a zoom
            if polar + POLAR_PROPOSAL[bool(rival)] * math.log(chance / (1 - chance) / 10) < other:
                found = self.coarse_to_fine(y) if whole is not y else rival
                return self.beyond_one_kernel(y, found, camera)
        fit = with_tone_curve(self.denoise, whole, fit, HANDICAP[family])
        return Found(family, refine_polar(self.denoise, whole, fit, self.rounds), 1)

"""A blur that the user knows, in the form that blurfit's search would have given it."""

import math

from torch import Tensor

from cldps_lib.diffusion import Denoiser
from cldps_lib.estimation.classification import select_patch
from cldps_lib.estimation.field_search import FIELD_ERROR
from cldps_lib.estimation.fit import Fit, scaled, unwrapped
from cldps_lib.estimation.noise import estimate_noise, processed
from cldps_lib.estimation.selection import with_tone_curve
from cldps_lib.estimation.uniform_search import SEARCHED, Found, snapped
from cldps_lib.nn import downscale
from cldps_lib.operators import CameraPath, Convolution, Field, Operator, PolarBlur, overhang

PLANNED = (Convolution, Field, CameraPath, PolarBlur)  # what the restorer has learnt from
REACH = 64  # px: a kernel that reaches farther is undone at a smaller size


def known_fit(denoise: Denoiser, y: Tensor, operator: Operator) -> Found:
    """A bare kernel does not say whether it acted on light, so a camera's picture is asked."""
    (blur, gamma), camera = unwrapped(operator), processed(select_patch(y, 320)[0])
    if isinstance(blur, PolarBlur):
        return Found(type(blur).__name__.lower(), Fit(blur, 0, camera, gamma=gamma), 1)
    side = math.sqrt(y.shape[2] * y.shape[3])
    if not isinstance(blur, Convolution):
        scale, error = snapped(side / SEARCHED / 2), FIELD_ERROR * isinstance(blur, Field)
        return Found("", Fit(scaled(blur, 1 / scale), 0, camera, error, gamma), scale)
    scale = snapped(overhang(blur, y) / REACH)
    patch = select_patch(downscale(y, scale), SEARCHED)
    blur = scaled(Convolution(blur.kernel.to(y)), 1 / scale)
    fit = Fit(blur, estimate_noise(patch[0]), camera, gamma=gamma)
    return Found("", with_tone_curve(denoise, patch, fit) if camera and gamma == 1 else fit, scale)

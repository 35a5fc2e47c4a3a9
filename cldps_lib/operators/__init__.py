"""Forward models, and their random draws."""

from cldps_lib.operators.base import Operator
from cldps_lib.operators.camera import Capture, Exposure
from cldps_lib.operators.camera_path import CameraPath, shaky_path
from cldps_lib.operators.convolution import Convolution
from cldps_lib.operators.field import Field, streaks_and_discs
from cldps_lib.operators.fourier import (
    Canvas,
    convolve,
    fft_size,
    frequencies,
    gradient_power,
    to_otf,
    to_psf,
)
from cldps_lib.operators.kernels import (
    disc_kernel,
    gaussian_kernel,
    line_kernel,
    path_kernel,
    shake_kernel,
)
from cldps_lib.operators.planned import Planned, overhang, plan
from cldps_lib.operators.polar_blurs import PolarBlur, Rotation, Zoom, bell
from cldps_lib.operators.protocols import FAMILIES, PAPER_FAMILIES, PROTOCOLS
from cldps_lib.operators.resampling import centred, centroid, normalised, pruned, resampled
from cldps_lib.operators.subsampling import Downsampling, Inpainting

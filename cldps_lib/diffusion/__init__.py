"""Priors, which are denoisers; guidance, which wraps one and is one; and samplers."""

from cldps_lib.diffusion.guidance import Callback, gradient, guided, step_weight, watched
from cldps_lib.diffusion.loading import PriorLike, load_prior
from cldps_lib.diffusion.prior import Denoiser, KernelPrior, Prior
from cldps_lib.diffusion.samplers import SAMPLERS, Noise, ddpm, ddpm_step, langevin
from cldps_lib.diffusion.schedules import alpha_bars, karras_levels, sigma_of, to_vp

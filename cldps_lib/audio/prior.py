"""The prior on dry voices."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cldps_lib.audio.spectra import BINS, consistent, to_spectra, to_state
from cldps_lib.diffusion.prior import Preconditioned, Terms
from cldps_lib.nn import UNet, alike, power


def _masking(x: Tensor, sigma: Tensor) -> Terms:
    """The network sees levels and phase steps, and says how much of each bin to keep."""
    spectra = consistent(to_spectra(x))
    seen = spectra[:, None, :-1]  # the top bin gets its neighbour's share
    log_snr = (power(seen) / sigma**2 + 0.3).log()
    # How far the phase strays, from frame to frame, from a steady tone's in the bin's middle.
    steady = torch.exp(-0.5j * torch.pi * torch.arange(BINS - 1, device=x.device))[:, None]
    stray = seen * seen.roll(1, -1).conj() * steady
    stray = stray / (stray.abs() + sigma**2)
    maps = [log_snr / 2, (power(seen) + 0.1 * sigma**2) ** 0.2 - 0.7, stray.real, stray.imag]

    def masked(logits: Tensor) -> Tensor:
        keep = 1.1 * (2 * logits + log_snr - 1.5).sigmoid()
        return to_state(spectra * F.pad(keep, (0, 0, 0, 1), mode="replicate")[:, 0])

    def pitch(cells: Tensor) -> Tensor:
        return torch.linspace(0, 3, cells.shape[2], **alike(x)).sqrt()[None, :, None] - 1

    return Terms(torch.cat(maps, 1), sigma.log(), masked, pitch)


class VoicePrior(Preconditioned):
    """A denoiser for states (B, 2, BINS, frames) of about unit power."""

    kind = "voice prior"

    def __init__(self, width: int = 24) -> None:
        widths = (width, 2 * width, 4 * width, 7 * width)
        super().__init__(_masking, UNet(17, 4, widths, (1, 1, 2, 3), context=16), width=width)

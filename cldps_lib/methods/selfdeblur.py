"""SelfDeblur: two untrained networks, for the picture and the kernel, fitted to y alone.

Ren et al., "Neural Blind Deconvolution Using Deep Priors", arXiv:1908.02197. Only brightness is
deblurred; colour is kept from y. The picture network is this library's U-Net, a smaller one.
"""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from tqdm import trange

from cldps_lib.estimation.l0_kernel import kernel_size
from cldps_lib.methods.base import Problem, Solution
from cldps_lib.nn import UNet, seeded, uploaded_together
from cldps_lib.nn.filters import LUMA
from cldps_lib.nn.settings import Count, Natural, Rate, Settings, Share, Steps, Unbounded
from cldps_lib.operators import Convolution, centroid, gaussian_kernel
from cldps_lib.operators.fourier import convolve_valid


@dataclass(frozen=True)
class SelfDeblur(Settings):
    iterations: Steps = 250
    squared_for: Natural = 500  # iterations of squared error, after which the loss is 1 − SSIM
    lr: Rate = 1e-3
    kernel_lr: Rate = 1e-3
    smoothing: Share = 4e-3  # the weight of the picture's total variation
    size: Count = 45
    first_width: Unbounded = 3.5  # px; the kernel starts as this Gaussian, and at infinity, flat

    def _loss(self, iteration: int, blurred: Tensor, y: Tensor) -> Tensor:
        if iteration < self.squared_for:
            return F.mse_loss(blurred, y)
        from torchmetrics.functional.image import structural_similarity_index_measure as ssim

        return 1 - ssim(blurred, y, data_range=1.0)  # type: ignore[operator]

    def _fit(self, y: Tensor, progress: bool) -> tuple[Tensor, Tensor]:
        n, (height, width) = kernel_size(self.size, y) | 1, y.shape[-2:]
        brightness = torch.einsum("bchw,c->bhw", y, y.new_tensor(LUMA))[:, None]
        picture_net = UNet(8, 16, (24, 32, 48, 64), (1, 1, 1, 1), context=1)
        first = picture_net.state_dict()
        moved = uploaded_together(list(first.values()), y.device)
        picture_net.load_state_dict(dict(zip(first, moved, strict=True)), assign=True)
        kernel_net = nn.Sequential(nn.Linear(200, 500), nn.ReLU6(), nn.Linear(500, n * n)).to(y)
        cells = [-(-(side + n - 1) // 32) * 8 for side in (height, width)]
        coarse = torch.randn(1, 8, *(c // 2 for c in cells)).to(y)
        picture_code = F.interpolate(coarse, cells, mode="bicubic")
        bell = gaussian_kernel(self.first_width, n).log().flatten().to(y)
        kernel_code = torch.rand(200).to(y) / 10
        optimiser = torch.optim.Adam(picture_net.parameters(), self.lr, fused=True)
        optimiser.add_param_group({"params": kernel_net.parameters(), "lr": self.kernel_lr})
        milestones = [int(share * self.iterations) for share in (0.4, 0.6, 0.8)]
        schedule = torch.optim.lr_scheduler.MultiStepLR(optimiser, milestones, 0.5)
        for iteration in trange(self.iterations, disable=not progress, leave=False):
            out = F.pixel_shuffle(picture_net(picture_code, y.new_ones(1, 1)), 4)
            x = out[..., : height + n - 1, : width + n - 1].to(y).sigmoid()
            kernel = (kernel_net(kernel_code).to(y) + bell).softmax(0).view(n, n)
            optimiser.zero_grad()
            variation = x.diff(dim=2).abs().mean() + x.diff(dim=3).abs().mean()
            misfit = self._loss(iteration, convolve_valid(x, kernel), brightness)
            (misfit + self.smoothing * variation).backward()
            optimiser.step()
            schedule.step()
        # Picture and kernel can drift apart at no cost; cut the frame where the kernel says it is.
        row, column = centroid(kernel.detach()).round().long().tolist()
        sharp = x.detach()[..., n // 2 - row :, n // 2 - column :][..., :height, :width]
        return y - brightness + sharp, kernel.detach().roll((-row, -column), (0, 1))

    def __call__(self, problem: Problem) -> Solution:
        fits = []
        for y, seed in zip(problem.y.split(1), problem.seeds, strict=True):
            with seeded(seed), torch.enable_grad():
                fits.append(self._fit(y, problem.progress))
        return Solution(torch.cat([x for x, _ in fits]), [Convolution(k) for _, k in fits])


PAPER = SelfDeblur(2500, lr=0.01, kernel_lr=1e-4, smoothing=0.0, size=61, first_width=math.inf)

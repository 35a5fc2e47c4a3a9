"""How well a kernel explains y, given the sharp picture: a quadratic, held as correlations."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cldps_lib.operators.canvas import central_lags, kernel_gains
from cldps_lib.operators.convolution import fft_size


class KernelFit:
    """U(k) = ½ Σ weight·|Y − K·X|² over frequencies and channels, for kernels (B, n, n).

    X and Y are the orthonormal `rfft2` of canvases of `size`. U depends on them only through 2n − 1
    lags of X's autocorrelation and n of its correlation with Y. With those cached, a gradient
    costs two FFTs of twice the kernel's size, however large the picture is.
    """

    def __init__(self, x: Tensor, y: Tensor, weight: Tensor, size: tuple[int, ...], n: int) -> None:
        weighted = x.conj() * (weight * size[0] * size[1])
        self.n, self.size = n, fft_size(2 * n - 1, 2 * n - 1)
        self.target = central_lags((weighted * y).sum(1), size, n)
        autocorrelation = central_lags((weighted * x).sum(1), size, 2 * n - 1)
        self.curvature = kernel_gains(autocorrelation, self.size)[:, 0].real.contiguous()

    def hessian(self, k: Tensor) -> Tensor:
        product = torch.fft.rfft2(k, self.size) * self.curvature
        return torch.fft.irfft2(product, self.size)[:, : self.n, : self.n]

    def gradient(self, k: Tensor) -> Tensor:
        return self.hessian(k) - self.target

    def largest_curvature(self, iterations: int = 8) -> Tensor:
        """The Hessian's largest eigenvalue (B, 1, 1), by power iteration."""
        k = torch.rand(self.n, self.n, generator=torch.Generator().manual_seed(0)).to(self.target)
        for _ in range(iterations):
            k = self.hessian(k.expand_as(self.target))
            size = k.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
            k = k / size
        return size

    def solve(self, k: Tensor, ridge: float, sparsity: float | Tensor, steps: int) -> Tensor:
        """Minimise U + ½·ridge·‖k‖² + sparsity·‖k‖₁ over k ≥ 0 from a start, by FISTA."""
        rate, ahead = 1 / (1.2 * self.largest_curvature() + ridge), k
        for i in range(steps):
            previous = k
            k = (ahead - rate * (self.gradient(ahead) + ridge * ahead + sparsity)).clamp(min=0)
            ahead = k + i / (i + 3) * (k - previous)
        return k


def unit_sum(k: Tensor) -> Tensor:
    """Kernels (B, n, n) that sum to 1. One with nothing left in it becomes the identity."""
    total, identity = k.sum((1, 2), keepdim=True), torch.zeros_like(k)
    identity[:, k.shape[1] // 2, k.shape[2] // 2] = 1
    return torch.where(total > 1e-8, k / total.clamp(min=1e-8), identity)


def centroid(k: Tensor) -> Tensor:
    """The (row, column) offsets (B, 2) of unit-sum kernels' centres of mass from their origin."""
    axis = torch.arange(k.shape[-1]).to(k) - k.shape[-1] // 2
    return torch.stack([k.sum(2) @ axis, k.sum(1) @ axis], 1)


def centred(k: Tensor) -> Tensor:
    """Kernels moved, by bilinear interpolation, so that their centres of mass are at the origin."""
    n = k.shape[-1]
    theta = torch.cat(
        [torch.eye(2).to(k).expand(len(k), 2, 2), centroid(k).flip(1)[..., None] * 2 / n], 2
    )
    grid = F.affine_grid(theta, [len(k), 1, n, n], align_corners=False)
    return unit_sum(F.grid_sample(k[:, None], grid, align_corners=False)[:, 0])


def cubic(distance: Tensor, a: float = -0.5) -> Tensor:
    """Keys' interpolation weights. A lower `a` sharpens."""
    d = distance.abs().clamp(max=2)
    return torch.where(d < 1, ((a + 2) * d - a - 3) * d * d + 1, a * (d - 1) * (d - 2) ** 2)


def resampled(k: Tensor, factor: float, n: int, shift: Tensor | None = None) -> Tensor:
    """A kernel, moved by `shift` (row, column) of its taps and magnified, on an n×n grid."""
    before, after = (torch.arange(side).to(k) - side // 2 for side in (len(k), n))
    moves = k.new_zeros(2) if shift is None else shift.to(k)
    rows, columns = cubic(
        (after[:, None] - factor * (before + moves[:, None, None])) / max(factor, 1)
    )
    return unit_sum((rows @ k @ columns.T).clamp(min=0)[None])[0]


def reach(k: Tensor, share: float = 0.99) -> int:
    """The half side of the smallest square about its origin that holds a share of a kernel."""
    axis = (torch.arange(len(k), device=k.device) - len(k) // 2).abs()
    rings = torch.bincount(torch.maximum(axis[:, None], axis).flatten(), k.flatten())
    return int((rings.cumsum(0) < share).sum())

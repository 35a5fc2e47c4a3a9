"""How well a kernel explains y, given the sharp picture: a quadratic, held as correlations."""

from collections.abc import Callable
from functools import lru_cache

import torch
from torch import Tensor

from cldps_lib.operators import convolve, fft_size, to_otf, to_psf


@lru_cache(maxsize=16)
def _noise(shape: torch.Size, dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.rand(shape, generator=torch.Generator().manual_seed(0)).to(device, dtype)


def largest_eigenvalue(
    hessian: Callable[[Tensor], Tensor], like: Tensor, iterations: int = 8
) -> Tensor:
    """By power iteration: one for a vector, or one (B, 1, 1) for each of B kernels."""
    axes, k = (-2, -1)[-like.ndim :], _noise(like.shape[-2:], like.dtype, like.device)
    for _ in range(iterations):
        k = hessian(k.expand_as(like))
        size = torch.linalg.vector_norm(k, dim=axes, keepdim=True).clamp(min=1e-12)
        k = k / size
    return size


def fista(
    hessian: Callable[[Tensor], Tensor],
    target: Tensor,
    k: Tensor,
    ridge: float | Tensor,
    sparsity: float | Tensor,
    steps: int,
) -> Tensor:
    """Minimise ½·kᵀ(H + ridge)k − kᵀtarget + sparsity·‖k‖₁ over k ≥ 0, from a start."""
    rate, ahead = 1 / (1.2 * largest_eigenvalue(hessian, target) + ridge), k
    for i in range(steps):
        previous = k
        k = (ahead - rate * (hessian(ahead) - target + ridge * ahead + sparsity)).clamp(min=0)
        ahead = k + i / (i + 3) * (k - previous)
    return k


class KernelFit:
    """U(k) = ½ Σ weight·|Y − K·X|² over frequencies and channels, for kernels (B, n, n).

    X and Y are the orthonormal `rfft2` of canvases of `size`. U depends on them only through 2n − 1
    lags of X's autocorrelation and n of its correlation with Y. With those cached, a gradient
    costs two FFTs of twice the kernel's size, however large the picture is.
    """

    def __init__(self, x: Tensor, y: Tensor, weight: Tensor, size: tuple[int, ...], n: int) -> None:
        weighted = x.conj() * (weight * size[0] * size[1])
        self.n, self.size = n, fft_size(2 * n - 1, 2 * n - 1)
        self.target = to_psf((weighted * y).sum(1), size, n)
        autocorrelation = to_psf((weighted * x).sum(1), size, 2 * n - 1)
        self.curvature = to_otf(autocorrelation, self.size)[:, 0].real.contiguous()

    def hessian(self, k: Tensor) -> Tensor:
        return convolve(k, self.curvature, self.size)[:, : self.n, : self.n]

    def gradient(self, k: Tensor) -> Tensor:
        return self.hessian(k) - self.target

    def largest_curvature(self, iterations: int = 8) -> Tensor:
        return largest_eigenvalue(self.hessian, self.target, iterations)

    def solve(
        self, k: Tensor, ridge: float | Tensor, sparsity: float | Tensor, steps: int
    ) -> Tensor:
        """Minimise U + ½·ridge·‖k‖² + sparsity·‖k‖₁ over k ≥ 0 from a start."""
        return fista(self.hessian, self.target, k, ridge, sparsity, steps)

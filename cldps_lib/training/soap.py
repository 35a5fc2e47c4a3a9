"""The SOAP optimiser: Adam in the eigenbasis of the gradient's second moments.

Vyas et al., "SOAP: Improving and Stabilizing Shampoo using Adam", arXiv:2409.11321. A convolution's
weight is treated as a tensor with three axes (outputs, inputs, taps), so every basis is small.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

REFRESH = 20  # steps between updates of the bases


def _rotate(x: Tensor, bases: list[Tensor]) -> Tensor:
    """Multiply each axis of x by its matrix."""
    for basis in bases:
        x = torch.tensordot(x, basis, dims=([0], [0]))
    return x


class Soap(torch.optim.Optimizer):
    def __init__(self, parameters: Iterable[Tensor], lr: float, weight_decay: float = 0.0) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is not None:
                    direction = self._direction(parameter.grad, self.state[parameter])
                    parameter.mul_(1 - group["lr"] * group["weight_decay"])
                    parameter.sub_(direction.reshape(parameter.shape), alpha=group["lr"])

    def _direction(self, gradient: Tensor, state: dict[str, Tensor]) -> Tensor:
        g = (gradient.flatten(2).squeeze(2) if gradient.ndim > 2 else gradient).contiguous()
        axes = range(g.ndim if g.ndim > 1 else 0)  # vectors get plain Adam
        if not state:
            state.update(step=torch.zeros(()), mean=torch.zeros_like(g), power=torch.zeros_like(g))
            for axis in axes:
                state[f"moment{axis}"] = g.new_zeros(g.shape[axis], g.shape[axis])
                state[f"basis{axis}"] = torch.eye(g.shape[axis], device=g.device)
        step = int(state["step"].add_(1))
        bases = [state[f"basis{axis}"] for axis in axes]

        rotated = _rotate(g, bases)
        state["mean"].lerp_(rotated, 0.05)
        state["power"].lerp_(rotated.square(), 0.01)
        spread = (state["power"] / (1 - 0.99**step)).sqrt_().add_(1e-12)
        direction = _rotate(state["mean"] / spread, [b.T for b in bases]) / (1 - 0.95**step)

        if step % 2:
            for axis in axes:
                rows = g.movedim(axis, 0).flatten(1)
                state[f"moment{axis}"].addmm_(rows, rows.T, beta=0.98, alpha=0.02)
        period = REFRESH * (1 if max(g.shape) <= 512 else 10)  # large bases are dear
        if bases and (step % period == 0 or step in (2, 8, 40)):
            where = "cpu" if g.is_mps else g.device  # which has no float64
            moments = [state[f"moment{axis}"].to(where).double() for axis in axes]
            fresh = [torch.linalg.eigh(m).eigenvectors.to(g).contiguous() for m in moments]
            turns = [old.T @ new for old, new in zip(bases, fresh, strict=True)]
            state["mean"] = _rotate(state["mean"], turns)
            state["power"] = _rotate(state["power"], [turn.square() for turn in turns])
            state.update({f"basis{axis}": basis for axis, basis in enumerate(fresh)})
        return direction

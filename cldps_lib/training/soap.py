"""The SOAP optimiser: Adam in the eigenbasis of the gradient's second moments.

Vyas et al., "SOAP: Improving and Stabilizing Shampoo using Adam", arXiv:2409.11321. A convolution's
weight is treated as a tensor with three axes (outputs, inputs, taps), so every basis is small.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

REFRESH, SETTLED = 20, 1000  # steps between updates of the bases, and after which a third do


def _rotate(x: Tensor, bases: list[Tensor]) -> Tensor:
    """Multiply each axis of x by its matrix."""
    shape = x.shape
    for basis in bases:
        x = x.view(len(basis), -1).T @ basis
    return x.view(shape)


def _due(state: dict[str, Tensor]) -> bool:
    step, large = int(state["step"]), max(state["mean"].shape) > 512  # whose bases are dear
    period = REFRESH * (10 if large else 3 if step > SETTLED else 1)
    return "basis0" in state and (step % period == 0 or step in (2, 8, 40))


def _refresh(states: list[dict[str, Tensor]]) -> None:
    """New bases, which the CPU finds fastest. Fetching all moments first costs one wait."""
    moments = [[s[f"moment{axis}"].cpu() for axis in range(s["mean"].ndim)] for s in states]
    for state, own in zip(states, moments, strict=True):
        found = (torch.linalg.eigh(m.double()).eigenvectors.float().contiguous() for m in own)
        fresh = [basis.to(state["mean"], non_blocking=True) for basis in found]
        turns = [state[f"basis{axis}"].T @ new for axis, new in enumerate(fresh)]
        state["mean"] = _rotate(state["mean"], turns)
        state["power"] = _rotate(state["power"], [turn.square() for turn in turns])
        state.update({f"basis{axis}": basis for axis, basis in enumerate(fresh)})


def _bases(state: dict[str, Tensor]) -> list[Tensor]:
    return [state[name] for name in ("basis0", "basis1", "basis2") if name in state]


def _observed(gradient: Tensor, state: dict[str, Tensor]) -> Tensor:
    """Add a gradient to its second moments, and give it in their bases."""
    g = (gradient.flatten(2).squeeze(2) if gradient.ndim > 2 else gradient).contiguous()
    axes = range(g.ndim if g.ndim > 1 else 0)  # vectors get plain Adam
    if not state:
        state.update(step=torch.zeros(()), mean=torch.zeros_like(g), power=torch.zeros_like(g))
        for axis in axes:
            state[f"moment{axis}"] = g.new_zeros(g.shape[axis], g.shape[axis])
            state[f"basis{axis}"] = torch.eye(g.shape[axis], device=g.device)
    if int(state["step"].add_(1)) % 2:
        for axis in axes:
            rows = g.movedim(axis, 0).flatten(1)
            state[f"moment{axis}"].addmm_(rows, rows.T, beta=0.98, alpha=0.02)
    return _rotate(g, _bases(state))


class Soap(torch.optim.Optimizer):
    def __init__(self, parameters: Iterable[Tensor], lr: float, weight_decay: float = 0.0) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            parameters = [p for p in group["params"] if p.grad is not None]
            states = [self.state[p] for p in parameters]
            rotated = [_observed(p.grad, self.state[p]) for p in parameters]
            means, powers, steps = ([s[name] for s in states] for name in ("mean", "power", "step"))
            # One call for all the tensors, or a GPU would wait for Python.
            torch._foreach_lerp_(means, rotated, 0.05)
            torch._foreach_lerp_(powers, torch._foreach_mul(rotated, rotated), 0.01)
            spreads = torch._foreach_div(powers, [1 - 0.99 ** int(step) for step in steps])
            torch._foreach_sqrt_(spreads)
            torch._foreach_add_(spreads, 1e-12)
            torch._foreach_mul_(parameters, 1 - group["lr"] * group["weight_decay"])
            for p, state, z in zip(
                parameters, states, torch._foreach_div(means, spreads), strict=True
            ):
                direction = _rotate(z, [basis.T for basis in _bases(state)]).view(p.shape)
                p.sub_(direction, alpha=group["lr"] / (1 - 0.95 ** int(state["step"])))
            _refresh([state for state in states if _due(state)])

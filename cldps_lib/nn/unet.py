"""The U-Net that every shipped network is built from.

It has no normalisation layers, so a picture's result depends neither on its size nor on its
batch mates.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def zeroed[M: nn.Module](layer: M) -> M:
    """Start a layer at zero, so that the branch it ends starts as the identity."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def gated(h: Tensor, shift: Tensor | float = 0) -> Tensor:
    """A gated linear unit: half of the channels times the other half, clipped to ±1."""
    value, gate = h.chunk(2, 1)
    return value * F.hardtanh(gate + shift)


class Block(nn.Module):
    """A gated residual block, which learns to denoise much faster than one with a ReLU."""

    def __init__(self, width: int, context: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(width, width, 3, padding=1)
        self.shift = nn.Linear(context, width // 2)
        self.mix = nn.Conv2d(width // 2, width, 1, bias=False)

    def forward(self, h: Tensor, context: Tensor) -> Tensor:
        return h + self.mix(gated(self.conv(h), self.shift(context)[..., None, None]))


def inherit(wide: nn.Module, narrow: nn.Module) -> None:
    """Make a network of U-Nets compute what a narrower one of the same depth does.

    Its further channels keep their random weights, and nothing that the narrow one has reads them.
    """
    gates = [block.conv for block in wide.modules() if isinstance(block, Block)]
    for ours, theirs in zip(wide.modules(), narrow.modules(), strict=True):
        pairs = zip(ours.parameters(False), theirs.parameters(False), strict=True)
        for new, old in ((a.detach(), b.detach()) for a, b in pairs):
            if isinstance(ours, nn.ConvTranspose2d) and new.ndim > 1:
                new, old = new.transpose(0, 1), old.transpose(0, 1)  # outputs first
            halves = 1 + (ours in gates)
            for part, kept in zip(new.chunk(halves), old.chunk(halves), strict=True):
                part[: len(kept)].zero_()[tuple(map(slice, kept.shape))] = kept


def voted(h: Tensor, place: Tensor, blocks: nn.ModuleList, votes: nn.ModuleList) -> Tensor:
    """Blocks that also see the means and first moments of h over `place` (·, 2, H, W), in ±1.

    That is enough to locate a centre of rotation.
    """
    for block, vote in zip(blocks, votes, strict=True):
        moments = (h, 2 * h * place[:, :1], 2 * h * place[:, 1:])
        summary = torch.cat([moment.mean((2, 3)) for moment in moments], 1)
        h = block(h + 0.5 * F.hardtanh(vote(summary))[..., None, None], summary)
    return h


class UNet(nn.Module):
    """Maps (B, inputs, H, W) to (B, outputs, H, W); `multiple` must divide H and W.

    Level i works at 1/2^i of the input's size, with `widths[i]` channels and `depths[i]` blocks
    on the way down and again on the way up.
    """

    def __init__(
        self, inputs: int, outputs: int, widths: Sequence[int], depths: Sequence[int], context: int
    ) -> None:
        super().__init__()

        def blocks(level: int) -> nn.ModuleList:
            return nn.ModuleList(Block(widths[level], context) for _ in range(depths[level]))

        self.multiple = 2 ** (len(widths) - 1)
        self.stem = nn.Conv2d(inputs, widths[0], 3, padding=1)
        self.descent = nn.ModuleList(blocks(level) for level in range(len(widths)))
        self.ascent = nn.ModuleList(blocks(level) for level in range(len(widths) - 1))
        self.down = nn.ModuleList(nn.Conv2d(a, b, 2, stride=2) for a, b in pairwise(widths))
        self.up = nn.ModuleList(nn.ConvTranspose2d(b, a, 2, stride=2) for a, b in pairwise(widths))
        self.head = zeroed(nn.Conv2d(widths[0], outputs, 3, padding=1))

    def forward(self, x: Tensor, context: Tensor) -> Tensor:
        h = self.stem(x.contiguous(memory_format=torch.channels_last))
        skips = []
        for level, blocks in enumerate(self.descent):
            if level:
                skips.append(h)
                h = self.down[level - 1](h)
            for block in blocks.children():
                h = block(h, context)
        for level in reversed(range(len(self.up))):
            h = self.up[level](h) + skips.pop()
            for block in self.ascent[level].children():
                h = block(h, context)
        return self.head(h)

"""The starter network's sizes, and the parts that its encoder and decoder share."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional


@dataclass(frozen=True)
class Architecture:
    encoder_width: int = 40
    encoder_dilations: tuple[int, ...] = (1, 2, 4, 8, 16, 32)
    basis_size: int = 32
    context_width: int = 192
    decoder_width: int = 48
    decoder_dilations: tuple[int, ...] = (1, 4, 12)
    dropout: float = 0.1


class ResidualBlock(nn.Module):
    """A dilated convolution over [B, hour, width]. As matrix products, it trains a third faster on a CPU."""

    def __init__(self, width: int, delays: tuple[int, ...]) -> None:
        super().__init__()
        self.delays = delays
        self.mix, self.project = nn.Linear(width * (1 + len(delays)), width), nn.Linear(width, width)
        nn.init.normal_(self.project.weight, std=0.03)

    def forward(self, hidden: Tensor) -> Tensor:
        taps = [hidden, *(functional.pad(hidden, (0, 0, delay, -delay)) for delay in self.delays)]
        return hidden + self.project(functional.silu(self.mix(torch.cat(taps, 2))))


def split_missing(values: Tensor) -> tuple[Tensor, Tensor]:
    """Return `values` with 0 for NaN, and a mask that is 1 where they are known."""
    missing = values.isnan()
    return values.masked_fill(missing, 0), 1 - missing.float()

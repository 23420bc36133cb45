"""Networks for the benchmarks whose labels look like organs without any training."""

import math

import torch
from torch import Tensor, nn


class Discs(nn.Module):
    """Takes almost no time. Draws a disc for each class in every slice, a fifth of its area in all."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        side, places = math.ceil(math.sqrt(classes - 1)), torch.arange(classes - 1)
        rows, columns = places // side, places % side
        # Four discs lie as an upright patient's organs do. Otherwise the scan would be segmented again, turned.
        cells = [side - 1 - rows, torch.where(rows % 2 == 0, columns, side - 1 - columns)]
        centres = torch.stack(cells, dim=1).add(0.5) / side
        self.centres = nn.Parameter(centres[:, :, None, None], requires_grad=False)
        self.radius = 0.25 / side

    def forward(self, x: Tensor) -> Tensor:
        ones = torch.ones_like(x[:1, 0])
        rows, columns = ones[:, :, :1].cumsum(1) / x.shape[2], ones[:, :1].cumsum(2) / x.shape[3]
        distances = ((rows - self.centres[:, 0]) ** 2 + (columns - self.centres[:, 1]) ** 2) / self.radius**2
        logits = torch.cat([0 * ones, 10 * (1 - distances).clamp(min=-2)])
        return logits + 0 * x[:, :1]


class ManyClasses(nn.Module):
    """Takes the time and memory of `network`, which is untrained, and gives every class its disc."""

    def __init__(self, network: nn.Module, classes: int) -> None:
        super().__init__()
        self.network, self.discs = network.eval(), Discs(classes)

    def forward(self, x: Tensor) -> Tensor:
        return self.discs(x) + 0.01 * self.network(x).tanh()

"""Random numbers for a round of steps, as windows on one long table. They cost no time, and no launch on a card."""

import math

import torch
from torch import Tensor


class Dice:
    """The generator alone decides the numbers, which are the same on every device."""

    def __init__(self, generator: torch.Generator | None, device: torch.device | str) -> None:
        self.generator, self._table = generator, torch.zeros(0, device=device)

    def uniform(self, *shape: int) -> Tensor:
        """From 0 up to 1. The result is a view, so it must not be changed in place."""
        count = math.prod(shape)
        if len(self._table) < 2 * count + 1:
            size = max(4 * count, 1 << 20)
            self._table = torch.rand(size, generator=torch.Generator().manual_seed(0), device="cpu").to(
                self._table.device
            )
        first = int(torch.randint(len(self._table) - count, (), generator=self.generator, device="cpu"))
        return self._table[first : first + count].view(shape)

    def below(self, end: int, *shape: int) -> Tensor:
        return (self.uniform(*shape).double() * end).long()

"""Counter-based random numbers: an item's depend only on the seed and on its number. See csrc/core/dice.h."""

import torch
from torch import Tensor

WORD = (1 << 32) - 1


def _mixed(bits: Tensor) -> Tensor:
    """The finalizer of MurmurHash3 (Appleby 2011)."""
    bits = bits & WORD
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        bits = (bits ^ bits >> shift) * (factor - (1 << 32)) & WORD  # the same low bits, without overflow
    return bits ^ bits >> 16


class Dice:
    """Each method gives a tensor of the items' shape. Calls with different values of `roll` are independent."""

    def __init__(self, seed: int, items: Tensor) -> None:
        self._key = _mixed(_mixed(items) + seed)

    def word(self, roll: int) -> Tensor:
        return _mixed(self._key + roll * 0x9E3779B9)

    def below(self, count: int | Tensor, roll: int) -> Tensor:
        return self.word(roll) * count >> 32

    def share(self, roll: int) -> Tensor:
        return (self.word(roll) >> 8).float() / (1 << 24)

    def pair(self, roll: int) -> Tensor:
        """[..., 2]: two coarser shares for the price of one."""
        bits = self.word(roll)
        return torch.stack([bits & 0xFFFF, bits >> 16], -1).float() / (1 << 16)

"""Where to sample: the support, which is carved from the photographs and saved, and occupancy, which is not."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from nerfcli.ops import reference
from nerfcli.ops.protocols import Backend
from nerfcli.ops.regenerable import drop_on_load
from nerfcli.ops.structures import BRICK, SUPPORT_SIDE, Bricks


class Occupancy(nn.Module):
    """A cell is occupied if it is in the support and the field is dense at one of its corners."""

    support: Tensor
    bits: Tensor
    gaps: Tensor
    bounds: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("support", torch.ones((SUPPORT_SIDE,) * 3, dtype=torch.bool))
        for name in Bricks._fields:
            self.register_buffer(name, None, persistent=False)
        drop_on_load(self, *Bricks._fields)
        self.fill()

    @property
    def bricks(self) -> Bricks:
        return Bricks(self.bits, self.gaps, self.bounds)

    @property
    def empty(self) -> Tensor:
        """Whether no cell is occupied, which turns the bounds inside out."""
        return self.bounds[0, 0] > self.bounds[1, 0]

    def fill(self) -> None:
        """Occupy the whole support."""
        corners = self.support.new_full((SUPPORT_SIDE // BRICK,) * 3, -1, dtype=torch.int64)
        self.bits, self.gaps, self.bounds = reference.occupy(corners, self.support)

    def update(
        self, ops: Backend, dense_corners: Callable[[Tensor], tuple[Tensor, Tensor]], resolution: int, everywhere: bool
    ) -> Tensor:
        """Probe the whole support, or only in and around what is occupied now. Returns the number of points probed."""
        side = resolution // BRICK
        around = None if everywhere or side != len(self.bits) else self.gaps
        corners, probed = dense_corners(ops.wanted_bricks(self.support, side, around))
        self.bits, self.gaps, self.bounds = ops.occupy(corners, self.support)
        return probed * BRICK**3

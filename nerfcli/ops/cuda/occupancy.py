"""The ops of an occupancy update that go before and after the probes. They read nothing back."""

import torch
from torch import Tensor

from nerfcli.ops import comparison
from nerfcli.ops.cuda.launcher import Kernels
from nerfcli.ops.cuda.library import LIBRARY
from nerfcli.ops.cuda.sources import Program
from nerfcli.ops.cuda.stages import require_shape
from nerfcli.ops.reference.occupancy import brick_edges
from nerfcli.ops.structures import SUPPORT_SIDE, Bricks

BRICKS = Program("bricks.cu")


def _kernels(support: Tensor, side: int, **grids: Tensor | None) -> Kernels:
    if not 1 <= side <= 256:
        raise ValueError("The occupancy grid must have 1 to 256 bricks along a side.")
    require_shape((SUPPORT_SIDE,) * 3, support=support)
    require_shape((side,) * 3, **grids)
    ops, device = (wanted_bricks, occupy), support.device
    return LIBRARY.kernels(BRICKS, device, lambda: [comparison.compare(op.__name__, op, device) for op in ops])


def wanted_bricks(support: Tensor, side: int, gaps: Tensor | None) -> Tensor:
    kernels, wanted = _kernels(support, side, gaps=gaps), support.new_empty((side,) * 3)
    kernels.launch("wanted_bricks", side**3, side, support, gaps, wanted)
    return wanted


def occupy(corners: Tensor, support: Tensor) -> Bricks:
    side, bits = len(corners), corners.new_empty(corners.shape)
    kernels, edges = _kernels(support, side, corners=corners), brick_edges(side, corners.device)
    gaps, spare = (corners.new_empty(corners.shape, dtype=torch.uint8) for _ in range(2))
    layers, bounds = gaps.new_zeros(3, side), edges.new_empty(2, 3)
    kernels.launch("occupy", side**3, side, corners, support, bits, gaps, layers)
    for axis in range(3):
        kernels.launch("clear_along", side**3, side, axis, gaps, spare)
        gaps, spare = spare, gaps
    kernels.launch("bound", 3, side, layers, edges, bounds)
    return Bricks(bits, gaps, bounds)

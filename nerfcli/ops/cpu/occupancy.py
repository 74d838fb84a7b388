"""The three ops of an occupancy update."""

import torch
from torch import Tensor

from nerfcli.ops.cpu.fused import field_maker
from nerfcli.ops.cpu.modules import kernels, threads
from nerfcli.ops.cpu.stages import read, written
from nerfcli.ops.reference.occupancy import brick_edges
from nerfcli.ops.structures import Bricks, FieldWeights


def wanted_bricks(support: Tensor, side: int, gaps: Tensor | None) -> Tensor:
    module, wanted = kernels(), support.new_empty((side,) * 3)
    module.wanted_bricks(threads(module), *read(support, gaps), *written(wanted))
    return wanted


def dense_corners(weights: FieldWeights, density: float, wanted: Tensor) -> tuple[Tensor, Tensor]:
    module, corners = kernels(), wanted.new_empty(wanted.shape, dtype=torch.int64)
    arrays = *read(wanted), *written(corners)
    probed = module.dense_corners(threads(module), field_maker(module, weights)(), density, *arrays)
    return corners, corners.new_tensor(probed)


def occupy(corners: Tensor, support: Tensor) -> Bricks:
    module, edges, empty = kernels(), brick_edges(len(corners), corners.device), corners.new_empty
    bricks = Bricks(empty(corners.shape), empty(corners.shape, dtype=torch.uint8), edges.new_empty(2, 3))
    module.occupy(threads(module), *read(corners, support, edges), *written(*bricks))
    return bricks

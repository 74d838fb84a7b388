import torch
from torch import Tensor

from nerfcli.ops import comparison
from nerfcli.ops.cuda.launcher import Kernels
from nerfcli.ops.cuda.library import LIBRARY
from nerfcli.ops.cuda.shapes import require_shape
from nerfcli.ops.cuda.sources import Program
from nerfcli.ops.structures import BRICK

PROGRAM = Program("occupancy.cu")


def _kernels(device: torch.device) -> Kernels:
    return LIBRARY.kernels(PROGRAM, device, lambda: comparison.occupancy(brick_corners, pack_bricks, device))


def brick_corners(bricks: Tensor, side: int, dtype: torch.dtype) -> Tensor:
    require_shape((len(bricks),), bricks=bricks)
    corners = bricks.new_empty(len(bricks), BRICK**3, 3, dtype=dtype)
    _kernels(bricks.device).launch("brick_corners", len(bricks) * BRICK**3, bricks, side, 2 / (side * BRICK), corners)
    return corners


def pack_bricks(density: Tensor, threshold: float) -> Tensor:
    require_shape((len(density), BRICK**3), density=density)
    bits = density.new_empty(len(density), dtype=torch.int64)
    _kernels(density.device).launch("pack_bricks", len(density), density, threshold, bits)
    return bits

import torch
from torch import Tensor

from nerfcli.ops.structures import BRICK


def is_occupied(points: Tensor, bits: Tensor) -> Tensor:
    """Whether each point [..., 3] of the cube is in an occupied cell. Points outside count as in the nearest cell."""
    cells = len(bits) * BRICK
    cell = ((points.nan_to_num() + 1) * (cells / 2)).clamp(0, cells - 1).long()
    x, y, z = (cell & 3).unbind(-1)
    return ((bits[(cell >> 2).unbind(-1)] >> (16 * x + 4 * y + z)) & 1).bool()


def brick_corners(bricks: Tensor, side: int, dtype: torch.dtype) -> Tensor:
    """The lowest corner of each cell of the bricks [N], which are flat indices into [side] x 3. Returns [N, 64, 3]."""
    bit = torch.arange(BRICK**3, device=bricks.device)
    brick = torch.stack([bricks // (side * side), bricks // side % side, bricks % side], -1)
    cell = brick[:, None] * BRICK + torch.stack([bit >> 4, (bit >> 2) & 3, bit & 3], -1)
    return cell.to(dtype) * (2 / (side * BRICK)) - 1


def pack_bricks(density: Tensor, threshold: float) -> Tensor:
    """One bit for each of a brick's densities [N, 64] that is above the threshold. Returns int64 [N]."""
    return ((density > threshold).long() << torch.arange(BRICK**3, device=density.device)).sum(-1)

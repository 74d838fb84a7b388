from functools import cache

import torch
from torch import Tensor

from nerfcli.ops.structures import BRICK, MAX_GAP, SUPPORT_SIDE, Bricks

BRICKS_IN_A_SLAB = 16

# For each axis: how many bits apart two neighbouring cells are, and the bits of a brick's first layer of cells.
AXES = ((16, 0x000000000000FFFF), (4, 0x000F000F000F000F), (1, 0x1111111111111111))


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


def _spread_to_cells(corners: Tensor) -> Tensor:
    """In place, from a bit for each cell's lowest corner to a bit for any of its eight. Both are int64 [B, B, B]."""
    # A slab at a time, since grid-sized temporaries would scatter the heap. Each needs the next one's first layer.
    for first in range(0, len(corners), BRICKS_IN_A_SLAB):
        slab = corners[first : first + BRICKS_IN_A_SLAB + 1]
        for axis, (apart, first_layer) in enumerate(AXES):
            rest, inner_layers = slab.shape[axis] - 1, first_layer | first_layer << apart | first_layer << 2 * apart
            from_next_brick = (slab.narrow(axis, 1, rest) & first_layer) << 3 * apart
            slab = slab | ((slab >> apart) & inner_layers)
            slab.narrow(axis, 0, rest).bitwise_or_(from_next_brick)
        corners[first : first + BRICKS_IN_A_SLAB] = slab[:BRICKS_IN_A_SLAB]
    return corners


def _support_bits(support: Tensor, side: int) -> Tensor:
    """The support as the bits of [side] x 3 bricks."""
    places = torch.arange(side * BRICK, device=support.device) * SUPPORT_SIDE // (side * BRICK)
    bits = support.long()
    for axis, (apart, _) in reversed(list(enumerate(AXES))):
        source, bits = bits, bits.index_select(axis, places[::BRICK])
        for layer in range(1, BRICK):
            bits |= source.index_select(axis, places[layer::BRICK]).bitwise_left_shift_(layer * apart)
    return bits


def dilated(grid: Tensor) -> Tensor:
    """A boolean grid, grown by one cell in all 26 directions."""
    for axis in range(3):
        source, grid, rest = grid, grid.clone(), grid.shape[axis] - 1
        grid.narrow(axis, 0, rest).logical_or_(source.narrow(axis, 1, rest))
        grid.narrow(axis, 1, rest).logical_or_(source.narrow(axis, 0, rest))
    return grid


def wanted_bricks(support: Tensor, side: int, gaps: Tensor | None) -> Tensor:
    """Which of [side] x 3 bricks hold a corner of a supported cell and, given `gaps`, touch an occupied one."""
    wanted = _support_bits(support, side) != 0
    for axis in range(3):  # a brick's highest corners belong to the next brick
        wanted.narrow(axis, 1, side - 1).logical_or_(wanted.narrow(axis, 0, side - 1).clone())
    return wanted if gaps is None else wanted & (gaps <= 1)


@cache
def brick_edges(side: int, device: torch.device) -> Tensor:
    return torch.linspace(-1, 1, side + 1, dtype=torch.float32, device="cpu").to(device)


def occupy(corners: Tensor, support: Tensor) -> Bricks:
    """The supported cells that have a bit at any corner. corners: int64 [B, B, B], which may be overwritten."""
    bits = _spread_to_cells(corners).bitwise_and_(_support_bits(support, len(corners)))
    near, edges = bits != 0, brick_edges(len(bits), bits.device)
    layers = torch.stack([near.any(2).any(1), near.any(2).any(0), near.any(0).any(0)])
    bounds = torch.stack([edges[:-1].where(layers, 1).amin(1), edges[1:].where(layers, -1).amax(1)])
    gaps = (~near).to(torch.uint8)
    for _ in range(MAX_GAP - 1):
        near = dilated(near)
        gaps += ~near
    return Bricks(bits, gaps, bounds)

"""Where each vertex of a multiresolution grid lives in its table. Every back end reads this one description."""

import math
import struct
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

PRIMES = (1, 2654435761, 805459861, 3674653429, 2097192037)
WORD = 0xFFFFFFFF
GRID_TYPES = ("hash", "tiled", "lattice")
CACHE_LINE = 64


@dataclass(frozen=True)
class Level:
    """A vertex's row is `first + (combined & mask)`, where `combined` sums or XORs coordinate x multiplier."""

    scale: float
    first: int
    rows: int
    mask: int
    hashed: bool
    last_cell: int
    multipliers: tuple[int, ...]


@dataclass(frozen=True)
class GridLayout:
    input_dim: int
    level_dim: int
    levels: tuple[Level, ...]
    shift: float  # added to a scaled position: half a cell, or 0 when corners are aligned
    smooth: bool

    @property
    def rows(self) -> int:
        return self.levels[-1].first + self.levels[-1].rows

    @property
    def features(self) -> int:
        return len(self.levels) * self.level_dim

    def coarsest(self, count: int) -> "GridLayout":
        return replace(self, levels=self.levels[:count])


def _lattice_multipliers(input_dim: int, rows: int) -> tuple[int, ...]:
    """Lines along x stay whole, and start at the points of the low-discrepancy sequence of Roberts (2018)."""
    ratio = 2.0
    for _ in range(64):  # to the root of x^dim = x + 1
        ratio = (1 + ratio) ** (1 / input_dim)
    return (1, *(int(rows / ratio**axis) | 1 for axis in range(1, input_dim)))


def lay_out(
    input_dim: int,
    level_dim: int,
    sides: list[float],
    most_rows: int,
    gridtype: str = "hash",
    align_corners: bool = False,
    smooth: bool = False,
) -> GridLayout:
    """`sides` holds each level's resolution before rounding. `most_rows` is a power of two."""
    levels, first = [], 0
    for side in sides:
        stride = math.ceil(side) + (not align_corners)
        rows = -(-min(most_rows, stride**input_dim) // 8) * 8
        fits = stride**input_dim <= rows
        hashed = gridtype == "hash" and not fits
        # A level that does not fit has a power of two rows, so wrapping at 32 bits does not change the remainder.
        multipliers = PRIMES[:input_dim] if hashed else tuple(stride**axis & WORD for axis in range(input_dim))
        if gridtype == "lattice" and not fits:
            multipliers = _lattice_multipliers(input_dim, rows)
        # A side of 32.00000000000001 has torch-ngp's rows for 33, but no point is inside the extra cell.
        last_cell = math.ceil(round(side, 6)) - 1 - align_corners
        levels.append(Level(side - 1, first, rows, WORD if fits else rows - 1, hashed, last_cell, multipliers))
        first += rows
    return GridLayout(input_dim, level_dim, tuple(levels), 0.0 if align_corners else 0.5, smooth)


@lru_cache(maxsize=64)
def packed_levels(layout: GridLayout, device: torch.device) -> Tensor:
    """The levels as `struct Level` of csrc/core/grid.h: int32 [levels, 10]."""
    unused_axes = (0,) * (len(PRIMES) - layout.input_dim)
    packed = b"".join(
        struct.pack("=f9I", it.scale, it.first, it.mask, it.hashed, it.last_cell, *it.multipliers, *unused_axes)
        for it in layout.levels
    )
    return torch.frombuffer(bytearray(packed), dtype=torch.int32).view(len(layout.levels), -1).to(device)


def table_zeros(*shape: int, dtype: type[np.floating] = np.float32) -> Tensor:
    """Zeros on the CPU, for reading at random. Unlike torch, numpy asks the system for huge pages."""
    count = math.prod(shape)
    block = np.zeros(count + CACHE_LINE, dtype)
    skip = -block.ctypes.data % CACHE_LINE // block.itemsize
    return torch.from_numpy(block[skip : skip + count]).view(shape)


def table_zeros_like(table: Tensor) -> Tensor:
    if table.device.type == "cpu" and table.dtype == torch.float32:
        return table_zeros(*table.shape)
    return torch.zeros_like(table, memory_format=torch.contiguous_format)

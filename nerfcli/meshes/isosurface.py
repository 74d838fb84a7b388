"""Marching cubes (Lorensen and Cline 1987), following a surface from tile to tile so that cost grows with its area."""

from collections.abc import Callable
from itertools import count

import numpy as np
from skimage.measure import marching_cubes
from tqdm import tqdm

TILE = 2  # cells along a tile's side
BLOCK = 8  # entries along a side of a block of storage
BATCH = 1 << 15  # tiles handled at once
LEAST = 0.01  # no value is nearer to 0, so that no two vertices coincide even in float32
_CORNERS = np.indices([TILE + 1] * 3, dtype=np.int32).reshape(3, 1, -1)


class _SparseVolume:
    """Zero until written. An entry's address is its place in `values`."""

    def __init__(self, shape: np.ndarray, dtype: type) -> None:
        self.slots = np.full(shape // BLOCK + 1, -1, np.int32)
        self.values: np.ndarray = np.zeros(BLOCK**3, dtype)
        self.used = 0

    def addresses(self, indices: np.ndarray) -> np.ndarray:
        """indices: [3, N]. Makes room for blocks that are new."""
        x, y, z = indices // BLOCK
        blocks = (x * self.slots.shape[1] + y) * self.slots.shape[2] + z
        slots = self.slots.reshape(-1)
        new = np.unique(blocks[slots[blocks] < 0])
        slots[new] = self.used + np.arange(len(new))
        self.used += len(new)
        if self.used * BLOCK**3 > len(self.values):
            self.values = np.pad(self.values, (0, (self.used + self.used // 2) * BLOCK**3 - len(self.values)))
        x, y, z = indices & (BLOCK - 1)
        return slots[blocks].astype(np.int64) * BLOCK**3 + ((x * BLOCK + y) * BLOCK + z)

    def unwritten(self, addresses: np.ndarray) -> np.ndarray:
        """Positions in `addresses` that name each entry that is still zero, once."""
        missing = np.flatnonzero(self.values[addresses] == 0)
        return missing[np.unique(addresses[missing], return_index=True)[1]]


def _triangulate(tiles: np.ndarray, values: np.ndarray, shape: np.ndarray) -> tuple[np.ndarray, ...]:
    """For each vertex, the number of its cell's edge and how far along that it lies; and the faces."""
    side = TILE + 1
    stacked = values.reshape(-1, side, side)
    inside_a_tile = np.ones(stacked.shape, bool)
    inside_a_tile[::side] = False  # scikit-image masks a cell by its last corner
    # With signs alone every vertex is at the middle of its edge, which names the edge exactly.
    middles, faces, _, _ = marching_cubes(np.sign(stacked), 0, method="lorensen", mask=inside_a_tile)
    starts, ends = np.floor(middles).astype(np.int64).T, np.ceil(middles).astype(np.int64).T
    first, second = stacked[tuple(starts)], stacked[tuple(ends)]
    axis = (ends - starts).argmax(0)
    tile, starts[0] = np.divmod(starts[0], side)
    return np.ravel_multi_index(tiles[:, tile] * TILE + starts, shape) * 3 + axis, first / (first - second), faces


def _neighbours(tiles: np.ndarray, inside: np.ndarray) -> list[np.ndarray]:
    """The tiles that the surface passes into."""
    found = []
    for axis in range(3):
        for side, step in ((0, -1), (TILE, 1)):
            corners = inside[:, _CORNERS[axis, 0] == side].sum(1)
            found.append(tiles[:, (corners > 0) & (corners < (TILE + 1) ** 2)])
            found[-1][axis] += step
    return found


def trace(
    signed: Callable[[np.ndarray], np.ndarray], cells: np.ndarray, seeds: np.ndarray, reach: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Vertices and outward faces of each surface where `signed` crosses 0 near one of `seeds`.

    Places are [P, 3] shares of a box's sides, which hold `cells` cells. `signed` runs from -1 inside to 1 outside, and
    is asked once at most for the middle of each cell. The box's walls close what they cut, at shares of exactly 0 and
    1, so the mesh is closed unless `reach` ends it, about that many cells from the nearest seed.
    """
    shape = cells + 2 + TILE  # a layer of empty space surrounds the box
    volume, visited = _SparseVolume(shape, np.float32), _SparseVolume(shape // TILE, np.bool_)

    def corner_values(tiles: np.ndarray) -> np.ndarray:
        corners = (tiles[:, :, None] * TILE + _CORNERS).reshape(3, -1)
        addresses = volume.addresses(corners)
        new = volume.unwritten(addresses)
        shares = ((corners[:, new].T - 0.5) / cells).astype(np.float32)
        within, values = ((shares > 0) & (shares < 1)).all(1), np.ones(len(new), np.float32)
        if within.any():
            values[within] = signed(shares[within])
        volume.values[addresses[new]] = np.where(values < 0, values.clip(-1, -LEAST), values.clip(LEAST, 1))
        return volume.values[addresses].reshape(tiles.shape[1], -1)

    edges, fractions, faces, made = [], [], [], 0
    frontier = ((seeds.clip(0, 1) * cells.astype(np.float32) + 0.5) // TILE).astype(np.int32).T
    with tqdm(desc="Meshing", unit="tile", unit_scale=True, total=0, disable=None, leave=False) as progress:
        for _ in count() if reach is None else range(1 + reach // TILE):
            addresses = visited.addresses(frontier)
            frontier = frontier[:, visited.unwritten(addresses)]
            visited.values[addresses] = True
            if not frontier.size:
                break
            progress.total += frontier.shape[1]
            reached = []
            for tiles in np.array_split(frontier, frontier.shape[1] // BATCH + 1, axis=1):
                values = corner_values(tiles)
                reached += _neighbours(tiles, values < 0)
                crossed = (values.min(1) < 0) & (values.max(1) > 0)
                if crossed.any():
                    edge, fraction, face = _triangulate(tiles[:, crossed], values[crossed], shape)
                    edge, first, index = np.unique(edge, return_index=True, return_inverse=True)
                    edges.append(edge)
                    fractions.append(fraction[first])
                    faces.append((index + made).astype(np.int32)[face])
                    made += len(edge)
                progress.update(tiles.shape[1])
            frontier = np.concatenate(reached, axis=1)
    if not made:
        return np.zeros((0, 3), np.float32), np.zeros((0, 3), np.int32)
    del volume.values
    edge, first, index = np.unique(np.concatenate(edges), return_index=True, return_inverse=True)
    vertices = np.stack(np.unravel_index(edge // 3, shape), axis=1).astype(np.float32)
    vertices[np.arange(len(edge)), edge % 3] += np.concatenate(fractions)[first]
    shares = (vertices - 0.5) / cells.astype(np.float32)
    shares[vertices < 1], shares[vertices > cells] = 0, 1
    return shares, index.astype(np.int32)[np.concatenate(faces)]

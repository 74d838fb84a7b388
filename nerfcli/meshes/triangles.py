"""A triangle mesh, and what can be found out or tidied from its faces alone."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

CHUNK = 1 << 18  # rows handled at once, so that ten million faces need no temporaries of their size


def chunks(rows: np.ndarray, size: int = CHUNK) -> Iterator[np.ndarray]:
    return (rows[start : start + size] for start in range(0, len(rows), size))


def unit(vectors: np.ndarray) -> np.ndarray:
    """Unit vectors. A zero vector gets a direction too, since file formats allow no other length."""
    length = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return np.where(length > 0, vectors / np.where(length > 0, length, 1), np.array([0, 0, 1], vectors.dtype))


def area_vectors(corners: np.ndarray) -> np.ndarray:
    """The normal of each of [F, 3, 3] triangles, as long as its area."""
    return np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]) / 2


def components(first: np.ndarray, second: np.ndarray, count: int) -> np.ndarray:
    """A label for each of `count` things, the same for those that the pairs join."""
    pairs = sparse.csr_array((np.ones(len(first), bool), (first, second)), shape=(count, count))
    return connected_components(pairs, directed=False)[1]


@dataclass(frozen=True)
class Mesh:
    vertices: np.ndarray  # [V, 3]
    faces: np.ndarray  # [F, 3] int32, counter-clockwise from outside

    def select(self, faces: np.ndarray) -> "Mesh":
        """The mesh of some faces, with the vertices that they use."""
        kept, used = self.faces[faces], np.zeros(len(self.vertices), bool)
        used[kept] = True
        return Mesh(self.vertices[used], (np.cumsum(used, dtype=np.int32) - 1)[kept])

    def areas(self) -> np.ndarray:
        return np.concatenate([np.linalg.norm(area_vectors(self.vertices[f]), axis=1) for f in chunks(self.faces)])

    def normals(self) -> np.ndarray:
        total = np.zeros((3, len(self.vertices)), self.vertices.dtype)
        for faces in chunks(self.faces):
            for axis, values in zip(total, area_vectors(self.vertices[faces]).T, strict=True):
                np.add.at(axis, faces.ravel(), values.repeat(3))
        return unit(np.ascontiguousarray(total.T))

    def volume(self) -> float:
        middle = self.vertices.mean(0, dtype=np.float64)
        triangles = (self.vertices[faces] - middle for faces in chunks(self.faces))
        return sum(float((area_vectors(corners) * corners[:, 0]).sum()) for corners in triangles) / 3

    def edges(self) -> tuple[np.ndarray, np.ndarray]:
        """The start and the end of each face's three edges."""
        return self.faces.ravel(), np.roll(self.faces, -1, axis=1).ravel()

    def border(self) -> np.ndarray:
        """Whether each vertex lies on the rim of a hole."""
        # Around an inner vertex, the edges that leave it go to the same neighbours as those that arrive come from.
        balance = np.zeros(len(self.vertices), np.int64)
        for faces in chunks(self.faces):
            ahead, behind = (np.roll(faces, shift, axis=1).ravel().astype(np.int64) for shift in (-1, 1))
            np.add.at(balance, faces.ravel(), ahead**2 - behind**2)
        return balance != 0

    def is_watertight(self) -> bool:
        """Whether every edge joins exactly two faces, which run along it in opposite directions."""
        start, end = self.edges()
        rising = start < end
        up = np.sort(start[rising].astype(np.int64) << 32 | end[rising])
        down = np.sort(end[~rising].astype(np.int64) << 32 | start[~rising])
        return np.array_equal(up, down) and bool((up[1:] != up[:-1]).all())

    def pieces(self) -> np.ndarray:
        """A label for each face, the same for those that are connected."""
        return components(self.faces[:, 0].repeat(2), self.faces[:, 1:].ravel(), len(self.vertices))[self.faces[:, 0]]

    def neighbour_mean(self) -> sparse.csr_array:
        """The [V, V] matrix that gives each vertex the mean of its neighbours' values."""
        start, end = self.edges()
        weights = (1 / np.bincount(start)).astype(np.float32)[start]
        return sparse.csr_array((weights, (start, end)), shape=(len(self.vertices),) * 2)

"""A closed mesh as a thin plate, which bends toward what pulls it. Everything is in cells, within a box."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from nerfcli.meshes.triangles import Mesh, area_vectors, unit
from nerfcli.subject.region import Grid

YIELDING = 0.6
USUAL_AREA = 0.7  # round a vertex of marching cubes
ITERATIONS = 100
LONGEST_MOVE = 1.0
OFF_A_WALL = 0.05


def _adjacency(mesh: Mesh) -> sparse.csr_array:
    start, end = mesh.edges()
    directed = sparse.csr_array((np.full(len(start), 0.5, np.float32), (start, end)), shape=(len(mesh.vertices),) * 2)
    return (directed + directed.T).tocsr()


class Plate:
    """The skin is all but the caps, which close the mesh on the box's walls. Its rim slides along those."""

    def __init__(self, mesh: Mesh, grid: Grid) -> None:
        self._whole, self._size = Mesh(mesh.vertices.astype(np.float32), mesh.faces), grid.size
        walls = grid.on_walls(mesh.vertices)
        on_cap = walls[mesh.faces].all(1).any(1)
        self._used = np.zeros(len(walls), bool)
        self._used[mesh.faces[~on_cap]] = True
        self.skin, self._sliding = self._whole.select(~on_cap), ~walls[self._used]
        self._caps, self._cap_sliding = mesh.neighbour_mean()[np.flatnonzero(~self._used)], ~walls[~self._used]
        self._adjacency = _adjacency(self.skin)
        corners = self.skin.faces.ravel()
        starts = np.arange(0, len(corners) + 1, 3, dtype=np.int32)
        self._incidence = sparse.csc_array((np.ones(len(corners), np.float32), corners, starts))
        self._degrees = self._adjacency.sum(1).astype(np.float32)
        self._laplacian = ((self._adjacency - sparse.diags_array(self._degrees)) / 6).tocsr().astype(np.float32)
        self._moves = np.zeros_like(self._degrees)
        self.edges = np.column_stack(sparse.triu(self._adjacency).nonzero())
        self._measure()
        self._square_the_rim()
        for _ in range(3):
            self._even_out()
        self._measure()

    @property
    def mesh(self) -> Mesh:
        vertices = self._whole.vertices
        vertices[self._used] = self.skin.vertices
        for _ in range(20):
            vertices[~self._used] += (self._caps @ vertices - vertices[~self._used]) * self._cap_sliding
        return Mesh(vertices.copy(), self._whole.faces)

    def spread(self, values: np.ndarray, times: int = 1) -> np.ndarray:
        """The mean of each vertex's value and its neighbours'."""
        for _ in range(times):
            values = (self._adjacency @ values + values) / (self._degrees + 1)
        return values

    def _measure(self) -> None:
        sums = self._incidence @ area_vectors(self.skin.vertices[self.skin.faces])
        self._areas = self.spread(np.linalg.norm(sums, axis=1) / 3).clip(0.1, 3) / np.float32(USUAL_AREA)
        self.normals = unit((sums + 0.3 * (self._adjacency @ sums)) * self._sliding)

    def _shift(self, moves: np.ndarray) -> None:
        moved = (self.skin.vertices + moves).clip(OFF_A_WALL, self._size - OFF_A_WALL)
        self.skin = Mesh(np.where(self._sliding, moved, self.skin.vertices), self.skin.faces)

    def _square_the_rim(self) -> None:
        """Marching cubes bevels the edge of a cap. Bring the rim into line with the skin beside it."""
        inner, vertices = self._sliding.all(1, keepdims=True), self.skin.vertices
        counts = self._adjacency @ inner.astype(np.float32)
        toward = (self._adjacency @ (vertices * inner) - counts * vertices) / counts.clip(min=0.5)
        flat = inner & (self._adjacency @ (~inner).astype(np.float32) == 0)  # no face of theirs is of the bevel
        normals = unit(
            self._adjacency @ (self._adjacency @ (self.normals * flat)) * self._sliding + 1e-6 * self.normals
        )
        self._shift(~inner * normals * np.einsum("pi,pi->p", toward, normals)[:, None])
        self._measure()

    def _even_out(self) -> None:
        """Slide each vertex along the surface toward the middle of its neighbours."""
        toward = (self._laplacian @ self.skin.vertices) * (3 / self._degrees[:, None])
        self._shift(toward - self.normals * np.einsum("pi,pi->p", toward, self.normals)[:, None])

    def curvature(self) -> np.ndarray:
        """About a half over the radius, and negative where the surface is convex."""
        return np.einsum("pi,pi->p", self._laplacian @ self.skin.vertices, self.normals) / self._areas

    def bend(
        self, weights: np.ndarray, pulls: np.ndarray, stiffness: np.ndarray | float, knee: np.ndarray | float
    ) -> None:
        """Move each vertex along its normal by the x that minimises weights x^2 - 2 pulls x + stiffness curvature^2.

        A bend that is sharper than `knee` costs about its own size and not its square, so edges stay. That goes by the
        mean over a few cells, in which a spike cancels. The solver is slow to find broad moves, and so it starts from
        the last ones.
        """
        laplacian, curvature = self._laplacian, self.curvature()
        softened = stiffness / (1 + (self.spread(curvature, 3) / knee) ** 2) ** YIELDING
        weights, softened = (weights + 1e-6 * np.max(stiffness) + 1e-6).astype(np.float32), softened.astype(np.float32)
        bending, shape = softened / self._areas, (len(weights),) * 2
        system = LinearOperator(
            shape, lambda x: weights * x + laplacian @ (bending * (laplacian @ x)), dtype=np.float32
        )
        diagonal = weights + (bending * self._degrees**2 + self._adjacency @ bending) / 36
        right = (pulls - laplacian @ (softened * curvature)).astype(np.float32)
        moves = cg(
            system,
            right,
            self.spread(self._moves, 3),
            rtol=1e-3,
            maxiter=ITERATIONS,
            M=sparse.diags_array(1 / diagonal),
        )[0]
        self._moves = moves.clip(-LONGEST_MOVE, LONGEST_MOVE)
        self._shift(self.normals * self._moves[:, None])
        self._even_out()
        self._measure()

"""Flattening relief that is too low to be true, such as the print that a field embosses on a label.

Vertices move onto shapes that are fitted by robust least squares, which shrinks nothing.
"""

import numpy as np
from scipy import sparse

from nerfcli.meshes.smoothing.patches import Sampler
from nerfcli.meshes.triangles import Mesh, area_vectors, chunks, unit

FOLLOWING = 30  # rings of a cut's vertices that follow its rim
RELAXING = 10  # rounds


def _unfolded(mesh: Mesh, before: np.ndarray, mean: sparse.csr_array, held: np.ndarray) -> np.ndarray:
    """The vertices, relaxed round the faces that a move has turned over, as flattening a steep pit does."""
    vertices, turned = mesh.vertices.copy(), np.zeros(len(before), np.float32)
    for faces in chunks(mesh.faces):
        turned[faces[(area_vectors(before[faces]) * area_vectors(vertices[faces])).sum(1) < 0]] = 1
    loose = np.flatnonzero((mean @ turned > 0) & ~held)
    relaxing = mean[loose]
    for _ in range(RELAXING):
        vertices[loose] += (relaxing @ vertices - vertices[loose]) / 2
    return vertices


def without_relief(mesh: Mesh, tolerance: float, walls: np.ndarray) -> Mesh:
    """The mesh without bumps and dents of about `tolerance` or less.

    walls [V, 3]: a vertex that closes a cut stays on the planes across these axes, and follows its neighbours.
    """
    mean, held = mesh.neighbour_mean(), np.asarray(walls.any(1))
    if held.all():
        return mesh
    sampler = Sampler.of(mesh, np.flatnonzero(~held))

    def directions(vertices: np.ndarray) -> np.ndarray:
        normals = unit(mean @ (mean @ Mesh(vertices, mesh.faces).normals()))
        return sampler.directions(vertices, normals, tolerance)

    def moved(vertices: np.ndarray, moves: np.ndarray) -> np.ndarray:
        following = mean[np.flatnonzero(held)]
        for _ in range(FOLLOWING):
            moves[held] = following @ moves * ~walls[held]
        return _unfolded(Mesh(vertices + moves, mesh.faces), vertices, mean, held)

    moves = sampler.onto_patches(mesh.vertices, directions(mesh.vertices), tolerance, np.zeros(len(held), np.float32))
    return Mesh(moved(mesh.vertices, moves), mesh.faces)

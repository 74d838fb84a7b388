"""New, even faces for the solid that a closed mesh encloses. Everything is in cells, within a box from the origin.

The solid is where the mesh winds round a point, so parts that have grown into each other join, and a sheet that has
turned inside out goes.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
from scipy import ndimage
from skimage.measure import marching_cubes

from nerfcli.meshes.triangles import Mesh, chunks

STEPS = np.array([1 << 24, 1 << 12, 1])  # a node's number is its coordinates times these
BORDER = 3.5  # moves the box's walls off the nodes, and keeps every coordinate positive
FINE = 10  # bits of a coordinate's fraction. In whole numbers, no line slips between two faces.
CORNERS = np.indices((2, 2, 2)).reshape(3, -1).T
DENT_VOXELS = 128  # along the box's longest side


@cache
def _cases() -> np.ndarray:
    """[256, 5, 3]: the faces of marching cubes, each corner as 3 times a cube's corner plus an axis; or -1."""
    cases = np.full((256, 5, 3), -1)
    for case in range(1, 255):
        values = np.where(case >> np.arange(8) & 1, -1.0, 1.0).reshape(2, 2, 2)
        middles, faces, _, _ = marching_cubes(values, 0, method="lorensen")
        cases[case, : len(faces)] = (middles.astype(int) @ [4, 2, 1] * 3 + (middles % 1).argmax(1))[faces]
    return cases


def _crossings(vertices: np.ndarray, faces: np.ndarray, axis: int) -> tuple[np.ndarray, ...]:
    """Where the grid's lines along an axis meet the faces: the node before, how far past it, and 1 for a way out."""
    u, v = ((vertices[:, axis - k] * (1 << FINE - 1)).astype(np.int32) * 2 + 1 for k in (2, 1))
    found = []
    for part in chunks(faces):
        us, vs = u[part.T], v[part.T]
        low_u, low_v = (us.min(0) >> FINE) + 1, (vs.min(0) >> FINE) + 1
        width = (us.max(0) >> FINE) + 1 - low_u
        counts = width * ((vs.max(0) >> FINE) + 1 - low_v)
        face = np.arange(len(part)).repeat(counts)
        row, column = np.divmod(np.arange(len(face)) - (counts.cumsum() - counts)[face], width[face])
        column, row = column + low_u[face], row + low_v[face]
        us, vs = us[:, face] - (column << FINE), vs[:, face] - (row << FINE)
        (u1, v1), (u2, v2) = ((np.roll(us, -k, 0), np.roll(vs, -k, 0)) for k in (1, 2))
        areas = u1 * v2 - u2 * v1
        # A line through an edge is moved aside by a hair, the same way for both faces.
        sides = np.sign(np.where(areas == 0, np.where(v1 == v2, u2 - u1, v1 - v2), areas))
        hit = np.abs(sides.sum(0)) == 3
        along = (areas[:, hit] * vertices[part[face[hit]].T, axis]).sum(0) / areas[:, hit].sum(0)
        nodes = column[hit] * STEPS[axis - 2] + row[hit] * STEPS[axis - 1] + along.astype(np.int64) * STEPS[axis]
        found.append((nodes, along % 1, sides[0, hit]))
    return tuple(map(np.concatenate, zip(*found, strict=True)))


def _outside(mesh: Mesh) -> int:
    """How often the mesh winds round empty space. A room faces inward, and all round it is solid."""
    return -1 if mesh.volume() < 0 else 0


def _coordinates(nodes: np.ndarray) -> np.ndarray:
    return nodes[:, None] // STEPS % (1 << 12)


def remeshed(mesh: Mesh, size: np.ndarray) -> Mesh:
    crossings = [_crossings(mesh.vertices + np.float32(BORDER), mesh.faces, axis) for axis in range(3)]
    nodes, _, leaving = crossings[2]
    order = nodes.argsort()
    nodes, inside = nodes[order], np.r_[0, -leaving[order].cumsum()] > _outside(mesh)
    around = [(0, STEPS[axis - 1], STEPS[axis - 2], STEPS[axis - 1] + STEPS[axis - 2]) for axis in range(3)]
    cubes = np.sort(np.concatenate([crossings[axis][0] - step for axis in range(3) for step in around[axis]]))
    cubes = cubes[np.diff(cubes, prepend=-1) > 0]  # several times quicker than np.unique
    case = np.packbits([inside[nodes.searchsorted(cubes + step)] for step in CORNERS @ STEPS], 0, "little")[0]
    cube, slot = np.nonzero((_cases()[..., 0] >= 0)[case])
    corner, along = np.divmod(_cases()[case[cube], slot], 3)
    edges, faces = np.unique((cubes[cube, None] + (CORNERS @ STEPS)[corner]) * 3 + along, return_inverse=True)
    shares = np.full(len(edges), 0.5, np.float32)
    for axis, (nodes, past, _) in enumerate(crossings):
        at = edges.searchsorted(nodes * 3 + axis)
        kept = np.r_[edges, -1][at] == nodes * 3 + axis
        shares[at[kept]] = past[kept].clip(0.02, 0.98)
    vertices = (_coordinates(edges // 3) - BORDER).astype(np.float32)
    vertices[np.arange(len(edges)), edges % 3] += shares
    return Mesh(vertices.clip(0, size), faces.reshape(-1, 3).astype(np.int32))


def with_dents_filled(
    mesh: Mesh, size: np.ndarray, radius: float, may_fill: Callable[[np.ndarray], np.ndarray]
) -> Mesh:
    """The mesh and, overlapping it, the hollows that a ball cannot roll into (a closing, in Serra's morphology).

    `may_fill` says which of some points [P, 3] may be filled.
    """
    voxel = max(float(size.max()) / DENT_VOXELS, 1)
    radius, border = radius / voxel, math.ceil(radius / voxel) + 2.25
    nodes, _, leaving = _crossings(mesh.vertices / voxel + np.float32(border), mesh.faces, 2)
    steps = np.zeros((size / voxel + 2 * border + 2).astype(int), np.int8)
    np.add.at(steps, tuple(_coordinates(nodes + 1).T), -leaving)
    solid = steps.cumsum(2, dtype=np.int8) > _outside(mesh)
    grown = ndimage.distance_transform_edt(~solid) <= radius
    hollows = np.argwhere((ndimage.distance_transform_edt(grown) > radius + 0.3) & ~solid)
    filling = np.zeros_like(solid)
    filling[tuple(hollows[may_fill((hollows - border) * voxel)].T)] = True
    # The filling reaches a little way into the solid, and meets its surface smoothly.
    blurred = ndimage.gaussian_filter((filling | solid).astype(np.float32), 0.7)
    blurred *= ndimage.binary_dilation(filling, iterations=2)
    if blurred.max() <= 0.55:
        return mesh
    vertices, faces, _, _ = marching_cubes(-blurred, -0.55)
    vertices = ((vertices - border) * voxel).clip(0, size).astype(np.float32)
    return Mesh(np.vstack([mesh.vertices, vertices]), np.vstack([mesh.faces, faces + len(mesh.vertices)]))

"""UV unwrapping with xatlas, and baking the colours into a texture atlas."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from tqdm import tqdm

from nerfcli.meshes.triangles import Mesh, unit

PATCH_FACES = 2000  # xatlas's time grows faster than a mesh's size, so it gets the mesh in patches
PADDING = 1
TEXELS_AT_ONCE = 1 << 21


@dataclass(frozen=True)
class Texture:
    uv: np.ndarray  # [T, 2], from the picture's top-left corner
    faces: np.ndarray  # [F, 3], rows of `uv` for each of the mesh's faces
    picture: np.ndarray  # [size, size, 3] uint8


def _patches(middles: np.ndarray, faces: np.ndarray) -> list[np.ndarray]:
    if len(faces) <= PATCH_FACES:
        return [faces]
    order = faces[middles[faces, np.ptp(middles[faces], axis=0).argmax()].argsort()]
    return [patch for half in np.array_split(order, 2) for patch in _patches(middles, half)]


def unwrap(mesh: Mesh, size: int) -> tuple[np.ndarray, np.ndarray]:
    """`Texture.uv` and `Texture.faces`."""
    import xatlas  # some platforms lack it, and only a texture needs it

    patches = _patches(mesh.vertices[mesh.faces].mean(1), np.arange(len(mesh.faces)))
    # xatlas ignores triangles below a fixed area, so the usual one is made about 1.
    scaled = Mesh((mesh.vertices - mesh.vertices.mean(0)) / np.sqrt(mesh.areas().mean()), mesh.faces)
    atlas, packing = xatlas.Atlas(), xatlas.PackOptions()
    packing.resolution, packing.padding = size, PADDING
    for patch in patches:
        part = scaled.select(patch)
        atlas.add_mesh(part.vertices.astype(np.float32), part.faces.astype(np.uint32))
    atlas.generate(pack_options=packing)
    uv, faces, made = [], np.empty_like(mesh.faces), 0
    for index, patch in enumerate(patches):
        _, corners, places = atlas[index]
        faces[patch] = corners + made
        uv.append(places)
        made += len(places)
    return np.concatenate(uv), faces


def _cross(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0]


def cover(corners: np.ndarray, low: np.ndarray, extent: np.ndarray) -> tuple[np.ndarray, ...]:
    """Texels [N, 2] on or beside [F, 3, 2] triangles, with their triangle, barycentric weights and distance from it."""
    counts = extent.prod(1)
    face = np.arange(len(corners)).repeat(counts)
    row, column = np.divmod(np.arange(len(face)) - (counts.cumsum() - counts)[face], extent[face, 0])
    texels = low[face] + np.stack([column, row], axis=1)
    starts = np.roll(corners, -1, axis=1)
    sides = np.roll(corners, -2, axis=1) - starts
    sides *= np.where(_cross(sides[:, 0], sides[:, 1]) < 0, -1, 1).astype(np.float32)[:, None, None]
    weights = _cross(sides[face], (texels.astype(np.float32) + 0.5)[:, None] - starts[face])
    outside = (-weights / np.linalg.norm(sides, axis=-1).clip(min=1e-9)[face]).max(1)
    near = outside < 0.71  # a triangle narrower than a texel still gets one
    weights = weights[near].clip(min=1e-12)
    return texels[near], face[near], weights / weights.sum(1, keepdims=True), outside[near]


def bake(mesh: Mesh, size: int, colors: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> Texture:
    """colors: [P, 3] uint8 for points of the surface and their normals."""
    uv, faces = unwrap(mesh, size)
    corners, normals = uv[faces] * size, mesh.normals()
    low = np.floor(corners.min(1)).astype(np.int64).clip(0, size - 1)
    extent = np.floor(corners.max(1)).astype(np.int64).clip(0, size - 1) - low + 1
    picture, distance = np.zeros((size * size, 3), np.uint8), np.full(size * size, np.inf, np.float32)
    batches = extent.prod(1).cumsum() // TEXELS_AT_ONCE
    for batch in tqdm(np.unique(batches), "Painting", unit="batch", disable=None, leave=False):
        some = np.flatnonzero(batches == batch)
        texels, face, weights, outside = cover(corners[some], low[some], extent[some])
        texels = texels[:, 1] * size + texels[:, 0]
        np.minimum.at(distance, texels, outside)
        nearest = outside == distance[texels]
        weights, vertices = weights[nearest], mesh.faces[some[face[nearest]]]
        points, facing = (np.einsum("pk,pkc->pc", weights, values[vertices]) for values in (mesh.vertices, normals))
        picture[texels[nearest]] = colors(points, unit(facing))
    # Filtering and mipmaps read past a chart's edge, where black would show as seams.
    blank = np.isinf(distance).reshape(size, size)
    rows, columns = ndimage.distance_transform_edt(blank, return_distances=False, return_indices=True)
    return Texture(uv, faces, picture.reshape(size, size, 3)[rows, columns])

"""UV unwrapping with xatlas, and baking the colours into a texture atlas."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from tqdm import tqdm

from nerfcli.meshes.kernels import Kernels
from nerfcli.meshes.kernels.structures import Photos
from nerfcli.meshes.triangles import Mesh, area_vectors, unit

PATCH_FACES = 2000  # xatlas's time grows faster than a mesh's size, so it gets the mesh in patches
PADDING = 1
TEXELS_AT_ONCE = 1 << 20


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


def interpolated(values: np.ndarray, corners: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.einsum("pk,pkc->pc", weights, values[corners])


def colors_at(mesh: Mesh, colors: np.ndarray | Texture, faces: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """[P, 3] from 0 to 255, at places in faces, as a viewer would draw them."""
    if not isinstance(colors, Texture):
        return interpolated(colors, mesh.faces[faces], weights)
    places = interpolated(colors.uv, colors.faces[faces], weights).T[::-1] * len(colors.picture) - 0.5
    planes = np.moveaxis(colors.picture, 2, 0)
    return np.column_stack([ndimage.map_coordinates(plane, places, np.float32, 1, "nearest") for plane in planes])


def bake(mesh: Mesh, size: int, colors: Callable[[np.ndarray, np.ndarray], np.ndarray], kernels: Kernels) -> Texture:
    """colors: [P, 3] uint8 for points of the surface and their normals."""
    (uv, faces), normals = unwrap(mesh, size), mesh.normals()
    flat = np.column_stack([uv * size, np.ones(len(uv))])
    mirrored = area_vectors(flat[faces])[:, 2:] > 0
    charts, corners = (
        Mesh(flat, np.where(mirrored, faces[:, ::-1], faces)),
        np.where(mirrored, mesh.faces[:, ::-1], mesh.faces),
    )
    picture, painted = np.zeros((size * size, 3), np.uint8), np.zeros(size * size, bool)

    def paint(texels: np.ndarray, shown: np.ndarray, weights: np.ndarray) -> None:
        points, facing = (interpolated(values, corners[shown], weights) for values in (mesh.vertices, normals))
        picture[texels], painted[texels] = colors(points, unit(facing)), True

    rows = min(TEXELS_AT_ONCE // size, size)
    for top in tqdm(range(0, size, rows), "Painting", unit="band", disable=None, leave=False):
        height = min(max(size - top, 2), rows)
        band = np.array([[1 / size, 0, 0, 0], [0, 1 / height, 0, -top / height], [0, 0, 1, 0]])
        shown, weights = kernels.rasterize(Photos.blank(band, (size, height)), charts)
        if len(texels := np.flatnonzero(shown[: (size - top) * size] >= 0)):
            paint(top * size + texels, shown[texels], weights[texels])
    # A face that is narrower than a texel may have met none, so its corners take the texels that they lie in.
    under = flat[charts.faces, :2].astype(int).clip(0, size - 1) @ [1, size]
    face, corner = np.nonzero(~painted[under])
    if len(face):
        paint(under[face, corner], face, np.eye(3, dtype=np.float32)[corner])
    # Filtering and mipmaps read past a chart's edge, where black would show as seams.
    nearest = ndimage.distance_transform_edt(~painted.reshape(size, size), return_distances=False, return_indices=True)
    return Texture(uv, faces, picture[nearest[0] * size + nearest[1]])

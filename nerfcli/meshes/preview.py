"""A picture of a mesh from several sides, drawn with a z-buffer: in its colours, and in grey to show its shape."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from scipy.spatial.transform import Rotation

from nerfcli.files import replacing
from nerfcli.meshes.texture import Texture, cover
from nerfcli.meshes.triangles import CHUNK, Mesh, area_vectors, unit

SIDE = 400  # pixels of each view
SIDES = {"front": (0, 0), "right": (90, 0), "back, from above": (200, 40), "left, from below": (290, -40)}  # degrees
LIGHT = unit(np.array([-0.45, 0.55, 0.7]))  # right, up, and toward the viewer
CLAY, PAPER = 215, 255


def _visible(mesh: Mesh) -> tuple[np.ndarray, np.ndarray]:
    """The face at each pixel, or -1, and its corners' weights there. Vertices are in pixels, with z to the viewer."""
    nearest, shown = np.full(SIDE * SIDE, -np.inf), np.full(SIDE * SIDE, -1)
    blend = np.zeros((SIDE * SIDE, 3))
    for start in range(0, len(mesh.faces), CHUNK):
        corners = mesh.vertices[mesh.faces[start : start + CHUNK]]
        low, high = np.ceil(corners[..., :2].min(1) - 0.5), np.floor(corners[..., :2].max(1) - 0.5)
        some = np.flatnonzero((area_vectors(corners)[:, 2] > 0) & (high >= low).all(1))
        places, face, weights, outside = cover(
            corners[some, :, :2], low[some].astype(int), (high - low + 1)[some].astype(int)
        )
        inside = outside < 0.01
        pixels, face, weights = places[inside] @ [1, SIDE], some[face[inside]], weights[inside]
        depth = (weights * corners[face, :, 2]).sum(1)
        np.maximum.at(nearest, pixels, depth)
        front = depth >= nearest[pixels]
        shown[pixels[front]], blend[pixels[front]] = start + face[front], weights[front]
    return shown, blend


def _colors_at(mesh: Mesh, colors: np.ndarray | Texture, faces: np.ndarray, weights: np.ndarray) -> np.ndarray:
    if not isinstance(colors, Texture):
        return np.einsum("pk,pkc->pc", weights, colors[mesh.faces[faces]])
    side = len(colors.picture)
    u, v = (np.einsum("pk,pkc->cp", weights, colors.uv[colors.faces[faces]]) * side).astype(int).clip(0, side - 1)
    return colors.picture[v, u]


def write_preview(path: Path, mesh: Mesh, colors: np.ndarray | Texture | None) -> None:
    """`mesh` has z up. Faces are drawn only from outside, so a hole shows, and so does the inside of a room."""
    middle = (mesh.vertices.min(0) + mesh.vertices.max(0)) / 2
    turns = [
        Rotation.from_euler("zx", [-around, above - 90], degrees=True).as_matrix() for around, above in SIDES.values()
    ]
    centred = (mesh.vertices - middle).astype(np.float32)
    zoom = 0.46 * SIDE / max(np.abs(centred @ turn[:2].T).max() for turn in turns)
    normals, columns = mesh.normals(), []
    for turn in turns:
        shown, blend = _visible(Mesh(centred @ (zoom * turn.T).astype(np.float32) + SIDE / 2, mesh.faces))
        faces, weights = shown[shown >= 0], blend[shown >= 0]
        facing = unit(np.einsum("pk,pkc->pc", weights, normals[mesh.faces[faces]])) @ turn.T
        light = (facing @ LIGHT).clip(min=0)[:, None]
        paints = [] if colors is None else [_colors_at(mesh, colors, faces, weights) * (0.75 + 0.25 * light)]
        paints.append(CLAY * (0.2 + 0.8 * light))
        column = np.full((len(paints), SIDE * SIDE, 3), PAPER, np.uint8)
        for panel, paint in zip(column, paints, strict=True):
            panel[shown >= 0] = paint
        columns.append(column.reshape(-1, SIDE, SIDE, 3)[:, ::-1].reshape(-1, SIDE, 3))
    picture = Image.fromarray(np.hstack(columns))
    for index, name in enumerate(SIDES):
        ImageDraw.Draw(picture).text((index * SIDE + 6, 3), name, fill="gray")
    with replacing(path) as partial:
        picture.save(partial)

"""A picture of a mesh from several sides: in its colours, and in grey to show its shape."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from scipy.spatial.transform import Rotation

from nerfcli.files import replacing
from nerfcli.meshes.kernels import Kernels
from nerfcli.meshes.kernels.structures import Photos
from nerfcli.meshes.texture import Texture, colors_at, interpolated
from nerfcli.meshes.triangles import Mesh, unit

SIDE = 400  # pixels of each view
SIDES = {"front": (0, 0), "right": (90, 0), "back, from above": (200, 40), "left, from below": (290, -40)}  # degrees
LIGHT = unit(np.array([-0.45, 0.55, 0.7]))  # right, up, and toward the viewer
CLAY, PAPER = 215, 255
AFAR = 200  # the camera's distance, in widths of its picture
CAMERA = np.array([[AFAR, 0, -0.5, AFAR / 2], [0, -AFAR, -0.5, AFAR / 2], [0, 0, -1, AFAR]])


def write_preview(path: Path, mesh: Mesh, colors: np.ndarray | Texture | None, kernels: Kernels) -> None:
    """`mesh` has z up. Faces are drawn only from outside, so a hole shows, and so does the inside of a room."""
    middle = (mesh.vertices.min(0) + mesh.vertices.max(0)) / 2
    turns = [
        Rotation.from_euler("zx", [-around, above - 90], degrees=True).as_matrix() for around, above in SIDES.values()
    ]
    centred = (mesh.vertices - middle).astype(np.float32)
    zoom = 0.46 / max(np.abs(centred @ turn[:2].T).max() for turn in turns)
    normals, columns = mesh.normals(), []
    for turn in turns:
        shown, blend = kernels.rasterize(
            Photos.blank(CAMERA, (SIDE, SIDE)), Mesh(centred @ (zoom * turn.T), mesh.faces)
        )
        faces, weights = shown[shown >= 0], blend[shown >= 0]
        facing = unit(interpolated(normals, mesh.faces[faces], weights)) @ turn.T
        light = (facing @ LIGHT).clip(min=0)[:, None]
        paints = [] if colors is None else [colors_at(mesh, colors, faces, weights) * (0.75 + 0.25 * light)]
        paints.append(CLAY * (0.2 + 0.8 * light))
        column = np.full((len(paints), SIDE * SIDE, 3), PAPER, np.uint8)
        for panel, paint in zip(column, paints, strict=True):
            panel[shown >= 0] = paint
        columns.append(column.reshape(-1, SIDE, 3))
    picture = Image.fromarray(np.hstack(columns))
    for index, name in enumerate(SIDES):
        ImageDraw.Draw(picture).text((index * SIDE + 6, 3), name, fill="gray")
    with replacing(path) as partial:
        picture.save(partial)

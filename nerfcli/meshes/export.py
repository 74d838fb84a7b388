"""A scene's surface as a mesh file."""

import math
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from nerfcli.errors import log
from nerfcli.meshes.formats import Model, write
from nerfcli.meshes.preview import write_preview
from nerfcli.meshes.settings import MeshSettings
from nerfcli.meshes.shaping import Shape
from nerfcli.meshes.simplifying import simplified
from nerfcli.meshes.surface import SeenSurface
from nerfcli.meshes.texture import Texture, bake
from nerfcli.meshes.triangles import Mesh
from nerfcli.pipeline import Pipeline
from nerfcli.subject.placement import Placed, front_of, transformed
from nerfcli.subject.settings import PlacementSettings

USUAL_TEXTURED_FACES = 60_000
TEXELS_OF_A_FACE = 32  # with fewer, a texture is mostly the gaps between its charts
TEXELS_OF_A_PIXEL = 5  # with those gaps
SMALLEST_TEXTURE, LARGEST_TEXTURE = 512, 4096  # by default. Some phones take no larger one.


@dataclass(frozen=True)
class MeshReport:
    files: list[Path]
    vertices: int
    faces: int
    pieces: int
    watertight: bool
    volume: float | None  # if watertight
    bounds: list[float]  # the low corner, then the high one, with `offset` added back
    box: list[float]  # round the mesh in the capture's coordinates, as --box takes it
    offset: list[float]  # taken from the vertices of an STL file, or moved to the node of a GLB or a USDZ
    to_capture: list[list[float]]  # 4x4, from the file's coordinates; it undoes --upright, --size and an STL's offset
    cell_size: float
    views: int
    threshold: float | None  # of the density method, per unit of the capture
    fitted_to: str
    seconds: float  # of the fit
    texture: int | None  # its side
    psnr: float | None  # on held-out views, where the mesh covers them
    scored_views: int


def _texture_side(shape: Shape, settings: MeshSettings) -> int | None:
    """By default, the power of two that holds what the photographs show."""
    if settings.texture or not settings.textured:
        return settings.texture or None
    if find_spec("xatlas") is None:
        log.warning("A texture needs xatlas, so the colours are on the vertices. To get it: pip install xatlas")
        return None
    side = math.sqrt(TEXELS_OF_A_PIXEL * shape.mesh.areas().sum()) * shape.pixels_in_a_cell
    return min(2 ** math.ceil(math.log2(max(0.85 * side, SMALLEST_TEXTURE))), LARGEST_TEXTURE)


def _with_fewer_faces(mesh: Mesh, settings: MeshSettings) -> Mesh:
    most = settings.faces
    if settings.textured and not most:
        most = min(USUAL_TEXTURED_FACES, max((settings.texture or LARGEST_TEXTURE) ** 2 // TEXELS_OF_A_FACE, 1000))
    if not most or len(mesh.faces) <= most:
        return mesh
    reason = "" if settings.faces else " for the texture; --faces sets another number"
    log.info("Simplifying %s faces to %s%s", f"{len(mesh.faces):,}", f"{most:,}", reason)
    mesh = simplified(mesh, most)
    if len(mesh.faces) > most:
        log.warning("The mesh would fall apart below %s faces. A lower --resolution gives fewer.", len(mesh.faces))
    return mesh


def export_mesh(pipeline: Pipeline, settings: MeshSettings) -> MeshReport:
    front, surface = front_of(pipeline, settings.front), SeenSurface.look(pipeline, settings)
    scale, threshold, to_field = pipeline.frame.scale, None, surface.grid.to_field
    if settings.method == "density":
        threshold = settings.threshold or surface.usual_density() / 2 / scale
    shape = Shape.of(
        surface, surface.dense(threshold * scale) if threshold else surface.fused(settings.solid), settings.solid
    )
    mesh, side = _with_fewer_faces(shape.mesh, settings), _texture_side(shape, settings)
    normals = mesh.normals()

    # A large face strays from the surface that it stands for.
    paint = partial(shape.painter.colors, slack=0.1 * float(np.sqrt(mesh.areas().mean())))
    colors: np.ndarray | Texture | None = None
    if side:
        log.info(f"Painting a texture of {side}x{side}")
        colors = bake(mesh, side, paint, shape.kernels)
    elif settings.format != ".stl":
        colors = paint(mesh.vertices, normals)

    vertices = transformed(mesh.vertices, to_field)
    placed = Placed.of(vertices, pipeline.frame, settings, settings.format, surface.subject, surface.cell, front)
    model = Model.placed(mesh, normals, colors, placed.matrix @ to_field)
    write(model, settings.files)
    if settings.preview:
        standing = Placed.of(
            vertices, pipeline.frame, PlacementSettings(upright=True), ".ply", surface.subject, 0, front
        )
        write_preview(settings.preview, Mesh(transformed(vertices, standing.matrix), mesh.faces), colors, shape.kernels)
    psnr, scored = shape.held_out_psnr(mesh, paint(mesh.vertices, normals) if colors is None else colors)

    offset = model.offset if settings.format in (".stl", ".glb", ".usdz") else np.zeros(3)
    back = placed.to_capture.copy()
    if settings.format == ".stl":
        back[:3, 3] = transformed(offset, back)
    watertight = mesh.is_watertight()
    return MeshReport(
        files=[*settings.files, *filter(None, [settings.preview])],
        vertices=len(mesh.vertices),
        faces=len(mesh.faces),
        pieces=len(np.unique(mesh.pieces())),
        watertight=watertight,
        volume=abs(mesh.volume()) * (surface.cell * placed.scale) ** 3 if watertight else None,
        bounds=model.bounds.ravel().tolist(),
        box=placed.box,
        offset=offset.tolist(),
        to_capture=back.tolist(),
        cell_size=surface.cell * placed.scale,
        views=len(surface.views),
        threshold=threshold,
        fitted_to=shape.fitted_to,
        seconds=shape.seconds,
        texture=side,
        psnr=psnr,
        scored_views=scored,
    )

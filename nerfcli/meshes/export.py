"""A field's surface as a mesh file."""

import logging
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from nerfcli.meshes.cleaning import simplified
from nerfcli.meshes.formats import Model, write
from nerfcli.meshes.preview import write_preview
from nerfcli.meshes.settings import MeshSettings
from nerfcli.meshes.surface import SeenSurface
from nerfcli.meshes.texture import Texture, bake
from nerfcli.meshes.triangles import Mesh, unit
from nerfcli.pipeline import Pipeline
from nerfcli.subject.placement import Placed, transformed
from nerfcli.subject.settings import PlacementSettings

log = logging.getLogger("nerfcli")
USUAL_TEXTURED_FACES = 100_000
TEXELS_OF_A_FACE = 32  # with fewer, a texture is mostly the gaps between its charts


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
    offset: list[float]  # taken from the vertices of an STL file, or moved to the node of a GLB file
    to_capture: list[list[float]]  # 4x4, from the file's coordinates; it undoes --upright, --size and an STL's offset
    cell_size: float
    views: int
    threshold: float | None  # of the density method, per unit of the capture


def _with_fewer_faces(mesh: Mesh, settings: MeshSettings) -> Mesh:
    most = settings.faces
    if settings.texture and not most:
        most = min(USUAL_TEXTURED_FACES, max(settings.texture**2 // TEXELS_OF_A_FACE, 1000))
    if not most or len(mesh.faces) <= most:
        return mesh
    reason = "" if settings.faces else " for the texture; --faces sets another number"
    log.info("Simplifying %s faces to %s%s", f"{len(mesh.faces):,}", f"{most:,}", reason)
    mesh = simplified(mesh, most)
    if len(mesh.faces) > most:
        log.warning("The mesh would fall apart below %s faces. A lower --resolution gives fewer.", len(mesh.faces))
    return mesh


def export_mesh(pipeline: Pipeline, settings: MeshSettings) -> MeshReport:
    surface = SeenSurface.look(pipeline, settings)
    scale, threshold = pipeline.frame.scale, None
    if settings.method == "density":
        threshold = settings.threshold or surface.usual_density() / 2 / scale
        mesh = surface.dense(threshold * scale, settings.solid)
    else:
        mesh = surface.fused(settings.solid)
    mesh = _with_fewer_faces(mesh, settings)
    normals = mesh.normals()

    # A large face strays from the surface that it stands for.
    paint = partial(surface.colors, slack=0.1 * float(np.sqrt(mesh.areas().mean())), solid=settings.solid)
    colors: np.ndarray | Texture | None = None
    if settings.texture:
        surface.sharpen(float(np.sqrt(2 * mesh.areas().sum())) / settings.texture)
        log.info("Unwrapping %s faces", f"{len(mesh.faces):,}")
        colors = bake(mesh, settings.texture, paint)
    elif settings.format != ".stl":
        colors = paint(mesh.vertices, normals)

    placed = Placed.of(mesh.vertices, pipeline.frame, settings, settings.format, surface.subject, surface.cell)
    model = Model(transformed(mesh.vertices, placed.matrix), unit(placed.directions(normals)), mesh.faces, colors)
    write(model, settings.files)
    if settings.preview:
        upright = PlacementSettings(subject=settings.subject, upright=True)
        standing = Placed.of(mesh.vertices, pipeline.frame, upright, ".ply", surface.subject)
        write_preview(settings.preview, Mesh(standing.directions(mesh.vertices), mesh.faces), colors)

    offset = model.offset if settings.format in (".stl", ".glb") else np.zeros(3)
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
        volume=abs(mesh.volume()) * placed.scale**3 if watertight else None,
        bounds=model.bounds.ravel().tolist(),
        box=placed.box,
        offset=offset.tolist(),
        to_capture=back.tolist(),
        cell_size=surface.cell * placed.scale,
        views=len(surface.views),
        threshold=threshold,
    )

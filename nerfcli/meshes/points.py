"""A scene's surface as a point cloud. The points are drawn from the mesh, which leaves no strays."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nerfcli.meshes.formats import Model, write
from nerfcli.meshes.settings import PointsSettings
from nerfcli.meshes.shaping import Shape
from nerfcli.meshes.surface import SeenSurface
from nerfcli.meshes.triangles import CHUNK, Mesh, unit
from nerfcli.pipeline import Pipeline
from nerfcli.subject.placement import Placed, front_of, transformed


@dataclass(frozen=True)
class PointsReport:
    files: list[Path]
    points: int
    bounds: list[float]  # the low corner, then the high one
    box: list[float]  # round the points in the capture's coordinates, as --box takes it
    to_capture: list[list[float]]  # 4x4, from the file's coordinates
    views: int
    fitted_to: str


def scatter(mesh: Mesh, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Points spread evenly by area, in random order so that any part is a fair sample, and their normals."""
    random, areas = np.random.default_rng(0), mesh.areas().cumsum(dtype=np.float64)
    chosen = random.permutation(areas.searchsorted((np.arange(count) + 0.5) * (areas[-1] / count)))
    (points, normals), vertex_normals = np.empty((2, count, 3), np.float32), mesh.normals()
    for start in range(0, count, CHUNK):
        part = slice(start, start + CHUNK)
        faces = mesh.faces[chosen[part]]
        weights = random.dirichlet(np.ones(3), len(faces))
        points[part] = np.einsum("pk,pkc->pc", weights, mesh.vertices[faces])
        normals[part] = unit(np.einsum("pk,pkc->pc", weights, vertex_normals[faces]))
    return points, normals


def export_points(pipeline: Pipeline, settings: PointsSettings) -> PointsReport:
    front, surface = front_of(pipeline, settings.front), SeenSurface.look(pipeline, settings)
    shape, to_field = Shape.of(surface, surface.fused(solid=False), solid=False), surface.grid.to_field
    points, normals = scatter(shape.mesh, settings.count)
    # The mesh is what is measured, so that the size does not depend on the count.
    vertices = transformed(shape.mesh.vertices, to_field)
    placed = Placed.of(vertices, pipeline.frame, settings, settings.format, surface.subject, surface.cell, front)
    to_file, colors = placed.matrix @ to_field, shape.painter.colors(points, normals)
    model = Model.placed(Mesh(points, np.zeros((0, 3), np.int32)), normals, colors, to_file)
    write(model, [settings.out])
    bounds, back = model.bounds.ravel().tolist(), placed.to_capture.tolist()
    return PointsReport([settings.out], settings.count, bounds, placed.box, back, len(surface.views), shape.fitted_to)

"""A field's surface as a point cloud. The points are drawn from the fused mesh, which leaves no strays."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nerfcli.meshes.formats import Model, write
from nerfcli.meshes.settings import PointsSettings
from nerfcli.meshes.surface import SeenSurface
from nerfcli.meshes.triangles import CHUNK, Mesh, unit
from nerfcli.pipeline import Pipeline
from nerfcli.subject.placement import Placed, transformed


@dataclass(frozen=True)
class PointsReport:
    files: list[Path]
    points: int
    bounds: list[float]  # the low corner, then the high one
    box: list[float]  # round the points in the capture's coordinates, as --box takes it
    to_capture: list[list[float]]  # 4x4, from the file's coordinates
    views: int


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
    surface = SeenSurface.look(pipeline, settings)
    mesh = surface.fused()
    points, normals = scatter(mesh, settings.count)
    # The mesh is what is measured, so that the size does not depend on the count.
    placed = Placed.of(mesh.vertices, pipeline.frame, settings, settings.format, surface.subject, surface.cell)
    colors = surface.colors(points, normals)
    model = Model(transformed(points, placed.matrix), placed.directions(normals), np.zeros((0, 3), np.int32), colors)
    write(model, [settings.out])
    bounds, back = model.bounds.ravel().tolist(), placed.to_capture.tolist()
    return PointsReport([settings.out], settings.count, bounds, placed.box, back, len(surface.views))

"""From a run to a fitted surface and its colours: what `export mesh` and `export points` share."""

import time
from dataclasses import dataclass, replace
from itertools import islice
from statistics import fmean
from typing import Self

import numpy as np
import torch

from nerfcli.data.capture import Capture
from nerfcli.errors import UserError, log
from nerfcli.evaluation.scoring import psnr
from nerfcli.evaluation.selection import capture_if_found
from nerfcli.meshes.fitting import fitted, smoothed
from nerfcli.meshes.kernels import Kernels, kernels_for
from nerfcli.meshes.painting import Painter
from nerfcli.meshes.photos import pixels_in_a_cell, read_photos, render_photos
from nerfcli.meshes.surface import SeenSurface
from nerfcli.meshes.texture import Texture, colors_at
from nerfcli.meshes.triangles import Mesh
from nerfcli.subject.views import Window, windows_of

MIN_PHOTOS = 128  # or as many as the surface needed views, which on a long walk or flight is more
MAX_SCORED_VIEWS = 16
FINEST = 1 / 2048  # of the region's size: no texture holds a smaller pixel
RENDERED_RAYS = 4e6


def _windows(surface: SeenSurface, capture: Capture | None, split: str, most: int) -> list[Window]:
    """On the frames of a split that the capture still has."""
    catalog, poses = surface.pipeline.catalog, surface.pipeline.cameras.poses
    present = set((capture or catalog).names)
    frames = [frame for frame in catalog.indices(split) if catalog.names[frame] in present]
    some = surface.hits[:: len(surface.hits) // 2000 + 1]
    windows = []
    for window in islice(windows_of(surface.pipeline.cameras, frames, surface.region), most):
        if (framed := surface.pipeline.cameras.project(window.camera, some)[1]).any():
            distance = (some[framed] - poses[window.camera, :, 3]).norm(dim=1).quantile(0.2)
            windows.append(replace(window, distance=float(distance)))
    return windows


@dataclass(frozen=True)
class Shape:
    """The mesh is in the cells of the surface's grid."""

    surface: SeenSurface
    kernels: Kernels
    capture: Capture | None  # None if it is gone, and the field stood in for it
    mesh: Mesh
    painter: Painter
    pixels_in_a_cell: float  # of the nearer photographs
    seconds: float  # of the fit

    @classmethod
    def of(cls, surface: SeenSurface, start: Mesh, solid: bool) -> Self:
        pipeline, settings, grid = surface.pipeline, surface.settings, surface.grid
        kernels, finest = kernels_for(pipeline.renderer.backend), FINEST * grid.region.longest
        noise = surface.noise / grid.cell
        capture = capture_if_found(
            pipeline, settings.data, "the shape and the colours are the field's own, and less exact"
        )
        windows = _windows(surface, capture, "train", max(MIN_PHOTOS, len(surface.views)))
        if capture and not windows:
            raise UserError(
                f"{capture.source} has none of the run's training frames. Give its own capture with --data."
            )
        if capture:
            photos = read_photos(pipeline, capture, grid, windows, finest)
        else:
            photos = render_photos(pipeline, grid, windows[: len(surface.views)], finest, RENDERED_RAYS)
        started = time.perf_counter()
        if capture and surface.is_close_up:
            log.info(f"Fitting the surface to {len(windows):,} photographs")
            mesh = fitted(kernels, start, grid, photos, settings.smooth, noise, settings.max_seconds)
        else:
            mesh = smoothed(start, grid, settings.smooth, noise)
        seconds, mesh = time.perf_counter() - started, surface.tidied(mesh)
        painter = Painter(kernels, photos, mesh, grid, surface.up @ grid.to_field[:3, :3] / grid.cell)
        sharpness = float(np.quantile(pixels_in_a_cell(photos, mesh.vertices), 0.75))
        mesh = mesh if solid else surface.tidied(surface.opened(mesh, painter.views))
        return cls(surface, kernels, capture, mesh, painter, sharpness, seconds)

    @property
    def fitted_to(self) -> str:
        return "photographs" if self.capture else "field"

    def held_out_psnr(self, mesh: Mesh, colors: np.ndarray | Texture) -> tuple[float | None, int]:
        """The mean over test views, of the pixels that the mesh covers, and the number of those views."""
        surface, scores = self.surface, []
        if not self.capture:
            return None, 0
        for window in _windows(surface, self.capture, "test", MAX_SCORED_VIEWS):
            photos = read_photos(
                surface.pipeline, self.capture, surface.grid, [window], FINEST * surface.region.longest
            )
            shown, weights = self.kernels.rasterize(photos, mesh)
            assert photos.pixels is not None
            used = (shown >= 0) & (photos.pixels[:, 3] == 255)
            drawn = colors_at(mesh, colors, shown[used], weights[used]).round().astype(np.uint8)
            if (score := psnr(torch.from_numpy(drawn), torch.from_numpy(photos.pixels[used, :3]))) is not None:
                scores.append(score)
        return (fmean(scores) if scores else None), len(scores)

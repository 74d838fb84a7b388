"""The surface that the training cameras see, in field space."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from scipy import ndimage
from scipy.spatial import KDTree
from torch import Tensor
from tqdm import tqdm

from nerfcli.errors import UserError
from nerfcli.meshes.cleaning import without_crumbs, without_floaters, without_guesses, without_islands
from nerfcli.meshes.fusion import FusedDistance, blend_colors, disagreement, usual_color, witnesses
from nerfcli.meshes.isosurface import trace
from nerfcli.meshes.settings import SurfaceSettings
from nerfcli.meshes.smoothing import without_relief
from nerfcli.meshes.triangles import CHUNK, Mesh, chunks
from nerfcli.pipeline import Pipeline
from nerfcli.subject.finding import find_subject
from nerfcli.subject.outline import Subject
from nerfcli.subject.placement import standing_up
from nerfcli.subject.region import Region
from nerfcli.subject.views import DepthMap, choose_windows, looked_at, render_views, survey

MARGIN = 0.04  # of the subject's size: room for what the survey's few rays missed
PIXEL = 1.25  # cells that a pixel of a view covers
RAYS_AT_256 = {False: 8e6, True: 3e6}  # by whether the scene is contracted, where a ray costs far more
TEXTURE_RAYS = 4  # times as many
MAX_RAYS = 64e6
RELIEF = 5  # times the views' disagreement: lower relief is smoothed away
MAX_RELIEF = 0.01  # of the subject's size: views disagree widely on foliage, and that says nothing of its pot
UNDERSIDE = -0.3  # the upward part of its normals is less
MIN_WITNESSES = 4
GAP = 1 / 12  # of the subject's size: how far the surface is followed into what no camera saw


def _no_surface(pipeline: Pipeline, settings: SurfaceSettings) -> UserError:
    if settings.upright_box:
        return UserError("The cameras see no surface inside --upright-box. The subject should lie from -1 to 1.")
    if settings.box is None:
        return UserError(
            "The field has no surface that the cameras see. Train it for longer, and check `nerfcli eval`."
        )
    matrix = pipeline.frame.to_capture.matrix
    reach = np.abs(matrix[:3, :3]).sum(1)
    corners = " ".join(f"{value:.9g}" for value in (*(matrix[:3, 3] - reach), *(matrix[:3, 3] + reach)))
    return UserError(
        "The cameras see no surface inside --box. It takes the low corner and then the high one, in the capture's "
        f"coordinates; the subject should lie within {corners}."
    )


def _fitted(pipeline: Pipeline, settings: SurfaceSettings) -> tuple[Region, dict[int, Tensor]]:
    """The region that holds the surface that was asked for, and a survey of it."""
    allowed = region = Region.of(pipeline, settings.box, settings.upright_box)
    if pipeline.config.scene.kind == "unbounded" and not (settings.box or settings.upright_box):
        if not (found := survey(pipeline, region)):
            raise _no_surface(pipeline, settings)
        middle = looked_at(pipeline.cameras, found)
        allowed = region = region.around(middle, MARGIN * region.around(middle, 0).longest)
    for _ in range(3):
        if not (region.high > region.low).all() or not (found := survey(pipeline, region)):
            raise _no_surface(pipeline, settings)
        points, searched = torch.cat(list(found.values())), region.longest
        margin = max(MARGIN * allowed.around(points, 0).longest, searched / 100)
        region = allowed.around(points, margin)
        if region.longest > searched / 4:  # or else too few rays met the surface to show all of it
            break
    return region, found


@dataclass
class SeenSurface:
    """A region that fits the surface, and views of it."""

    pipeline: Pipeline
    settings: SurfaceSettings
    subject: Subject | None  # with --subject
    region: Region
    views: list[DepthMap]
    hits: Tensor  # [P, 3], points that the views' rays hit
    noise: float  # the usual distance between the surfaces that two views see in one place

    @classmethod
    def look(cls, pipeline: Pipeline, settings: SurfaceSettings) -> Self:
        subject = None
        if settings.subject and pipeline.frame.contracted:  # an object has no surroundings to be cut from
            subject = find_subject(pipeline, settings.box, settings.upright_box)
            region, found = subject.region, survey(pipeline, subject.region)
        else:
            region, found = _fitted(pipeline, settings)
        windows = choose_windows(pipeline.cameras, region, found)
        rays = min(RAYS_AT_256[pipeline.frame.contracted] * (settings.resolution / 256) ** 2, MAX_RAYS)
        views, hits = render_views(pipeline, region, windows, PIXEL * region.longest / settings.resolution, rays)
        surveyed = torch.cat([hits[:0], *found.values()])
        if subject:
            hits, surveyed = (points[subject.contains(points)] for points in (hits, surveyed))
        noise = disagreement(views, hits if len(hits) else surveyed, region)
        surface = cls(pipeline, settings, subject, region, views, torch.cat([hits, surveyed]), noise)
        if settings.subject and not subject and not (settings.box or settings.upright_box):
            surface._stand_on_lowest_seen()
        return surface

    def _stand_on_lowest_seen(self) -> None:
        """An object that is seen only from above would be closed by a keel: the space that it hides. Leave that out."""
        if self.up[2] < 0.999:
            return
        heights = self.hits[witnesses(self.views, self.hits, self.band) >= MIN_WITNESSES, 2]
        if len(heights) and (self.pipeline.cameras.poses[:, 2, 3] > heights.min()).all():
            low = self.region.low.clone()
            low[2] = low[2].maximum(heights.kthvalue(1 + len(heights) // 2000).values - self.cell)
            self.region = replace(self.region, low=low)

    @property
    def cell(self) -> float:
        return self.region.longest / self.settings.resolution

    @property
    def up(self) -> np.ndarray:
        return standing_up(self.pipeline.frame, self.subject)

    @property
    def band(self) -> float:
        """The thickness within which views count as seeing the same surface."""
        return max(1.5 * self.cell, 3 * self.noise)

    def sharpen(self, footprint: float) -> None:
        """Render the views again, if a texture's texels of this size would show more than they do."""
        if footprint < self.cell:
            rays = min(TEXTURE_RAYS * RAYS_AT_256[self.pipeline.frame.contracted], MAX_RAYS)
            if rays > sum(view.shape[0].numel() for view in self.views):
                windows = [view.window for view in self.views]
                self.views, _ = render_views(self.pipeline, self.region, windows, footprint, rays)

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self.hits)

    def _trace(self, signed: Callable[[Tensor], Tensor], reach: int | None, solid: bool) -> Mesh:
        def of_subject(points: Tensor) -> Tensor:
            if not self.subject:
                return signed(points)
            # Where the floor hides the subject's foot, its sides go straight down.
            return signed(self.subject.lifted(points)).maximum(self.subject.outside(points) / self.band)

        def at_shares(shares: np.ndarray) -> np.ndarray:
            points = self.region.at(self._tensor(shares))
            return torch.cat([of_subject(part) for part in points.split(1 << 16)]).cpu().numpy()

        cells = self.region.cells(self.settings.resolution).cpu().numpy()
        mesh = Mesh(*trace(at_shares, cells, self.region.shares(self.hits).cpu().numpy(), reach))
        if not solid:
            cut = _on_walls(mesh)
            if self.subject:
                cut |= (
                    (self.subject.outside(self.region.at(self._tensor(mesh.vertices))) > -self.cell / 2).cpu().numpy()
                )
            mesh = mesh.select(~cut[mesh.faces].any(1))
        if len(mesh.faces):
            mesh = mesh.smoothed(2, fixed=_on_walls(mesh) | mesh.border())
        return Mesh(self.region.at(self._tensor(mesh.vertices)).float().cpu().numpy(), mesh.faces)

    def _closures(self, points: np.ndarray) -> np.ndarray:
        """Whether points [P, 3] lie on the region's two walls across each of its axes, as [P, 3]."""
        shares = self.region.shares(self._tensor(points))
        gaps = (0.5 - (shares - 0.5).abs()) * (self.region.high - self.region.low)
        return (gaps < 0.1 * self.cell).cpu().numpy()

    def _near_hits(self, points: np.ndarray) -> np.ndarray:
        """Whether some view's ray ended within a few cells of each point."""
        cells = self.region.cells(min(round(self.region.longest / self.band), 192))

        def cell_of(places: Tensor) -> tuple[np.ndarray, ...]:
            return tuple((self.region.shares(places) * cells).long().clamp(min=0).minimum(cells - 1).T.cpu().numpy())

        hit = np.zeros(cells.tolist(), bool)
        hit[cell_of(self.hits)] = True
        hit = ndimage.maximum_filter(hit, 3)
        return np.concatenate([hit[cell_of(self._tensor(part))] for part in chunks(points)])

    def _required(self, mesh: Mesh) -> Mesh:
        if not len(mesh.faces):
            raise _no_surface(self.pipeline, self.settings)
        return mesh

    def _tidied(self, mesh: Mesh) -> Mesh:
        mesh = self._required(without_islands(mesh, self._near_hits(self._required(mesh).vertices)))
        if self.pipeline.frame.contracted:  # an object's hull leaves no room for floaters
            mesh = without_floaters(mesh, lambda at: witnesses(self.views, self._tensor(at), self.band).cpu().numpy())
        if self.settings.subject:
            mesh = without_crumbs(mesh)
        if not (tolerance := self.settings.smooth * min(RELIEF * self.noise, MAX_RELIEF * self.region.longest)):
            return mesh
        axes = self.region.axes.float().cpu().numpy()
        walls = self._closures(mesh.vertices)
        smooth = without_relief(Mesh(mesh.vertices @ axes.T, mesh.faces), tolerance, walls)
        low, high = (corner.float().cpu().numpy() for corner in (self.region.low, self.region.high))
        return Mesh(smooth.vertices.clip(low, high) @ axes, mesh.faces)

    def fused(self, solid: bool = False) -> Mesh:
        """The surface that the views agree on. Unless `solid`, it is open at cuts and where much of it is unseen."""
        reach = None if solid else max(round(GAP * self.settings.resolution), 6)
        mesh = self._required(self._trace(FusedDistance(self.views, self.region, self.band), reach, solid))
        return self._tidied(mesh if solid else without_guesses(mesh, self._near_hits(mesh.vertices)))

    def usual_density(self) -> float:
        """The density, per field unit, where rays turn opaque."""
        return float(self.pipeline.density(self.hits[:: len(self.hits) // 20_000 + 1]).median())

    def dense(self, threshold: float, solid: bool = False) -> Mesh:
        """The surface at a density per field unit. If `solid`, what no camera can see into is filled."""
        fused = FusedDistance(self.views, self.region, self.band) if solid else None

        def signed(points: Tensor) -> Tensor:
            distance = 2 * threshold / (threshold + self.pipeline.density(points).to(points)) - 1
            return distance.minimum(fused(points) + 0.9) if fused else distance

        mesh = self._trace(signed, None, solid)
        if not len(mesh.faces):
            scale = self.pipeline.frame.scale
            raise UserError(
                f"No visible surface has a density of {threshold / scale:.4g}. "
                f"Give a --threshold near {self.usual_density() / 2 / scale:.3g}."
            )
        return self._tidied(mesh)

    @cached_property
    def plain_color(self) -> np.ndarray:
        return usual_color(self.views, self.hits, self.band).byte().cpu().numpy()

    def colors(self, points: np.ndarray, normals: np.ndarray, slack: float = 0, solid: bool = False) -> np.ndarray:
        """[P, 3] uint8, for points within `slack` of the surface.

        Unseen points take after the nearest seen ones. An underside, and whatever closes a `solid`, is plain.
        """
        colors, seen, cut = np.empty((len(points), 3), np.uint8), *np.empty((2, len(points)), bool)
        for start in tqdm(range(0, len(points), CHUNK), "Colouring", unit="batch", disable=None, leave=False):
            part = slice(start, start + CHUNK)
            places, facing = self._tensor(points[part]), self._tensor(normals[part])
            color, visible = blend_colors(self.views, places, facing, max(self.band, slack))
            colors[part], seen[part] = color.round().byte().cpu().numpy(), visible.cpu().numpy()
            cut[part] = solid and self._closures(points[part]).any(1)
        known, unknown = np.flatnonzero(seen & ~cut), np.flatnonzero(~seen & ~cut)
        colors[~seen | cut] = self.plain_color
        # Near points borrow from their very neighbours. Searching from afar is slow, so far ones use a sample.
        unknown = _borrow(colors, points, known[:: len(known) // 300_000 + 1], unknown, 3 * self.band)
        if not solid:
            gaps = unknown[normals[unknown] @ self.up > UNDERSIDE]
            _borrow(colors, points, known[:: len(known) // 4000 + 1], gaps, np.inf)
        return colors


def _borrow(colors: np.ndarray, points: np.ndarray, known: np.ndarray, unknown: np.ndarray, reach: float) -> np.ndarray:
    """Colour the `unknown` points after the nearest `known` ones. Returns those that have none within reach."""
    if not len(known) or not len(unknown):
        return unknown
    tree = KDTree(points[known], balanced_tree=False)
    distance, nearest = tree.query(points[unknown], [1, 2, 3, 4], eps=0.2, distance_upper_bound=reach)
    weights, found = (1 / (distance + 1e-9)).astype(np.float32), np.isfinite(distance[:, 0])
    total = np.einsum("pk,pkc->pc", weights[found], colors[known.take(nearest[found], mode="clip")])
    colors[unknown[found]] = (total / weights[found].sum(1, keepdims=True)).round()
    return unknown[~found]


def _on_walls(mesh: Mesh) -> np.ndarray:
    return ((mesh.vertices == 0) | (mesh.vertices == 1)).any(1)

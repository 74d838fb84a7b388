"""The field's surface as the training cameras see it, which a fit starts from. Meshes are in the cells of its grid."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from nerfcli.errors import UserError
from nerfcli.meshes.cleaning import without_crumbs, without_floaters, without_guesses, without_islands
from nerfcli.meshes.fusion import FusedDistance, disagreement, witnesses
from nerfcli.meshes.isosurface import trace
from nerfcli.meshes.settings import SurfaceSettings
from nerfcli.meshes.triangles import Mesh, chunks
from nerfcli.pipeline import Pipeline
from nerfcli.subject.finding import find_subject
from nerfcli.subject.outline import Subject
from nerfcli.subject.placement import standing_up, transformed
from nerfcli.subject.region import Grid, Region
from nerfcli.subject.views import DepthMap, choose_windows, looked_at, render_views, survey

MARGIN = 0.04  # of the subject's size: room for what the survey's few rays missed
PIXEL = 1.25  # cells that a pixel of a view covers
RAYS_AT_256 = {False: 8e6, True: 3e6}  # by whether the scene is contracted, where a ray costs far more
MAX_RAYS = 64e6
MIN_WITNESSES = 4
MIN_VIEWS = 2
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
    def is_close_up(self) -> bool:
        """In a room or a flight, each place has too few views for a fit, and no outline holds a plain wall still."""
        return self.pipeline.config.scene.kind in ("object", "unbounded")

    @property
    def grid(self) -> Grid:
        return Grid(self.region, self.cell)

    @property
    def up(self) -> np.ndarray:
        return standing_up(self.pipeline.frame, self.subject)

    @property
    def band(self) -> float:
        """The thickness within which views count as seeing the same surface."""
        return max(1.5 * self.cell, 3 * self.noise)

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self.hits)

    def _in_field(self, cells: np.ndarray) -> Tensor:
        return self._tensor(transformed(cells, self.grid.to_field))

    def _trace(self, signed: Callable[[Tensor], Tensor], reach: int | None = None) -> Mesh:
        def of_subject(points: Tensor) -> Tensor:
            if not self.subject:
                return signed(points)
            # Where the floor hides the subject's foot, its sides go straight down.
            return signed(self.subject.lifted(points)).maximum(self.subject.outside(points) / self.band)

        def at_shares(shares: np.ndarray) -> np.ndarray:
            points = self.region.at(self._tensor(shares))
            return torch.cat([of_subject(part) for part in points.split(1 << 16)]).cpu().numpy()

        cells = self.region.cells(self.settings.resolution).cpu().numpy()
        shares, faces = trace(at_shares, cells, self.region.shares(self.hits).cpu().numpy(), reach)
        return Mesh(shares * self.grid.size, faces)

    def _near_hits(self, points: np.ndarray, reach: float = 0) -> np.ndarray:
        """Whether some view's ray ended within a few cells of each point, or within about `reach`."""
        counts = self.region.cells(min(round(self.region.longest / self.band), 192)).cpu().numpy()

        def cell_of(shares: np.ndarray) -> tuple[np.ndarray, ...]:
            return tuple((shares * counts).astype(np.int32).clip(0, counts - 1).T)

        hit = np.zeros(counts, bool)
        hit[cell_of(self.region.shares(self.hits).cpu().numpy())] = True
        hit = ndimage.maximum_filter(hit, 1 + 2 * max(round(reach / self.region.longest * counts.max()), 1))
        return np.concatenate([hit[cell_of(part / self.grid.size)] for part in chunks(points)])

    def _witnesses(self, points: np.ndarray) -> np.ndarray:
        return witnesses(self.views, self._in_field(points), self.band).cpu().numpy()

    def _required(self, mesh: Mesh) -> Mesh:
        if not len(mesh.faces):
            raise _no_surface(self.pipeline, self.settings)
        return mesh

    def tidied(self, mesh: Mesh) -> Mesh:
        mesh = self._required(without_islands(mesh, self._near_hits(self._required(mesh).vertices)))
        if self.pipeline.frame.contracted:  # an object's hull leaves no room for floaters
            mesh = without_floaters(mesh, self._witnesses)
        return without_crumbs(mesh) if self.settings.subject else mesh

    def opened(self, mesh: Mesh, pictured: np.ndarray) -> Mesh:
        """Without what closes a cut, and what is unseen but for small gaps. `pictured` counts each vertex's views."""
        # A field can put at any depth what few cameras looked at, as at the edge of a flight. A fit needs only a few.
        well_seen = 0.9 if self.pipeline.config.scene.kind == "aerial" else 0.5  # a flight covers its ground evenly
        enough = max(np.quantile(pictured[pictured > 0], well_seen) // 2.5, 1) if pictured.any() else 0
        seen = pictured >= (min(enough, MIN_VIEWS) if self.is_close_up else enough)
        reach = max(GAP * self.region.longest, 6 * self.cell)
        kept = ~self.grid.on_walls(mesh.vertices).any(1) & self._near_hits(mesh.vertices, reach)
        faces = kept[mesh.faces].all(1)
        used = np.isin(np.arange(len(seen)), mesh.faces[faces])
        return without_guesses(self._required(mesh.select(faces)), seen[used])

    def fused(self, solid: bool) -> Mesh:
        """The surface that the views agree on. What they face but cannot see into is full.

        It is closed for a fit or if `solid`. Otherwise it is followed only a little way into what is unseen.
        """
        reach = None if solid or self.is_close_up else max(round(GAP * self.settings.resolution), 6)
        return self.tidied(self._trace(FusedDistance(self.views, self.region, self.band), reach))

    def usual_density(self) -> float:
        """The density, per field unit, where rays turn opaque."""
        return float(self.pipeline.density(self.hits[:: len(self.hits) // 20_000 + 1]).median())

    def dense(self, threshold: float) -> Mesh:
        """The closed surface at a density per field unit. What no camera can see into is full."""
        fused = FusedDistance(self.views, self.region, self.band)

        def signed(points: Tensor) -> Tensor:
            distance = 2 * threshold / (threshold + self.pipeline.density(points).to(points)) - 1
            return distance.minimum(fused(points) + 0.9)

        if not (self.pipeline.density(self.hits[:: len(self.hits) // 20_000 + 1]) > threshold / 100).any():
            scale = self.pipeline.frame.scale
            raise UserError(
                f"No visible surface has a density of {threshold / scale:.4g}. "
                f"Give a --threshold near {self.usual_density() / 2 / scale:.3g}."
            )
        return self.tidied(self._trace(signed))

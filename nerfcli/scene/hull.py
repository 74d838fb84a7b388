"""The visual hull: where an object can be, given its silhouettes. It errs on the large side."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from nerfcli.geometry.cameras import Cameras
from nerfcli.geometry.frame import SceneFrame
from nerfcli.scene.frustums import SIDE_RAYS, bounding_planes, own_rays
from nerfcli.scene.silhouettes import Silhouettes

WRONG_MATTES = 0.06  # the share of the views of a place that may call it empty
SEEN_BY_WHOLE = 0.6  # a part of the object is in at least this share of the pictures that seem to show all of it,
SEEN_BY_CUT = 0.3  # of those that cut a little off,
SEEN_BY_ANY = 0.1  # and of those whose edge is half covered
SLACK = math.sqrt(2)  # blocks: a gap is between two blocks' centres, and both points may be at corners
CHUNK = 4096  # cells at a time, to stay in the cache

OCTANTS = torch.cartesian_prod(*[torch.tensor([0, 1])] * 3)


def all_cells(resolution: int) -> Tensor:
    return torch.cartesian_prod(*[torch.arange(resolution)] * 3)


def children(cells: Tensor) -> Tensor:
    return (2 * cells[:, None] + OCTANTS).flatten(0, 1)


def centers(cells: Tensor, resolution: int) -> Tensor:
    """Of cells [P, 3] of a grid over [-1, 1]."""
    return (2 * cells + 1) / resolution - 1


def doubled(grid: Tensor) -> Tensor:
    return grid.repeat_interleave(2, 0).repeat_interleave(2, 1).repeat_interleave(2, 2)


class Hull:
    def __init__(self, silhouettes: Silhouettes, cameras: Cameras, frame: SceneFrame) -> None:
        """cameras: all of the capture's. What is carved is the field's space of `frame`."""
        self.silhouettes, self.cameras = silhouettes, frame.cameras_to_field(cameras[silhouettes.indices]).float()
        floor = silhouettes.floor
        self.floor = floor and (frame.points_to_field(floor[0]).float(), frame.directions_to_field(floor[1]).float())
        self.planes = bounding_planes(self.cameras)
        rays, step = own_rays(self.cameras), silhouettes.extents / (SIDE_RAYS - 1)
        across, down = (rays.diff(dim=axis).norm(dim=-1).amin((1, 2)).clamp(min=1e-9) for axis in (2, 1))
        self.blocks_per_radian = torch.maximum(step[:, 0] / across, step[:, 1] / down)[:, None] * 1.05
        shares = SEEN_BY_CUT + (SEEN_BY_ANY - SEEN_BY_CUT) * (2 * silhouettes.cut).clamp(max=1)
        self.views_needed = max(2, float(shares.where(silhouettes.cut > 0, SEEN_BY_WHOLE).sum()))

    def touches(self, cells: Tensor, resolution: int) -> Tensor:
        """Whether any part of each cell [P, 3] may belong to the object."""
        parts = centers(cells, resolution).split(CHUNK)
        return torch.cat([self._touches_balls(part, math.sqrt(3) / resolution) for part in parts])

    def _touches_balls(self, points: Tensor, radius: float) -> Tensor:
        gaps, extents, views = self.silhouettes.gaps, self.silhouettes.extents, len(self.cameras)
        uv, seen = self.cameras.project(torch.arange(views)[:, None], points.expand(views, -1, -1))
        side = gaps.shape[1]
        x, y = ((uv[..., axis] * extents[:, axis, None] + 1).int().clamp_(0, side - 1) for axis in (0, 1))
        gap = gaps.flatten(1).gather(1, (y * side + x).long())
        distance = torch.cdist(self.cameras.poses[:, :, 3], points)
        reach = self.blocks_per_radian * radius / (distance - radius).clamp_(min=1e-9)
        against = (seen & (gap - SLACK > reach)).sum(0)
        in_view = ((self.planes @ pad(points, (0, 1), value=1).T).amin(1) > -radius).sum(0)
        above = (points - self.floor[0]) @ self.floor[1] > -radius if self.floor else True
        return above & (against <= (WRONG_MATTES * in_view).round()) & (in_view - against >= self.views_needed)

    def grid(self, resolution: int) -> Tensor:
        """The hull as a boolean grid over [-1, 1], carved from coarse to fine."""
        if resolution <= 8:
            return self.touches(all_cells(resolution), resolution).reshape((resolution,) * 3)
        coarse = self.grid(resolution // 2)
        cells, grid = children(coarse.nonzero()), doubled(coarse)
        grid[cells.unbind(1)] = self.touches(cells, resolution)
        return grid

    def bounds(self, resolution: int) -> Tensor | None:
        """The corners [2, 3] of the box around `grid(resolution)`, found by refining only the outermost cells."""
        level = 8
        cells = {level: self.grid(level).nonzero()}
        while level < resolution:
            cells[level := 2 * level] = cells[8][:0]
        while any(len(kept) for kept in cells.values()):
            spans = {level: (2 * kept / level - 1, 2 * (kept + 1) / level - 1) for level, kept in cells.items()}
            low, high = torch.cat([corner for span in spans.values() for corner in span]).aminmax(dim=0)
            for level, (start, end) in list(spans.items())[:-1]:
                outermost = ((start <= low) | (end >= high)).any(1)
                if outermost.any():
                    finer = children(cells[level][outermost])
                    cells[level] = cells[level][~outermost]
                    cells[2 * level] = torch.cat([cells[2 * level], finer[self.touches(finer, 2 * level)]])
                    break
            else:
                return torch.stack([low, high])
        return None

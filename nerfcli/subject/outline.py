"""The space that a subject takes up."""

from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from nerfcli.subject.planes import Plane
from nerfcli.subject.region import Region
from nerfcli.subject.settings import Corners
from nerfcli.subject.voxels import Voxels

MARGIN = 2  # cells round those that were seen


@dataclass(frozen=True)
class Subject:
    """Everything is in the field's space."""

    region: Region  # a box round it. Its last axis is the subject's up, and its bottom is the floor.
    floor: Plane | None  # None for an object that stands on nothing
    lift: float  # the height above the floor up to which that cannot be told from the subject
    searched: Region  # nothing outside this belongs to it
    points: np.ndarray  # [N, 3] of its surface, from the floor to the top
    level: np.ndarray  # [3, 3]: the axes of --upright-box as rows
    distances: Tensor  # [X, Y, Z] across `region`: the signed distance to the subject's cells and the space under them

    @classmethod
    def of(
        cls,
        voxels: Voxels,
        cells: np.ndarray,
        floor: Plane | None,
        lift: float,
        searched: Region,
        level: np.ndarray,
    ) -> Self:
        axes = floor.axes if floor else level
        points, margin = voxels.points[cells] @ axes.T, (MARGIN + 0.5) * voxels.cell
        low, high = points.min(0) - margin, points.max(0) + margin
        if floor:
            low[2] = floor.offset
        counts = np.ceil((high - low) / voxels.cell).astype(int) + 1
        full = np.zeros(counts, bool)
        full[tuple(np.rint((points - low) / (high - low) * (counts - 1)).astype(int).clip(0, counts - 1).T)] = True
        full = ndimage.distance_transform_edt(~full) <= MARGIN
        # No camera may have seen the top, so each layer is filled as well as each column.
        full = ndimage.binary_fill_holes(full, ndimage.generate_binary_structure(2, 1)[..., None])
        full = np.logical_or.accumulate(full[..., ::-1], axis=2)[..., ::-1]
        distances = np.where(full, 0.5 - ndimage.distance_transform_edt(full), ndimage.distance_transform_edt(~full))
        surface = voxels.points[cells]
        if floor:
            surface = np.vstack([surface, surface.mean(0) - floor.heights(surface.mean(0)) * floor.normal])
        tensor = searched.low.new_tensor
        region = Region(tensor(axes), tensor(low), tensor(high))
        return cls(region, floor, lift, searched, surface, level, tensor(distances * voxels.cell))

    @property
    def up(self) -> np.ndarray:
        return self.region.axes[2].double().cpu().numpy()

    @property
    def upright_box(self) -> Corners:
        """The box round all of it as `--upright-box` takes it, with the patch of floor that it stands on."""
        bottom = -0.04 if self.floor else 0  # a cut in the floor's own plane would fray it
        corners = self.region.at(self.region.low.new_tensor(list(product([0, 1], [0, 1], [bottom, 1]))))
        return tuple(torch.cat(torch.aminmax(corners @ corners.new_tensor(self.level).T, dim=0)).tolist())

    def lifted(self, points: Tensor) -> Tensor:
        """Points [P, 3], with those that are too near the floor moved up to its lift."""
        up = self.region.axes[2]
        return points + (self.region.low[2] + self.lift - points @ up).clamp(min=0)[:, None] * up

    def outside(self, points: Tensor) -> Tensor:
        """About how far points [P, 3] of its region are outside the subject's space. Negative inside."""
        places = (self.region.shares(points) * 2 - 1).flip(-1)[None, None, None]
        distances = functional.grid_sample(self.distances[None, None], places, "bilinear", "border", align_corners=True)
        along = points @ self.searched.axes.T
        return distances.view(-1).maximum(torch.maximum(self.searched.low - along, along - self.searched.high).amax(-1))

    def contains(self, points: Tensor) -> Tensor:
        """Whether each of points [P, 3] belongs to the subject, and not to its floor or its surroundings."""
        points = points.to(self.region.low)
        clear = points @ self.region.axes[2] >= self.region.low[2] + self.lift
        return self.region.contains(points) & clear & (self.outside(points) < 0)

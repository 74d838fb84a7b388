"""A box outside which nothing is rendered."""

from dataclasses import dataclass, replace
from itertools import product
from typing import Self

import numpy as np
import torch

from nerfcli.geometry.rays import Rays
from nerfcli.geometry.similarity import Similarity


@dataclass(frozen=True)
class CropBox:
    pose: np.ndarray  # [3, 4]: its axes and its centre, as columns
    size: np.ndarray  # [3]

    @classmethod
    def between(cls, low: np.ndarray, high: np.ndarray) -> Self:
        return cls(np.column_stack([np.eye(3), (low + high) / 2]), high - low)

    def moved(self, similarity: Similarity) -> "CropBox":
        return CropBox(similarity.pose(self.pose), self.size * similarity.scale)

    def corners(self) -> np.ndarray:
        """[8, 3]. The bits of a corner's number say on which side of x, y and z it is."""
        return (np.array(list(product([-0.5, 0.5], repeat=3))) * self.size) @ self.pose[:, :3].T + self.pose[:, 3]

    def clip(self, rays: Rays) -> Rays:
        pose, half = rays.origins.new_tensor(self.pose), rays.origins.new_tensor(self.size / 2)
        start, along = (rays.origins - pose[:, 3]) @ pose[:, :3], rays.directions @ pose[:, :3]
        inverse = 1 / torch.where(along.abs() < 1e-9, 1e-9, along)
        middle, reach = -start * inverse, half * inverse.abs()
        near, far = (middle - reach).amax(-1).clamp(min=0), (middle + reach).amin(-1)
        misses = far <= near
        return replace(rays, near=near.masked_fill(misses, 0), far=far.masked_fill(misses, 0))

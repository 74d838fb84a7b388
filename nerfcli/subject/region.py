"""The box in field space that is searched for a surface, and the cells that fill it."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from nerfcli.geometry.contraction import HORIZON
from nerfcli.pipeline import Pipeline
from nerfcli.subject.settings import Corners


@dataclass(frozen=True)
class Region:
    axes: Tensor  # [3, 3], the box's axes as rows, in field space
    low: Tensor  # [3], along those axes
    high: Tensor

    @classmethod
    def of(cls, pipeline: Pipeline, box: Corners | None = None, upright_box: Corners | None = None) -> Self:
        """The part of the box that was asked for which the field reaches. By default the scene's own box."""
        # The margin lets an object that touches the scene's box close there.
        side = 1.0 if pipeline.frame.contracted else 1.1
        axes, corners = np.eye(3), np.reshape(upright_box or [-side] * 3 + [side] * 3, (2, 3))
        if upright_box:
            axes = pipeline.frame.upright_to_field.rotation.T
        if box:
            matrix, scale = pipeline.frame.to_capture.matrix, pipeline.frame.scale
            axes, corners = matrix[:3, :3] / scale, (np.reshape(box, (2, 3)) - matrix[:3, 3]) / scale
        reach = HORIZON if pipeline.frame.contracted else side * np.abs(axes).sum(1)
        corners = corners.clip(-reach, reach)
        like = pipeline.cameras.poses
        return cls(like.new_tensor(axes), *like.new_tensor(corners))

    @property
    def longest(self) -> float:
        return float((self.high - self.low).max())

    def at(self, shares: Tensor) -> Tensor:
        """Field points for [P, 3] shares of each side, from 0 to 1."""
        return (self.low + shares * (self.high - self.low)) @ self.axes

    def shares(self, points: Tensor) -> Tensor:
        return (points @ self.axes.T - self.low) / (self.high - self.low)

    def contains(self, points: Tensor) -> Tensor:
        return ((self.shares(points) - 0.5).abs() < 0.5).all(-1)

    def exit(self, origins: Tensor, directions: Tensor) -> Tensor:
        """The distance at which each ray leaves the box, or 0 if it misses."""
        start, inverse = origins @ self.axes.T, 1 / (directions @ self.axes.T)
        first, second = (self.low - start) * inverse, (self.high - start) * inverse
        enters, leaves = torch.minimum(first, second).amax(-1), torch.maximum(first, second).amin(-1)
        return torch.where(leaves > enters.clamp(min=0), leaves, 0)

    def grown(self, margin: float) -> Self:
        return replace(self, low=self.low - margin, high=self.high + margin)

    def around(self, points: Tensor, margin: float) -> Self:
        """The part of this box within `margin` of the bounds of `points`."""
        low, high = torch.aminmax(points @ self.axes.T, dim=0)
        return replace(self, low=self.low.maximum(low - margin), high=self.high.minimum(high + margin))

    def cells(self, resolution: int) -> Tensor:
        """How many nearly cubic cells fill each side, with `resolution` along the longest."""
        return ((self.high - self.low) / self.longest * resolution).round().long().clamp(min=2)


def even_shares(counts: list[int], like: Tensor) -> Tensor:
    """Shares from 0 to 1, ends included, as [*counts, len(counts)]."""
    steps = [torch.linspace(0, 1, count, dtype=like.dtype, device=like.device) for count in counts]
    return torch.stack(torch.meshgrid(*steps, indexing="ij"), -1)


@dataclass(frozen=True)
class Grid:
    """A region's own coordinates, in which a cell has sides of 1 and its low corner is the origin."""

    region: Region
    cell: float  # in the field's units

    @property
    def size(self) -> np.ndarray:
        return ((self.region.high - self.region.low) / self.cell).float().cpu().numpy()

    @property
    def to_field(self) -> np.ndarray:
        """[4, 4]"""
        axes, low = (part.double().cpu().numpy() for part in (self.region.axes, self.region.low))
        return np.vstack([np.column_stack([axes.T * self.cell, low @ axes]), [0, 0, 0, 1]])

    def on_walls(self, points: np.ndarray) -> np.ndarray:
        """Whether points [P, 3] lie on the two walls across each axis, as [P, 3]."""
        return np.minimum(points, self.size - points) < 0.01

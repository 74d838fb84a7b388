"""What the kernels take and give. csrc/cpu/meshes.h has the same layouts. Lengths are in a mesh's cells."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

FAR = 1e9  # the depth of a pixel that shows no face
# A tile's correction: what to take from its colours, the trust in it, and its shift in shares of the picture's sides.
OFFSET, TRUST, SHIFT, CORRECTION = slice(0, 3), 3, slice(4, 6), 8
TALLY = 16


@dataclass(frozen=True)
class Photos:
    """Pinhole pictures of any sizes, with all their pixels in one row."""

    projections: np.ndarray  # [V, 3, 4]: to a place in shares of the picture's sides times the depth, and the depth
    eyes: np.ndarray  # [V, 3]
    sizes: np.ndarray  # [V, 2] int64: width and height
    pixels: np.ndarray | None = None  # [N, 4] uint8, multiplied by alpha, which is 0 in an ignored pixel too

    @classmethod
    def blank(cls, projection: np.ndarray, size: tuple[int, int]) -> Self:
        """One picture to draw in."""
        return cls(projection[None], np.zeros((1, 3)), np.array([size]))

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def sheets(self) -> np.ndarray:
        """[V, 3]: each picture's first pixel, width and height."""
        areas = self.sizes.prod(1)
        return np.column_stack([areas.cumsum() - areas, self.sizes])

    @cached_property
    def depths(self) -> np.ndarray:
        """[N]: those of the mesh that was last drawn."""
        return np.full(self.sizes.prod(1).sum(), FAR, np.float32)

    def picture(self, values: np.ndarray, view: int) -> np.ndarray:
        """A view's part [H, W, ...] of values for every pixel."""
        start, width, height = self.sheets[view]
        return values[start : start + width * height].reshape(height, width, *values.shape[1:])

    def cameras(self) -> np.ndarray:
        """[V, 4, 4]: each projection in pixels, and then its eye."""
        cameras = np.ones((len(self), 4, 4), np.float32)
        cameras[:, :3], cameras[:, 3, :3] = self.projections, self.eyes
        cameras[:, :2] *= self.sizes[..., None]
        return cameras

    def no_corrections(self, tiles: int) -> np.ndarray:
        """[V, tiles, tiles, CORRECTION]. Each picture is cut into as many tiles, between which values are blended."""
        corrections = np.zeros((len(self), tiles, tiles, CORRECTION), np.float32)
        corrections[..., TRUST] = 1
        return corrections


class Rules(NamedTuple):
    tolerance: float  # how far behind the drawn depth a point may lie and still be seen
    least_cosine: float
    margin: float  # the pixels from a jump in depth within which a view counts for less, or 0
    noise: float  # of a colour
    brighter: float  # how much more a colour is doubted if it is lighter than the others, as a highlight is
    squarings: float  # of the views' weights, to favour the best. With any, only the colours and the views are found.


class Agreement(NamedTuple):
    """What the views say of each of P points."""

    color: np.ndarray  # [P, 3]
    views: np.ndarray  # how many see it
    stiffness: np.ndarray  # They agree best at pull / stiffness along the normal.
    pull: np.ndarray
    variance: np.ndarray  # of their colours
    coherent: np.ndarray  # the square of their mean slope of colour
    contrast: np.ndarray  # the mean of its square, which is more if each has a pattern of its own

    @classmethod
    def of(cls, rows: np.ndarray) -> Self:
        return cls(rows[:, :3], *np.ascontiguousarray(rows[:, 3:].T))


@dataclass(frozen=True)
class Tallies:
    """Sums over the points that each tile of each view shows."""

    values: np.ndarray  # [V, tiles, tiles, TALLY]

    @property
    def residual(self) -> np.ndarray:
        """The weighted sum of the view's colours less the mean ones, and then that of the weights."""
        return self.values[..., :4]

    @property
    def place(self) -> np.ndarray:
        """The mean point, with a fourth coordinate of 1, or zeros if there is none."""
        return self.values[..., 4:8] / self.values[..., 7:8].clip(min=1e-20)

    @property
    def equations(self) -> tuple[np.ndarray, np.ndarray]:
        """The matrix [..., 2, 2] and the right side [..., 2] for the pixels by which the tile should be read aside."""
        return self.values[..., [[8, 9], [9, 10]]], self.values[..., 11:13]

    @property
    def likeness(self) -> np.ndarray:
        """The sum of the view's slopes of colour times the mean slopes, and then that of the mean's squares."""
        return self.values[..., 13:15]

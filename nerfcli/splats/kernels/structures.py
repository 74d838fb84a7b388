"""What the kernels take. csrc/cpu/splats.h has the same layouts."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nerfcli.ops.grid_layout import table_zeros_like
from nerfcli.splats.gaussians import Splats, parts_of

Color = tuple[float, float, float]

# The rules by which viewers draw splats.
DILATION = 0.3  # in pixels squared, added to each projected covariance
MARGIN = 0.15  # of a picture's side: the projection is linearised no further outside it
FAINTEST, MAX_ALPHA = 1 / 255, 0.99
STOP = 1e-4  # a pixel is finished when less light than this gets through
# The variance of a pixel's own filter. A box has 1/12, but splats that overlap swell if each is blurred by so much.
PIXEL_FILTER = 0.05

HUBER_KNEE = 0.1

GROUP = 16
# The rows of a table: mean, log scales, rotation, opacity's logit, and then red, green and blue of each harmonic.
LOG_SCALE, ROTATION, OPACITY, HARMONIC = 3, 6, 10, 11
# Adam steps along 13 variables: a move, a stretch and a turn about the splat's own axes, its opacity and its colour.
VARIABLES = 13
# The rows of the state: Adam's two moments and its bias correction, then what growth wants to know of each splat.
SQUARE, AGE, ERROR_SUM, COVERAGE, PIXEL, STATE_ROWS = 13, 26, 27, 28, 29, 30


@dataclass(frozen=True)
class Pinhole:
    """All in pixels, of which the first has its centre at 0.5."""

    pose: np.ndarray  # [3, 4]: camera to world, with x right, y down and z forward
    focal: np.ndarray  # [2]
    centre: np.ndarray  # [2]
    slopes: np.ndarray  # [2, 2]: the least and the greatest x / z and y / z at which the projection is linearised
    dilation: np.ndarray  # [2]
    anchor: tuple[float, float, float] = (0, 0, 0)  # from here to a camera that the splats were fitted from
    filter: float = 0  # without it, the anchor is passed over, as in a fit
    near: float = 0.01
    stop: float = STOP

    @classmethod
    def of(cls, pose: np.ndarray, focal: np.ndarray, centre: np.ndarray, size: tuple[int, int]) -> "Pinhole":
        edges = np.outer([-MARGIN, 1 + MARGIN], size)
        return cls(pose, focal, centre, np.sort((edges - centre) / focal, axis=0), np.full(2, DILATION))

    def strided(self, stride: int, x: int, y: int) -> "Pinhole":
        """The camera whose picture is [y::stride, x::stride] of this one's."""
        centre = (self.centre - 0.5 - (x, y)) / stride + 0.5
        return replace(self, focal=self.focal / stride, centre=centre, dilation=self.dilation / stride**2)

    def filtered(self, fitted_focal: np.ndarray, fitted_from: np.ndarray) -> "Pinhole":
        """For splats that were fitted with those focal lengths, by cameras of which the nearest stood there.

        The dilation keeps the size in the scene that it had then (SA-GS; Song et al. 2024). A larger pixel adds a
        filter that takes from a splat's opacity what it adds to its area (Mip-Splatting; Yu et al. 2024).
        """
        dilation = DILATION * (self.focal / fitted_focal) ** 2
        return replace(self, dilation=dilation, anchor=tuple(fitted_from - self.pose[:, 3]), filter=PIXEL_FILTER)

    def directions(self, x: Tensor, y: Tensor) -> Tensor:
        """Unit directions [..., 3] of the world, through the centres of the pixels in columns x and rows y."""
        slopes = [(along + 0.5 - self.centre[axis]) / self.focal[axis] for axis, along in enumerate((x, y))]
        local = torch.stack(torch.broadcast_tensors(*slopes, torch.ones(())), -1)
        return torch.nn.functional.normalize(local @ local.new_tensor(self.pose[:, :3].T), dim=-1)

    def packed(self) -> np.ndarray:
        rules = *self.dilation, *self.anchor, self.filter, self.near, self.stop
        parts = self.pose.ravel(), self.focal, self.centre, self.slopes.ravel(), rules
        return np.concatenate(parts, dtype=np.float32)


@dataclass(frozen=True)
class View:
    """A picture to fit. The arrays may have any strides."""

    camera: Pinhole
    rgba: np.ndarray  # uint8 [H, W, 4], multiplied by its alpha; only a pixel's own bytes must be adjacent
    weight: np.ndarray  # uint8 [H, W]: 255 is a pixel's whole weight in the loss

    def strided(self, stride: int, x: int, y: int) -> "View":
        chosen = np.s_[y::stride, x::stride]
        return View(self.camera.strided(stride, x, y), self.rgba[chosen], self.weight[chosen])


class Rates(NamedTuple):
    move_by_pixel: float  # of the side of a pixel at the splat's depth
    move_by_size: float  # of the splat's own standard deviation along the move
    stretch: float
    turn: float
    fade: float
    tint: float
    harmonics: float
    momentum_decay: float
    square_decay: float
    pixel: float  # the side of a pixel at a depth of 1


def grouped(rows: Tensor) -> Tensor:
    """[N, R] as [groups, R, GROUP], filled up with zeros: one value of neighbouring splats then fills a cache line."""
    (whole, rest), width = divmod(len(rows), GROUP), rows.shape[1]
    groups = table_zeros_like(rows.new_empty(()).expand(whole + (rest > 0), width, GROUP))
    groups[:whole] = rows[: whole * GROUP].view(whole, GROUP, width).mT
    groups[whole:, :, :rest] = rows[whole * GROUP :].T
    return groups


def ungrouped(groups: Tensor) -> Tensor:
    return groups.mT.reshape(-1, groups.shape[1])


def as_rows(splats: Splats) -> Tensor:
    parts = splats.means, splats.log_scales, splats.rotations, splats.opacity_logits, splats.harmonics.flatten(1)
    return torch.column_stack([part.float() for part in parts])


def in_rows(rows: Tensor) -> Splats:
    """Splats that share the memory of `rows`."""
    means, log_scales, rotations, logits, rest = rows.tensor_split([LOG_SCALE, ROTATION, OPACITY, HARMONIC], 1)
    return Splats(means, log_scales, rotations, logits[:, 0], rest.unflatten(1, (-1, 3)))


def as_table(splats: Splats | Tensor) -> Tensor:
    """Of splats or of their rows. Invisible ones fill up the last group."""
    if isinstance(splats, Tensor):
        table = grouped(splats)
    else:
        table = table_zeros_like(torch.empty(()).expand(-(-len(splats) // GROUP), as_rows(splats[:0]).shape[1], GROUP))
        for rows in parts_of(len(splats)):
            table[rows.start // GROUP : rows.stop // GROUP] = grouped(as_rows(splats[rows]))
    if spare := -len(splats) % GROUP:
        table[-1, OPACITY, -spare:] = -100
    return table


def as_splats(table: Tensor) -> Splats:
    return in_rows(ungrouped(table))


def axes_of(rotations: Tensor) -> Tensor:
    """Quaternions [N, 4] as matrices [N, 3, 3], whose columns are the splats' own axes."""
    w, x, y, z = torch.nn.functional.normalize(rotations, dim=-1).unbind(-1)
    half = [
        *(0.5 - y * y - z * z, x * y - w * z, x * z + w * y),
        *(x * y + w * z, 0.5 - x * x - z * z, y * z - w * x),
        *(x * z - w * y, y * z + w * x, 0.5 - x * x - y * y),
    ]
    return 2 * torch.stack(half, -1).view(-1, 3, 3)

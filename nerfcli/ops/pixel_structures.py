"""What the ops of a round's pixels take and return.

A round has B batches. A batch has R pixels, in equal groups of n that each come from one image, and G counts the groups
of all the batches. There are S images in memory, each in a slot, and C cameras.
"""

import math
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from nerfcli.geometry.cameras import Cameras

PATCH_SIDE = 12  # trust is kept for so many patches along each side of a picture, as in csrc/core/images.h
PATCHES = PATCH_SIDE**2
BACKDROP_TERMS = 15  # of a polynomial of degree 4 in u and v
ENDLESS = 3e38  # the far end of a ray that has none


class Images(NamedTuple):
    """Images laid end to end, with P pixels in all."""

    table: Tensor  # int64 [S, 4]: each one's first pixel, width, height and camera
    color: Tensor  # uint8 [P, 3], or [P, 4] multiplied by its alpha
    ignored: Tensor | None  # uint8 [P]
    depth: Tensor | None  # [P] along the camera's axis, in the capture's units; 0 where unknown
    has_alpha: bool  # whether any pixel is less than opaque


class Needs(NamedTuple):
    """What pixels are drawn by. Without trust, `patches` and `frames` are None."""

    errors: Tensor  # [S, T]: of each tile, in a square of them
    patches: Tensor | None  # [S, PATCHES]
    frames: Tensor | None  # [S]
    least_chance: float  # of a doubted frame to be drawn from, against a trusted one's

    @property
    def side(self) -> int:
        return math.isqrt(self.errors.shape[1])


class Draw(NamedTuple):
    batches: int
    groups: int  # in one batch
    each: int  # pixels in a group
    dealing: int  # the next mark goes so many batches further on; it has no factor in common with `batches`
    uniform_ratio: float  # pixels drawn evenly, for each one drawn by need
    seed: int


class Drawn(NamedTuple):
    slot: Tensor  # int64 [G]
    camera: Tensor  # int64 [G]
    uv: Tensor  # [G, n, 2]: a pixel's centre, from 0 to 1 across the picture
    tile: Tensor  # int64 [G, n]: its place in the flattened error map
    weight: Tensor  # [G, n]: makes a batch's mean an unbiased estimate of the mean over all pixels, times their trust


class RayRows(NamedTuple):
    """A row of N rays for each batch, to be written in place: its pixels', and then its probes."""

    origins: Tensor  # [B, N, 3]
    directions: Tensor  # [B, N, 3]
    near: Tensor | None  # [B, N], if there are probes
    far: Tensor | None  # [B, N], likewise
    jitter: Tensor  # [B, N, 2]
    seed: int

    @classmethod
    def empty(cls, like: Tensor, batches: int, pixels: int, probes: int, seed: int) -> "RayRows":
        def rows(*trailing: int) -> Tensor:
            return like.new_empty(batches, pixels + probes, *trailing)

        near, far = (rows(), rows()) if probes else (None, None)
        return cls(rows(3), rows(3), near, far, rows(2), seed)


class Behind(NamedTuple):
    """What may show through a pixel: a plain backdrop, or else the sky, or else nothing."""

    backdrop: Tensor | None = None  # [S, BACKDROP_TERMS, 3]: the coefficients of its colour
    allowed: Tensor | None = None  # [S]: a pixel further than this from the backdrop shows something else
    sky: Tensor | None = None  # uint8 [3, side, side]
    gain: Tensor | None = None  # [C, 3]: from the sky's exposure to each photograph's


class Targets(NamedTuple):
    """What a round's pixels should show. A part that the capture lacks is None."""

    camera: Tensor  # int64 [B, R]
    color: Tensor  # [B, R, 3], multiplied by alpha
    alpha: Tensor | None  # [B, R]
    background: Tensor  # [B, R, 3]
    weight: Tensor  # [B, R]: each row sums to about 1; 0 for an ignored pixel
    distance: Tensor | None  # [B, R] along the ray, in the field's space; 0 where unknown
    is_sky: Tensor | None  # bool [B, R]


class ProbeCounts(NamedTuple):
    """In one batch, in this order."""

    free_space: int
    surface: int
    clearance: int
    lines: int  # of three rays each

    @property
    def rays(self) -> int:
        return sum(self) + 2 * self.lines


class Plainness(NamedTuple):
    """Which lines of a photograph are tried, and which of them count as plain."""

    shortest: float  # half a line's length, as a share of the picture's longer side
    longest: float
    noise: float  # a pixel may stray by this, plus `shading` times the line's brightness
    shading: float
    max_slope: float  # the two ends may differ by this many times as much


class ProbeSources(NamedTuple):
    sight_lines: Tensor  # [L, 8]: origin, direction, and the two distances that enclose a surface
    clearings: Tensor  # [K, 4]: the centre and radius of an empty ball
    plainness: Plainness


class TrustState(NamedTuple):
    bias: Tensor  # [S, PATCHES, 3]: the running mean of each patch's clipped error
    error: Tensor  # [S]: that of each frame's square of it
    patches: Tensor  # [S, PATCHES]: trust, up to 1
    frames: Tensor  # [S]

    @classmethod
    def full(cls, slots: int, device: torch.device | None = None) -> "TrustState":
        zeros = torch.zeros(slots, PATCHES, 3, dtype=torch.float32, device=device)
        return cls(zeros, zeros.new_zeros(slots), zeros.new_ones(slots, PATCHES), zeros.new_ones(slots))


class TrustRule(NamedTuple):
    patch_memory: float  # an old mean counts for this many new pixels
    frame_memory: float
    min_bias: float  # a patch is doubted past both this and the next
    bias_in_medians: float
    min_error_ratio: float  # a frame is doubted past both this and the next
    error_in_deviations: float
    min_error: float
    min_trust: float


class SkyRule(NamedTuple):
    open_weight: float  # of a pixel that looks like sky, besides the light that gets through
    covered_weight: float  # of any pixel
    memory: float  # of the sums, from one round to the next


class PixelOps(Protocol):
    """The part of a back end that serves a round's pixels."""

    def draw_pixels(self, images: Images, needs: Needs, draw: Draw) -> Drawn: ...
    def cast_pixels(
        self, images: Images, cameras: Cameras, rays: RayRows, behind: Behind, drawn: Drawn, depth_unit: float
    ) -> Targets: ...
    def cast_probes(
        self, images: Images, cameras: Cameras, rays: RayRows, sources: ProbeSources, counts: ProbeCounts
    ) -> None: ...
    def update_errors(
        self, errors: Tensor, drawn: Drawn, squared_error: Tensor, weight: Tensor, memory: float
    ) -> None: ...
    def update_trust(
        self, trust: TrustState, drawn: Drawn, grad_color: Tensor, weight: Tensor, stride: int, rule: TrustRule
    ) -> None: ...
    def update_sky(
        self, sums: Tensor, directions: Tensor, targets: Targets, opacity: Tensor, gain: Tensor, rule: SkyRule
    ) -> None: ...
    def fill_sky(self, colors: Tensor, sums: Tensor) -> None: ...

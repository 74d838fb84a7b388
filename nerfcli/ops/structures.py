"""What the ops take and return. Lengths are in the field's space unless they are said to be in the cube."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

from torch import Tensor

from nerfcli.geometry.rays import Rays
from nerfcli.ops.grid_layout import GridLayout

BRICK = 4  # cells along a side of a brick, whose 64 cells are the bits of one integer
SUPPORT_SIDE = 64
MAX_GAP = 12


class Field(Protocol):
    """An nn.Module. If it also has `density(points)`, that is called wherever no colour is needed."""

    def __call__(self, points: Tensor, directions: Tensor) -> tuple[Tensor, Tensor]:
        """Density [S] and colour [S, 3] at points [S, 3] of the cube [-1, 1], seen along unit directions [S, 3]."""


class Bricks(NamedTuple):
    """An occupancy grid over the cube. Cell (x, y, z) of a brick is bit 16 x + 4 y + z."""

    bits: Tensor  # int64 [B, B, B], indexed x, y, z
    gaps: Tensor  # uint8 [B, B, B]: no brick nearer than this, in the max norm, has a bit set
    bounds: Tensor  # [2, 3]: the lowest and highest corner, in the cube, of a box around all set bits


class Marching(NamedTuple):
    step: float  # in the cube
    contracted: bool
    stop_transmittance: float
    shaded_samples: int  # 0 shades all
    damping_distance: float = 0.0  # gradients fade within this distance of a ray's origin


class Samples(NamedTuple):
    """Points along rays, packed ray after ray, front to back."""

    offsets: Tensor  # int64 [R + 1]: ray r has samples offsets[r] up to offsets[r + 1]
    ray: Tensor  # int64 [S]
    points: Tensor  # [S, 3], in the cube
    distance: Tensor  # [S], from the ray's origin
    length: Tensor  # [S], of the stretch of ray that the sample stands for
    travel: Tensor  # [S]: steps taken before the sample, times the step; the distortion loss is measured in it


class Composite(NamedTuple):
    color: Tensor  # [R, 3], premultiplied by opacity
    opacity: Tensor  # [R]
    depth: Tensor  # [R]: the sum of weight x distance
    distortion: Tensor  # [R]: how spread out the weights are
    surface: Tensor  # [R]: the distance at which opacity passes one half, or 0. It has no gradient.
    shaded: int | Tensor  # samples that got a colour. A step's counts may stay on the device.
    evaluated: int | Tensor  # samples that got a density


class Terms(NamedTuple):
    """The loss of a fused step, which training/objective.py specifies. Of its N rays, the first R are pixels'."""

    color: Tensor  # [R, 3], premultiplied by alpha
    alpha: Tensor | None  # [R], where the photographs have it
    background: Tensor  # [R, 3], behind both the render and the photograph
    weight: Tensor  # [R]
    distance: Tensor | None = None  # [R]: the depth that is wanted; 0 where unknown
    opacity_weight: Tensor | None = None  # [N]: what a unit of each ray's opacity adds to the loss
    huber_knee: float = 1.0
    silhouette_weight: float = 0.0
    distortion_weight: float = 0.0
    depth_weight: float = 0.0
    line_rays: int = 0  # the last so many come in threes, which should end on a straight line
    line_weight: float = 0.0
    line_knee: float = 1.0


class Poses(NamedTuple):
    """Each camera's pending correction."""

    turn: Tensor  # [cameras, 3]: axis times angle, about the camera's centre
    move: Tensor  # [cameras, 3]


class Lesson(NamedTuple):
    """A step's rays, and what to learn from them."""

    rays: Rays
    jitter: Tensor
    terms: Terms
    camera: Tensor  # int64 [R]: of each pixel
    log_gain: Tensor | None  # [cameras, 3], which exposes the pixels' colours
    poses: Poses | None  # which move the pixels' rays
    scale: Tensor | float  # multiplies every gradient
    expected: tuple[int, int]  # about so many shaded and evaluated samples, for buffers that are sized beforehand


@dataclass(frozen=True)
class FieldWeights:
    """The standard field, as the fused ops see it. A network is its [inputs, outputs] matrices, flattened in order."""

    layout: GridLayout
    table: Tensor
    density_network: Tensor
    density_widths: tuple[int, ...]
    color_network: Tensor
    color_widths: tuple[int, ...]
    half_table: Tensor | None = None  # the back end's `half_copy` of the table, where the optimiser keeps one


QUAD = 4  # as in csrc/core/adam.h


class AdamStep(NamedTuple):
    """One step's constants. An entry moves by `rate` x mean / (sqrt(square x `square_scale`) + `epsilon`)."""

    rate: float
    mean_decay: float
    square_decay: float
    square_scale: float
    epsilon: float
    shrink: float = 0.0  # the share that every entry loses first, whether or not it has a gradient


class AdamSlot(NamedTuple):
    """One parameter's tensors, all of one shape.

    Without a `mean`, the gradient stands in for it, and `square` is flat, with a value for each `QUAD` of entries.
    """

    values: Tensor
    gradient: Tensor
    mean: Tensor | None
    square: Tensor
    rate: float  # multiplies the step's
    half: Tensor | None = None  # a `half_copy` of the values, to be kept equal to them
    shows_overflow: bool = True  # False if any overflow of this gradient also shows in another's
    shrink: float = 0.0  # multiplies the step's

    def own(self, step: AdamStep) -> AdamStep:
        return step._replace(rate=step.rate * self.rate, shrink=step.shrink * self.shrink)


class Scaling(NamedTuple):
    """A loss scale (Micikevicius et al. 2018). A step divides its gradients by it, and then changes it in place."""

    scale: Tensor
    growth: float  # unless a gradient overflowed, which halves the scale and skips the step
    least: float
    most: float

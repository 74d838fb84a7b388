"""What a back end offers, and what it asks of a field. The reference back end specifies each op."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol, TypeGuard

import torch
from torch import Tensor

from nerfcli.geometry.rays import Rays
from nerfcli.ops.grid_layout import GridLayout
from nerfcli.ops.structures import (
    AdamSlot,
    AdamStep,
    Bricks,
    Composite,
    FieldWeights,
    Lesson,
    Marching,
    Samples,
    Scaling,
)


class Field(Protocol):
    """An nn.Module. If it also has `density(points)`, that is called wherever no colour is needed."""

    def __call__(self, points: Tensor, directions: Tensor) -> tuple[Tensor, Tensor]:
        """Density [S] and colour [S, 3] at points [S, 3] of the cube [-1, 1], seen along unit directions [S, 3]."""


@dataclass(frozen=True)
class Tuning:
    """What suits a device. The defaults are a large GPU's, which ops/cards.py fits to the card at hand."""

    samples_per_second: float = 2e7  # a guess that sizes the model; measuring would make runs depend on the clock
    min_batch: int = 1 << 16
    max_batch: int = 1 << 18
    samples_in_a_part: int = 1 << 30  # a larger batch goes through the field in parts, which bounds memory
    steps_in_a_round: int = 32  # they share the cost of drawing pixels and of learning from the errors
    samples_in_a_round: int = 1 << 30  # few enough to keep Ctrl-C prompt
    samples_in_a_slow_round: int = 1 << 30  # the same for a user's field, whose cost is unknown
    points_at_once: int = 1 << 21
    steps_at_once: int = 1 << 26  # along all the rays that the stages render together
    half: bool = False  # whether a GridField runs under fp16 autocast
    bfloat16: bool = False  # whether the fused kernel rounds the operands of the MLPs' products
    fused_parts: int = 1  # how many parts the fused op takes as one, since it keeps less of each sample


class Backend(Protocol):
    """`weights` are those of `field`, if a fused kernel may take its place."""

    name: str
    fuses: bool

    @property
    def tuning(self) -> Tuning: ...
    def why_unavailable(self) -> str | None: ...
    def describe(self) -> str: ...
    def trace(
        self, field: Field, weights: FieldWeights | None, rays: Rays, bricks: Bricks, marching: Marching, jitter: Tensor
    ) -> Composite: ...
    def density(self, field: Field, points: Tensor) -> Tensor: ...
    def wanted_bricks(self, support: Tensor, side: int, gaps: Tensor | None) -> Tensor: ...
    def dense_corners(
        self, field: Field, weights: FieldWeights | None, threshold: Tensor, step: float, wanted: Tensor
    ) -> tuple[Tensor, Tensor]: ...
    def occupy(self, corners: Tensor, support: Tensor) -> Bricks: ...
    def encode(self, points: Tensor, table: Tensor, layout: GridLayout) -> Tensor: ...
    def march(self, rays: Rays, bricks: Bricks, marching: Marching, jitter: Tensor) -> Samples: ...
    def resample(
        self, samples: Samples, optical_depth: Tensor, marching: Marching, phase: Tensor
    ) -> tuple[Samples, Tensor]: ...
    def composite(self, optical_depth: Tensor, color: Tensor, samples: Samples, step: float) -> Composite: ...
    def brick_corners(self, bricks: Tensor, side: int, dtype: torch.dtype) -> Tensor: ...
    def pack_bricks(self, density: Tensor, threshold: float) -> Tensor: ...
    def adam_step(
        self, values: Tensor, gradient: Tensor, mean: Tensor, square: Tensor, step: AdamStep, half: Tensor | None = None
    ) -> None: ...
    def half_copy(self, table: Tensor) -> Tensor | None: ...
    def optimize(self, slots: Sequence[AdamSlot], step: AdamStep, scaling: Scaling | None) -> None: ...
    def queued(self) -> AbstractContextManager[None]: ...
    def flush(self) -> None: ...


class FusingBackend(Backend, Protocol):
    def backpropagate(
        self, weights: FieldWeights, bricks: Bricks, marching: Marching, lesson: Lesson
    ) -> tuple[Composite, Tensor]:
        """Trace, take the loss and add to each parameter's `grad`, with no graph. Also gives the pixels' errors [R, 3].

        Its twin is the plain step of training/step.py.
        """


def fusing(ops: Backend) -> TypeGuard[FusingBackend]:
    return ops.fuses

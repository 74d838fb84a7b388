"""The standard field's fused ops. Their twin is the composition of the stages, in ops/staged.py."""

from collections import defaultdict
from collections.abc import Callable
from functools import cached_property, partial
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nerfcli.geometry.rays import Rays
from nerfcli.ops.autograd import table_gradient, trace_with
from nerfcli.ops.cpu.modules import kernels, threads
from nerfcli.ops.cpu.queue import launch
from nerfcli.ops.cpu.stages import Arrays, half_bits, native_grid, native_marching, read, written
from nerfcli.ops.structures import Bricks, Composite, FieldWeights, Lesson, Marching

_spare_tapes: dict[ModuleType, list[Any]] = defaultdict(list)


def field_maker(module: ModuleType, weights: FieldWeights) -> Callable[[], Any]:
    """A native field holds a copy of the networks, as they are when it is made."""
    density, color = read(weights.density_network, weights.color_network)
    grid = native_grid(module, weights.table, weights.layout)
    halves = half_bits(weights.half_table)
    return partial(module.Field, grid, density, weights.density_widths, color, weights.color_widths, halves)


class Call:
    """One call's native arguments and, until its backward pass, its tape."""

    def __init__(self, weights: FieldWeights, rays: Rays, bricks: Bricks, marching: Marching, jitter: Tensor) -> None:
        self.module, self.weights, self.rays, self.marching = kernels(), weights, rays, marching
        self.threads, self._make_field = threads(self.module), field_maker(self.module, weights)
        self._native_marching = native_marching(self.module, rays, bricks, marching, jitter)
        self.tape: Any = None

    @cached_property
    def arguments(self) -> tuple[Any, ...]:
        return self.threads, self._make_field(), self._native_marching

    def forward(self, recording: bool) -> Composite:
        count, empty = len(self.rays), self.rays.origins.new_empty
        outputs = (empty(count, 3), empty(count), empty(count), empty(count), empty(count))
        return Composite(*outputs, *self.trace(recording, written(*outputs)))

    def trace(self, recording: bool, outputs: Arrays) -> tuple[int, int]:
        """Fills the arrays of a Composite, and returns its counts. Without the colour's, nothing is shaded yet."""
        if recording:
            spare = _spare_tapes[self.module]
            self.tape = spare.pop() if spare else self.module.Tape()
        settings = (self.marching.stop_transmittance, self.marching.shaded_samples, self.tape)
        return self.module.trace(*self.arguments, *settings, *outputs)

    def backward(self, teacher: Any, gradients: Arrays) -> None:
        """Adds to the table's and the two networks' gradients, and fills those of the origins and the directions."""
        if self.tape is None:  # a retained graph's second backward pass
            self.forward(recording=True)
        self.module.trace_backward(*self.arguments, self.marching.damping_distance, self.tape, teacher, *gradients)
        _spare_tapes[self.module], self.tape = [self.tape], None

    def gradients(self, grad_outputs: tuple[Tensor | None, ...], needs_rays: bool) -> list[Tensor | None]:
        gradients = [
            *map(torch.zeros_like, (self.weights.density_network, self.weights.color_network)),
            *(self.rays.origins.new_empty(len(self.rays), 3) if needs_rays else None for _ in range(2)),
        ]
        teacher = self.module.given_gradients(len(self.rays), *read(*grad_outputs))
        self.backward(teacher, written(table_gradient(self.weights.table), *gradients))
        return gradients


def trace(weights: FieldWeights, rays: Rays, bricks: Bricks, marching: Marching, jitter: Tensor) -> Composite:
    return trace_with(Call(weights, rays, bricks, marching, jitter))


def backpropagate(
    weights: FieldWeights, bricks: Bricks, marching: Marching, lesson: Lesson
) -> tuple[Composite, Tensor]:
    """The standard field's step, as a few native calls and no graph."""
    rays, terms, poses, log_gain = lesson.rays, lesson.terms, lesson.poses, lesson.log_gain
    count, empty = len(rays), rays.origins.new_empty
    if poses:
        rays = Rays(empty(count, 3), empty(count, 3), rays.near, rays.far)
        given = read(lesson.camera, *poses, lesson.rays.origins, lesson.rays.directions)
        moved, grad_poses = written(rays.origins, rays.directions), written(poses.turn.grad, poses.move.grad)
    call = Call(weights, rays, bricks, marching, lesson.jitter)
    module, pool, counts = call.module, call.threads, np.zeros(2, np.int64)
    # The teacher fills in the colours, for the rays that have samples.
    rendered = [np.zeros((count, 3), np.float32), *np.empty((4, count), np.float32)]
    arrays = read(rays.directions, lesson.camera, log_gain, *terms[:6])
    scoring = module.scoring(*rendered[:4], *arrays, *terms[6:], float(lesson.scale))
    teacher, error = scoring.teacher(), empty(len(lesson.camera), 3)
    networks = weights.density_network, weights.color_network
    gradients = written(
        table_gradient(weights.table),
        *(torch.zeros_like(it) if it.grad is None else it.grad for it in networks),
        *(empty(count, 3) if poses else None for _ in range(2)),
    )
    errors = written(error, None if log_gain is None else log_gain.grad)

    def work() -> None:
        if poses:
            module.move_rays(pool, *given, *moved)
        counts[0], counts[1] = call.trace(recording=True, outputs=(None, *rendered[1:]))
        call.backward(teacher, gradients)
        if poses:
            module.add_pose_gradients(pool, given[0], given[-1], *gradients[3:], *grad_poses)
        module.pixel_errors(pool, scoring, *errors)

    launch(work)
    return Composite._make((*map(torch.from_numpy, rendered), *torch.from_numpy(counts).unbind())), error


def dense_corners(weights: FieldWeights, density: float, wanted: Tensor) -> tuple[Tensor, Tensor]:
    module, corners = kernels(), wanted.new_empty(wanted.shape, dtype=torch.int64)
    arrays = *read(wanted), *written(corners)
    probed = module.dense_corners(threads(module), field_maker(module, weights)(), density, *arrays)
    return corners, corners.new_tensor(probed)

"""The standard field's fused ops. Their twin is the composition of the stages, in ops/staged.py."""

from collections import defaultdict
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from nerfcli.geometry.rays import Rays
from nerfcli.ops.cpu.modules import kernels, threads
from nerfcli.ops.cpu.stages import half_bits, native_grid, native_marching, read, written
from nerfcli.ops.encoding import SECOND_ORDER
from nerfcli.ops.memory import table_zeros_like
from nerfcli.ops.structures import Bricks, Composite, FieldWeights, Marching

_spare_tapes: dict[ModuleType, list[Any]] = defaultdict(list)


def native_field(module: ModuleType, weights: FieldWeights) -> Any:
    density, color = read(weights.density_network, weights.color_network)
    grid = native_grid(module, weights.table, weights.layout)
    return module.Field(
        grid, density, weights.density_widths, color, weights.color_widths, half_bits(weights.half_table)
    )


class Call:
    """One call's native arguments and, until its backward pass, its tape."""

    def __init__(self, weights: FieldWeights, rays: Rays, bricks: Bricks, marching: Marching, jitter: Tensor) -> None:
        self.module, self.weights, self.rays, self.marching = kernels(), weights, rays, marching
        self.arguments = (
            threads(self.module),
            native_field(self.module, weights),
            native_marching(self.module, rays, bricks, marching, jitter),
        )
        self.tape: Any = None

    def forward(self, recording: bool, shading: bool = True) -> Composite:
        """Without `shading` the colours are zeros, for a teacher to fill in during the backward pass."""
        if recording:
            spare = _spare_tapes[self.module]
            self.tape = spare.pop() if spare else self.module.Tape()
        count, empty = len(self.rays), self.rays.origins.new_empty
        color = empty(count, 3) if shading else self.rays.origins.new_zeros(count, 3)
        outputs = (empty(count), empty(count), empty(count), empty(count))
        settings = (self.marching.stop_transmittance, self.marching.shaded_samples, self.tape)
        shaded, evaluated = self.module.trace(
            *self.arguments, *settings, *written(color if shading else None, *outputs)
        )
        return Composite(color, *outputs, shaded, evaluated)

    def backward(self, teacher: Any, needs_rays: bool) -> list[Tensor | None]:
        if self.tape is None:  # a retained graph's second backward pass
            self.forward(recording=True)
        table = self.weights.table
        if table.requires_grad and table.grad is None:
            table.grad = table_zeros_like(table)
        gradients: list[Tensor | None] = [
            *map(torch.zeros_like, (self.weights.density_network, self.weights.color_network)),
            *(self.rays.origins.new_empty(len(self.rays), 3) if needs_rays else None for _ in range(2)),
        ]
        outputs = written(table.grad if table.requires_grad else None, *gradients)
        self.module.trace_backward(*self.arguments, self.marching.damping_distance, self.tape, teacher, *outputs)
        _spare_tapes[self.module], self.tape = [self.tape], None
        return gradients


class _Trace(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Call, *_differentiable: Tensor) -> tuple[Any, ...]:
        ctx.call, result = call, call.forward(recording=True)
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(result.surface)
        return tuple(result)

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor | None) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError(SECOND_ORDER)
        teacher = ctx.call.module.given_gradients(len(ctx.call.rays), *read(*grad_outputs[:4]))
        return None, None, *ctx.call.backward(teacher, needs_rays=any(ctx.needs_input_grad[-2:]))


def trace(weights: FieldWeights, rays: Rays, bricks: Bricks, marching: Marching, jitter: Tensor) -> Composite:
    """Render rays. The backward pass adds straight into `table.grad`, since a fresh one costs as much as a step."""
    call = Call(weights, rays, bricks, marching, jitter)
    inputs = (weights.table, weights.density_network, weights.color_network, rays.origins, rays.directions)
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs):
        return Composite(*_Trace.apply(call, *inputs))
    return call.forward(recording=False)

"""Autograd for the native back ends' grid encoder and fused trace."""

from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch import Tensor

from nerfcli.geometry.rays import Rays
from nerfcli.ops.grid_layout import GridLayout, table_zeros_like
from nerfcli.ops.structures import Composite, FieldWeights

Forward = Callable[[Tensor, Tensor, GridLayout], Tensor]
Backward = Callable[[Tensor, Tensor, GridLayout, Tensor, bool, bool], tuple[Tensor | None, Tensor | None]]

SECOND_ORDER = "The native kernels give no second-order gradients. Use backend='reference' for those."


class _Encode(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, forward: Forward, backward: Backward, points: Tensor, table: Tensor, layout: GridLayout
    ) -> Tensor:
        ctx.save_for_backward(points, table)
        ctx.kernel, ctx.layout = backward, layout
        return forward(points.detach(), table.detach(), layout)

    @staticmethod
    def backward(ctx: Any, grad_features: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        gradients = _Gradients.apply(
            ctx.kernel, *ctx.saved_tensors, ctx.layout, grad_features, ctx.needs_input_grad[2:4]
        )
        return None, None, *gradients, None


class _Gradients(torch.autograd.Function):
    """Unlike `once_differentiable`, this also refuses when only the points or the table carry the second order."""

    @staticmethod
    def forward(
        ctx: Any,
        kernel: Backward,
        points: Tensor,
        table: Tensor,
        layout: GridLayout,
        grad_features: Tensor,
        needs: tuple[bool, bool],
    ) -> tuple[Tensor | None, Tensor | None]:
        return kernel(points.detach(), table.detach(), layout, grad_features.detach().contiguous(), *needs)

    @staticmethod
    def backward(ctx: Any, *_: Tensor) -> None:
        raise RuntimeError(SECOND_ORDER)


def encode_with(forward: Forward, backward: Backward, points: Tensor, table: Tensor, layout: GridLayout) -> Tensor:
    """Both kernels get contiguous tensors. `backward`'s last two arguments say which of its gradients are needed."""
    return _Encode.apply(forward, backward, points.contiguous(), table.contiguous(), layout)


class Call(Protocol):
    """A back end's trace of some rays. `gradients` gives those of the networks, the origins and the directions."""

    weights: FieldWeights
    rays: Rays

    def forward(self, recording: bool) -> Composite: ...
    def gradients(self, grad_outputs: tuple[Tensor | None, ...], needs_rays: bool) -> list[Tensor | None]: ...


class _Trace(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Call, *_differentiable: Tensor) -> tuple[Any, ...]:
        ctx.call, rendered = call, call.forward(recording=True)
        ctx.mark_non_differentiable(rendered.surface)
        ctx.set_materialize_grads(False)
        return tuple(rendered)

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor | None) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError(SECOND_ORDER)
        return None, None, *ctx.call.gradients(grad_outputs[:4], any(ctx.needs_input_grad[-2:]))


def trace_with(call: Call) -> Composite:
    weights, rays = call.weights, call.rays
    inputs = (weights.table, weights.density_network, weights.color_network, rays.origins, rays.directions)
    needed = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs)
    return Composite._make(_Trace.apply(call, *inputs)) if needed else call.forward(recording=False)


def table_gradient(table: Tensor) -> Tensor | None:
    """A backward pass adds straight into this, since a fresh one costs as much as a step."""
    if table.requires_grad and table.grad is None:
        table.grad = table_zeros_like(table)
    return table.grad if table.requires_grad else None

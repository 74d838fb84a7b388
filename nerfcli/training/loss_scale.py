"""Keeps gradients within half precision's range. It all happens on the device, so nothing is read back."""

from typing import Any

import torch
from torch import Tensor

from nerfcli.ops.structures import Scaling

FIRST_SCALE, MIN_SCALE, MAX_SCALE = 2.0**16, 1.0, 2.0**24
STEPS_BEFORE_DOUBLING = 500


class _Loss(torch.autograd.Function):
    """A scalar with the given gradients. Passing them to `backward` would import sympy, which takes half a second."""

    @staticmethod
    def forward(ctx: Any, grad_outputs: tuple[Tensor, ...], *outputs: Tensor) -> Tensor:
        ctx.grad_outputs = grad_outputs
        return outputs[0].new_empty(())

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> tuple[Tensor | None, ...]:
        return None, *ctx.grad_outputs


def backward(gradients: list[tuple[Tensor, Tensor]]) -> None:
    """Takes outputs, each with the loss's gradient against it."""
    outputs, grads = zip(*gradients, strict=True)
    _Loss.apply(grads, *outputs).backward()


class LossScale:
    """Does nothing unless `enabled`."""

    def __init__(self, device: torch.device, enabled: bool) -> None:
        self.enabled = enabled
        self.scale = torch.full((), FIRST_SCALE, device=device)
        self._steps = 0

    def factor(self, parts: int) -> Tensor | float:
        """On the gradients of one of so many parts of a batch."""
        if not self.enabled:
            return 1 / parts
        return self.scale if parts == 1 else self.scale / parts

    def next_step(self) -> Scaling | None:
        """For the optimiser, which comes after the sum over the ranks, so that all of them skip the same steps."""
        if not self.enabled:
            return None
        self._steps += 1
        return Scaling(self.scale, 2.0 if self._steps % STEPS_BEFORE_DOUBLING == 0 else 1.0, MIN_SCALE, MAX_SCALE)

"""Keeps gradients within half precision's range. It all happens on the device, so nothing is read back."""

import torch
from torch import Tensor

FIRST_SCALE, LEAST_SCALE, MOST_SCALE = 2.0**16, 1.0, 2.0**24
STEPS_BEFORE_DOUBLING = 500


class LossScale:
    """Does nothing unless `enabled`."""

    def __init__(self, device: torch.device, enabled: bool) -> None:
        self.enabled = enabled
        self.scale = torch.full((), FIRST_SCALE, device=device)
        self._steps = 0

    def backward(self, loss: Tensor) -> None:
        loss.backward(self.scale if self.enabled else None)

    def unscale_(self, gradients: list[Tensor]) -> None:
        """After an overflow, halve the scale and make every gradient zero, which SparseAdam takes as no step.

        Call it after summing over the ranks, so that all of them skip the same steps.
        """
        if not self.enabled:
            return
        finite = torch.stack([gradient.sum() for gradient in gradients]).sum().isfinite()
        factor = finite / self.scale
        for gradient in gradients:
            gradient.mul_(factor).nan_to_num_(0)
        self._steps += 1
        growth = 2.0 if self._steps % STEPS_BEFORE_DOUBLING == 0 else 1.0
        self.scale = torch.where(finite, self.scale * growth, self.scale / 2).clamp(LEAST_SCALE, MOST_SCALE)

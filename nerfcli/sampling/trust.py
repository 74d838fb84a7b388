"""How far each part of each photograph agrees with the others. Passers-by, shadows and spoiled frames do not.

Like RobustNeRF (Sabour et al. 2023), this judges patches and not pixels. Unlike it, it goes by a patch's mean signed
error, which is near zero where there is only fine detail that the field has yet to learn.
"""

import torch
from torch import Tensor

from nerfcli.ops.pixel_structures import PATCH_SIDE, Drawn, TrustRule, TrustState
from nerfcli.ops.protocols import Backend

RULE = TrustRule(
    patch_memory=12,
    frame_memory=300,
    min_bias=0.04,
    bias_in_medians=3.5,  # with 6, passers-by harden into floaters before they are doubted
    min_error_ratio=2.4,  # on a walk, sound frames differ a lot
    error_in_deviations=4.5,
    min_error=5e-5,
    min_trust=0.03,  # what only one photograph shows is still learned
)
MIN_FRAMES = 5  # fewer have no majority


class Trust:
    def __init__(self, slots: int, ops: Backend, device: torch.device | None = None) -> None:
        self.state, self._ops = TrustState.full(slots, device), ops
        # A few thousand patches say what is typical. With this stride they are from all parts of the pictures.
        self._stride = 0 if slots < MIN_FRAMES else 7 + PATCH_SIDE * (slots // 256)

    def forget(self, slots: Tensor) -> None:
        bias, error, patches, frames = self.state
        bias[slots], error[slots], patches[slots], frames[slots] = 0, error.median(), 1, 1

    def report(self, drawn: Drawn, grad_color: Tensor, weight: Tensor) -> None:
        """Takes the pixels' errors [G, n, 3], multiplied by `weight` [G, n]."""
        self._ops.update_trust(self.state, drawn, grad_color, weight, self._stride, RULE)

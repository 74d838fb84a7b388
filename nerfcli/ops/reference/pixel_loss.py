import torch
from torch import Tensor

from nerfcli.ops.structures import PixelLoss, PixelTargets

# As in csrc/core/objective.h. Most of a photograph's squared error is at edges, beyond instant-ngp's knee of 0.1.
HUBER_KNEE = 0.5


def color_error(color: Tensor, opacity: Tensor, targets: PixelTargets) -> Tensor:
    """The render [R, 3] less the photograph, with both over the targets' background."""
    alpha = 1 if targets.alpha is None else targets.alpha
    return color - targets.color + (alpha - opacity)[:, None] * targets.background


@torch.no_grad()
def pixel_loss(color: Tensor, opacity: Tensor, targets: PixelTargets) -> PixelLoss:
    """The pixels' errors, and the gradient of the colour term of training/objective.py."""
    error = color_error(color, opacity, targets)
    return PixelLoss(error.square().mean(1), error.clamp(-HUBER_KNEE, HUBER_KNEE) * targets.weight[:, None])

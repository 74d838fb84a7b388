"""What a step minimises."""

import torch
from torch import Tensor

from nerfcli.config import TrainConfig
from nerfcli.ops.structures import Composite
from nerfcli.training.batches import Batch

HUBER_KNEE = 0.1
SILHOUETTE_WEIGHT = 0.01


def batch_loss(
    rendered: Composite, color: Tensor, batch: Batch, config: TrainConfig, distortion_share: float = 1.0
) -> tuple[Tensor, Tensor]:
    """The loss, and each pixel's colour error [R, 3]. `color` is the pixels' part of `rendered`, after exposure."""
    count, weight = len(color), batch.weight[:, 0]
    opacity = rendered.opacity if batch.empty_rays is None else rendered.opacity[:count]
    error = torch.addcmul(color, opacity[:, None], batch.background, value=-1) + (batch.background - batch.target)
    # This has the gradient of the Huber loss, in fewer operations.
    loss = torch.dot(error.flatten(), (error.detach().clamp(-HUBER_KNEE, HUBER_KNEE) * batch.weight).flatten())
    if batch.alpha is not None:
        # The colour's gradient fades with the density, so a thin part would empty with the space around it and stay
        # empty. This has the gradient of opacity - alpha x log(opacity), which does not fade, where opacity is too low.
        shortfall = (batch.alpha / (opacity.detach() + 1e-8) - 1).relu_()
        loss = loss - SILHOUETTE_WEIGHT * torch.dot(opacity - opacity.detach(), shortfall * weight)
    if config.distortion_weight:
        loss = loss + config.distortion_weight * distortion_share * torch.dot(rendered.distortion[:count], weight)
    if batch.empty_rays is not None:
        loss = loss + config.points_weight * rendered.opacity[count:].mean()
    if batch.distance is not None and config.depth_weight:
        known = batch.distance > 0
        relative = rendered.depth[:count] / batch.distance.where(known, 1) - 1
        loss = loss + config.depth_weight * torch.dot(relative.abs(), weight * known)
    return loss, error.detach()

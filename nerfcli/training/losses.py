"""What a step minimises."""

import torch
from torch import Tensor

from nerfcli.config import TrainConfig
from nerfcli.ops.structures import Composite
from nerfcli.training.batches import Batch

HUBER_KNEE = 0.1


def batch_loss(
    rendered: Composite, color: Tensor, batch: Batch, config: TrainConfig, distortion_share: float = 1.0
) -> tuple[Tensor, Tensor]:
    """The loss, and each pixel's colour error [R, 3]. `color` is the pixels' part of `rendered`, after exposure."""
    count, weight = len(color), batch.weight[:, 0]
    opacity = rendered.opacity if batch.empty_rays is None else rendered.opacity[:count]
    error = torch.addcmul(color, opacity[:, None], batch.background, value=-1) + (batch.background - batch.target)
    # This has the gradient of the Huber loss, in fewer operations.
    loss = torch.dot(error.flatten(), (error.detach().clamp(-HUBER_KNEE, HUBER_KNEE) * batch.weight).flatten())
    if config.distortion_weight:
        loss = loss + config.distortion_weight * distortion_share * torch.dot(rendered.distortion[:count], weight)
    if batch.empty_rays is not None:
        loss = loss + config.points_weight * rendered.opacity[count:].mean()
    if batch.distance is not None and config.depth_weight:
        known = batch.distance > 0
        relative = rendered.depth[:count] / batch.distance.where(known, 1) - 1
        loss = loss + config.depth_weight * torch.dot(relative.abs(), weight * known)
    return loss, error.detach()

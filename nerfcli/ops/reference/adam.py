import torch
from torch import Tensor

from nerfcli.ops.structures import AdamStep, Scaling


@torch.no_grad()
def adam_step(
    values: Tensor, gradient: Tensor, mean: Tensor, square: Tensor, step: AdamStep, half: Tensor | None = None
) -> None:
    """Update in place the entries whose gradient is not zero, with their moments, and clear the gradient."""
    if step.shrink:
        values *= 1 - step.shrink
    touched = gradient != 0
    mean.copy_(torch.where(touched, mean.lerp(gradient, 1 - step.mean_decay), mean))
    square.copy_(torch.where(touched, square.lerp(gradient * gradient, 1 - step.square_decay), square))
    values -= touched * step.rate * mean / ((square * step.square_scale).sqrt() + step.epsilon)
    gradient.zero_()
    if half is not None:
        half.copy_(values)


def unscale_(gradients: list[Tensor], scaling: Scaling) -> None:
    """After an overflow every gradient becomes zero, which Adam takes as no step."""
    finite, scale = torch.stack([gradient.sum() for gradient in gradients]).sum().isfinite(), scaling.scale
    factor = finite / scale
    for gradient in gradients:
        gradient.mul_(factor).nan_to_num_(0)
    scale.copy_(torch.where(finite, scale * scaling.growth, scale / 2).clamp(scaling.least, scaling.most))

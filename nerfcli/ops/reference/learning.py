"""What a round's errors teach. Each op changes its first argument in place. A pixel of no weight is ignored."""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate, pad

from nerfcli.geometry.sky_map import sky_places
from nerfcli.ops.pixel_structures import PATCH_SIDE, PATCHES, Drawn, SkyRule, Targets, TrustRule, TrustState
from nerfcli.ops.reference.drawing import patch_at

MAX_ERROR = 0.1  # so that no few pixels decide a patch's trust; as in csrc/core/learning.h


def _sums(place: Tensor, values: Tensor, places: int) -> Tensor:
    """[places, K], of values [..., K] at each place [...]."""
    return values.new_zeros(places, values.shape[-1]).index_add_(0, place.flatten(), values.flatten(0, -2))


def update_errors(errors: Tensor, drawn: Drawn, squared_error: Tensor, weight: Tensor, memory: float) -> None:
    """Each tile's running mean, whose old value counts for `memory` new pixels."""
    values = torch.stack([squared_error.where(weight > 0, 0), torch.ones_like(weight)], -1)
    total, count = _sums(drawn.tile, values, errors.numel()).view(*errors.shape, 2).unbind(-1)
    errors.mul_(memory).add_(total).div_(count + memory)


def _typical(values: Tensor) -> Tensor:
    """The median, less the zeros of what is masked or has yet to be drawn."""
    return values.where(values > 0, torch.nan).nanmedian().nan_to_num()


def update_trust(
    trust: TrustState, drawn: Drawn, grad_color: Tensor, weight: Tensor, stride: int, rule: TrustRule
) -> None:
    """The typical bias is that of every `stride`th patch. With a stride of 0, the means move but nothing is judged."""
    used = weight[..., None] > 0
    error = (grad_color / weight[..., None]).where(used, 0).clamp(-MAX_ERROR, MAX_ERROR)
    values = torch.cat([error, used, error.square().mean(-1, keepdim=True)], -1)
    sums = _sums(drawn.slot[:, None] * PATCHES + patch_at(drawn.uv), values, trust.patches.numel()).view(-1, PATCHES, 5)
    trust.bias.mul_(rule.patch_memory).add_(sums[..., :3]).div_(sums[..., 3:4] + rule.patch_memory)
    # A frame is judged by its trusted patches, or one passer-by would condemn all of it.
    count, square = (sums[..., 3:] * trust.patches[..., None]).sum(1).unbind(-1)
    trust.error.mul_(rule.frame_memory).add_(square).div_(count + rule.frame_memory)
    if not stride:
        return

    def falling(ratio: Tensor) -> Tensor:
        """1 up to about 0.7, a half at 1, and nearly nothing from 1.5."""
        return (1 / (1 + ratio**6)).clamp(min=rule.min_trust)

    bias = trust.bias.square().mean(-1).sqrt()
    limit = (rule.bias_in_medians * _typical(bias.flatten()[::stride])).clamp(min=rule.min_bias)
    # A passer-by reaches into the patches around those that it fills, so they share the doubt.
    alone = falling(bias / limit).view(-1, PATCH_SIDE, PATCH_SIDE)
    around = avg_pool2d(pad(alone, (1, 1, 1, 1), "replicate"), 3, 1)
    trust.patches.copy_((alone * around).flatten(1).clamp(min=rule.min_trust))
    ratio = trust.error.clamp(min=rule.min_error) / _typical(trust.error).clamp(min=rule.min_error)
    limit = (rule.error_in_deviations * _typical(ratio.log().abs())).exp().clamp(min=rule.min_error_ratio)
    trust.frames.copy_(falling(ratio / limit))


def update_sky(
    sums: Tensor, directions: Tensor, targets: Targets, opacity: Tensor, gain: Tensor, rule: SkyRule
) -> None:
    """The running sums [4, S, S] of red, green, blue and weight, from rows of rays [B, N, 3] and opacity [B, R].

    Where the targets have alpha, it is that of a backdrop, which is put back into their colours.
    """
    assert targets.is_sky is not None
    side, color = sums.shape[-1], targets.color
    x, y = ((sky_places(directions[:, : color.shape[1]]) + 1) * (side / 2)).clamp(0, side - 1).long().unbind(-1)
    if targets.alpha is not None:
        color = color + (1 - targets.alpha[..., None]) * targets.background
    weight = (((1 + rule.open_weight - opacity) * targets.is_sky + rule.covered_weight) * (targets.weight > 0))[
        ..., None
    ]
    values = torch.cat([weight * color / gain[targets.camera], weight], -1)
    sums.mul_(rule.memory).view(4, -1).index_add_(1, (y * side + x).flatten(), values.view(-1, 4).T)


def _filled(sums: Tensor) -> Tensor:
    if sums.shape[-1] == 1:
        return (sums[:, :3] + 0.5e-9) / (sums[:, 3:] + 1e-9)
    coarse = avg_pool2d(sums, 2, ceil_mode=True)
    halves = torch.arange(sums.shape[-1], device=sums.device) // 2
    doubt = coarse[:, 3:, halves[:, None], halves] * 0.3 + 1e-9
    around = interpolate(_filled(coarse), sums.shape[-2:], mode="bilinear")
    return (around * doubt + sums[:, :3]) / (sums[:, 3:] + doubt)


def fill_sky(colors: Tensor, sums: Tensor) -> None:
    """The bytes [3, S, S] of the means of sums [4, S, S], with gaps filled by pull-push (Gortler et al. 1996)."""
    colors.copy_((_filled(sums[None])[0].clamp(0, 1) * 255).round())

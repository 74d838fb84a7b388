"""How far each part of each photograph agrees with the others. Passers-by, shadows and spoiled frames do not.

Like RobustNeRF (Sabour et al. 2023), this judges patches and not pixels. Unlike it, it goes by a patch's mean signed
error, which is near zero where there is only fine detail that the field has yet to learn.
"""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

SIDE = 12  # patches along each side of a picture
MAX_ERROR = 0.1  # so that no few pixels decide a patch's trust
PATCH_MEMORY, FRAME_MEMORY = 12, 300  # an old mean counts for so many new pixels
MIN_BIAS, BIAS_IN_MEDIANS = 0.04, 3.5  # a patch is doubted past both; with 6, passers-by harden into floaters first
MIN_ERROR_RATIO, ERROR_IN_DEVIATIONS = 2.4, 4.5  # a frame is doubted past both; on a walk, sound frames differ a lot
MIN_ERROR = 5e-5
MIN_TRUST = 0.03  # what only one photograph shows is still learned
MIN_FRAMES = 5  # fewer have no majority


def tile_at(slot: Tensor | int, uv: Tensor, side: int) -> Tensor:
    """The place of uv [..., 2] in a flattened map of `side` x `side` tiles for each slot."""
    column, row = (uv * side).clamp_(0, side - 1).floor_().unbind(-1)
    return column.add(row, alpha=side).long().add_(slot, alpha=side * side)


def _typical(values: Tensor) -> Tensor:
    """The median, less the zeros of what is masked or has yet to be drawn."""
    return values.where(values > 0, torch.nan).nanmedian().nan_to_num()


def _falling(ratio: Tensor) -> Tensor:
    """1 up to about 0.7, a half at 1, and nearly nothing from 1.5."""
    return ratio.square().pow_(3).add_(1).reciprocal_().clamp_(min=MIN_TRUST)


class Trust:
    def __init__(self, slots: int, device: torch.device | None = None) -> None:
        self.bias = torch.zeros(3, slots, SIDE * SIDE, dtype=torch.float32, device=device)  # running means of the error
        self.error = self.bias.new_zeros(slots)  # and of each frame's square of it
        self.patches, self.frames = self.bias.new_ones(slots, SIDE * SIDE), self.bias.new_ones(slots)

    def at(self, uv: Tensor) -> Tensor:
        """Every image's trust [S, P] at the same places [P, 2]."""
        return self.patches.index_select(1, tile_at(0, uv, SIDE))

    def weight(self, slot: Tensor, uv: Tensor) -> Tensor:
        return self.patches.take(tile_at(slot, uv, SIDE)) * self.frames[slot]

    def forget(self, slots: Tensor) -> None:
        self.bias[:, slots], self.error[slots], self.patches[slots], self.frames[slots] = 0, self.error.median(), 1, 1

    def report(self, slot: Tensor, uv: Tensor, error: Tensor, used: Tensor | None) -> None:
        """Takes the errors [G, n, 3] of pixels of the images in `slot` [G, 1]. Those not `used` must have none."""
        error = error.view(-1, 3).T.clamp(-MAX_ERROR, MAX_ERROR).contiguous()
        counted = torch.ones_like(error[:1]) if used is None else used.view(1, -1).float()
        values = torch.cat([error, counted, error.square().mean(0, keepdim=True)])
        patch = tile_at(slot, uv, SIDE).view(1, -1).expand_as(values)
        sums = values.new_zeros(5, self.patches.numel()).scatter_add_(1, patch, values).view(5, *self.patches.shape)
        self.bias.mul_(PATCH_MEMORY).add_(sums[:3]).div_(sums[3] + PATCH_MEMORY)
        # A frame is judged by its trusted patches, or one passer-by would condemn all of it.
        count, square = (sums[3:] * self.patches).sum(2)
        self.error.mul_(FRAME_MEMORY).add_(square).div_(count + FRAME_MEMORY)
        if len(self.frames) < MIN_FRAMES:
            return
        bias = self.bias.square().mean(0).sqrt_()
        some = bias.flatten()[:: 7 + SIDE * (len(bias) // 256)]  # a few thousand, from all parts of the pictures
        alone = _falling(bias / (BIAS_IN_MEDIANS * _typical(some)).clamp_(min=MIN_BIAS)).view(-1, SIDE, SIDE)
        # A passer-by reaches into the patches around those that it fills, so they share the doubt.
        around = avg_pool2d(alone, 3, 1, 1, count_include_pad=False)
        self.patches = (alone * around).flatten(1).clamp_(min=MIN_TRUST)
        ratio = self.error.clamp(min=MIN_ERROR) / _typical(self.error).clamp(min=MIN_ERROR)
        limit = (ERROR_IN_DEVIATIONS * _typical(ratio.log().abs())).exp().clamp(min=MIN_ERROR_RATIO)
        self.frames = _falling(ratio / limit)

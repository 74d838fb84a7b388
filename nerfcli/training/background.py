"""What is behind a training pixel. That is noise, so that only an opaque ray explains it, unless it may be sky.

The noise is centred on the colour that pictures get behind them, so outlines are fitted best against that colour.
The sky is learned as a running mean of what the photographs show wherever the field lets light through. A plain
backdrop is a sky too.
"""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate

from nerfcli.data.capture import Capture
from nerfcli.data.dataset import Dataset
from nerfcli.pipeline import Pipeline
from nerfcli.sampling.dice import Dice
from nerfcli.sampling.pixels import PixelBatch
from nerfcli.scene.sky import Skyline, sky_cells
from nerfcli.training.housekeeping.ranks import Ranks

OPEN_WEIGHT = 0.2  # of a pixel that may be sky, so that the sky is right before the fog in front of it clears
COVERED_WEIGHT = 1e-3  # of any pixel, so that a hole in a new view shows a likely colour
ROUNDS_BETWEEN_UPDATES, MEMORY = 8, 0.8  # what remains of the sums after each
AROUND = ((0, 0), (2, 0), (-2, 0), (0, 2), (0, -2))  # pixels


def _filled(sums: Tensor) -> Tensor:
    """The means of sums [1, 4, S, S] of colour and weight, with gaps filled by pull-push (Gortler et al. 1996)."""
    if sums.shape[-1] == 1:
        return (sums[:, :3] + 0.5e-9) / (sums[:, 3:] + 1e-9)
    coarse = avg_pool2d(sums, 2, ceil_mode=True)
    around = interpolate(torch.cat([_filled(coarse), coarse[:, 3:]], 1), sums.shape[-2:], mode="bilinear")
    doubt = around[:, 3:].mul_(0.3).add_(1e-9)
    return sums[:, :3].addcmul(around[:, :3], doubt).div_(doubt + sums[:, 3:])


class Background:
    def __init__(self, pipeline: Pipeline, capture: Capture, dataset: Dataset, dice: Dice, ranks: Ranks) -> None:
        self.pipeline, self.backdrop, self.dice, self.ranks, self._rounds = pipeline, dataset.backdrop, dice, ranks, 0
        self.shadow = pipeline.shadow if pipeline.shadow and pipeline.shadow.shades.min() < 255 else None
        self._shade: Tensor | int = 1  # of the last round's pixels
        has_sky = pipeline.sky and not dataset.backdrop and pipeline.config.train.open_sky is not False
        self.skyline = Skyline(capture, dataset, pipeline.frame, pipeline.device) if has_sky else None
        if sky := pipeline.sky:
            # A resumed run's sky counts as one pixel in each cell. A new one is all one grey, and counts for nothing.
            learned = bool((sky.colors != sky.colors[0, 0, 0]).any())
            self._sums = torch.cat([sky.colors / 255, torch.ones_like(sky.colors[:1])]) * learned

    def behind(
        self, drawn: PixelBatch, origins: Tensor, directions: Tensor
    ) -> tuple[Tensor, Tensor | None, Tensor, Tensor | None]:
        """The pixels' colour, alpha, background, and whether they may be sky, given their rays [G, n, 3]."""
        color, alpha, noise = drawn.pixels.color, drawn.pixels.alpha, self.dice.uniform(*directions.shape)
        if self.backdrop:
            middle, alpha = self._least_alpha(drawn, origins, directions)
            color, is_solid, is_sky = color.addcmul(middle, alpha[..., None] - 1), alpha == 1, alpha == 0
        elif self.pipeline.sky and self.skyline:
            middle = (self.pipeline.sky(directions) * self.pipeline.log_gain[drawn.camera].exp()).clamp_(max=1)
            is_solid = ~(is_sky := self.skyline.may_be_sky(color, directions))
        else:
            return color, alpha, noise + (self.pipeline.background - 0.5), None
        return color, alpha, middle.addcmul_(noise - 0.5, is_solid[..., None]), is_sky

    def _least_alpha(self, drawn: PixelBatch, origins: Tensor, directions: Tensor) -> tuple[Tensor, Tensor]:
        """The backdrop, and how opaque pixels must be at least: wholly, if they and those around differ from it."""
        assert self.backdrop
        slot, images = drawn.slot, drawn.images
        backdrop, allowed = self.backdrop.color(slot, drawn.uv), self.backdrop.allowed(slot)
        if self.shadow:
            self._shade = self.shadow(origins, directions)
            backdrop, allowed = backdrop * self._shade, allowed + self.shadow.doubt(origins, directions)
        around = drawn.uv + drawn.uv.new_tensor(AROUND)[:, None, None] / images.sizes[slot]
        red, green, blue = (images.read_at(slot, around).color - backdrop).abs_().unbind(-1)
        excess = red.maximum(green).maximum(blue).sub_(allowed)
        return backdrop, torch.where(excess.amin(0) > 0, 1, excess[0].relu())

    def learn(self, drawn: PixelBatch, directions: Tensor, is_sky: Tensor | None, opacity: list[Tensor]) -> None:
        """Take note of a round's pixels, given its rays [B, N, 3], which may be sky [B, R], and their opacities."""
        if not (sky := self.pipeline.sky):
            return
        shown, side, weight = drawn.pixels, sky.colors.shape[-1], torch.full_like(drawn.weight, COVERED_WEIGHT)
        if is_sky is not None:
            clear = 1 + OPEN_WEIGHT - torch.stack(opacity)
            weight.view_as(clear).addcmul_(clear, is_sky)
        weight = weight if shown.used is None else weight * shown.used
        color = shown.color / (self.pipeline.log_gain[drawn.camera].exp() * self._shade).clamp_(min=0.01)
        values = torch.cat([color.movedim(-1, 0) * weight, weight[None]]).flatten(1)
        cell = sky_cells(directions[:, : len(opacity[0])], side)
        self._sums.view(4, -1).scatter_add_(1, cell.view(1, -1).expand_as(values), values)
        self._rounds += 1
        if self._rounds in (1, 2, 4) or self._rounds % ROUNDS_BETWEEN_UPDATES == 0:
            total = self._sums.clone()
            self.ranks.sum_(total)
            sky.colors.copy_(_filled(total[None])[0].clamp_(0, 1).mul_(255).round_())
            self._sums *= MEMORY

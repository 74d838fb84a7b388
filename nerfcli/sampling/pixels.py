"""Which pixels to train on."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from nerfcli.config import TrainConfig
from nerfcli.data.dataset import GOLDEN, Dataset
from nerfcli.data.images import Pixels
from nerfcli.data.pixel_store import PixelStore
from nerfcli.sampling.dice import Dice
from nerfcli.sampling.trust import Trust, tile_at

MAX_TILES = 1 << 19  # over all images
TILES_FOR_A_REPORTED_PIXEL = 8  # the chances are found again, from the whole error map, after so many reports
UNIFORM_SHARE = 0.15  # of the pixels are drawn evenly, so that no tile is forgotten and no weight is huge
FIRST_ERROR, ERROR_RANGE = 1e-2, (1e-12, 1e3)
MEMORY = 4  # a tile's old error counts for this many new pixels


@dataclass
class PixelBatch:
    """G groups of n pixels. Each group is from one camera, whose image must be in memory."""

    camera: Tensor  # [G, 1]: the camera's index in the capture
    uv: Tensor  # [G, n, 2]: the pixel's centre, from 0 to 1 across the picture
    weight: Tensor  # [G, n]: makes the batch's mean an unbiased estimate of the mean over all pixels
    images: PixelStore

    @cached_property
    def slot(self) -> Tensor:
        """[G, 1]: where each camera's image is in memory."""
        frames, slots = self.images.frames.sort()
        return slots[torch.searchsorted(frames, self.camera.contiguous())]

    @cached_property
    def pixels(self) -> Pixels:
        """What the photographs have there. It is read on first use, so a sampler may move its pixels until then."""
        return self.images.read_at(self.slot, self.uv)


class PixelSampler:
    """Draws from all images in memory and, once errors are reported, more often where they are high."""

    def __init__(
        self,
        dataset: Dataset,
        generator: torch.Generator | None = None,
        device: torch.device | str = "cpu",
        config: TrainConfig | None = None,
    ) -> None:
        self.dataset, self.dice, self.config = dataset, Dice(generator, device), config or TrainConfig()
        slots = len(dataset.indices)
        self.side = max(1, min(64, max(8, math.isqrt(MAX_TILES // slots)), int(dataset.sizes.min()) // 2))
        self.errors = torch.full((slots, self.side**2), FIRST_ERROR, dtype=torch.float32, device=device)
        self.trust = Trust(slots, self.errors.device) if self.config.robust else None
        self._frames, self._sums = dataset.indices.clone(), self.errors.new_zeros(2, self.errors.numel())
        ticks = torch.arange(self.side, dtype=torch.float32)
        corners = torch.cartesian_prod(ticks, ticks).flip(1) / self.side
        self._corners = corners.T.contiguous().to(device)
        if self.config.error_sampling and dataset.transparent:  # no error is expected where nothing is
            alpha = dataset.store.read_at(torch.arange(slots)[:, None], corners + 0.5 / self.side).alpha
            assert alpha is not None
            near = torch.nn.functional.max_pool2d(alpha.view(-1, self.side, self.side), 3, 1, 1) > 0
            self.errors *= near.flatten(1).clamp(min=1e-6).to(self.errors)
        self._tiles = torch.arange(self.side**2, device=device).repeat(slots, 2)
        self._find_chances()

    def _find_chances(self) -> None:
        """A tile is needed as the root of its error times its trust. The weights undo that, but keep the trust."""
        self._reported, (total, count) = 0, self._sums.view(2, *self.errors.shape)
        self.errors.mul_(MEMORY).add_(total).div_(count.add_(MEMORY)).nan_to_num_(ERROR_RANGE[1]).clamp_(*ERROR_RANGE)
        self._sums.zero_()
        need = (self.errors * self.trust.at(self._corners.T + 0.5 / self.side) if self.trust else self.errors).sqrt()
        # Each image's tiles once, and then each as often as it is needed: systematic resampling (Kitagawa 1996).
        slots, tiles = need.shape
        running = need.cumsum_(1)
        ends = running.mul(tiles / running[:, -1:]).add_(self.dice.uniform(slots, 1)).long().clamp_(max=tiles)
        ends[:, -1] = tiles
        steps = ends.new_zeros(slots, tiles + 1).scatter_add_(1, ends, ends.new_ones(()).expand_as(ends))
        self._tiles[:, tiles:] = steps[:, :-1].cumsum(1)
        copies = ends.diff(prepend=ends.new_zeros(slots, 1))
        self._weights = copies.float().mul_(1 - UNIFORM_SHARE).add_(UNIFORM_SHARE).reciprocal_()

    def _forget_departed(self) -> None:
        """Images take turns in memory if they do not all fit."""
        if len(slots := (self._frames != self.dataset.indices).nonzero()[:, 0]):
            self._frames, slots = self.dataset.indices.clone(), slots.to(self.errors.device)
            self._sums.view(2, *self.errors.shape)[:, slots] = 0
            self.errors[slots] = self.errors.mean()
            if self.trust:
                self.trust.forget(slots)
            self._find_chances()

    def draw(self, count: int, batches: int = 1) -> PixelBatch:
        """About `count` pixels for each of several batches, which follow one another along the groups."""
        self._forget_departed()
        images, (slots, tiles) = self.dataset.on(device := self.errors.device), self.errors.shape
        groups = max(1, min(count, slots))
        each = max(1, round(count / groups))
        first = int(torch.randint(slots, (), generator=self.dice.generator))
        slot = (torch.arange(first, first + groups * slots, slots, device=device) // groups).repeat(batches)[:, None]
        # Evenly spaced marks along an image's tiles, which each batch shifts to between those of the earlier ones.
        shift = (self.dice.uniform(groups) + GOLDEN * torch.arange(batches, device=device)[:, None]).frac_().view(-1, 1)
        marks = (torch.arange(each, device=device) + shift).mul_(tiles / each)
        marks = (marks / UNIFORM_SHARE).minimum(marks.sub_(tiles).div_(1 - UNIFORM_SHARE).add_(2 * tiles))
        tile = self._tiles.take(marks.clamp_(max=2 * tiles - 1).long().add_(slot, alpha=2 * tiles))
        uv, sizes = self._corners.index_select(1, tile.flatten()).view(2, -1, each), images.sizes.T[:, slot].float()
        uv.add_(self.dice.uniform(*uv.shape), alpha=1 / self.side).clamp_(max=1 - 1e-6)
        uv = uv.mul_(sizes).floor_().add_(0.5).div_(sizes).movedim(0, -1)  # u and v stay apart, which torch does faster
        weight = self._weights.take(tile.add_(slot, alpha=tiles))
        if self.trust:
            weight *= self.trust.weight(slot, uv)
        return PixelBatch(images.frames[slot], uv, weight, images)

    def report(self, batch: PixelBatch, error: Tensor) -> None:
        """Take note of the render less the photograph [G, n, 3] at a batch's pixels. Ignored pixels have no error."""
        used = batch.pixels.used
        error = error.detach().view(*batch.uv.shape[:2], 3)
        error = error if used is None else error * used[..., None]
        if self.trust:
            self.trust.report(batch.slot, batch.uv, error, used)
        if self.config.error_sampling:
            tile, (red, green, blue) = tile_at(batch.slot, batch.uv, self.side).flatten(), error.view(-1, 3).unbind(1)
            self._sums[0].index_add_(0, tile, (red * red).addcmul_(green, green).addcmul_(blue, blue), alpha=1 / 3)
            self._sums[1].index_add_(0, tile, red.new_ones(()).expand_as(red))
        self._reported += batch.weight.numel()
        if self._reported * TILES_FOR_A_REPORTED_PIXEL >= self.errors.numel():
            self._find_chances()

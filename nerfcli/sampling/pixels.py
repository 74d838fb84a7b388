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
from nerfcli.sampling.urns import Urns

MAX_TILES, MIN_SIDE, MAX_SIDE = 1 << 15, 4, 64  # over all images, and along a side of one
CELLS, MIN_CELL = 16, 1.5  # along a side of a tile, and a cell's width in pixels
TILES_MAPPED_IN_A_ROUND = MAX_SIDE**2  # so that the first step does not wait for the edges of all the images
MIN_CONTRAST = 1.5  # in steps of a byte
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


def _corners(side: int) -> Tensor:
    """uv [2, side²] of the first corner of each square of a grid, row after row."""
    ticks = torch.arange(side, dtype=torch.float32) / side
    return torch.cartesian_prod(ticks, ticks).flip(1).T.contiguous()


def _contrast(images: PixelStore, slots: Tensor, side: int) -> Tensor:
    """By how many steps of a byte each cell's corners differ, in the channel where that is most: [tiles, cells]."""
    cells, (width, height) = side * CELLS, images.sizes[slots].T[..., None]
    ticks = torch.arange(cells + 1, device=slots.device)
    x, y = ((ticks * size // cells).minimum(size - 1) for size in (width, height))
    places = x[:, None] + (y * width + images.starts[slots, None])[..., None]
    low = high = images.color.index_select(0, places.flatten()).T.contiguous().view(-1, *places.shape)
    for _ in range(2):
        low, high = low[..., 1:].minimum(low[..., :-1]).mT, high[..., 1:].maximum(high[..., :-1]).mT
    return (high - low).amax(0).reshape(-1, side, CELLS, side, CELLS).transpose(2, 3).reshape(-1, CELLS**2).float()


class PixelSampler:
    """Draws from all images in memory: a tile by the errors that were reported there, and in it a cell by its contrast.

    Most of the error lies on edges a few pixels wide, too many for a map of errors to learn them all.
    """

    def __init__(
        self,
        dataset: Dataset,
        generator: torch.Generator | None = None,
        device: torch.device | str = "cpu",
        config: TrainConfig | None = None,
    ) -> None:
        self.dataset, self.dice, self.config = dataset, Dice(generator, device), config or TrainConfig()
        slots = len(dataset.indices)
        finest = math.ceil(int(dataset.sizes.max()) / (CELLS * MIN_CELL))
        self.side = min(MAX_SIDE, finest, max(MIN_SIDE, math.isqrt(MAX_TILES // slots)))
        self.errors = torch.full((slots, self.side**2), FIRST_ERROR, dtype=torch.float32, device=device)
        self.trust = Trust(slots, self.errors.device) if self.config.robust else None
        self._frames, self._mapped = dataset.indices.clone(), torch.zeros(slots, dtype=torch.bool)
        self._tiles, self._cells = Urns(slots, self.side**2, device), Urns(self.errors.numel(), CELLS**2, device)
        self._tile_corners = _corners(self.side).to(device)
        self._cell_corners = _corners(CELLS).to(device) / self.side

    def _forget_departed(self) -> None:
        """Images take turns in memory if they do not all fit."""
        if len(slots := (self._frames != self.dataset.indices).nonzero()[:, 0]):
            self._mapped[slots] = False
            self._frames, slots = self.dataset.indices.clone(), slots.to(self.errors.device)
            if self.trust:
                self.trust.forget(slots)

    def _map_edges(self, images: PixelStore) -> None:
        """Of a few more images, whose contrast is also the first guess at their errors."""
        tiles, device = self.side**2, self.errors.device
        if len(slots := (~self._mapped).nonzero()[: TILES_MAPPED_IN_A_ROUND // tiles, 0]):
            self._mapped[slots], slots = True, slots.to(device)
            contrast = _contrast(images, slots, self.side)
            self.errors[slots] = contrast.mean(1).div_(255).square_().view(-1, tiles)
            urns = slots[:, None] * tiles + torch.arange(tiles, device=device)
            self._cells.fill(contrast.add_(MIN_CONTRAST), urns.flatten())

    def _find_chances(self) -> None:
        """A tile is needed as the root of its error times its trust. The weights undo that, but keep the trust."""
        errors = self.errors.nan_to_num_(ERROR_RANGE[1]).clamp_(*ERROR_RANGE)
        need = errors * self.trust.at(self._tile_corners.T + 0.5 / self.side) if self.trust else errors
        self._tiles.fill(need.sqrt())

    def draw(self, count: int, batches: int = 1) -> PixelBatch:
        """About `count` pixels for each of several batches, which follow one another along the groups."""
        images, (slots, tiles) = self.dataset.on(device := self.errors.device), self.errors.shape
        self._forget_departed()
        if self.config.error_sampling:
            self._map_edges(images)
            self._find_chances()
        groups = max(1, min(count, slots))
        each = max(1, round(count / groups))
        first = int(torch.randint(slots, (), generator=self.dice.generator))
        slot = (torch.arange(first, first + groups * slots, slots, device=device) // groups).repeat(batches)[:, None]
        # Evenly spaced marks along an image's tiles, which each batch shifts to between those of the earlier ones.
        shift = (self.dice.uniform(groups) + GOLDEN * torch.arange(batches, device=device)[:, None]).frac_().view(-1, 1)
        tile, weight = self._tiles.draw(slot, (torch.arange(each, device=device) + shift).div_(each))
        cell, within = self._cells.draw(tile.add(slot, alpha=tiles), self.dice.uniform(*tile.shape))
        uv = self._tile_corners.index_select(1, tile.flatten()).add_(self._cell_corners.index_select(1, cell.flatten()))
        uv, sizes = uv.view(2, -1, each), images.sizes.T[:, slot].float()
        uv.add_(self.dice.uniform(*uv.shape), alpha=1 / (self.side * CELLS)).clamp_(max=1 - 1e-6)
        uv = uv.mul_(sizes).floor_().add_(0.5).div_(sizes).movedim(0, -1)  # u and v stay apart, which torch does faster
        weight *= within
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
            self._learn(tile_at(batch.slot, batch.uv, self.side).flatten(), error.view(-1, 3))

    def _learn(self, tile: Tensor, error: Tensor) -> None:
        (red, green, blue), errors = error.unbind(1), self.errors.view(-1)
        count = torch.full_like(errors, MEMORY).index_add_(0, tile, red.new_ones(()).expand_as(red))
        errors.mul_(MEMORY).index_add_(0, tile, (red * red).addcmul_(green, green).addcmul_(blue, blue), alpha=1 / 3)
        errors.div_(count)

"""Which pixels to train on."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from nerfcli.data.dataset import GOLDEN, Dataset
from nerfcli.data.images import Pixels
from nerfcli.data.resident import Resident
from nerfcli.ops.backends import backend_for
from nerfcli.ops.pixel_structures import Draw, Drawn, Needs
from nerfcli.sampling.trust import Trust

MAX_TILES = 1 << 19  # over all images, since every draw reads the whole error map
UNIFORM_SHARE = 0.15  # of the pixels are drawn evenly, so that no tile is forgotten and no weight is huge
MIN_FRAME_CHANCE = 0.25  # a frame that is doubted is still looked at in this share of the rounds
FIRST_ERROR = 1e-2
MEMORY = 4  # a tile's old error counts for this many new pixels


@dataclass
class PixelBatch:
    """G groups of n pixels. Each group is from one camera."""

    camera: Tensor  # [G, 1]: the camera's index in the capture, whichever images are in memory
    x: Tensor  # [G, n]
    y: Tensor  # [G, n]
    uv: Tensor  # [G, n, 2]: the pixel's centre, from 0 to 1 across the picture
    pixels: Pixels  # what the photograph has there
    weight: Tensor  # [G, n]: makes the batch's mean an unbiased estimate of the mean over all pixels
    tile: Tensor  # [G, n]: its place in the error map


def _dealing(batches: int) -> int:
    """A stride that reaches every batch, and puts neighbouring marks in batches that are far apart."""
    return min(
        (it for it in range(1, batches + 1) if math.gcd(it, batches) == 1), key=lambda it: abs(it - GOLDEN * batches)
    )


class PixelSampler:
    """Draws from all images in memory and, once errors are reported, more often where they are high."""

    def __init__(
        self,
        dataset: Dataset,
        generator: torch.Generator | None = None,
        device: torch.device | str = "cpu",
        backend: str = "auto",
    ) -> None:
        self.dataset, self.generator = dataset, generator
        self.side = min(64, max(8, math.isqrt(MAX_TILES // len(dataset.indices))))
        self.errors = torch.full((len(dataset.indices), self.side**2), FIRST_ERROR, dtype=torch.float32, device=device)
        self.resident, self.ops = Resident(dataset, self.errors.device), backend_for(self.errors, backend)
        self.trust: Trust | None = None  # with it, what is doubted is drawn less, and counts for less

    def focus_on_silhouettes(self) -> None:
        """Expect no error where the photographs are transparent, until some is reported."""
        centres = (torch.arange(self.side) + 0.5) / self.side
        width, height = self.dataset.sizes[:, :, None].unbind(1)
        x, y = (centres.repeat(self.side) * width).long(), (centres.repeat_interleave(self.side) * height).long()
        alpha = self.dataset.read(torch.arange(len(x))[:, None], x, y).alpha
        if alpha is not None:
            near = torch.nn.functional.max_pool2d(alpha.view(-1, self.side, self.side), 3, 1, 1) > 0
            self.errors *= near.flatten(1).clamp(min=1e-6).to(self.errors)

    def seed(self) -> int:
        """For an op's random numbers."""
        return int(torch.randint(1 << 31, (), generator=self.generator, device="cpu"))

    def draw_places(self, count: int, batches: int = 1) -> Drawn:
        """As `draw`, but the result stays on the device, and no pixel is read."""
        if swapped := self.resident.refresh():
            slots = torch.tensor(swapped, device=self.errors.device)
            self.errors[slots] = self.errors.mean()
            if self.trust:
                self.trust.forget(slots)
        groups = max(1, min(count, len(self.errors)))
        each, uniform_ratio = max(1, round(count / groups)), UNIFORM_SHARE / (1 - UNIFORM_SHARE)
        patches, frames = (self.trust.state.patches, self.trust.state.frames) if self.trust else (None, None)
        draw = Draw(batches, groups, each, _dealing(batches), uniform_ratio, self.seed())
        return self.ops.draw_pixels(self.resident.images, Needs(self.errors, patches, frames, MIN_FRAME_CHANCE), draw)

    def draw(self, count: int, batches: int = 1) -> PixelBatch:
        """About `count` pixels for each of several batches, which follow one another along the groups."""
        slot, camera, uv, tile, weight = (it.cpu() for it in self.draw_places(count, batches))
        x, y = (uv * self.dataset.sizes[slot, None]).long().movedim(-1, 0).contiguous()
        return PixelBatch(camera[:, None], x, y, uv, self.dataset.read(slot[:, None], x, y), weight, tile)

    def report_places(self, drawn: Drawn, squared_error: Tensor, weight: Tensor) -> None:
        """As `report`. A pixel of no `weight` [G, n] is an ignored one, and has no error."""
        self.ops.update_errors(self.errors, drawn, squared_error, weight, MEMORY)

    def report(self, batch: PixelBatch, squared_error: Tensor) -> None:
        """Take note of the error [G, n] at a batch's pixels."""
        parts = batch.tile[:, 0] // self.side**2, batch.camera[:, 0], batch.uv, batch.tile, batch.weight
        drawn = Drawn._make(it.to(self.errors.device) for it in parts)
        errors = squared_error.detach().to(self.errors).reshape(drawn.tile.shape)
        self.report_places(drawn, errors, torch.ones_like(errors))

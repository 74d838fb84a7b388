"""Images of any sizes laid end to end, so that reading pixels from all of them is one gather."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from nerfcli.data.images import Layers, Pixels


def bytes_per_pixel(alpha: bool, ignored: bool, depth: bool) -> int:
    return 3 + alpha + ignored + 4 * depth


@dataclass
class PixelStore:
    """P pixels, of which the images in S slots take some. The rest are spare, for images that are being decoded."""

    color: Tensor  # uint8 [P, 3], or [P, 4] multiplied by its alpha
    used: Tensor | None  # bool [P]
    depth: Tensor | None  # [P]
    starts: Tensor  # int64 [S]: each slot's first pixel
    sizes: Tensor  # int64 [S, 2]: its width and height
    frames: Tensor  # int64 [S]: the index in the capture of the frame that it holds
    has_alpha: bool = False  # whether any pixel is less than opaque

    @classmethod
    def empty(cls, pixels: int, alpha: bool, ignored: bool, depth: bool, *slots: Tensor) -> Self:
        """The memory is numpy's, which asks for huge pages."""
        return cls(
            torch.from_numpy(np.empty((pixels, 3 + alpha), np.uint8)),
            torch.from_numpy(np.empty(pixels, bool)) if ignored else None,
            torch.from_numpy(np.empty(pixels, np.float32)) if depth else None,
            *slots,  # type: ignore[arg-type]
        )

    def write(self, start: int, layers: Layers) -> None:
        """A layer that only other frames have is filled in: opaque, used, and of unknown depth.

        It goes through numpy, which starts no pool of threads in a loader's thread.
        """
        height, width, channels = layers.color.shape
        part = slice(start, start + height * width)
        color = self.color.numpy()[part].reshape(height, width, -1)
        color[..., :channels], color[..., channels:] = layers.color, 255
        if self.used is not None:
            self.used.numpy()[part] = True if layers.ignored is None else ~layers.ignored.ravel()
        if self.depth is not None:
            self.depth.numpy()[part] = 0 if layers.depth is None else layers.depth.ravel()

    def read(self, slot: Tensor, x: Tensor, y: Tensor) -> Pixels:
        """The pixels in column `x` and row `y` of the images in `slot`. The three broadcast together."""
        places = torch.addcmul(x + self.starts[slot], y, self.sizes[slot, 0])

        def picked(layer: Tensor) -> Tensor:
            return layer.index_select(0, places.flatten()).view(*places.shape, *layer.shape[1:])

        values = picked(self.color).float().div_(255)
        used, depth = (None if layer is None else picked(layer) for layer in (self.used, self.depth))
        return Pixels(
            values[..., :3].contiguous(), values[..., 3].contiguous() if self.has_alpha else None, used, depth
        )

    def read_at(self, slot: Tensor, uv: Tensor) -> Pixels:
        """The same at places [..., 2] from 0 to 1 across each picture. One outside it gives the nearest pixel."""
        places = zip(uv.unbind(-1), self.sizes[slot].float().unbind(-1), strict=True)
        return self.read(slot, *(along.clamp(0, 1 - 1e-6).mul(side).long() for along, side in places))

    def image(self, slot: int) -> Tensor:
        (width, height), start = self.sizes[slot].tolist(), int(self.starts[slot])
        return self.color[start : start + width * height].view(height, width, -1)

    def copied_to(self, device: torch.device, earlier: Self | None) -> Self:
        """A copy on a card. An `earlier` one is reused, and gets only the images that are new."""
        slots = {name: getattr(self, name).to(device) for name in ("starts", "sizes", "frames")}
        layers = {name: layer for name in ("color", "used", "depth") if (layer := getattr(self, name)) is not None}
        if earlier is None:
            return replace(self, **slots, **{name: layer.to(device) for name, layer in layers.items()})
        new = (self.frames != earlier.frames.cpu()) | (self.starts != earlier.starts.cpu())
        for start, count in zip(self.starts[new].tolist(), self.sizes[new].prod(1).tolist(), strict=True):
            for name, layer in layers.items():
                getattr(earlier, name)[start : start + count].copy_(layer[start : start + count])
        return replace(earlier, **slots, has_alpha=self.has_alpha)

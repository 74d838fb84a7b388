"""Images of any sizes laid end to end, so that reading pixels from all of them is one gather."""

import numpy as np
import torch
from torch import Tensor

from nerfcli.data.images import Layers, Pixels


def bytes_per_pixel(alpha: bool, ignored: bool, depth: bool) -> int:
    return 3 + alpha + ignored + 4 * depth


class PixelStore:
    """It uses numpy, which asks for huge pages, and starts no thread pool when a loader's thread writes."""

    def __init__(self, pixels: int, alpha: bool, ignored: bool, depth: bool) -> None:
        self.color = np.empty((pixels, 3 + alpha), np.uint8)
        self.ignored = np.empty(pixels, bool) if ignored else None
        self.depth = np.empty(pixels, np.float32) if depth else None

    def write(self, start: int, layers: Layers) -> None:
        """A layer that only other frames have is filled in: opaque, used, and of unknown depth."""
        height, width, channels = layers.color.shape
        part = slice(start, start + height * width)
        color = self.color[part].reshape(height, width, -1)
        color[..., :channels], color[..., channels:] = layers.color, 255
        for stored, values in ((self.ignored, layers.ignored), (self.depth, layers.depth)):
            if stored is not None:
                stored[part] = 0 if values is None else values.ravel()

    def tensors(self) -> tuple[Tensor, Tensor | None, Tensor | None]:
        """Views of the colours, of the ignored pixels as bytes, and of the depths."""
        ignored = None if self.ignored is None else torch.from_numpy(self.ignored.view(np.uint8))
        return torch.from_numpy(self.color), ignored, None if self.depth is None else torch.from_numpy(self.depth)

    def read(self, places: Tensor, with_alpha: bool) -> Pixels:
        at = places.numpy()
        flat = at.ravel()
        values = torch.from_numpy(self.color.take(flat, 0)).view(*at.shape, self.color.shape[1]).float().div_(255)
        return Pixels(
            values[..., :3].contiguous(),
            values[..., 3].contiguous() if with_alpha else None,
            None if self.ignored is None else torch.from_numpy(~self.ignored.take(flat)).view(at.shape),
            None if self.depth is None else torch.from_numpy(self.depth.take(flat)).view(at.shape),
        )

"""From pixels to rays. Training, scoring, exports and the viewer all come through here."""

import torch
from torch import Tensor, nn

from nerfcli.geometry.cameras import Cameras
from nerfcli.geometry.rays import Crop, Rays
from nerfcli.ops.regenerable import drop_on_load


class RaySampler(nn.Module):
    """Holds no pixel grid: each one is made on demand, so resolution and crop can change at every call."""

    def __init__(self) -> None:
        super().__init__()
        drop_on_load(self, "_xy_grid")

    def forward(self, cameras: Cameras, index: int | Tensor, uv: Tensor) -> Rays:
        """Rays through uv [..., 2], from 0 to 1 across the picture, flattened in that order.

        `index` broadcasts with uv's leading shape. [C, 1] with [C, n, 2] makes each camera's rays in one product.
        """
        if isinstance(index, Tensor):
            index = index.to(cameras.poses.device)
        origins, directions = cameras.rays(index, uv.to(cameras.poses))
        return Rays(origins.expand_as(directions).reshape(-1, 3), directions.reshape(-1, 3))

    def grid(self, cameras: Cameras, index: int, resolution: tuple[int, int], crop: Crop | None = None) -> Rays:
        """Rays through the centres of a picture's pixels, row after row."""
        crop = Crop(*(crop or (0, 0, *resolution)))
        return self.within_pixels(cameras, index, resolution, crop, torch.full((1, 2), 0.5))

    def within_pixels(
        self, cameras: Cameras, index: int, resolution: tuple[int, int], crop: Crop, places: Tensor
    ) -> Rays:
        """Rays through the same places [n, 2] of each pixel, from 0 to 1 across it: pixel after pixel, in rows."""
        places = places.to(cameras.poses)
        uv = places.new_empty(crop.height, crop.width, len(places), 2)
        x = torch.arange(crop.x, crop.x + crop.width).to(places)
        y = torch.arange(crop.y, crop.y + crop.height).to(places)
        uv[..., 0] = (x[:, None] + places[:, 0]) / resolution[0]
        uv[..., 1] = (y[:, None, None] + places[:, 1]) / resolution[1]
        return self(cameras, index, uv.view(-1, 2))

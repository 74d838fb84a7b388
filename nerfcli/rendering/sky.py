"""The colour behind everything, by direction."""

import torch
from torch import Tensor, nn
from torch.nn.functional import grid_sample

from nerfcli.scene.sky import sky_places


class Sky(nn.Module):
    """An environment map. It is infinitely far, so it has no depth, costs no samples and is in no mesh."""

    colors: Tensor

    def __init__(self, resolution: int) -> None:
        super().__init__()
        self.register_buffer("colors", torch.full((3, resolution, resolution), 128, dtype=torch.uint8))

    def forward(self, directions: Tensor) -> Tensor:
        """Colours [..., 3] along unit directions [..., 3] of the field's space."""
        places = sky_places(directions).reshape(1, 1, -1, 2)
        found = grid_sample(self.colors[None].to(places.dtype), places, padding_mode="border", align_corners=False)
        return found[0, :, 0].T.reshape(directions.shape) / 255

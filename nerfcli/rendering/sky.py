"""The colour behind everything, by direction."""

import torch
from torch import Tensor, nn

from nerfcli.geometry.sky_map import sky_colors


class Sky(nn.Module):
    """An environment map. It is infinitely far, so it has no depth, costs no samples and is in no mesh."""

    colors: Tensor

    def __init__(self, resolution: int) -> None:
        super().__init__()
        self.register_buffer("colors", torch.full((3, resolution, resolution), 128, dtype=torch.uint8))

    def forward(self, directions: Tensor) -> Tensor:
        """Colours [..., 3] along unit directions [..., 3] of the field's space."""
        return sky_colors(self.colors, directions)

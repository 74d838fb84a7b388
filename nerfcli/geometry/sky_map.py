"""A square map of what lies in each direction, infinitely far away. csrc/core/sky.h has the same arithmetic."""

import torch
from torch import Tensor
from torch.nn.functional import grid_sample

HORIZON_SLACK = 0.05  # radians: up is only estimated, and from a height the sky reaches lower


def sky_places(directions: Tensor) -> Tensor:
    """Lambert's equal-area map of unit directions [..., 3] to [-1, 1]². Its only seam is straight down."""
    return directions[..., :2] * (2 + 2 * directions[..., 2:]).clamp(min=1e-6).rsqrt()


def sky_colors(colors: Tensor, directions: Tensor) -> Tensor:
    """What a map of bytes [3, S, S] has along unit directions [..., 3], from 0 to 1."""
    places = sky_places(directions).reshape(1, 1, -1, 2)
    found = grid_sample(colors[None].to(places.dtype), places, padding_mode="border", align_corners=False)
    return found[0, :, 0].T.reshape(directions.shape) / 255


def looks_like_sky(color: Tensor, directions: Tensor) -> Tensor:
    """Whether pixels [..., 3] are above the horizon, and blue or nearly white. Only those may stay transparent."""
    red, green, blue = color.unbind(-1)
    is_blue = (blue > 0.45) & (blue > red + 0.03) & (blue > green - 0.01)
    is_white = torch.minimum(torch.minimum(red, green), blue) > 0.75
    return (directions[..., 2] > -HORIZON_SLACK) & (is_blue | is_white)

"""Where a pixel's rays go, and how they make its colour."""

import math
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from nerfcli.geometry.rays import Crop

CHEAP_PICTURE = 1 << 16  # rays; so few take no time worth saving
# Fibonacci point sets (Niederreiter 1992): for each number of points, the stride of their second coordinate.
STRIDES = {5: 2, 13: 5, 21: 8}  # an even number would lean to one side of the centre
SUBPIXELS_FOR_A_RAY = 3.2
# In pixels: over what distance a picture's colours stay alike, and within which they hardly change.
CORRELATION_LENGTH, SMOOTH_LENGTH = 2.5, 0.15


@dataclass(frozen=True)
class Pattern:
    """The rays of every pixel. The first goes through its centre, and gives its depth."""

    places: Tensor  # [n, 2], from 0 to 1 across the pixel
    jitter: Tensor  # [n, 2], as the renderer takes it
    weights: Tensor  # [k, k, n]: of the rays of the k x k pixels around one

    def needed_for(self, crop: Crop) -> Crop:
        """The pixels whose rays count in these. They may lie just outside the picture."""
        margin = len(self.weights) // 2
        return Crop(crop.x - margin, crop.y - margin, crop.width + 2 * margin, crop.height + 2 * margin)

    def centres(self, values: Tensor, crop: Crop) -> Tensor:
        """From values [R, ...] of the rays that are needed for a crop, to those [H, W, ...] of its central rays."""
        margin, needed = len(self.weights) // 2, self.needed_for(crop)
        central = values.unflatten(0, (needed.height, needed.width, -1))[:, :, 0]
        return central[margin : margin + crop.height, margin : margin + crop.width]

    def mean(self, values: Tensor, crop: Crop) -> Tensor:
        """From values [R, C] between 0 and 1 of the same rays, to their means [H, W, C] over the crop's pixels."""
        side, count, channels, needed = len(self.weights), len(self.places), values.shape[1], self.needed_for(crop)
        if count == 1:
            return self.centres(values, crop)
        weights = torch.kron(self.weights.view(-1, count), torch.eye(channels)).to(values)
        shares = (weights @ values.view(-1, count * channels).T).view(side, side, channels, needed.height, needed.width)
        places = [(y, x) for y in range(side) for x in range(side)]
        total, *others = (shares[y, x, :, y : y + crop.height, x : x + crop.width] for y, x in places)
        for share in others:
            total += share
        return total.clamp_(0, 1).permute(1, 2, 0)


def ray_pattern(subpixels: tuple[int, int], size: tuple[int, int]) -> Pattern:
    """A ray for each subpixel or, in a picture where that is costly, about a third as many, evenly spread."""
    area = math.prod(subpixels)
    if area >= min(STRIDES) and area * math.prod(size) > CHEAP_PICTURE:
        return _fibonacci(min(count for count in STRIDES if count * SUBPIXELS_FOR_A_RAY >= area))
    parts = _centres_of_parts(*subpixels)
    if area == 1:
        return Pattern(parts, parts, torch.ones(1, 1, 1))
    places = torch.cat([torch.full((1, 2), 0.5), parts])
    return Pattern(places, torch.full_like(places, 0.5), (torch.arange(area + 1) > 0).view(1, 1, -1) / area)


def _centres_of_parts(*counts: int) -> Tensor:
    return torch.cartesian_prod(*((torch.arange(count) + 0.5) / count for count in counts))


@cache
def _fibonacci(count: int) -> Pattern:
    """No two of its rays share a row, a column or their steps' offset, so they average better than a grid's."""
    places = (torch.arange(count)[:, None] * torch.tensor([1, STRIDES[count]]) / count + 0.5) % 1
    return Pattern(places, places[torch.arange(count) * STRIDES[count] % count], _kriged(places))


def _kriged(places: Tensor) -> Tensor:
    """The best linear guess at a pixel's mean, from its own rays and its neighbours' (block kriging, Matheron 1963).

    A ray near a pixel's edge also tells of the strip just across it, where that pixel may have none.
    """
    neighbours = torch.cartesian_prod(*[torch.arange(-1, 2)] * 2).flip(1)
    known, wanted = (neighbours[:, None] + places).view(-1, 2).double(), _centres_of_parts(8, 8).double()

    def covariance(others: Tensor) -> Tensor:
        return (-(torch.cdist(known, others).square() + SMOOTH_LENGTH**2).sqrt() / CORRELATION_LENGTH).exp()

    weights = torch.linalg.solve(covariance(known), covariance(wanted).mean(1))
    return (weights / weights.sum()).float().view(3, 3, -1)

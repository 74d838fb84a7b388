"""A picture's size, crop, antialiasing and tiles."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from nerfcli import limits
from nerfcli.errors import UserError
from nerfcli.geometry.cameras import Cameras
from nerfcli.geometry.rays import Crop

Size = tuple[int, int]
Resolution = tuple[int, int | None]  # without a height, the aspect ratio is kept
MAX_SUBPIXELS = 8
RAYS_IN_A_TILE = 1 << 17
CHEAP_PICTURE = 1 << 16  # rays; so few take no time worth saving
# Fibonacci lattices (Niederreiter 1992): for each number of points, the stride of their second coordinate.
LATTICES = {5: 2, 13: 5, 21: 8}  # an even number would lean to one side of the centre
SUBPIXELS_FOR_A_RAY = 3.2


@dataclass
class Picture:
    color: Tensor  # [H, W, 3], over the background
    opacity: Tensor  # [H, W]
    depth: Tensor  # [H, W]: distance along the ray in the capture's units; 0 where nothing is hit
    normals: Tensor | None = None  # [H, W, 3], in the capture's axes; 0 where nothing is hit


def picture_size(native: Size, resolution: Resolution, crop: Crop | None = None, dashes: str = "--") -> Size:
    """The size that `resolution` asks of a camera of size `native`, or a refusal of it or of `crop`."""
    width, height = resolution
    if height is None:
        height = max((2 * width * native[1] + native[0]) // (2 * native[0]), 1)
    if min(width, height) < 1 or max(width, height) > limits.RENDER_SIDE:
        raise UserError(
            f"{dashes}resolution gives {width}x{height}, but each side must be from 1 to {limits.RENDER_SIDE:,} pixels."
        )
    x, y, across, down = crop or (0, 0, width, height)
    if min(x, y) < 0 or not (0 < across <= width - x and 0 < down <= height - y):
        fault = "has a side under 1 pixel, and is" if min(across, down) < 1 else "reaches outside the picture: it is"
        raise UserError(
            f"{dashes}crop {x} {y} {across} {down} {fault} not inside {width}x{height}. "
            "Give X Y W H in pixels of that size, from the top left, with a width and height of at least 1."
        )
    if across * down > limits.RENDER_PIXELS:
        raise UserError(
            f"{dashes}resolution gives {across}x{down}, past the limit of {limits.RENDER_PIXELS:,} pixels. "
            "Render it in crops, or ask for fewer."
        )
    return width, height


def subpixels(trained: Cameras, downscale: float, view: Cameras, size: Size) -> Size:
    """Rays along each side of a pixel, so that they are at least as dense as the rays that were trained on."""
    sizes = (trained.sizes / downscale + 0.5).floor()
    trained_focal = (trained.intrinsics[:, :2] * sizes).abs().median(0).values.tolist()
    focal = view.intrinsics[0, :2].abs().tolist()
    across, down = (
        min(MAX_SUBPIXELS, max(1, math.ceil(trained_focal[axis] / (focal[axis] * size[axis]) - 1e-4)))
        for axis in range(2)
    )
    return across, down


@dataclass(frozen=True)
class Pattern:
    """The rays of every pixel. The first goes through its centre, and gives its depth."""

    places: Tensor  # [n, 2], from 0 to 1 across the pixel
    jitter: Tensor  # [n, 2], as the renderer takes it
    weights: Tensor  # [n]


def ray_pattern(subpixels: Size, size: Size) -> Pattern:
    """A ray for each subpixel or, in a picture where that is costly, about a third as many on a lattice.

    No two of a lattice's rays share a row, a column or their steps' offset, so they average better than a grid's.
    """
    area = math.prod(subpixels)
    if area < min(LATTICES) or area * math.prod(size) <= CHEAP_PICTURE:
        parts = torch.cartesian_prod(*((torch.arange(count) + 0.5) / count for count in subpixels))
        if area == 1:
            return Pattern(parts, parts, torch.ones(1))
        places = torch.cat([torch.full((1, 2), 0.5), parts])
        return Pattern(places, torch.full_like(places, 0.5), (torch.arange(area + 1) > 0) / area)
    count = min(count for count in LATTICES if count * SUBPIXELS_FOR_A_RAY >= area)
    places = (torch.arange(count)[:, None] * torch.tensor([1, LATTICES[count]]) / count + 0.5) % 1
    return Pattern(places, places[torch.arange(count) * LATTICES[count] % count], torch.full((count,), 1 / count))


def tiled(render_tile: Callable[[Crop], Picture], crop: Crop, rays_in_a_pixel: int) -> Picture:
    """In upright strips: in a narrow one, what the row above read of the hash grid is still in the cache."""
    columns = max(1, RAYS_IN_A_TILE // (crop.height * rays_in_a_pixel))
    whole: dict[str, Tensor] = {}
    for left in range(0, crop.width, columns):
        tile = render_tile(Crop(crop.x + left, crop.y, min(columns, crop.width - left), crop.height))
        for name, values in vars(tile).items():
            if values is not None:
                if not left:
                    whole[name] = values.new_empty(crop.height, crop.width, *values.shape[2:])
                whole[name][:, left : left + columns] = values
    return Picture(**whole)

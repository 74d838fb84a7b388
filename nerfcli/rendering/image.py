"""A picture's size, crop, subpixels and tiles."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from nerfcli import limits
from nerfcli.errors import UserError
from nerfcli.geometry.cameras import Cameras
from nerfcli.geometry.rays import Crop, Size

Resolution = tuple[int, int | None]  # without a height, the aspect ratio is kept
MAX_SUBPIXELS = 8
RAYS_IN_A_TILE = 1 << 17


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

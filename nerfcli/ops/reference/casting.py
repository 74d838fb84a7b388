"""The rays of a round's pixels, and what they should show."""

import torch
from torch import Tensor

from nerfcli.geometry.cameras import Cameras
from nerfcli.geometry.sky_map import looks_like_sky, sky_colors
from nerfcli.ops.pixel_structures import ENDLESS, Behind, Drawn, Images, RayRows, Targets
from nerfcli.ops.reference.dice import Dice


def places_at(images: Images, slot: Tensor, uv: Tensor, shift: tuple[int, int] = (0, 0)) -> Tensor:
    """Where the store has the pixels at uv [..., 2], or so many pixels beside them, of the images in `slot`."""
    start, width, height, _ = images.table[slot].unbind(-1)
    x, y = (
        torch.minimum((along * size).long() + by, size - 1).clamp(min=0)
        for along, size, by in zip(uv.unbind(-1), (width, height), shift, strict=True)
    )
    return start + y * width + x


def colors_at(images: Images, places: Tensor) -> tuple[Tensor, Tensor]:
    """Colour and alpha."""
    values = images.color[places].float() / 255
    return values[..., :3], values[..., 3] if values.shape[-1] == 4 else torch.ones_like(values[..., 0])


def backdrop_terms(uv: Tensor) -> Tensor:
    """[..., BACKDROP_TERMS]: the products of powers of u and v, by rising degree."""
    u, v = torch.linalg.vander(2 * uv - 1, N=5).unbind(-2)
    return torch.stack([u[..., x] * v[..., degree - x] for degree in range(5) for x in range(degree + 1)], -1)


def dice_of(rays: RayRows, part: slice) -> Dice:
    numbers = torch.arange(rays.jitter.numel() // 2, device=rays.jitter.device)
    return Dice(rays.seed, numbers.view(rays.jitter.shape[:2])[:, part])


def write_rays(
    rays: RayRows, part: slice, origins: Tensor, directions: Tensor, near: Tensor | float, far: Tensor | float
) -> None:
    rays.origins[:, part], rays.directions[:, part] = origins, directions
    rays.jitter[:, part] = dice_of(rays, part).pair(0)
    if rays.near is not None and rays.far is not None:
        rays.near[:, part], rays.far[:, part] = near, far


def _least_alpha(images: Images, drawn: Drawn, backdrop: Tensor, allowed: Tensor) -> Tensor:
    """How opaque pixels must be at least: wholly, if they and those around them differ from the backdrop."""

    def excess(shift: tuple[int, int]) -> Tensor:
        color = colors_at(images, places_at(images, drawn.slot[:, None], drawn.uv, shift))[0]
        return (color - backdrop).abs().amax(-1) - allowed[drawn.slot, None]

    excesses = torch.stack([excess(shift) for shift in ((0, 0), (2, 0), (-2, 0), (0, 2), (0, -2))])
    return torch.where((excesses > 0).all(0), 1, excesses[0].relu())


def cast_pixels(
    images: Images, cameras: Cameras, rays: RayRows, behind: Behind, drawn: Drawn, depth_unit: float
) -> Targets:
    """Writes the pixels' rays at the start of each row. Over a noisy background, only an opaque ray explains a pixel.

    `depth_unit` is the length, in the capture, of the field's unit.
    """
    batches, camera = len(rays.origins), drawn.camera[:, None]
    part = slice(drawn.weight.numel() // batches)

    def by_batch(values: Tensor) -> Tensor:
        return values.reshape(batches, -1, *values.shape[2:]).contiguous()

    origins, directions = cameras.rays(camera, drawn.uv)
    write_rays(rays, part, by_batch(origins.expand_as(directions)), by_batch(directions), 0.0, ENDLESS)
    places = places_at(images, drawn.slot[:, None], drawn.uv)
    color, alpha = colors_at(images, places)
    middle, is_solid, is_sky = torch.full_like(color, 0.5), torch.ones_like(alpha, dtype=torch.bool), None
    if behind.backdrop is not None and behind.allowed is not None:
        middle = (backdrop_terms(drawn.uv) @ behind.backdrop[drawn.slot]).clamp(0, 1)
        alpha = _least_alpha(images, drawn, middle, behind.allowed)
        color, is_solid, is_sky = color - (1 - alpha[..., None]) * middle, alpha == 1, by_batch(alpha == 0)
    elif behind.sky is not None and behind.gain is not None:
        middle = (sky_colors(behind.sky, directions) * behind.gain[camera]).clamp(max=1)
        is_solid = ~looks_like_sky(color, directions)
        is_sky = by_batch(~is_solid)
    word = dice_of(rays, part).word(1)
    noise = torch.stack([word >> 8 * channel & 0xFF for channel in range(3)], -1).float() / 255 - 0.5
    weight = drawn.weight if images.ignored is None else drawn.weight * (images.ignored[places] == 0)
    distance = None
    if images.depth is not None:  # which is along the view's axis, and means nothing far to its side
        cosine = (directions * cameras.poses[camera, :, 2]).sum(-1)
        distance = by_batch(torch.where(cosine > 0.1, images.depth[places] / (cosine * depth_unit), 0))
    return Targets(
        camera=by_batch(camera.expand_as(weight)),
        color=by_batch(color),
        alpha=by_batch(alpha) if images.has_alpha or behind.backdrop is not None else None,
        background=by_batch(middle) + noise * by_batch(is_solid)[..., None],
        weight=by_batch(weight) / part.stop,
        distance=distance,
        is_sky=is_sky,
    )

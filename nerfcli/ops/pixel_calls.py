"""What the native back ends share for a round's pixels: shapes are checked, results made, and arguments put in a row.

Each function takes a `kernel` that is called with that row, and then the arguments of its twin in ops/reference.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from nerfcli.geometry.cameras import Cameras
from nerfcli.ops.pixel_structures import (
    BACKDROP_TERMS,
    PATCHES,
    Behind,
    Draw,
    Drawn,
    Images,
    Needs,
    ProbeCounts,
    ProbeSources,
    RayRows,
    SkyRule,
    Targets,
    TrustRule,
    TrustState,
)

Kernel = Callable[..., None]


def _written(tensor: Tensor | None, *shape: int) -> Tensor | None:
    if tensor is not None and tensor.shape != shape:
        raise ValueError(f"A tensor's shape is {list(tensor.shape)}, but must be {list(shape)}.")
    return tensor


def _read(tensor: Tensor | None, *shape: int) -> Tensor | None:
    return None if tensor is None else _written(tensor.contiguous(), *shape)


def _images(images: Images) -> tuple[Any, ...]:
    slots, (pixels, channels) = len(images.table), images.color.shape
    layers = _read(images.color, pixels, channels), _read(images.ignored, pixels), _read(images.depth, pixels)
    return slots, channels, pixels, _read(images.table, slots, 4), *layers


def _stage(images: Images, cameras: Cameras, rays: RayRows) -> tuple[Any, ...]:
    count, shape = len(cameras), rays.origins.shape[:2]
    reach, newton_steps = cameras.undistortion
    optics = _read(cameras.poses, count, 3, 4), _read(cameras.intrinsics, count, 4), _read(cameras.lens, count)
    distortion = None if reach is None else _read(cameras.distortion, count, 9)
    rows = (_written(it, *shape, *row) for it, row in zip(rays[:5], ((3,), (3,), (), (), (2,)), strict=True))
    return count, *optics, distortion, _read(reach, count), newton_steps, *_images(images), *shape, *rows, rays.seed


def _groups(slots: int, drawn: Drawn) -> tuple[Any, ...]:
    return slots, *drawn.weight.shape, _read(drawn.slot, len(drawn.weight))


def draw_pixels(kernel: Kernel, images: Images, needs: Needs, draw: Draw) -> Drawn:
    slots, shape = len(images.table), (draw.batches * draw.groups, draw.each)
    whole, real = images.table.new_empty, needs.errors.new_empty
    drawn = Drawn(whole(shape[0]), whole(shape[0]), real(*shape, 2), whole(shape), real(shape))
    maps = _read(needs.errors, slots, needs.side**2), _read(needs.patches, slots, PATCHES), _read(needs.frames, slots)
    kernel(*_images(images), needs.side, *maps, needs.least_chance, *draw, *drawn)
    return drawn


def cast_pixels(
    kernel: Kernel, images: Images, cameras: Cameras, rays: RayRows, behind: Behind, drawn: Drawn, depth_unit: float
) -> Targets:
    slots, batches, (groups, each) = len(images.table), len(rays.origins), drawn.weight.shape
    shape, real = (batches, groups // batches * each), drawn.weight.new_empty
    if groups % batches or shape[1] > rays.origins.shape[1]:
        raise ValueError("The pixels do not fit the rows of rays.")
    has_backdrop, side = behind.backdrop is not None, 1 if behind.sky is None else behind.sky.shape[-1]
    targets = Targets(
        camera=drawn.slot.new_empty(shape),
        color=real(*shape, 3),
        alpha=real(shape) if images.has_alpha or has_backdrop else None,
        background=real(*shape, 3),
        weight=real(shape),
        distance=None if images.depth is None else real(shape),
        is_sky=real(shape, dtype=torch.bool) if has_backdrop or behind.sky is not None else None,
    )
    kernel(
        *_stage(images, cameras, rays),
        *(_read(behind.backdrop, slots, BACKDROP_TERMS, 3), _read(behind.allowed, slots)),
        *(side, _read(behind.sky, 3, side, side), _read(behind.gain, len(cameras), 3)),
        *(groups // batches, each, _read(drawn.slot, groups), _read(drawn.uv, groups, each, 2)),
        *(_read(drawn.weight, groups, each), depth_unit, *targets),
    )
    return targets


def cast_probes(
    kernel: Kernel, images: Images, cameras: Cameras, rays: RayRows, sources: ProbeSources, counts: ProbeCounts
) -> None:
    lines, clearings = len(sources.sight_lines), len(sources.clearings)
    unfounded = (counts.free_space + counts.surface and not lines) or (counts.clearance and not clearings)
    if unfounded or min(counts) < 0 or counts.rays > rays.origins.shape[1]:
        raise ValueError("The probes do not fit the rows of rays, or have no source.")
    tables = _read(sources.sight_lines, lines, 8), _read(sources.clearings, clearings, 4)
    kernel(*_stage(images, cameras, rays), lines, clearings, *tables, *counts, *sources.plainness)


def update_errors(
    kernel: Kernel, errors: Tensor, drawn: Drawn, squared_error: Tensor, weight: Tensor, memory: float
) -> None:
    pixels = (_read(it, *drawn.weight.shape) for it in (drawn.tile, squared_error, weight))
    kernel(*_groups(len(errors), drawn), *pixels, errors.shape[1], _written(errors, *errors.shape[:2]), memory)


def update_trust(
    kernel: Kernel, trust: TrustState, drawn: Drawn, grad_color: Tensor, weight: Tensor, stride: int, rule: TrustRule
) -> None:
    slots, shape = len(trust.frames), drawn.weight.shape
    pixels = _read(drawn.uv, *shape, 2), _read(grad_color, *shape, 3), _read(weight, *shape)
    state = (_written(it, slots, *row) for it, row in zip(trust, ((PATCHES, 3), (), (PATCHES,), ()), strict=True))
    kernel(*_groups(slots, drawn), *pixels, stride, *state, *rule)


def update_sky(
    kernel: Kernel, sums: Tensor, directions: Tensor, targets: Targets, opacity: Tensor, gain: Tensor, rule: SkyRule
) -> None:
    (batches, pixels), length, side = opacity.shape, directions.shape[1], sums.shape[-1]
    if pixels > length or targets.is_sky is None:
        raise ValueError("The pixels do not fit the rows of rays, or have no sky.")
    given = (*targets[:5], targets.is_sky, opacity)
    rows = (_read(it, batches, pixels, *row) for it, row in zip(given, ((), (3,), (), (3,), (), (), ()), strict=True))
    rays = batches, length, pixels, len(gain), _read(directions, batches, length, 3)
    kernel(*rays, *rows, _read(gain, len(gain), 3), side, *rule[:2], _written(sums, 4, side, side), rule.memory)


def fill_sky(kernel: Kernel, colors: Tensor, sums: Tensor) -> None:
    side = colors.shape[-1]
    kernel(side, _read(sums, 4, side, side), _written(colors, 3, side, side))

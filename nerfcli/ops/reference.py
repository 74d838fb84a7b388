"""Every op in plain torch. These are the specification, and run on any device and in any precision."""

import itertools
import math
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from nerfcli.geometry.contraction import HORIZON, contract
from nerfcli.geometry.rays import Rays
from nerfcli.ops.grid_layout import GridLayout, Level
from nerfcli.ops.structures import (
    BRICK,
    MAX_GAP,
    QUAD,
    SUPPORT_SIDE,
    AdamStep,
    Bricks,
    Composite,
    Marching,
    Samples,
    Scaling,
)

BRICKS_IN_A_SLAB = 16

# For each axis: how many bits apart two neighbouring cells are, and the bits of a brick's first layer of cells.
AXES = ((16, 0x000000000000FFFF), (4, 0x000F000F000F000F), (1, 0x1111111111111111))
POINTS_AT_ONCE = 1 << 21
MAX_OPTICAL_DEPTH = 30.0  # an optical depth that lets nothing through; larger ones would only cost sums their precision


def vertex_rows(vertices: Tensor, level: Level) -> Tensor:
    """The table's row for each vertex. vertices: int64 [..., D]."""
    combined = torch.zeros_like(vertices[..., 0])
    for coordinate, multiplier in zip(vertices.unbind(-1), level.multipliers, strict=True):
        combined = combined ^ (coordinate * multiplier) if level.hashed else combined + coordinate * multiplier
    return level.first + (combined & level.mask)


def locate(points: Tensor, level: Level, layout: GridLayout) -> tuple[Tensor, Tensor]:
    """Each point's cell, and how far into it the point is."""
    position = points * level.scale + layout.shift
    cell = position.detach().floor().clamp(max=level.last_cell)
    return cell.long(), position - cell


def in_range(points: Tensor) -> Tensor:
    return ((points >= 0) & (points <= 1)).all(-1)


def encode(points: Tensor, table: Tensor, layout: GridLayout) -> Tensor:
    """Interpolate every level at points [N, D] in [0, 1]; other points give zeros. Returns [N, levels x level_dim]."""
    inside = in_range(points)[:, None]
    points = torch.where(inside, points, 0)
    corners = torch.tensor(list(itertools.product((0, 1), repeat=layout.input_dim)), device=points.device)
    rows, weights = [], []
    for level in layout.levels:
        cell, fraction = locate(points, level, layout)
        if layout.smooth:
            fraction = fraction * fraction * (3 - 2 * fraction)
        weight = inside.to(table.dtype)
        for along in fraction.unbind(-1):
            weight = (weight[:, :, None] * torch.stack([1 - along, along], -1)[:, None]).flatten(1)
        rows.append(vertex_rows(cell[:, None] + corners, level))
        weights.append(weight)
    # One lookup for all levels, since each lookup's backward pass fills a gradient the size of the table.
    index = torch.stack(rows, 1)
    values = table.index_select(0, index.flatten()).view(*index.shape, layout.level_dim)
    return (values * torch.stack(weights, 1)[..., None]).sum(2).flatten(1)


def spherical_harmonics(directions: Tensor) -> Tensor:
    """The 16 real spherical harmonics up to degree 3. directions: [..., 3], of unit length."""
    x, y, z = directions.unbind(-1)
    xx, yy, zz = x * x, y * y, z * z
    terms = [
        torch.full_like(x, 0.28209479),
        0.48860251 * y,
        0.48860251 * z,
        0.48860251 * x,
        1.09254843 * x * y,
        1.09254843 * y * z,
        0.31539157 * (3 * zz - 1),
        1.09254843 * x * z,
        0.54627422 * (xx - yy),
        0.59004359 * y * (3 * xx - yy),
        2.89061144 * x * y * z,
        0.45704580 * y * (5 * zz - 1),
        0.37317633 * z * (5 * zz - 3),
        0.45704580 * x * (5 * zz - 1),
        1.44530572 * z * (xx - yy),
        0.59004359 * x * (xx - 3 * yy),
    ]
    return torch.stack(terms, -1)


def is_occupied(points: Tensor, bits: Tensor) -> Tensor:
    """Whether each point [..., 3] of the cube is in an occupied cell. Points outside count as in the nearest cell."""
    cells = len(bits) * BRICK
    cell = ((points.nan_to_num() + 1) * (cells / 2)).clamp(0, cells - 1).long()
    x, y, z = (cell & 3).unbind(-1)
    return ((bits[(cell >> 2).unbind(-1)] >> (16 * x + 4 * y + z)) & 1).bool()


def brick_corners(bricks: Tensor, side: int, dtype: torch.dtype) -> Tensor:
    """The lowest corner of each cell of the bricks [N], which are flat indices into [side] x 3. Returns [N, 64, 3]."""
    bit = torch.arange(BRICK**3, device=bricks.device)
    brick = torch.stack([bricks // (side * side), bricks // side % side, bricks % side], -1)
    cell = brick[:, None] * BRICK + torch.stack([bit >> 4, (bit >> 2) & 3, bit & 3], -1)
    return cell.to(dtype) * (2 / (side * BRICK)) - 1


def pack_bricks(density: Tensor, threshold: float) -> Tensor:
    """One bit for each of a brick's densities [N, 64] that is above the threshold. Returns int64 [N]."""
    return ((density > threshold).long() << torch.arange(BRICK**3, device=density.device)).sum(-1)


def _spread_to_cells(corners: Tensor) -> Tensor:
    """In place, from a bit for each cell's lowest corner to a bit for any of its eight. Both are int64 [B, B, B]."""
    # A slab at a time, since grid-sized temporaries would scatter the heap. Each needs the next one's first layer.
    for first in range(0, len(corners), BRICKS_IN_A_SLAB):
        slab = corners[first : first + BRICKS_IN_A_SLAB + 1]
        for axis, (apart, first_layer) in enumerate(AXES):
            rest, inner_layers = slab.shape[axis] - 1, first_layer | first_layer << apart | first_layer << 2 * apart
            from_next_brick = (slab.narrow(axis, 1, rest) & first_layer) << 3 * apart
            slab = slab | ((slab >> apart) & inner_layers)
            slab.narrow(axis, 0, rest).bitwise_or_(from_next_brick)
        corners[first : first + BRICKS_IN_A_SLAB] = slab[:BRICKS_IN_A_SLAB]
    return corners


def _support_bits(support: Tensor, side: int) -> Tensor:
    """The support as the bits of [side] x 3 bricks."""
    places = torch.arange(side * BRICK, device=support.device) * SUPPORT_SIDE // (side * BRICK)
    bits = support.long()
    for axis, (apart, _) in reversed(list(enumerate(AXES))):
        source, bits = bits, bits.index_select(axis, places[::BRICK])
        for layer in range(1, BRICK):
            bits |= source.index_select(axis, places[layer::BRICK]).bitwise_left_shift_(layer * apart)
    return bits


def dilated(grid: Tensor) -> Tensor:
    """A boolean grid, grown by one cell in all 26 directions."""
    for axis in range(3):
        source, grid, rest = grid, grid.clone(), grid.shape[axis] - 1
        grid.narrow(axis, 0, rest).logical_or_(source.narrow(axis, 1, rest))
        grid.narrow(axis, 1, rest).logical_or_(source.narrow(axis, 0, rest))
    return grid


def wanted_bricks(support: Tensor, side: int, gaps: Tensor | None) -> Tensor:
    """Which of [side] x 3 bricks hold a corner of a supported cell and, given `gaps`, touch an occupied one."""
    wanted = _support_bits(support, side) != 0
    for axis in range(3):  # a brick's highest corners belong to the next brick
        wanted.narrow(axis, 1, side - 1).logical_or_(wanted.narrow(axis, 0, side - 1).clone())
    return wanted if gaps is None else wanted & (gaps <= 1)


@cache
def brick_edges(side: int, device: torch.device) -> Tensor:
    return torch.linspace(-1, 1, side + 1, dtype=torch.float32, device="cpu").to(device)


def occupy(corners: Tensor, support: Tensor) -> Bricks:
    """The supported cells that have a bit at any corner. corners: int64 [B, B, B], which may be overwritten."""
    bits = _spread_to_cells(corners).bitwise_and_(_support_bits(support, len(corners)))
    near, edges = bits != 0, brick_edges(len(bits), bits.device)
    layers = torch.stack([near.any(2).any(1), near.any(2).any(0), near.any(0).any(0)])
    bounds = torch.stack([edges[:-1].where(layers, 1).amin(1), edges[1:].where(layers, -1).amax(1)])
    gaps = (~near).to(torch.uint8)
    for _ in range(MAX_GAP - 1):
        near = dilated(near)
        gaps += ~near
    return Bricks(bits, gaps, bounds)


class Stepping(NamedTuple):
    """Each ray's steps, in closed form; all fields are [R, 1].

    Step k is at `start + k x stride`. Between `enter` and `leave` that is the distance along the ray. Past them it is
    stretched, so that an excess of `reach` is infinitely far. The steps are then about even in the contracted cube.
    """

    start: Tensor
    stride: Tensor
    step_count: Tensor
    enter: Tensor
    leave: Tensor
    reach: Tensor

    def at(self, steps: Tensor) -> tuple[Tensor, Tensor]:
        """The distance at each step, and that step's length."""
        even = self.start + steps * self.stride
        inner = torch.minimum(torch.maximum(even, self.enter), self.leave)
        stretch = 1 / (1 - (even - inner).abs() / self.reach).clamp(min=1e-6)
        return inner + (even - inner) * stretch, self.stride * stretch * stretch


def stepping(rays: Rays, marching: Marching, jitter: Tensor) -> Stepping:
    origins, directions = rays.origins, rays.directions
    radius = torch.ones_like(origins[:, :1])
    if marching.contracted:
        closest = origins - (origins * directions).sum(-1, keepdim=True) * directions
        radius = closest.abs().amax(-1, keepdim=True).clamp(min=1) * 1.001  # so that the ray surely crosses this box
    inverse = 1 / torch.where(directions.abs() < 1e-9, 1e-9, directions)
    middle, half = -origins * inverse, radius * inverse.abs()
    enter, leave = (middle - half).amax(-1, keepdim=True), (middle + half).amin(-1, keepdim=True)
    reach = radius / directions.abs().amax(-1, keepdim=True)
    near = torch.zeros_like(radius) if rays.near is None else rays.near[:, None]
    far = leave + HORIZON * radius if marching.contracted else leave
    if rays.far is not None:
        far = torch.minimum(far, rays.far[:, None])
    if marching.contracted:
        stride = marching.step * radius / (1 - 0.5 / radius)
        ends = torch.cat([near, far], -1)
        inner = torch.minimum(torch.maximum(ends, enter), leave)
        near, far = (inner + (ends - inner) / (1 + (ends - inner).abs() / reach)).split(1, -1)
    else:
        stride, near = torch.full_like(radius, marching.step), torch.maximum(near, enter)
    start = near + jitter[:, None] * stride
    count = ((far - start) / stride).ceil().nan_to_num(0, 0, 0).clamp(0, 16 / marching.step)
    return Stepping(start, stride, count, enter, leave, reach)


def points_at(origins: Tensor, directions: Tensor, distance: Tensor, marching: Marching) -> Tensor:
    """Points in the cube."""
    points = origins + distance[..., None] * directions
    return contract(points) if marching.contracted else points


@torch.no_grad()
def march(rays: Rays, bricks: Bricks, marching: Marching, jitter: Tensor) -> Samples:
    """Every step of every ray that falls in an occupied cell. jitter: [R] in [0, 1), the first step's offset."""
    whole = stepping(rays, marching, jitter)
    longest = int(whole.step_count.max()) if len(rays) else 0
    steps = torch.arange(longest, device=jitter.device, dtype=rays.origins.dtype)
    rays_at_once = max(1, POINTS_AT_ONCE // max(longest, 1))
    found = []
    for first in range(0, max(len(rays), 1), rays_at_once):
        part = slice(first, first + rays_at_once)
        distance, length = Stepping(*(values[part] for values in whole)).at(steps)
        points = points_at(rays.origins[part, None], rays.directions[part, None], distance, marching)
        ray, step = ((steps < whole.step_count[part]) & is_occupied(points, bricks.bits)).nonzero(as_tuple=True)
        travel = steps[step] * marching.step
        found.append((ray + first, points[ray, step], distance[ray, step], length[ray, step], travel))
    ray, *values = (torch.cat(parts) for parts in zip(*found, strict=True))
    return Samples(torch.searchsorted(ray, torch.arange(len(rays) + 1, device=ray.device)), ray, *values)


def _sum_before(values: Tensor, samples: Samples) -> Tensor:
    """For each sample, the sum over the earlier samples of its ray."""
    running = torch.cat([values.new_zeros(1), values]).cumsum(0, dtype=torch.float64)
    return (running[:-1] - running[samples.offsets[samples.ray]]).to(values.dtype)


def _sum_by_ray(values: Tensor, samples: Samples) -> Tensor:
    return values.new_zeros(len(samples.offsets) - 1, *values.shape[1:]).index_add(0, samples.ray, values)


@torch.no_grad()
def resample(samples: Samples, optical_depth: Tensor, marching: Marching, phase: Tensor) -> tuple[Samples, Tensor]:
    """Choose the samples that are worth a colour. optical_depth: [S], each one's optical depth. phase: [R] in [0, 1).

    Samples behind an opaque surface go. Then `ceil(opacity x shaded_samples)` marks are spread evenly over the ray's
    opacity, offset by its phase, and a sample stays if a mark falls in its share. It takes on the optical depth of
    those dropped in front of it, and the last one also of those behind it, so the ray's opacity does not change.
    Returns the survivors, and the factor on the optical depth of each.
    """
    optical_depth = optical_depth.clamp(max=MAX_OPTICAL_DEPTH).double()
    before = _sum_before(optical_depth, samples)
    keep = before < -math.log(marching.stop_transmittance)
    total = _sum_by_ray(optical_depth * keep, samples)[samples.ray]
    after = before + optical_depth
    if marching.shaded_samples:
        opacity = -torch.expm1(-total)
        marks = (opacity * marching.shaded_samples).ceil()

        def marks_passed(depth: Tensor) -> Tensor:
            share = -torch.expm1(-depth) / opacity
            return torch.minimum((share * marks - phase[samples.ray]).ceil(), marks)

        keep &= marks_passed(after) > marks_passed(before)
    kept = keep.nonzero()[:, 0]
    survivors = Samples(
        torch.searchsorted(kept, samples.offsets.contiguous()), *(values[kept] for values in samples[1:])
    )
    if not marching.shaded_samples:
        return survivors, torch.ones_like(survivors.distance)
    place = torch.arange(len(kept), device=kept.device)
    end = torch.where(place + 1 == survivors.offsets[survivors.ray + 1], total[kept], after[kept])
    begin = torch.where(place == survivors.offsets[survivors.ray], 0, end.roll(1))
    return survivors, ((end - begin) / optical_depth[kept]).to(survivors.distance.dtype)


def composite(optical_depth: Tensor, color: Tensor, samples: Samples, step: float) -> Composite:
    """Blend each ray's samples front to back. optical_depth: [S], each one's optical depth. color: [S, 3]."""
    optical_depth = optical_depth.clamp(max=MAX_OPTICAL_DEPTH)
    before = _sum_before(optical_depth, samples)
    weight = torch.exp(-before) * -torch.expm1(-optical_depth)
    gaps = samples.travel * _sum_before(weight, samples) - _sum_before(weight * samples.travel, samples)
    with torch.no_grad():
        # Of the samples that end past half opacity, the first. Comparing both ends could match none, or two.
        past = (before + optical_depth >= math.log(2)).to(optical_depth.dtype)
        crosses = (past > 0) & (_sum_before(past, samples) == 0)
        crossing = samples.distance + ((math.log(2) - before) / optical_depth - 0.5) * samples.length
    return Composite(
        color=_sum_by_ray(weight[:, None] * color, samples),
        opacity=_sum_by_ray(weight, samples),
        depth=_sum_by_ray(weight * samples.distance, samples),
        distortion=_sum_by_ray(2 * weight * gaps + weight * weight * (step / 3), samples),
        surface=_sum_by_ray(torch.where(crosses, crossing, 0), samples),
        shaded=len(optical_depth),
        evaluated=len(optical_depth),
    )


@torch.no_grad()
def adam_step(
    values: Tensor, gradient: Tensor, mean: Tensor | None, square: Tensor, step: AdamStep, half: Tensor | None = None
) -> None:
    """Update in place the entries whose gradient is not zero, with their moments, and clear the gradient."""
    if step.shrink:
        values *= 1 - step.shrink
    if mean is None:
        now = gradient.reshape(-1, QUAD).square().mean(1)
        square.copy_(torch.where(now != 0, square.lerp(now, 1 - step.square_decay), square))
        direction, scale = gradient, square.repeat_interleave(QUAD).view(values.shape)
    else:
        touched = gradient != 0
        mean.copy_(torch.where(touched, mean.lerp(gradient, 1 - step.mean_decay), mean))
        square.copy_(torch.where(touched, square.lerp(gradient * gradient, 1 - step.square_decay), square))
        direction, scale = touched * mean, square
    values -= step.rate * direction / ((scale * step.square_scale).sqrt() + step.epsilon)
    gradient.zero_()
    if half is not None:
        half.copy_(values)


def unscale_(gradients: list[Tensor], scaling: Scaling) -> None:
    """After an overflow every gradient becomes zero, which Adam takes as no step."""
    finite, scale = torch.stack([gradient.sum() for gradient in gradients]).sum().isfinite(), scaling.scale
    factor = finite / scale
    for gradient in gradients:
        gradient.mul_(factor).nan_to_num_(0)
    scale.copy_(torch.where(finite, scale * scaling.growth, scale / 2).clamp(scaling.least, scaling.most))

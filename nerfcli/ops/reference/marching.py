from typing import NamedTuple

import torch
from torch import Tensor

from nerfcli.geometry.contraction import HORIZON, contract
from nerfcli.geometry.rays import Rays
from nerfcli.ops.reference.occupancy import is_occupied
from nerfcli.ops.structures import Bricks, Marching, Samples

POINTS_AT_ONCE = 1 << 21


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

"""Small seeded inputs for every op, on the CPU.

Marching and resampling make choices that rounding can tip. Rays for which the twin's choice is that close are
replaced by empty ones, so a correct kernel picks exactly the twin's samples.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from nerfcli.geometry.rays import Rays
from nerfcli.ops import reference
from nerfcli.ops.grid_layout import GridLayout, lay_out
from nerfcli.ops.structures import BRICK, QUAD, SUPPORT_SIDE, AdamStep, Bricks, Marching, Samples, Terms

ADAM = AdamStep(0.1, 0.9, 0.99, 3.0, 1e-15)
NUDGE = 2e-3  # of a step or of the gap between marks: far more than rounding moves either


def uniform(*shape: int, low: float = 0.0, high: float = 1.0, seed: int = 0) -> Tensor:
    return torch.empty(shape, dtype=torch.float32).uniform_(low, high, generator=torch.Generator().manual_seed(seed))


def moved(value: Any, device: torch.device) -> Any:
    return with_each_tensor(value, lambda tensor: tensor.to(device))


def with_each_tensor(value: Any, change: Callable[[Tensor], Tensor]) -> Any:
    """An op's arguments, with `change` applied to every tensor in them."""
    if isinstance(value, Tensor):
        return change(value)
    if isinstance(value, Rays):
        return Rays(*with_each_tensor(tuple(vars(value).values()), change))
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(with_each_tensor(part, change) for part in value)
    return value


def layout(input_dim: int, level_dim: int, **options: Any) -> GridLayout:
    """Its first level fits in the table, and its last does not."""
    return lay_out(input_dim, level_dim, [3, 7.3, 41.9], 1024, **options)


def points_and_table(layout: GridLayout, count: int = 301) -> tuple[Tensor, Tensor]:
    """A few of the points are out of range."""
    return uniform(count, layout.input_dim, low=-0.02, high=1.02), uniform(
        layout.rows, layout.level_dim, low=-1, seed=1
    )


def bricks(side: int = 12) -> Bricks:
    """A few clumps of half-filled bricks, with room to skip between them and around them."""
    places = torch.cartesian_prod(*[torch.arange(side)] * 3).float()
    centres = torch.tensor([[0.5, 0.45, 0.55], [0.15, 0.75, 0.3], [0.9, 0.2, 0.5]], dtype=torch.float32) * side
    filled = torch.cdist(places, centres).amin(1) < 0.17 * side
    bits = reference.pack_bricks(uniform(side**3, BRICK**3) * filled[:, None], 0.5)
    gaps = torch.cdist(places, places[filled], p=torch.inf).amin(1).to(torch.uint8)
    bounds = torch.stack([places[filled].amin(0), places[filled].amax(0) + 1]) * (2 / side) - 1
    return Bricks(bits.view(side, side, side), gaps.view(side, side, side), bounds)


def to_occupy(side: int) -> tuple[Tensor, Tensor]:
    """Dense corners, a few to a brick, and a support of scattered blocks with ragged edges."""
    clumps = bricks(side).bits
    blocks = (uniform(13, 13, 13, seed=1) < 0.2)[torch.meshgrid([torch.arange(SUPPORT_SIDE) // 5] * 3, indexing="ij")]
    return clumps & clumps >> 1 & clumps >> 7 & clumps >> 20, blocks & (uniform(*blocks.shape, seed=2) < 0.7)


def _tipped(choose: Callable[[Tensor], Samples], offset: Tensor) -> Tensor:
    """Which rays get other samples when their offset is nudged."""
    sums = []
    for nudge in (-NUDGE, 0, NUDGE):
        samples = choose(offset + nudge)
        sums.append(torch.zeros_like(offset).index_add(0, samples.ray, 1 + samples.travel))
    return (sums[0] != sums[1]) | (sums[1] != sums[2])


def to_march(marching: Marching, ended: bool, count: int = 201) -> tuple[Rays, Bricks, Marching, Tensor]:
    """Rays from inside and outside the cube. If `ended`, they have a near and a far end."""
    origins, jitter = uniform(count, 3, low=-2.5, high=2.5), uniform(count, low=0.01, high=0.99, seed=1)
    directions = torch.nn.functional.normalize(uniform(count, 3, low=-1, seed=2) - origins, dim=-1)
    ends = (uniform(count, high=2, seed=3), 1 / uniform(count, low=0.02, high=0.6, seed=4)) if ended else ()
    grid = bricks()
    tipped = _tipped(lambda offset: reference.march(Rays(origins, directions, *ends), grid, marching, offset), jitter)
    origins[tipped], directions[tipped] = 9, 3**-0.5
    return Rays(origins, directions, *ends), grid, marching, jitter


@torch.no_grad()
def sure_rays(trace: Callable[..., Any], marching: Marching, ended: bool, count: int) -> tuple[Rays, Bricks, Tensor]:
    """Rays, occupancy and jitter, less the rays for which rounding could hand a mark to another sample."""
    rays, grid, _, offset = to_march(marching, ended, count)
    jitter, nudge = torch.stack([offset, offset.flip(0)], 1), torch.tensor([0, 2 * NUDGE])
    low, high = (trace(rays, grid, marching, it).depth for it in (jitter - nudge, jitter + nudge))
    sure = torch.isclose(low, high, rtol=1e-6)
    return rays[sure], grid, jitter[sure]


def to_resample(marching: Marching, rays: int = 201) -> tuple[Samples, Tensor, Marching, Tensor]:
    """Rays with any number of samples, whose optical depths make some faint and others opaque."""
    counts = uniform(rays, low=-8, high=40, seed=5).clamp(min=0).long()
    offsets, ray = torch.cat([counts.new_zeros(1), counts.cumsum(0)]), torch.repeat_interleave(counts)
    travel = (torch.arange(len(ray)) - offsets[ray] + uniform(len(ray), high=0.5)) / 32
    points, length = uniform(len(ray), 3, low=-1, seed=1), uniform(len(ray), low=0.01, high=0.03, seed=2)
    samples = Samples(offsets, ray, points, 1 + 2 * travel.float(), length, travel.float())
    optical_depth = uniform(len(ray), low=0.2, seed=4) ** 3 * (10 ** uniform(rays, low=-3, high=2, seed=3))[ray]
    phase = uniform(rays, low=0.01, high=0.99, seed=6)
    tipped = _tipped(lambda offset: reference.resample(samples, optical_depth, marching, offset)[0], phase)
    return samples, optical_depth * ~tipped[samples.ray], marching, phase


def terms(pixels: int, **weights: Any) -> Terms:
    color, background = (uniform(pixels, 3, high=0.5, seed=seed) for seed in (1, 2))
    return Terms(color, None, background, uniform(pixels, low=0.01, seed=5), **weights)


def to_step_in_quads(*shape: int) -> tuple[Tensor, Tensor, None, Tensor]:
    """As `to_step`, with no mean."""
    values, gradient, _, square = to_step(*shape)
    return values, gradient, None, square.flatten()[::QUAD].clone()


def to_step(*shape: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Values, a gradient that is half zeros, and the two moments."""
    gradient = uniform(*shape, low=-1, seed=1) * (uniform(*shape, seed=2) < 0.5)
    return uniform(*shape, low=-1), gradient, uniform(*shape, low=-1, seed=3), uniform(*shape, low=0.1, seed=4)

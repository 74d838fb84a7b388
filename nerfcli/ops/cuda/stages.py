"""Each stage's launches. A kernel is given bare addresses, so every op checks its tensors' shapes first.

Marching and resampling, which serve a user's own field, each read back their count of samples. No other op waits.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from nerfcli.geometry.rays import Rays
from nerfcli.ops import comparison
from nerfcli.ops.autograd import encode_with
from nerfcli.ops.cuda.compiler import Program
from nerfcli.ops.cuda.launcher import ALIGNMENT, Kernels
from nerfcli.ops.cuda.library import LIBRARY
from nerfcli.ops.grid_layout import GridLayout, packed_levels
from nerfcli.ops.reference import brick_edges
from nerfcli.ops.structures import QUAD, SUPPORT_SIDE, AdamSlot, AdamStep, Bricks, Marching, Samples, Scaling

MARCHING, RESAMPLING = Program("marching.cu"), Program("resampling.cu")
OCCUPANCY, ADAM = Program("occupancy.cu"), Program("adam.cu")
SLOTS = 6  # as in adam.cu


def _kernels(program: Program, device: torch.device, *ops: comparison.Op) -> Kernels:
    """On first use, the `ops` that `program` serves are compared with their twins."""
    return LIBRARY.kernels(program, device, lambda: [comparison.compare(op.__name__, op, device) for op in ops])


def require_shape(shape: tuple[int, ...], **tensors: Tensor | None) -> None:
    for name, tensor in tensors.items():
        if tensor is not None and tensor.shape != shape:
            raise ValueError(f"The shape of {name} is {list(tensor.shape)}, but must be {list(shape)}.")


def require_samples(samples: Samples, optical_depth: Tensor) -> None:
    """The values of the offsets are trusted: only the marching and resampling kernels write them."""
    count = len(samples.ray)
    require_shape((max(len(samples.offsets), 1),), offsets=samples.offsets)
    require_shape((count, 3), points=samples.points)
    require_shape((count,), ray=samples.ray, distance=samples.distance, length=samples.length, travel=samples.travel)
    require_shape((count,), optical_depth=optical_depth)


def _room_for(counts: Tensor) -> Samples:
    """Unwritten samples. counts: int64 [1 + R], a zero and then the count of each ray."""
    offsets = counts.cumsum(0)
    total = int(offsets[-1])
    floats = (offsets.new_empty(total, *row, dtype=torch.float32) for row in ((3,), (), (), ()))
    return Samples(offsets, offsets.new_empty(total), *floats)


def native_marching(rays: Rays, bricks: Bricks, marching: Marching, jitter: Tensor) -> tuple[Any, ...]:
    """`struct Marching`."""
    count = len(rays)
    require_shape((count, 3), origins=rays.origins, directions=rays.directions)
    require_shape((count,), near=rays.near, far=rays.far)
    require_shape((count, 2), jitter=jitter)
    require_shape((len(bricks.bits),) * 3, bits=bricks.bits, gaps=bricks.gaps)
    require_shape((2, 3), bounds=bricks.bounds)
    # A cell's number has 32 bits, and a step of zero would keep the card busy for minutes.
    if not (1 <= len(bricks.bits) <= 256 and 1e-4 <= marching.step <= 4):
        raise ValueError("The occupancy grid must have 1 to 256 bricks along a side, and the step be from 0.0001 to 4.")
    tensors = (
        it if it is None else it.contiguous() for it in (rays.origins, rays.directions, rays.near, rays.far, jitter)
    )
    return count, *tensors, (*bricks, len(bricks.bits)), marching.step, marching.contracted


def march(rays: Rays, bricks: Bricks, marching: Marching, jitter: Tensor) -> Samples:
    device, count = rays.origins.device, len(rays)
    require_shape((count,), jitter=jitter)
    native = native_marching(rays, bricks, marching, jitter[:, None].expand(-1, 2))
    kernels = _kernels(MARCHING, device, march)
    counts = torch.zeros(1 + count, dtype=torch.int64, device=device)
    kernels.launch("march", count, native, counts[1:], *(None for _ in Samples._fields))
    samples = _room_for(counts)
    kernels.launch("march", count, native, None, *samples)
    return samples


def resample(samples: Samples, optical_depth: Tensor, marching: Marching, phase: Tensor) -> tuple[Samples, Tensor]:
    device, count = optical_depth.device, len(samples.offsets) - 1
    require_samples(samples, optical_depth)
    require_shape((count,), phase=phase)
    kernels = _kernels(RESAMPLING, device, resample)
    settings = (-math.log(marching.stop_transmittance), marching.shaded_samples)
    boost, counts = optical_depth.new_zeros(len(optical_depth)), samples.offsets.new_zeros(1 + count)
    kernels.launch("choose", count, samples.offsets, optical_depth, phase, *settings, boost, counts[1:])
    survivors = _room_for(counts)
    kept_boost = torch.empty_like(survivors.distance)
    values = (samples.points, samples.distance, samples.length, samples.travel)
    kernels.launch("compact", count, samples.offsets, *values, boost, *survivors, kept_boost)
    return survivors, kept_boost


def encoder_program(input_dim: int, level_dim: int, half: bool) -> Program:
    value = "Half" if half else "float"
    return Program("encoder.cu", (("INPUT_DIM", str(input_dim)), ("LEVEL_DIM", str(level_dim)), ("Value", value)))


def wants_half(device: torch.device) -> bool:
    return torch.is_autocast_enabled(device.type) and torch.get_autocast_dtype(device.type) == torch.float16


def _where(points: Tensor, layout: GridLayout) -> tuple[Tensor | float, ...]:
    """What all three kernels of the encoder take first."""
    return points, packed_levels(layout, points.device), layout.shift, layout.smooth


def _encode_forward(kernels: Kernels, points: Tensor, table: Tensor, layout: GridLayout) -> Tensor:
    features = table.new_empty(len(points), layout.features)
    kernels.launch("encode", len(points), *_where(points, layout), table, features, layers=len(layout.levels))
    return features


def _encode_backward(
    kernels: Kernels,
    points: Tensor,
    table: Tensor,
    layout: GridLayout,
    grad_features: Tensor,
    needs_points: bool,
    needs_table: bool,
) -> tuple[Tensor | None, Tensor | None]:
    grad_points = grad_table = None
    where, levels = _where(points, layout), len(layout.levels)
    if needs_points:
        grad_points = points.new_empty(points.shape)
        kernels.launch("point_gradient", len(points), *where, levels, table, grad_features, grad_points)
    if needs_table:
        grad_table = table.new_zeros(table.shape)
        kernels.launch("table_gradient", len(points), *where, grad_features, grad_table, layers=levels)
    return grad_points, grad_table


def encode(points: Tensor, table: Tensor, layout: GridLayout) -> Tensor:
    """Under fp16 autocast the table, the features and their gradients are fp16, if a row's values pair up."""
    device, shape = table.device, (layout.input_dim, layout.level_dim)
    require_shape((len(points), layout.input_dim), points=points)
    if table.shape[1:] != (layout.level_dim,) or len(table) < layout.rows:
        raise ValueError(f"The table is {tuple(table.shape)}, but the grid needs {(layout.rows, layout.level_dim)}.")
    half = wants_half(device) and layout.level_dim % 2 == 0
    kernels = LIBRARY.kernels(
        encoder_program(*shape, half), device, lambda: [comparison.encode(encode, device, *shape, half)]
    )
    table = table.half() if half else table
    return encode_with(partial(_encode_forward, kernels), partial(_encode_backward, kernels), points, table, layout)


def _brick_kernels(support: Tensor, side: int, **grids: Tensor | None) -> Kernels:
    if not 1 <= side <= 256:
        raise ValueError("The occupancy grid must have 1 to 256 bricks along a side.")
    require_shape((SUPPORT_SIDE,) * 3, support=support)
    require_shape((side,) * 3, **grids)
    return _kernels(OCCUPANCY, support.device, wanted_bricks, occupy)


def wanted_bricks(support: Tensor, side: int, gaps: Tensor | None) -> Tensor:
    kernels, wanted = _brick_kernels(support, side, gaps=gaps), support.new_empty((side,) * 3)
    kernels.launch("wanted_bricks", side**3, side, support, gaps, wanted)
    return wanted


def occupy(corners: Tensor, support: Tensor) -> Bricks:
    side, bits = len(corners), corners.new_empty(corners.shape)
    kernels, edges = _brick_kernels(support, side, corners=corners), brick_edges(side, corners.device)
    gaps, spare = (corners.new_empty(corners.shape, dtype=torch.uint8) for _ in range(2))
    layers, bounds = gaps.new_zeros(3, side), edges.new_empty(2, 3)
    kernels.launch("occupy", side**3, side, corners, support, bits, gaps, layers)
    for axis in range(3):
        kernels.launch("clear_along", side**3, side, axis, gaps, spare)
        gaps, spare = spare, gaps
    kernels.launch("bound", 3, side, layers, edges, bounds)
    return Bricks(bits, gaps, bounds)


def is_plain(tensor: Tensor) -> bool:
    return tensor.dtype == torch.float32 and tensor.is_contiguous() and tensor.data_ptr() % ALIGNMENT == 0


def _launches(slots: Sequence[AdamSlot]) -> Iterator[tuple[int, tuple[object]]]:
    """For each, the number of threads and `struct AdamSlots`."""
    filled = [slot for slot in slots if slot.values.numel()]
    for first in range(0, len(filled), SLOTS):
        threads, structures = 0, []
        for slot in filled[first : first + SLOTS]:
            structures.append((threads, slot.values.numel(), *slot[:6], slot.shrink))
            threads += -(-slot.values.numel() // QUAD)
        yield threads, (structures,)


def optimize(slots: Sequence[AdamSlot], step: AdamStep, scaling: Scaling | None) -> None:
    """One launch for all parameters, and one before it to look for an overflow. All but fp16 copies must be plain."""
    for slot in slots:
        require_shape(slot.values.shape, gradient=slot.gradient, mean=slot.mean, half=slot.half)
        quads, rest = divmod(slot.values.numel(), QUAD)
        if slot.mean is None and rest:
            raise ValueError(f"Without a mean, the number of values must be a multiple of {QUAD}.")
        require_shape((quads,) if slot.mean is None else slot.values.shape, square=slot.square)
    device, verdict = slots[0].values.device, None
    kernels = LIBRARY.kernels(ADAM, device, lambda: [comparison.optimize(optimize, device)])
    if scaling:
        require_shape((), scale=scaling.scale)
        verdict = scaling.scale.new_zeros(2)
        for threads, group in _launches([slot for slot in slots if slot.shows_overflow] or slots):
            kernels.launch("find_overflow", threads, group, scaling.scale, verdict)
    for threads, group in _launches(slots):
        kernels.launch("adam_step", threads, group, step, verdict, *(scaling or (None, 0, 0, 0)))

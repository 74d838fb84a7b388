"""Each stage's launches. A kernel is given bare addresses, so every op checks its tensors' shapes first.

These serve a user's own field. Marching and resampling each read back their count of samples.
"""

import math
from typing import Any

import torch
from torch import Tensor

from nerfcli.geometry.rays import Rays
from nerfcli.ops import comparison
from nerfcli.ops.cuda.launcher import Kernels
from nerfcli.ops.cuda.library import LIBRARY
from nerfcli.ops.cuda.sources import Program
from nerfcli.ops.encoding import SECOND_ORDER
from nerfcli.ops.structures import BRICK, Bricks, Composite, Marching, Samples

MARCHING, RESAMPLING, COMPOSITING = Program("marching.cu"), Program("resampling.cu"), Program("compositing.cu")
OCCUPANCY = Program("occupancy.cu")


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


def require_course(rays: Rays, bricks: Bricks, marching: Marching) -> None:
    count = len(rays)
    require_shape((count, 3), origins=rays.origins, directions=rays.directions)
    require_shape((count,), near=rays.near, far=rays.far)
    require_shape((len(bricks.bits),) * 3, bits=bricks.bits, gaps=bricks.gaps)
    require_shape((2, 3), bounds=bricks.bounds)
    # A cell's number has 32 bits, and a step of zero would keep the card busy for minutes.
    if not (1 <= len(bricks.bits) <= 256 and 1e-4 <= marching.step <= 4):
        raise ValueError("The occupancy grid must have 1 to 256 bricks along a side, and the step be from 0.0001 to 4.")


def march(rays: Rays, bricks: Bricks, marching: Marching, jitter: Tensor) -> Samples:
    device, count = rays.origins.device, len(rays)
    require_course(rays, bricks, marching)
    require_shape((count,), jitter=jitter)
    kernels = _kernels(MARCHING, device, march)
    inputs = (rays.origins, rays.directions, rays.near, rays.far, jitter.contiguous(), *bricks, len(bricks.bits))
    settings = (marching.step, marching.contracted)
    counts = torch.zeros(1 + count, dtype=torch.int64, device=device)
    kernels.launch("march", count, *inputs, *settings, counts[1:], *(None for _ in Samples._fields))
    samples = _room_for(counts)
    kernels.launch("march", count, *inputs, *settings, None, *samples)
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


class _Composite(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, optical_depth: Tensor, color: Tensor, samples: Samples, step: float, kernels: Kernels
    ) -> tuple[Tensor, ...]:
        count = len(samples.offsets) - 1
        inputs = (samples.offsets, optical_depth, color, samples.distance, samples.travel)
        outputs = tuple(optical_depth.new_empty(count, *row) for row in ((3,), (), (), (), ()))
        kernels.launch("composite", count, *inputs, step, samples.length, *outputs)
        ctx.save_for_backward(*inputs)
        ctx.step, ctx.kernels = step, kernels
        ctx.mark_non_differentiable(outputs[-1])
        ctx.set_materialize_grads(False)
        return outputs

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor | None) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError(SECOND_ORDER)
        offsets, optical_depth, color, *_ = inputs = ctx.saved_tensors
        gradients = optical_depth.new_empty(optical_depth.shape), color.new_empty(color.shape)
        ctx.kernels.launch("composite_gradient", len(offsets) - 1, *inputs, ctx.step, *grad_outputs[:-1], *gradients)
        return *gradients, None, None, None


def composite(optical_depth: Tensor, color: Tensor, samples: Samples, step: float) -> Composite:
    require_samples(samples, optical_depth)
    require_shape(samples.points.shape, color=color)
    kernels = _kernels(COMPOSITING, optical_depth.device, composite)
    outputs = _Composite.apply(optical_depth, color, samples, step, kernels)
    return Composite._make((*outputs, len(optical_depth), len(optical_depth)))


def brick_corners(bricks: Tensor, side: int, dtype: torch.dtype) -> Tensor:
    require_shape((len(bricks),), bricks=bricks)
    corners = bricks.new_empty(len(bricks), BRICK**3, 3, dtype=dtype)
    kernels = _kernels(OCCUPANCY, bricks.device, brick_corners, pack_bricks)
    kernels.launch("brick_corners", len(bricks) * BRICK**3, bricks, side, 2 / (side * BRICK), corners)
    return corners


def pack_bricks(density: Tensor, threshold: float) -> Tensor:
    require_shape((len(density), BRICK**3), density=density)
    bits = density.new_empty(len(density), dtype=torch.int64)
    kernels = _kernels(OCCUPANCY, density.device, brick_corners, pack_bricks)
    kernels.launch("pack_bricks", len(density), density, threshold, bits)
    return bits

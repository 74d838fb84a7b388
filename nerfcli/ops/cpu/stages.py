"""The native ops that serve any field."""

from collections.abc import Sequence
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nerfcli.geometry.rays import Rays
from nerfcli.ops.autograd import encode_with
from nerfcli.ops.cpu.modules import kernels, threads
from nerfcli.ops.cpu.queue import launch
from nerfcli.ops.grid_layout import GridLayout, packed_levels, table_zeros
from nerfcli.ops.reference import brick_edges
from nerfcli.ops.structures import AdamSlot, AdamStep, Bricks, Marching, Samples

Arrays = Sequence[np.ndarray | None]


def read(*tensors: Tensor | None) -> Arrays:
    """Inputs as arrays, which reach a kernel several times sooner than tensors do."""
    return [None if tensor is None else tensor.contiguous().numpy(force=True) for tensor in tensors]


def written(*tensors: Tensor | None) -> Arrays:
    """Outputs as arrays. They are never copied, so a kernel refuses one that is not contiguous."""
    return [None if tensor is None else tensor.numpy(force=True) for tensor in tensors]


def half_bits(half: Tensor | None) -> np.ndarray | None:
    return None if half is None else half.numpy().view(np.uint16)


def half_copy(table: Tensor) -> Tensor | None:
    """Reading the table at random waits on memory, and half as many bytes take little more than half as long."""
    return table_zeros(*table.shape, dtype=np.float16).copy_(table) if table.is_contiguous() else None


def native_grid(module: ModuleType, table: Tensor, layout: GridLayout) -> Any:
    return module.Grid(*read(packed_levels(layout, table.device), table), layout.input_dim, layout.shift, layout.smooth)


def native_marching(module: ModuleType, rays: Rays, bricks: Bricks, marching: Marching, jitter: Tensor) -> Any:
    arrays = read(rays.origins, rays.directions, rays.near, rays.far, jitter, *bricks)
    return module.Marching(*arrays, marching.step, marching.contracted)


def _encode_forward(points: Tensor, table: Tensor, layout: GridLayout) -> Tensor:
    module, features = kernels(), table.new_empty(len(points), layout.features)
    module.encode(threads(module), native_grid(module, table, layout), *read(points), *written(features))
    return features


def _encode_backward(
    points: Tensor, table: Tensor, layout: GridLayout, grad_features: Tensor, needs_points: bool, needs_table: bool
) -> tuple[Tensor | None, Tensor | None]:
    module = kernels()
    gradients = torch.empty_like(points) if needs_points else None, torch.zeros_like(table) if needs_table else None
    grid = native_grid(module, table, layout)
    module.encode_backward(threads(module), grid, *read(points, grad_features), *written(*gradients))
    return gradients


def encode(points: Tensor, table: Tensor, layout: GridLayout) -> Tensor:
    return encode_with(_encode_forward, _encode_backward, points, table, layout)


def march(rays: Rays, bricks: Bricks, marching: Marching, jitter: Tensor) -> Samples:
    module = kernels()
    native = native_marching(module, rays, bricks, marching, jitter[:, None].expand(-1, 2))
    offsets = torch.zeros(len(rays) + 1, dtype=torch.int64)
    module.count_samples(threads(module), native, *written(offsets[1:]))
    count, empty = int(offsets.cumsum_(0)[-1]), rays.origins.new_empty
    samples = Samples(offsets, offsets.new_empty(count), empty(count, 3), empty(count), empty(count), empty(count))
    module.write_samples(threads(module), native, *written(*samples))
    return samples


def adam_steps(slots: Sequence[AdamSlot], step: AdamStep) -> None:
    """For contiguous slots of floats."""
    module = kernels()
    pool = threads(module)
    for slot in slots:
        arguments = *written(*slot[:4]), *slot.own(step), half_bits(slot.half)
        launch(partial(module.adam_step, pool, *arguments))


def wanted_bricks(support: Tensor, side: int, gaps: Tensor | None) -> Tensor:
    module, wanted = kernels(), support.new_empty((side,) * 3)
    module.wanted_bricks(threads(module), *read(support, gaps), *written(wanted))
    return wanted


def occupy(corners: Tensor, support: Tensor) -> Bricks:
    module, edges, empty = kernels(), brick_edges(len(corners), corners.device), corners.new_empty
    bricks = Bricks(empty(corners.shape), empty(corners.shape, dtype=torch.uint8), edges.new_empty(2, 3))
    module.occupy(threads(module), *read(corners, support, edges), *written(*bricks))
    return bricks

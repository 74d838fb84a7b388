from functools import partial

import torch
from torch import Tensor

from nerfcli.ops import comparison
from nerfcli.ops.cuda.launcher import Kernels
from nerfcli.ops.cuda.library import LIBRARY
from nerfcli.ops.cuda.sources import Program
from nerfcli.ops.cuda.stages import require_shape
from nerfcli.ops.encoding import encode_with
from nerfcli.ops.grid_layout import GridLayout, packed_levels


def program_for(input_dim: int, level_dim: int, half: bool) -> Program:
    value = "Half" if half else "float"
    return Program("encoder.cu", (("INPUT_DIM", str(input_dim)), ("LEVEL_DIM", str(level_dim)), ("Value", value)))


def wants_half(device: torch.device) -> bool:
    return torch.is_autocast_enabled(device.type) and torch.get_autocast_dtype(device.type) == torch.float16


def _where(points: Tensor, layout: GridLayout) -> tuple[Tensor | float, ...]:
    """What all three kernels take first."""
    return points, packed_levels(layout, points.device), layout.shift, layout.smooth


def _forward(kernels: Kernels, points: Tensor, table: Tensor, layout: GridLayout) -> Tensor:
    features = table.new_empty(len(points), layout.features)
    kernels.launch("encode", len(points), *_where(points, layout), table, features, layers=len(layout.levels))
    return features


def _backward(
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
        program_for(*shape, half), device, lambda: [comparison.encode(encode, device, *shape, half)]
    )
    table = table.half() if half else table
    return encode_with(partial(_forward, kernels), partial(_backward, kernels), points, table, layout)

"""The multiresolution grid encoder, with the arguments and the values of torch-ngp's."""

import math

import torch
from torch import Tensor, nn

from nerfcli import limits
from nerfcli.errors import UserError
from nerfcli.ops.backends import BACKENDS, autocast_dtype, backend_for
from nerfcli.ops.grid_layout import GRID_TYPES, lay_out, table_zeros_like
from nerfcli.ops.reference import in_range, locate, vertex_rows
from nerfcli.ops.regenerable import drop_on_load

MAX_LEVELS = 64
FINEST_RESOLUTION = 1 << 30


def _require(name: str, value: object, allowed: tuple[object, ...] | range) -> None:
    if isinstance(value, float) or value not in allowed:
        choices = f"from {allowed[0]} to {allowed[-1]}" if isinstance(allowed, range) else f"one of {allowed}"
        raise UserError(f"{name} is {value!r:.40}, but must be {choices}.")


class GridEncoder(nn.Module):
    """Features interpolated from grids of growing resolution, whose vertices share the table `embeddings`.

    `desired_resolution`, the finest level's, overrides `per_level_scale`. The native kernels give first-order
    gradients and refuse second-order ones; `backend="reference"` gives both.
    """

    offsets: Tensor

    def __init__(
        self,
        input_dim: int = 3,
        num_levels: int = 16,
        level_dim: int = 2,
        per_level_scale: float = 2,
        base_resolution: int = 16,
        log2_hashmap_size: int = 19,
        desired_resolution: float | None = None,
        gridtype: str = "hash",
        align_corners: bool = False,
        interpolation: str = "linear",
        *,
        backend: str = "auto",
    ) -> None:
        super().__init__()
        _require("input_dim", input_dim, range(2, 6))
        _require("num_levels", num_levels, range(1, MAX_LEVELS + 1))
        _require("level_dim", level_dim, (1, 2, 4, 8))
        _require("log2_hashmap_size", log2_hashmap_size, range(31))
        _require("gridtype", gridtype, GRID_TYPES)
        _require("interpolation", interpolation, ("linear", "smoothstep"))
        _require("backend", backend, BACKENDS)
        growth = per_level_scale if desired_resolution is None else desired_resolution
        if not 2 <= base_resolution <= FINEST_RESOLUTION:
            raise UserError(f"base_resolution is {base_resolution}, but must be from 2 to 2^30.")
        if not 0 < growth <= FINEST_RESOLUTION:
            raise UserError("per_level_scale and desired_resolution must be positive, and at most 2^30.")
        if desired_resolution is not None:
            per_level_scale = 2 ** (math.log2(desired_resolution / base_resolution) / max(num_levels - 1, 1))
        last = math.log2(base_resolution) + (num_levels - 1) * math.log2(per_level_scale)
        if not 1 <= round(last, 6) <= math.log2(FINEST_RESOLUTION):
            raise UserError(f"The last level's resolution is 2^{last:.1f}, but must be from 2 to 2^30.")
        sides = [base_resolution * per_level_scale**level for level in range(num_levels)]
        self.layout = lay_out(
            input_dim,
            level_dim,
            sides,
            most_rows=1 << log2_hashmap_size,
            gridtype=gridtype,
            align_corners=align_corners,
            smooth=interpolation == "smoothstep",
        )
        if self.layout.rows * level_dim > limits.TABLE_VALUES:
            raise UserError(
                f"The grid's table would hold {self.layout.rows * level_dim:,} values, and the limit is "
                f"{limits.TABLE_VALUES:,}. Lower log2_hashmap_size, num_levels or level_dim."
            )
        self.input_dim, self.num_levels, self.level_dim = input_dim, num_levels, level_dim
        self.per_level_scale, self.base_resolution = per_level_scale, base_resolution
        self.log2_hashmap_size, self.gridtype = log2_hashmap_size, gridtype
        self.align_corners, self.interpolation = align_corners, interpolation
        self.output_dim = self.layout.features
        self.backend = backend
        offsets = [level.first for level in self.layout.levels] + [self.layout.rows]
        self.register_buffer("offsets", torch.tensor(offsets, dtype=torch.int32), persistent=False)
        drop_on_load(self, "offsets")
        self.embeddings = nn.Parameter(table_zeros_like(torch.empty(self.layout.rows, level_dim)))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.uniform_(self.embeddings, -1e-4, 1e-4)

    def extra_repr(self) -> str:
        return f"{self.input_dim}D, {self.num_levels} levels x {self.level_dim}, {self.layout.rows:,} rows"

    def _unit_points(self, inputs: Tensor, bound: float) -> Tensor:
        if inputs.shape[-1:] != (self.input_dim,):
            raise UserError(f"The inputs have the shape {tuple(inputs.shape)}, but must end in {self.input_dim}.")
        if not isinstance(bound, Tensor) and not 0 < bound < math.inf:
            raise UserError(f"bound is {bound}, but must be positive: the grid covers -bound to bound.")
        # Half precision would be coarser than the fine levels' cells.
        precise = torch.promote_types(self.embeddings.dtype, torch.float32)
        return (inputs.reshape(-1, self.input_dim).to(precise) + bound) / (2 * bound)

    def forward(self, inputs: Tensor, bound: float = 1, max_level: int | None = None) -> Tensor:
        """From [..., input_dim] in [-bound, bound] to [..., output_dim].

        Points outside give zeros, and so do all levels but the first `max_level`.
        """
        points = self._unit_points(inputs, bound)
        table = self.embeddings.to(points.dtype)
        layout = self.layout if max_level is None else self.layout.coarsest(max(max_level, 1))
        features = backend_for(table, self.backend).encode(points, table, layout)
        if max_level is not None and max_level < self.num_levels:
            kept = max(max_level, 0) * self.level_dim
            features = nn.functional.pad(features[:, :kept], (0, self.output_dim - kept))
        dtype = self.embeddings.dtype
        if self.level_dim % 2 == 0 and dtype == torch.float32:
            dtype = autocast_dtype(points.device) or dtype
        return features.to(dtype).reshape(*inputs.shape[:-1], self.output_dim)

    @torch.no_grad()
    def grad_total_variation(
        self,
        weight: float = 1e-7,
        inputs: Tensor | None = None,
        bound: float = 1,
        B: int = 1_000_000,
        *,
        grad_scale: float = 1.0,
    ) -> None:
        """Between backward and step, add a smoothing term to the table's gradient, at `inputs` or `B` random points.

        If the gradient is still multiplied by a loss scale, pass that as `grad_scale`.
        """
        table = self.embeddings
        if table.grad is None:
            raise UserError("The table has no gradient. Call grad_total_variation after backward and before step.")
        if inputs is None:
            inputs = (torch.rand(B, self.input_dim, device=table.device) * 2 - 1) * bound
        points = self._unit_points(inputs, bound)
        points = points[in_range(points)]
        axes = torch.eye(self.input_dim, dtype=torch.long, device=table.device)
        for level in self.layout.levels:
            vertex, _ = locate(points, level, self.layout)
            rows = vertex_rows(vertex, level)
            value = table[rows].to(points.dtype)
            total, squares = torch.zeros_like(value), torch.zeros_like(value)
            for move in torch.cat([axes, -axes]):
                # At the grid's edge the neighbour is the vertex itself, and adds nothing.
                difference = value - table[vertex_rows((vertex + move).clamp(min=0), level)]
                total += difference
                squares += difference * difference
            term = total * (squares + 1e-9).rsqrt() * (weight * grad_scale / (2 * self.input_dim))
            table.grad.index_add_(0, rows, term.to(table.grad.dtype))

import itertools

import torch
from torch import Tensor

from nerfcli.ops.grid_layout import GridLayout, Level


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

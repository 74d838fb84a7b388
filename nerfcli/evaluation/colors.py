"""Colour, depth, normals and error as 8-bit pictures."""

import torch
from torch import Tensor

# Stops from low to high. Brightness rises along each, so they also read in grey.
_NEARNESS = torch.tensor([[30, 25, 80], [35, 100, 160], [45, 170, 160], [170, 220, 110], [255, 250, 190]]) / 255
_HEAT = torch.tensor([[0, 0, 0], [110, 20, 90], [220, 70, 50], [255, 180, 40], [255, 255, 255]]) / 255
FULL_ERROR = 0.25


def to_bytes(color: Tensor) -> Tensor:
    """Values from 0 to 1 as uint8 in host memory."""
    return (color * 255).round_().clamp_(0, 255).byte().cpu()


def depth_range(depth: Tensor) -> tuple[float, float]:
    """Distances between which nearly all that is hit lies."""
    hits = depth[depth > 0]
    if not len(hits):
        return 1.0, 2.0
    hits = hits[:: len(hits) // 100_000 + 1].double()
    near, far = float(hits.quantile(0.01)), float(hits.quantile(0.99))
    return near, max(far, near * 1.001)


def depth_colors(depth: Tensor, near: float, far: float) -> Tensor:
    """Bright is near and black is nothing. The scale is even in 1 / depth, so a horizon does not swamp it."""
    depth = depth.cpu()
    nearness = (near / depth - near / far) / (1 - near / far)
    return to_bytes(_ramp(_NEARNESS, nearness) * (depth > 0)[..., None])


def normal_colors(normals: Tensor, depth: Tensor) -> Tensor:
    """x, y and z from -1 to 1 as red, green and blue. Black is nothing."""
    return to_bytes((normals * 0.5 + 0.5) * (depth > 0)[..., None])


def error_colors(render: Tensor, photograph: Tensor) -> Tensor:
    """From black for no error to white for FULL_ERROR. render, photograph: uint8 [H, W, 3]."""
    error = (render.float() - photograph.float()).abs_().mean(-1) / 255
    return to_bytes(_ramp(_HEAT, error / FULL_ERROR))


def _ramp(stops: Tensor, share: Tensor) -> Tensor:
    place = share.float().nan_to_num().clamp(0, 1) * (len(stops) - 1)
    lower = place.long().clamp(max=len(stops) - 2)
    return torch.lerp(stops[lower], stops[lower + 1], (place - lower)[..., None])

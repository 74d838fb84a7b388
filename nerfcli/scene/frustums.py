"""A pyramid around each camera's view, whatever its lens."""

import math

import torch
from torch import Tensor

from nerfcli.geometry.cameras import Cameras

SIDE_RAYS = 17  # rays along each side of a picture


def picture_grid(columns: int, rows: int, to_edges: bool = False) -> Tensor:
    """uv [rows, columns, 2] at the pixels' centres, or else from edge to edge."""
    u, v = (torch.linspace(0, 1, n) if to_edges else (torch.arange(n) + 0.5) / n for n in (columns, rows))
    return torch.stack(torch.meshgrid(u, v, indexing="xy"), -1)


def directions_through(cameras: Cameras, uv: Tensor) -> Tensor:
    """Every camera's rays through the same places uv [..., 2], as [N, ..., 3]."""
    places = uv.to(cameras.poses.dtype).reshape(1, -1, 2).expand(len(cameras), -1, -1)
    return cameras.rays(torch.arange(len(cameras))[:, None], places)[1].reshape(len(cameras), *uv.shape[:-1], 3)


def own_rays(cameras: Cameras) -> Tensor:
    """A grid of rays from edge to edge [N, SIDE_RAYS, SIDE_RAYS, 3], in each camera's own axes."""
    return (
        directions_through(cameras, picture_grid(SIDE_RAYS, SIDE_RAYS, to_edges=True)) @ cameras.poses[:, None, :, :3]
    )


def is_panoramic(cameras: Cameras) -> Tensor:
    """Whether each camera sees sideways or behind itself, so that no pyramid holds its view."""
    return own_rays(cameras)[..., 2].amin((1, 2)) < 0.02


def corner_angles(cameras: Cameras) -> Tensor:
    """How far from its axis each camera sees, in radians."""
    return own_rays(cameras)[..., 2].amin((1, 2)).clamp(max=1).acos()


def bounding_planes(cameras: Cameras) -> Tensor:
    """[N, 4, 4]: unit normal and offset of four planes that have all that a camera sees on their positive side."""
    rays = own_rays(cameras).flatten(1, 2)
    angles = torch.atan2(rays[..., :2], rays[..., 2:])
    limits = torch.cat([angles.amax(1), (-angles).amax(1)], 1).clamp(max=math.pi / 2)
    sideways = rays.new_tensor([[-1, 0], [0, -1], [1, 0], [0, 1]]) * limits.cos()[..., None]
    normals = torch.cat([sideways, limits.sin()[..., None]], -1) @ cameras.poses[:, :, :3].mT
    planes = torch.cat([normals, -normals @ cameras.poses[:, :, 3:]], -1)
    return torch.where(is_panoramic(cameras)[:, None, None], planes.new_tensor([0, 0, 0, 1]), planes)

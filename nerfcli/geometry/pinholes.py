"""Splats and meshes are drawn through pinholes. A few cover any other lens, whose pictures are then resampled."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nerfcli.geometry.cameras import Cameras
from nerfcli.geometry.rays import Size

SIDE_RAYS = 65  # along a side of the picture
WIDEST_SLOPE = 1.6  # about 58 degrees from the axis; past it, a cube's faces take fewer pixels than one pinhole
BORDER = 2  # pixels round what a face must hold, for the resampling
_X, _Y, _Z = np.eye(3)
# Each has a face's right, down and forward as columns, in the camera's axes.
_CUBE = [
    np.column_stack([np.cross(down, forward), down, forward])
    for down, forward in [(_Y, _Z), (_Y, _X), (_Y, -_X), (_Y, -_Z), (_Z, -_Y), (-_Z, _Y)]
]


class Frustum(NamedTuple):
    pose: np.ndarray  # [3, 4]: camera to world, with x right, y down and z forward
    focal: np.ndarray  # [2], in pixels
    centre: np.ndarray  # [2]
    size: Size


def is_pinhole(camera: Cameras) -> bool:
    return not (camera.lens.any() or camera.distortion.any())


def frustums_of(camera: Cameras, size: Size) -> list[Frustum]:
    """Pinholes that see all that a camera does, as finely. A direction belongs to the one whose axis is nearest."""
    pose, intrinsics = camera.poses[0].double().numpy(), camera.intrinsics[0].double().numpy()
    focal, centre = intrinsics.reshape(2, 2) * size
    if is_pinhole(camera):
        return [Frustum(pose, focal, centre, size)]
    uv = torch.cartesian_prod(*[torch.linspace(0, 1, SIDE_RAYS)] * 2)
    local, focal = camera.rays(0, uv)[1].double().numpy() @ pose[:, :3], np.abs(focal)
    narrow = (np.abs(local[:, :2]) < WIDEST_SLOPE * local[:, 2:]).all()
    faces = []
    for turn in _CUBE[:1] if narrow else _CUBE:
        turned = local @ turn
        # The rays are far apart, so a cube's face takes those well beyond its edges, and is cut back.
        near = turned[(np.abs(turned[:, :2]) < WIDEST_SLOPE * turned[:, 2:]).all(1)]
        slopes = np.clip(near[:, :2] / near[:, 2:], *((None, None) if narrow else (-1, 1)))
        if len(slopes) and np.ptp(slopes, axis=0).all():
            low, high = np.floor(slopes.min(0) * focal) - BORDER, np.ceil(slopes.max(0) * focal) + BORDER
            width, height = (high - low).astype(int).tolist()
            placed = np.column_stack([pose[:, :3] @ turn, pose[:, 3]])
            faces.append(Frustum(placed, focal, -low, (width, height)))
    return faces


def resampled(picture: Tensor, uv: Tensor, mode: str = "bicubic") -> Tensor:
    """A picture [H, W, C] at places uv [h, w, 2], which run from 0 to 1 across it."""
    planes = picture.permute(2, 0, 1)[None]
    return torch.nn.functional.grid_sample(planes, 2 * uv[None] - 1, mode, "border", False)[0].permute(1, 2, 0)

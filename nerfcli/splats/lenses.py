"""The pinholes through which splats are drawn for a camera with any lens."""

from dataclasses import dataclass

import torch
from torch import Tensor

from nerfcli.geometry.cameras import Cameras
from nerfcli.geometry.pinholes import frustums_of
from nerfcli.geometry.rays import Size
from nerfcli.splats.kernels.structures import Pinhole


@dataclass(frozen=True)
class Face:
    camera: Pinhole
    size: Size

    def directions(self) -> Tensor:
        """[H, W, 3]"""
        return self.camera.directions(torch.arange(self.size[0]), torch.arange(self.size[1])[:, None])

    def places(self, directions: Tensor) -> Tensor:
        """Where directions [..., 3] of the world land, in pixels [..., 2]."""
        local = directions @ directions.new_tensor(self.camera.pose[:, :3])
        return local[..., :2] / local[..., 2:] * local.new_tensor(self.camera.focal) + local.new_tensor(
            self.camera.centre
        )


def faces_of(camera: Cameras, size: Size) -> list[Face]:
    return [Face(Pinhole.of(*frustum), frustum.size) for frustum in frustums_of(camera, size)]

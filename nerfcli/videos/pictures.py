"""What a frame of a video and the viewer can show."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import torch
from torch import Tensor

from nerfcli.evaluation.colors import depth_colors, depth_range, normal_colors, to_bytes
from nerfcli.geometry.cameras import Cameras
from nerfcli.geometry.rays import Crop, Rays
from nerfcli.pipeline import Pipeline
from nerfcli.videos.paths.path import CropBox

Shown = Literal["color", "depth", "normals"]
_GLANCE = 48  # pixels along a side


@dataclass(frozen=True)
class Look:
    show: Shown = "color"
    box: CropBox | None = None  # in the field's space
    background: tuple[float, ...] | None = None  # red, green and blue from 0 to 1
    antialias: bool = True
    near: float = 0.0  # without a box, rays start this far from the camera, in the field's units
    depths: tuple[float, float] = (1.0, 2.0)  # the ends of the colour scale of depth

    def scaled_to(self, pipeline: Pipeline, cameras: Cameras) -> Self:
        """With one scale of depth for all that `cameras` see, so that a surface's colour does not flicker."""
        if self.show != "depth":
            return self
        depths = [self.paint(pipeline, cameras[index], (_GLANCE, _GLANCE))[1] for index in range(len(cameras))]
        return replace(self, depths=depth_range(torch.stack(depths)))

    def paint(
        self, pipeline: Pipeline, camera: Cameras, size: tuple[int, int], crop: Crop | None = None
    ) -> tuple[Tensor, Tensor]:
        """The picture as uint8 [H, W, 3] and its depth [H, W], both in host memory."""
        antialias, sky = self.antialias and self.show == "color", not (self.box or self.background)
        picture = pipeline.render(camera, size, crop, self.show == "normals", antialias, self._clip, sky)
        depth, color = picture.depth.cpu(), picture.color
        if picture.normals is not None:
            return normal_colors(picture.normals.cpu(), depth), depth
        if self.show == "depth":
            return depth_colors(depth, *self.depths), depth
        if self.background:
            color = color + (1 - picture.opacity[..., None]) * (color.new_tensor(self.background) - pipeline.background)
        return to_bytes(color), depth

    def _clip(self, rays: Rays) -> Rays:
        if self.box:
            return self.box.clip(rays)
        return replace(rays, near=rays.origins.new_full((len(rays),), self.near)) if self.near else rays

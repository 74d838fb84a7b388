"""Cameras, a field and a renderer together: what a checkpoint holds, and what makes pictures."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from dataclasses import field as default
from typing import Any

import torch
from torch import Tensor, nn

from nerfcli import limits
from nerfcli.config import Config
from nerfcli.errors import UserError
from nerfcli.fields.grid_encoder import GridEncoder
from nerfcli.fields.grid_field import GridField
from nerfcli.geometry.cameras import Cameras
from nerfcli.geometry.contraction import contract
from nerfcli.geometry.frame import SceneFrame
from nerfcli.geometry.rays import Crop, Rays
from nerfcli.ops.reference.occupancy import is_occupied
from nerfcli.rendering.precision import autocast
from nerfcli.rendering.renderer import VolumeRenderer, density_of
from nerfcli.sampling.rays import RaySampler

MOST_SUBPIXELS = 8
RAYS_IN_A_TILE = 1 << 17
# Unlike the fused op, the stages hold every sample of their rays at once.
STAGED_STEPS_AT_ONCE = {"cpu": 1 << 22, "cuda": 1 << 26}


@dataclass(frozen=True)
class Catalog:
    """The frames that the cameras belong to, and the pose file that they were read from."""

    names: list[str]
    splits: list[str]
    source: str
    extras: dict[str, Any] = default(default_factory=dict)  # the pose file's keys that place other tools' camera paths


@dataclass
class Rendering:
    color: Tensor  # [R, 3], premultiplied by opacity
    opacity: Tensor  # [R]
    surface: Tensor  # [R]: the distance, in the field's units, at which opacity passes one half; 0 if it never does


@dataclass
class Picture:
    color: Tensor  # [H, W, 3], over the background
    opacity: Tensor  # [H, W]
    depth: Tensor  # [H, W]: distance along the ray in the capture's units; 0 where nothing is hit
    normals: Tensor | None = None  # [H, W, 3], in the capture's axes; 0 where nothing is hit


def check_picture(resolution: tuple[int, int], crop: Crop | None = None) -> Crop:
    """The part of the picture to render, or a refusal."""
    width, height = resolution
    if min(resolution) < 1 or max(resolution) > limits.RENDER_SIDE:
        raise UserError(f"The resolution is {width}x{height}, but each side must be from 1 to {limits.RENDER_SIDE:,}.")
    crop = Crop(*(crop or (0, 0, width, height)))
    if min(crop.x, crop.y) < 0 or not (0 < crop.width <= width - crop.x and 0 < crop.height <= height - crop.y):
        raise UserError(f"The crop {' '.join(map(str, crop))} (x y width height) is not inside {width}x{height}.")
    if crop.width * crop.height > limits.RENDER_PIXELS:
        raise UserError(f"{crop.width}x{crop.height} is more than {limits.RENDER_PIXELS:,} pixels. Render it in crops.")
    return crop


def _rebuild_after_loading(pipeline: "Pipeline", _: Any) -> None:
    pipeline.rebuild_occupancy()


class Pipeline(nn.Module):
    """`cameras` are in the field's space; `frame` converts to and from the capture's coordinates."""

    def __init__(
        self, config: Config, cameras: Cameras, catalog: Catalog, field: nn.Module | None = None, backend: str = "auto"
    ) -> None:
        super().__init__()
        self.config, self.catalog = config, catalog
        self.frame = SceneFrame(config.scene)
        self.cameras = cameras.to(torch.float32)
        self.field = GridField(config.field) if field is None else field
        self.ray_sampler = RaySampler()
        self.renderer = VolumeRenderer(config.render, self.frame.contracted, backend)
        if backend != "auto":
            for module in self.field.modules():
                if isinstance(module, GridEncoder):
                    module.backend = backend
        self.background = 1.0 if config.render.background is None else config.render.background
        self.register_load_state_dict_post_hook(_rebuild_after_loading)

    @property
    def device(self) -> torch.device:
        return self.cameras.poses.device

    @property
    def step_length(self) -> float:
        """The length of a step inside the box, in the field's units."""
        return self.renderer.marching.step * (2 if self.frame.contracted else 1)

    def rebuild_occupancy(self) -> None:
        """Call this after changing the field's weights by hand."""
        self.renderer.update_occupancy(self.field)

    def _in_cube(self, points: Tensor) -> Tensor:
        points = points.to(self.cameras.poses)
        return contract(points) if self.frame.contracted else points

    def density(self, points: Tensor) -> Tensor:
        """Density for each unit of the field's space at points [P, 3] of that space; 0 where nothing is rendered."""
        cube = self._in_cube(points)
        occupied = is_occupied(cube, self.renderer.occupancy.bits) & (cube.abs().amax(-1) <= 1)
        density = cube.new_zeros(len(cube))
        density[occupied] = density_of(self.field, cube[occupied])
        return density * (self.renderer.marching.step / self.step_length)

    @torch.no_grad()
    def color(self, points: Tensor, directions: Tensor) -> Tensor:
        """The colour at points [P, 3] of the field's space, seen along unit directions."""
        cube = self._in_cube(points)
        parts = zip(cube.split(RAYS_IN_A_TILE), directions.to(cube).split(RAYS_IN_A_TILE), strict=True)
        return torch.cat([self.field(*part)[1] for part in parts]).to(cube.dtype)

    def normals(self, points: Tensor) -> Tensor:
        """Unit directions in which the density falls, at points [P, 3] of the field's space."""
        points = points.to(self.cameras.poses)
        reach = 2 * self.step_length * points.abs().amax(-1).clamp(min=1)
        moves = reach[:, None, None] * torch.eye(3).to(points)
        around = self._in_cube(torch.stack([points[:, None] - moves, points[:, None] + moves]))
        behind, ahead = density_of(self.field, around.view(-1, 3)).clamp(min=1e-3).log().view(2, -1, 3)
        return nn.functional.normalize(behind - ahead, dim=-1)

    @torch.no_grad()
    def render_rays(self, rays: Rays) -> Rendering:
        """Render any number of rays of the field's space."""
        like = self.cameras.poses
        rays = Rays(*(None if part is None else part.to(like) for part in vars(rays).values()))  # type: ignore[arg-type]
        at_once = max(len(rays), 1)
        if not self.renderer.is_fused(self.field):
            at_once = int(STAGED_STEPS_AT_ONCE.get(like.device.type, 1 << 22) * self.renderer.marching.step / 2)
        parts: list[tuple[Tensor, ...]] = []
        done = 0
        while done < len(rays) or not parts:
            try:
                with autocast(self.renderer, self.field):
                    result = self.renderer(self.field, rays[done : done + at_once])
            except torch.OutOfMemoryError:
                if at_once <= 256:
                    raise
                at_once //= 2
                continue
            parts.append((result.color, result.opacity, result.surface))
            done += at_once
        return Rendering(*(parts[0] if len(parts) == 1 else map(torch.cat, zip(*parts, strict=True))))

    def _subpixels(self, camera: int | Cameras, resolution: tuple[int, int]) -> tuple[int, int]:
        """Rays along each side of a pixel, so that they are at least as dense as the rays that were trained on."""
        trained = self.cameras[camera] if isinstance(camera, int) else self.cameras
        sizes = (trained.sizes / (self.config.downscale or 1) + 0.5).floor()
        trained_focal = (trained.intrinsics[:, :2] * sizes).abs().median(0).values.tolist()
        focal = (trained if isinstance(camera, int) else camera).intrinsics[0, :2].abs().tolist()
        across, down = (
            min(MOST_SUBPIXELS, max(1, math.ceil(trained_focal[axis] / (focal[axis] * resolution[axis]) - 1e-4)))
            for axis in range(2)
        )
        return across, down

    @torch.no_grad()
    def render(
        self,
        camera: int | Cameras,
        resolution: int | tuple[int, int] | None = None,
        crop: Crop | None = None,
        normals: bool = False,
        antialias: bool = True,
        clip: Callable[[Rays], Rays] = lambda rays: rays,
    ) -> Picture:
        """Render one of `cameras`, or a camera of the field's space. A lone width keeps the aspect ratio.

        `clip` may set where the rays start and end.
        """
        camera = camera if isinstance(camera, Cameras) else operator.index(camera)
        if isinstance(camera, int) and not -len(self.cameras) <= camera < len(self.cameras):
            raise UserError(f"There is no camera {camera}: the last one is {len(self.cameras) - 1}.")
        view = (self.cameras[camera] if isinstance(camera, int) else camera[0]).to(self.cameras.poses)
        size = view.size(0)
        if isinstance(resolution, int):
            resolution = (resolution, max(1, math.floor(resolution * size[1] / size[0] + 0.5)))
        resolution = resolution or size
        crop = check_picture(resolution, crop)
        subpixels = (1, 1)
        if antialias:
            subpixels = self._subpixels(camera if isinstance(camera, int) else view, resolution)
        whole = view.poses.new_empty
        shape = (crop.height, crop.width)
        picture = Picture(whole(*shape, 3), whole(shape), whole(shape), whole(*shape, 3) if normals else None)
        # In a narrow tile, what the row above read of the table is still in the cache.
        columns = max(1, RAYS_IN_A_TILE // (crop.height * math.prod(subpixels)))
        for left in range(0, crop.width, columns):
            strip = Crop(crop.x + left, crop.y, min(columns, crop.width - left), crop.height)
            tile = self._render_tile(view, resolution, strip, subpixels, normals, clip)
            for name, values in vars(tile).items():
                if values is not None:
                    getattr(picture, name)[:, left : left + columns] = values
        return picture

    def _render_tile(
        self,
        view: Cameras,
        resolution: tuple[int, int],
        tile: Crop,
        subpixels: tuple[int, int],
        normals: bool,
        clip: Callable[[Rays], Rays],
    ) -> Picture:
        shape = (tile.height, tile.width)
        rays = clip(self.ray_sampler.grid(view, 0, resolution, tile))
        centre = self.render_rays(rays)
        color, opacity = centre.color.view(*shape, 3), centre.opacity.view(shape)
        if subpixels != (1, 1):
            fine = self.render_rays(clip(self.ray_sampler.grid(view, 0, resolution, tile, subpixels)))
            parts = (tile.height, subpixels[1], tile.width, subpixels[0])
            color, opacity = fine.color.view(*parts, 3).mean((1, 3)), fine.opacity.view(parts).mean((1, 3))
        color = color.add_(1 - opacity[..., None], alpha=self.background)
        picture = Picture(color, opacity, centre.surface.view(shape) * self.frame.scale)
        if normals:
            hit = centre.surface > 0
            found = self.normals(rays.origins[hit] + centre.surface[hit, None] * rays.directions[hit])
            picture.normals = torch.zeros_like(color)
            picture.normals[hit.view(shape)] = self.frame.directions_to_capture(found).to(color)
        return picture

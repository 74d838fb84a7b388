"""Cameras, a field and a renderer together: what a checkpoint holds, and what makes pictures."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from dataclasses import field as default
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import grid_sample

from nerfcli.config import Config
from nerfcli.errors import UserError
from nerfcli.fields.grid_encoder import GridEncoder
from nerfcli.fields.own import OwnField, built, name_of
from nerfcli.geometry.cameras import Cameras
from nerfcli.geometry.contraction import contract
from nerfcli.geometry.frame import SceneFrame
from nerfcli.geometry.rays import Crop, Rays
from nerfcli.ops.reference import is_occupied
from nerfcli.ops.regenerable import drop_on_load
from nerfcli.rendering import image
from nerfcli.rendering.antialiasing import Pattern, ray_pattern
from nerfcli.rendering.image import RAYS_IN_A_TILE, Picture
from nerfcli.rendering.renderer import VolumeRenderer
from nerfcli.sampling.rays import RaySampler
from nerfcli.scene.shadow import Shadow
from nerfcli.scene.sky import sky_places


class Sky(nn.Module):
    """The colour behind everything, by direction. It is infinitely far, so it costs no samples and is in no mesh."""

    colors: Tensor

    def __init__(self, resolution: int) -> None:
        super().__init__()
        self.register_buffer("colors", torch.full((3, resolution, resolution), 128, dtype=torch.uint8))

    def forward(self, directions: Tensor) -> Tensor:
        """Colours [..., 3] along unit directions [..., 3] of the field's space."""
        places = sky_places(directions).reshape(1, 1, -1, 2)
        found = grid_sample(self.colors[None].to(places.dtype), places, padding_mode="border", align_corners=False)
        return found[0, :, 0].T.reshape(directions.shape) / 255


@dataclass(frozen=True)
class Catalog:
    """The frames that the cameras belong to, and the pose file that they were read from."""

    names: list[str]
    splits: list[str]
    source: str
    extras: dict[str, Any] = default(default_factory=dict)  # the pose file's keys that place other tools' camera paths
    fingerprint: str = ""  # the capture's, by which an export finds its run again

    def indices(self, split: str) -> list[int]:
        return [index for index, name in enumerate(self.splits) if name == split]


@dataclass
class Rendering:
    color: Tensor  # [R, 3], premultiplied by opacity
    opacity: Tensor  # [R]
    surface: Tensor  # [R]: the distance, in the field's units, at which opacity passes one half; 0 if it never does


def _rebuild_after_loading(pipeline: "Pipeline", _: Any) -> None:
    pipeline.rebuild_occupancy()


class Pipeline(nn.Module):
    """`cameras` are in the field's space; `frame` converts to and from the capture's coordinates."""

    log_gain: Tensor

    def __init__(
        self,
        config: Config,
        cameras: Cameras,
        catalog: Catalog,
        field: OwnField = None,
        backend: str = "auto",
        ray_sampler: type[RaySampler] = RaySampler,
        renderer: type[VolumeRenderer] = VolumeRenderer,
    ) -> None:
        super().__init__()
        self.config, self.catalog = config, catalog
        self.loss_names: tuple[str, ...] = ()  # of the user's own terms that it was trained with
        self.part_names: dict[str, str] = {}  # and of the classes that took the samplers' and the renderer's place
        self.file: Path | None = None  # the checkpoint that it was loaded from
        self.finished = True  # whether its training has spent its budget
        self.frame = SceneFrame(config.scene)
        self.cameras = cameras.to(torch.float32)
        self.field = built(field, config.field)
        self.ray_sampler = ray_sampler()
        self.renderer = renderer(config.render, self.frame.contracted, backend)
        for part in (self.ray_sampler, self.renderer):
            if list(part.parameters()):
                raise UserError(
                    f"{name_of(type(part))} has parameters, but only a field's are trained. Move them there."
                )
        if backend != "auto":
            for module in self.field.modules():
                if isinstance(module, GridEncoder):
                    module.backend = backend
        self.background = 1.0 if config.render.background is None else config.render.background
        self.sky = Sky(config.render.sky_resolution) if config.render.sky_resolution else None
        self.shadow = Shadow() if config.data.backdrop else None
        # Each frame's exposure and white balance, where those are learned.
        self.register_buffer("log_gain", torch.zeros(len(cameras), 3), persistent=bool(config.train.appearance))
        if not config.train.appearance:
            drop_on_load(self, "log_gain")
        if not self.shadow:
            drop_on_load(self, "shadow.to_map", "shadow.shades")
        self.register_load_state_dict_post_hook(_rebuild_after_loading)

    @property
    def device(self) -> torch.device:
        return self.cameras.poses.device

    @property
    def step_length(self) -> float:
        """The length of a step inside the box, in the field's units."""
        return self.renderer.marching.step * (2 if self.frame.contracted else 1)

    def backdrop(self, directions: Tensor, origins: Tensor | None = None) -> Tensor:
        """The colour [..., 3] behind everything along rays of the field's space. Without origins, it has no shadow."""
        color = torch.full_like(directions, self.background) if self.sky is None else self.sky(directions)
        return color if self.shadow is None or origins is None else color * self.shadow(origins, directions)

    def unexposed(self, color: Tensor, frame: int) -> Tensor:
        """A photograph's colours [..., 3] at the scene's exposure."""
        return color / self.log_gain[frame].exp().to(color)

    def rebuild_occupancy(self) -> None:
        """Call this after changing the field's weights by hand."""
        self.renderer.probe(self.field)

    def _in_cube(self, points: Tensor) -> Tensor:
        points = points.to(self.cameras.poses)
        return contract(points) if self.frame.contracted else points

    def density(self, points: Tensor) -> Tensor:
        """Density for each unit of the field's space at points [P, 3] of that space; 0 where nothing is rendered."""
        cube = self._in_cube(points)
        occupied = is_occupied(cube, self.renderer.occupancy.bits) & (cube.abs().amax(-1) <= 1)
        density = cube.new_zeros(len(cube))
        density[occupied] = self.renderer.ops.density(self.field, cube[occupied])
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
        behind, ahead = self.renderer.ops.density(self.field, around.view(-1, 3)).clamp(min=1e-3).log().view(2, -1, 3)
        return nn.functional.normalize(behind - ahead, dim=-1)

    @torch.no_grad()
    def render_rays(self, rays: Rays, jitter: Tensor | None = None) -> Rendering:
        """Render any number of rays of the field's space."""
        like = self.cameras.poses
        rays = Rays(*(None if part is None else part.to(like) for part in vars(rays).values()))  # type: ignore[arg-type]
        at_once = max(len(rays), 1)
        if not self.renderer.is_fused(self.field):  # the stages hold every sample of their rays at once
            at_once = int(self.renderer.ops.tuning.steps_at_once * self.renderer.marching.step / 2)
        parts: list[tuple[Tensor, ...]] = []
        done = 0
        while done < len(rays) or not parts:
            try:
                with self.renderer.autocast(self.field):
                    part = slice(done, done + at_once)
                    result = self.renderer(self.field, rays[part], None if jitter is None else jitter[part])
            except torch.OutOfMemoryError:
                if at_once <= 256:
                    raise
                at_once //= 2
                continue
            parts.append((result.color.contiguous(), result.opacity, result.surface))
            done += at_once
        return Rendering(*(parts[0] if len(parts) == 1 else map(torch.cat, zip(*parts, strict=True))))

    @torch.no_grad()
    def render(
        self,
        camera: int | Cameras,
        resolution: int | tuple[int, int] | None = None,
        crop: Crop | None = None,
        normals: bool = False,
        antialias: bool = True,
        clip: Callable[[Rays], Rays] = lambda rays: rays,
        sky: bool = True,
    ) -> Picture:
        """Render one of `cameras`, or a camera of the field's space. A lone width keeps the aspect ratio.

        `clip` may set where the rays start and end. Without `sky`, the grey `background` is behind the scene.
        """
        camera = camera if isinstance(camera, Cameras) else operator.index(camera)
        if isinstance(camera, int) and not -len(self.cameras) <= camera < len(self.cameras):
            raise UserError(f"There is no camera {camera}: the last one is {len(self.cameras) - 1}.")
        view = (self.cameras[camera] if isinstance(camera, int) else camera[0]).to(self.cameras.poses)
        asked = (resolution, None) if isinstance(resolution, int) else resolution or view.size(0)
        size, subpixels = image.picture_size(view.size(0), asked, crop, dashes="The "), (1, 1)
        if antialias:
            trained = view if isinstance(camera, int) else self.cameras
            subpixels = image.subpixels(trained, self.config.downscale or 1, view, size)
        pattern = ray_pattern(subpixels, size)
        return image.tiled(
            lambda tile: self._render_tile(view, size, tile, pattern, normals, clip, sky and self.sky is not None),
            Crop(*(crop or (0, 0, *size))),
            len(pattern.places),
        )

    def _render_tile(
        self,
        view: Cameras,
        resolution: tuple[int, int],
        tile: Crop,
        pattern: Pattern,
        normals: bool,
        clip: Callable[[Rays], Rays],
        sky: bool,
    ) -> Picture:
        rays = clip(self.ray_sampler.within_pixels(view, 0, resolution, pattern.needed_for(tile), pattern.places))
        count = len(pattern.places)
        jitter = pattern.jitter.to(rays.origins).view(-1).repeat(len(rays) // count).view(-1, 2) if count > 1 else None
        seen = self.render_rays(rays, jitter)
        color, opacity = pattern.mean(seen.color, tile), pattern.mean(seen.opacity[:, None], tile)
        origins, directions, surface = (
            pattern.centres(values, tile) for values in (rays.origins, rays.directions, seen.surface)
        )
        color = color.add_((1 - opacity) * (self.backdrop(directions, origins) if sky else self.background)).clamp_(
            0, 1
        )
        picture = Picture(color, opacity[..., 0], surface * self.frame.scale)
        if normals:
            hit = surface > 0
            found = self.normals(origins[hit] + surface[hit, None] * directions[hit])
            picture.normals = torch.zeros_like(color)
            picture.normals[hit] = self.frame.directions_to_capture(found).to(color)
        return picture

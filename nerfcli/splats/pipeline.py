"""A run whose pictures are drawn from splats, for whatever takes a `Pipeline` and asks it to render."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from nerfcli.data.dataset import default_downscale, scaled_size
from nerfcli.errors import log
from nerfcli.geometry.cameras import Cameras
from nerfcli.geometry.pinholes import BORDER, is_pinhole, resampled
from nerfcli.geometry.rays import Crop, Rays, Size
from nerfcli.pipeline import Pipeline
from nerfcli.rendering import image
from nerfcli.rendering.image import Picture
from nerfcli.splats.formats import gltf, read_with_notes, spz
from nerfcli.splats.gaussians import CONSTANT_HARMONIC, Splats
from nerfcli.splats.kernels import kernels_for
from nerfcli.splats.kernels.structures import Color, Pinhole, as_table, axes_of
from nerfcli.splats.lenses import Face, faces_of

NEAR = 0.01  # in the capture's units, as viewers have it, unless that would be much of the scene
MAX_RESAMPLED = 1 << 22  # pixels at once
MAX_FINE_SIDE = 4096  # of the picture that a smaller one is averaged from

TRIED_SPLATS = 4096
DEPTH_TOLERANCE, COLOR_TOLERANCE = 0.05, 0.15  # a share of the distance, and of the range of colours


def near_plane(pipeline: Pipeline) -> float:
    return min(NEAR / pipeline.frame.scale, 0.05)


def fitted_size(pipeline: Pipeline, frame: int) -> Size:
    """That at which splats are fitted to a frame, which is the one that `eval` scores."""
    downscale = min(default_downscale(pipeline.cameras), pipeline.config.downscale or 1)
    return scaled_size(pipeline.cameras.size(frame), downscale)


def fitted_focal(pipeline: Pipeline, frame: int) -> np.ndarray:
    """A frame's focal lengths [2] in the pixels of the fit."""
    return pipeline.cameras.intrinsics[frame, :2].abs().double().cpu().numpy() * fitted_size(pipeline, frame)


@torch.no_grad()
def backdrop(pipeline: Pipeline, directions: Tensor, eye: Tensor | None = None) -> Tensor:
    like = pipeline.cameras.poses
    return pipeline.backdrop(directions.to(like), None if eye is None else eye.to(like)).float().cpu()


def plain_background(pipeline: Pipeline) -> Color:
    """What lies behind the splats. Those of a photographed scene hold its sky too, so it is black, as in viewers."""
    if pipeline.frame.contracted:
        return 0.0, 0.0, 0.0
    red, green, blue = backdrop(pipeline, pipeline.cameras.poses[:, :, 2]).median(0).values.tolist()
    return red, green, blue


class SplatPipeline(Pipeline):
    """Shares the cameras, the frame and the field of `pipeline`. `splats` are in the capture's coordinates."""

    def __init__(self, pipeline: Pipeline, splats: Splats) -> None:
        vars(self).update(vars(pipeline))
        self.splats = splats.moved(self.frame.to_capture.inverse())  # in the field's space
        self._table, self._kernels = as_table(self.splats), kernels_for(self.renderer.backend)
        self._behind = plain_background(pipeline)
        self.background = sorted(self._behind)[1]  # the nearest grey

    def render(
        self,
        camera: int | Cameras,
        resolution: int | tuple[int, int] | None = None,
        crop: Crop | None = None,
        normals: bool = False,
        antialias: bool = True,
        clip: Callable[[Rays], Rays] | None = None,
        sky: bool = True,
    ) -> Picture:
        """As viewers draw splats at the photographs' size, and alike at any other.

        With `antialias`, a much smaller picture is averaged from one of about that size. `clip` keeps or drops each
        splat by its centre.
        """
        view = (camera[0] if isinstance(camera, Cameras) else self.cameras[camera]).to("cpu", torch.float32)
        asked = (resolution, None) if isinstance(resolution, int) else resolution or view.size(0)
        size = image.picture_size(view.size(0), asked, crop, dashes="The ")
        window, eye = Crop(*(crop or (0, 0, *size))), view.poses[0, :, 3]
        splats = _clipped(self.splats, eye, clip) if clip else self.splats
        nearest = int((self.cameras.poses[:, :, 3].cpu() - eye).norm(dim=1).argmin())
        frame = nearest if isinstance(camera, Cameras) else camera
        picture = self._averaged(
            self._table if splats is self.splats else as_table(splats), view, size, window, frame, antialias
        )
        picture.depth *= self.frame.scale
        if normals:
            drawn = self._draw(as_table(_painted_with_normals(splats, eye)), view, size, window, frame)
            opacity = drawn.opacity[..., None]
            mean = drawn.color - (1 - opacity) * torch.tensor(self._behind) - opacity / 2
            unit = torch.nn.functional.normalize(mean, dim=-1) * (picture.depth > 0)[..., None]
            picture.normals = self.frame.directions_to_capture(unit).float()
        if self.sky is not None and not self.frame.contracted:
            directions = self.ray_sampler.grid(view, 0, size, window).directions.view_as(picture.color)
            behind = backdrop(self, directions, eye) if sky else self.background
            picture.color += (1 - picture.opacity[..., None]) * (behind - torch.tensor(self._behind))
        return picture

    def _averaged(self, table: Tensor, view: Cameras, size: Size, window: Crop, frame: int, antialias: bool) -> Picture:
        shrinking = fitted_focal(self, frame) / (view.intrinsics[0, :2].abs().numpy() * size)
        most = np.minimum(image.MAX_SUBPIXELS, MAX_FINE_SIDE // np.array(size))
        across, down = np.minimum(shrinking.round(), most).clip(min=1).astype(int).tolist()
        if not antialias or across == down == 1:
            return self._draw(table, view, size, window, frame)
        x, y, width, height = window
        finer = Crop(x * across, y * down, width * across, height * down)
        fine = self._draw(table, view, (size[0] * across, size[1] * down), finer, frame)
        layers = torch.dstack([fine.color, fine.opacity]).permute(2, 0, 1)
        mean = torch.nn.functional.avg_pool2d(layers[None], (down, across))[0].permute(1, 2, 0)
        return Picture(mean[..., :3], mean[..., 3], fine.depth[down // 2 :: down, across // 2 :: across].clone())

    def _draw(self, table: Tensor, view: Cameras, size: Size, window: Crop, frame: int) -> Picture:
        """`frame` is the one whose pixels say how large the splats' dilation is."""
        fitted = fitted_focal(self, frame), self.cameras.poses[frame, :, 3].cpu().numpy()
        faces = [replace(face, camera=face.camera.filtered(*fitted)) for face in faces_of(view, size)]
        if is_pinhole(view):
            return self._through(table, faces[0].camera, window)

        def draw(tile: Crop) -> Picture:
            directions = self.ray_sampler.grid(view, 0, size, tile).directions
            return self._through_faces(table, faces, directions.view(tile.height, tile.width, 3))

        return draw(window) if window.width * window.height <= MAX_RESAMPLED else image.tiled(draw, window, 1)

    def _through(self, table: Tensor, camera: Pinhole, window: Crop) -> Picture:
        picture = self._kernels.draw(table, replace(camera, near=near_plane(self)), window, self._behind)
        picture.color.clamp_(max=1)  # a splat may be brighter than white, but a pixel may not
        return picture

    def _through_faces(self, table: Tensor, faces: list[Face], directions: Tensor) -> Picture:
        axes = torch.stack([directions.new_tensor(face.camera.pose[:, 2]) for face in faces], 1)
        owner, layers = (directions @ axes).argmax(-1), directions.new_zeros(*directions.shape[:2], 5)
        for number, face in enumerate(faces):
            if not (own := owner == number).any():
                continue
            size = directions.new_tensor(face.size)
            places = face.places(directions[own]).nan_to_num().clamp(min=0).minimum(size)
            low, high = (places.amin(0).floor() - BORDER).clamp(min=0), (places.amax(0).ceil() + BORDER).minimum(size)
            drawn = self._through(table, face.camera, Crop(*torch.cat([low, high - low]).int().tolist()))
            uv = ((places - low) / (high - low))[None]
            smooth = resampled(torch.dstack([drawn.color, drawn.opacity]), uv)
            layers[own] = torch.dstack([smooth, resampled(drawn.depth[..., None], uv, "nearest")])[0]
        return Picture(layers[..., :3], layers[..., 3].clamp(0, 1), layers[..., 4])


def _clipped(splats: Splats, eye: Tensor, clip: Callable[[Rays], Rays]) -> Splats:
    offsets = splats.means.float() - eye
    distances = offsets.norm(dim=-1)
    rays = clip(Rays(eye.expand_as(offsets), offsets / distances[:, None]))
    if rays.near is None or rays.far is None:
        return splats
    return splats[(rays.near <= distances) & (distances < rays.far)]


def _painted_with_normals(splats: Splats, eye: Tensor) -> Splats:
    """A splat's normal is its shortest axis, on the side of the camera. Colours from 0 to 1 stand for -1 to 1."""
    shortest = axes_of(splats.rotations)[torch.arange(len(splats)), :, splats.log_scales.argmin(-1)]
    facing = shortest * ((eye - splats.means.float()) * shortest).sum(-1, keepdim=True).sign()
    return replace(splats, harmonics=facing[:, None] / (2 * CONSTANT_HARMONIC))


def open_splats(pipeline: Pipeline, path: Path) -> tuple[Splats, list[str]]:
    """A file's splats in the capture's coordinates, and its notes.

    Programs differ by half a turn in the axes of an SPZ or a GLB, so the run's field decides.
    """
    splats, notes = read_with_notes(path)
    sample = splats[:: len(splats) // TRIED_SPLATS + 1]
    turns = {"y and z": spz.OTHER_AXES, "x and y": gltf.OTHER_AXES}
    as_read, tried = _agree(pipeline, sample), {axes: _agree(pipeline, sample.moved(turns[axes])) for axes in turns}
    axes, turned = max(tried.items(), key=lambda item: int(item[1].sum()))
    # McNemar's test, at four standard deviations, so that chance never turns a scene that is the same either way.
    if turned.sum() - as_read.sum() > 4 * (turned != as_read).sum().sqrt():
        log.info(f"{path} fits the run only with {axes} reversed, as some programs convert splats. It is turned back.")
        splats = splats.moved(turns[axes])
    return splats, notes


def _agree(pipeline: Pipeline, splats: Splats) -> Tensor:
    """Whether a camera that looks toward each splat sees the field's surface there, and in the splat's colour."""
    eyes = pipeline.cameras.poses[:, :, 3].cpu().float()
    eyes = eyes[torch.randint(len(eyes), (len(splats),), generator=torch.Generator().manual_seed(0))]
    offsets = pipeline.frame.points_to_field(splats.means).float() - eyes
    distances = offsets.norm(dim=1)
    seen = pipeline.render_rays(Rays(eyes, torch.nn.functional.normalize(offsets)))
    colors = (0.5 + CONSTANT_HARMONIC * splats.harmonics[:, 0]).clamp(0, 1)
    is_there = (seen.surface.cpu() / distances - 1).abs() < DEPTH_TOLERANCE
    return is_there & ((seen.color.cpu() - colors).abs().mean(1) < COLOR_TOLERANCE)

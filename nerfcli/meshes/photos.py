"""The parts of the photographs that show a region, as pinhole pictures of its cells."""

import math
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import torch
from PIL import Image, ImageFilter
from torch.nn import functional
from tqdm import tqdm

from nerfcli.data.capture import Capture
from nerfcli.data.dataset import DECODED_AT_ONCE, scaled_size
from nerfcli.data.images import read_compact
from nerfcli.evaluation.colors import to_bytes
from nerfcli.geometry.cameras import Cameras
from nerfcli.geometry.pinholes import Frustum, frustums_of, is_pinhole, resampled
from nerfcli.geometry.rays import Crop, Rays, Size
from nerfcli.meshes.kernels.structures import Photos
from nerfcli.pipeline import Pipeline
from nerfcli.subject.region import Grid, even_shares
from nerfcli.subject.views import Window

MAX_PIXELS = 48e6  # of all the pictures, at 8 bytes each
GLANCE = 48  # rays along a side of a picture, to find what stands before the region
BLUR = 0.7  # pixels; it makes a slope of colour hold for a pixel or so


@dataclass(frozen=True)
class _Cutout:
    frame: int
    size: Size  # at which the whole frame is read
    crop: Crop
    camera: Cameras  # of the crop, on the CPU

    @classmethod
    def of(cls, pipeline: Pipeline, window: Window, downscale: float) -> "_Cutout":
        camera = pipeline.cameras[window.camera].to("cpu", torch.float32)
        size = torch.tensor(scaled_size(camera.size(0), downscale)).clamp(min=2)
        low = (window.low.cpu() * size).floor().minimum(size - 2)
        span = (((window.low + window.span).cpu() * size).ceil().minimum(size) - low).clamp(min=2)
        focal, centre = camera.intrinsics.view(2, 2) * size
        intrinsics = torch.cat([focal / span, (centre - low) / span])[None]
        cropped = Cameras(camera.poses, intrinsics, span[None], camera.distortion, camera.lens)
        return cls(window.camera, tuple(size.tolist()), Crop(*low.long().tolist(), *span.long().tolist()), cropped)

    def rays(self, width: int, height: int) -> Rays:
        counts = torch.tensor([width, height])
        uv = (even_shares([height, width], self.camera.poses).flip(-1) * (counts - 1) + 0.5) / counts
        origins, directions = self.camera.rays(0, uv.view(-1, 2))
        return Rays(origins.expand_as(directions), directions)


def _cutouts(pipeline: Pipeline, windows: list[Window], footprint: float, most: float) -> list[_Cutout]:
    """With `most` pixels in all, or fewer, and none that covers less than `footprint` of the field's units."""
    pixels = np.array([float((it.span * pipeline.cameras.sizes[it.camera]).prod()) for it in windows])
    useful = np.array([float((it.angles * it.distance / footprint).prod()) for it in windows]).clip(min=64**2)
    kept = np.minimum(pixels, useful)
    downscales = np.sqrt(pixels / kept * max(kept.sum() / most, 1))
    return [_Cutout.of(pipeline, window, downscale) for window, downscale in zip(windows, downscales, strict=True)]


def _through(face: Frustum, camera: Cameras, rgba: np.ndarray) -> np.ndarray:
    if is_pinhole(camera):
        return rgba
    x, y = ((torch.arange(face.size[axis]) + 0.5 - face.centre[axis]) / face.focal[axis] for axis in (0, 1))
    right, down, forward, eye = x.new_tensor(face.pose.T)
    uv, seen = camera.project(0, (eye + forward + x[:, None] * right) + y[:, None, None] * down)
    color = resampled(torch.from_numpy(rgba).float(), torch.where(seen[..., None], uv, 0.5))
    return color.round_().clamp_(0, 255).byte().mul_(seen[..., None]).numpy()


def _gathered(
    grid: Grid, cutouts: list[_Cutout], picture: Callable[[_Cutout], np.ndarray], threads: int, doing: str
) -> Photos:
    faces = [[it for it in frustums_of(cut.camera, cut.camera.size(0)) if min(it.size) > 1] for cut in cutouts]
    projections, eyes, to_field = [], [], grid.to_field
    for face in (face for own in faces for face in own):
        lens = np.column_stack([np.diag([*face.focal, 1])[:, :2], [*face.centre, 1]])
        pose = np.linalg.solve(to_field, np.vstack([face.pose, [0, 0, 0, 1]]))
        projections.append(lens @ np.linalg.inv(pose)[:3] / grid.cell / np.array([*face.size, 1])[:, None])
        eyes.append(pose[:3, 3])
    sizes = np.array([face.size for own in faces for face in own])
    pixels, firsts = np.empty((sizes.prod(1).sum(), 4), np.uint8), np.cumsum([0, *map(len, faces)])
    photos = Photos(np.array(projections), np.array(eyes), sizes, pixels)

    def fill(number: int) -> None:
        rgba = picture(cutouts[number])
        for view, face in enumerate(faces[number], firsts[number]):
            photos.picture(pixels, view)[:] = _through(face, cutouts[number].camera, rgba)

    pool = ThreadPoolExecutor(threads)
    try:
        list(tqdm(pool.map(fill, range(len(cutouts))), doing, len(cutouts), unit="view", leave=False, disable=None))
    finally:
        pool.shutdown(cancel_futures=True)
    return photos


def _obstructed(pipeline: Pipeline, grid: Grid, cutout: _Cutout) -> Image.Image:
    """A small picture that is white where the field shows something between the camera and the region."""
    rays, around = cutout.rays(GLANCE, GLANCE), grid.region.grown(0.05 * grid.region.longest)
    origins, directions = rays.origins.to(around.low), rays.directions.to(around.low)
    surface = pipeline.render_rays(Rays(origins, directions, far=grid.region.exit(origins, directions))).surface
    hidden = (surface > 0) & ~around.contains(origins + surface[:, None] * directions)
    hidden = functional.max_pool2d(hidden.float().view(1, GLANCE, GLANCE), 3, 1, 1)[0]
    return Image.fromarray(hidden.bool().cpu().numpy())


def read_photos(pipeline: Pipeline, capture: Capture, grid: Grid, windows: list[Window], footprint: float) -> Photos:
    """Without each frame's own exposure. Masked pixels, and what stands before the region, have an alpha of 0."""
    places = {name: place for place, name in enumerate(capture.names)}
    cutouts = _cutouts(pipeline, windows, footprint, MAX_PIXELS)
    obstructed = {cutout.frame: _obstructed(pipeline, grid, cutout) for cutout in cutouts}

    def picture(cutout: _Cutout) -> np.ndarray:
        (x, y, width, height), place = cutout.crop, places[pipeline.catalog.names[cutout.frame]]
        layers, part = (
            read_compact(capture, place, cutout.size, pipeline.config.data),
            np.s_[y : y + height, x : x + width],
        )
        rgba = np.full((height, width, 4), 255, np.uint8)
        rgba[..., : layers.color.shape[2]] = layers.color[part]
        if pipeline.config.train.appearance:
            levels = to_bytes(pipeline.unexposed(torch.linspace(0, 1, 256)[:, None].expand(-1, 3), cutout.frame))
            rgba[..., :3] = levels.numpy()[rgba[..., :3], np.arange(3)]
        ignored = np.asarray(obstructed[cutout.frame].resize((width, height)))
        rgba[ignored if layers.ignored is None else ignored | layers.ignored[part]] = 0
        return rgba

    threads = min(torch.get_num_threads(), DECODED_AT_ONCE // int(capture.cameras.sizes.prod(1).max()))
    return _gathered(grid, cutouts, picture, max(threads, 1), "Loading images")


def render_photos(pipeline: Pipeline, grid: Grid, windows: list[Window], footprint: float, rays: float) -> Photos:
    """The field's own pictures, in about so many rays, to stand in for photographs that are gone."""

    def picture(cutout: _Cutout) -> np.ndarray:
        seen = pipeline.render_rays(cutout.rays(*cutout.camera.size(0)))
        rgba = to_bytes(torch.column_stack([seen.color, seen.opacity]).cpu())
        return rgba.view(cutout.crop.height, cutout.crop.width, 4).numpy()

    return _gathered(grid, _cutouts(pipeline, windows, footprint, rays), picture, 1, "Rendering the field")


def pixels_in_a_cell(photos: Photos, points: np.ndarray) -> np.ndarray:
    """[V]: along a side, at the usual distance of those of the points that a view has in frame."""
    cameras, some = photos.cameras(), points[:: len(points) // 2000 + 1]
    placed = np.einsum("vij,pj->vpi", cameras[:, :3, :3], some) + cameras[:, None, :3, 3]
    framed = ((placed[..., :2] > 0) & (placed[..., :2] < placed[..., 2:] * photos.sizes[:, None])).all(-1)
    depths = [
        np.median(own[kept]) if kept.any() else math.inf for own, kept in zip(placed[..., 2], framed, strict=True)
    ]
    return np.linalg.norm(np.cross(cameras[:, 0, :3], cameras[:, 2, :3]), axis=1) / depths


def reduced(photos: Photos, factors: Iterable[float]) -> Photos:
    """Smaller and slightly blurred. The projections are shared, so to move one moves it in both."""
    assert photos.pixels is not None
    parts = []
    for view, factor in enumerate(factors):
        whole = Image.frombuffer("RGBa", tuple(photos.sizes[view]), photos.picture(photos.pixels, view))
        size = np.rint(photos.sizes[view] / max(factor, 1)).astype(int).clip(min=2)
        parts.append(
            np.asarray(whole.resize(tuple(size), Image.Resampling.BILINEAR).filter(ImageFilter.GaussianBlur(BLUR)))
        )
    sizes = np.array([part.shape[1::-1] for part in parts])
    return replace(photos, sizes=sizes, pixels=np.concatenate([part.reshape(-1, 4) for part in parts]))

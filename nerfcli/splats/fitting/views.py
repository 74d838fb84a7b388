"""The pictures that splats are fitted to, as pinhole views of the field's space. All are of training frames."""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import torch
from scipy.ndimage import binary_dilation, binary_opening, binary_propagation, median_filter
from scipy.spatial.transform import Rotation
from torch import Tensor
from tqdm import tqdm

from nerfcli.data.capture import Capture
from nerfcli.data.dataset import DECODED_AT_ONCE, GIB, Dataset, default_budget, scaled_size
from nerfcli.data.images import read_compact
from nerfcli.errors import UserError, log
from nerfcli.evaluation.colors import to_bytes
from nerfcli.evaluation.selection import spread
from nerfcli.geometry.cameras import Cameras, nearest_views
from nerfcli.geometry.pinholes import is_pinhole, resampled
from nerfcli.geometry.rays import Rays
from nerfcli.pipeline import Pipeline, Rendering
from nerfcli.splats.kernels.structures import Pinhole, View
from nerfcli.splats.lenses import Face, faces_of
from nerfcli.splats.pipeline import backdrop, fitted_size, plain_background

MAX_PHOTOGRAPHS = 1000  # a fit has too few steps to make use of more
MAX_BYTES = 2 * GIB
BYTES_IN_A_PIXEL = 5
MIN_RENDERS, MAX_RENDERS = 40, 200
RAYS_BETWEEN, NEIGHBOURS = 3000, 3
ASIDE = 0.15  # how far a view strays from the line between two cameras, as a share of its length
BURNT, BURNT_WEIGHT = 253, 32
SHOULDER = 0.8  # of white: brighter values are compressed, to make room for those that only dark frames show
BACKDROP_SAMPLES, GLANCE = 128, 100  # along a side: of a backdrop's colours, and of the pictures that it is found in
SURELY_OBJECT = 25  # steps of a byte from the backdrop
MIN_RAYS_IN_A_VIEW, MAX_RAYS_IN_A_VIEW = 500, 2000
MIN_USUAL_ERROR = 0.015
PATCH_LIMIT, EDGE_LIMIT, FRAME_LIMIT = 4.0, 2.5, 2.0  # times the usual error
MIN_TRUST = 0.02
PATCH = np.ones((3, 3), bool)


def _camera(pipeline: Pipeline, frame: int) -> Cameras:
    return pipeline.cameras[frame].to("cpu", torch.float32)


def whole_weight(shape: tuple[int, ...]) -> np.ndarray:
    return np.broadcast_to(np.uint8(255), shape[:2])


def trace(pipeline: Pipeline, cameras: list[Pinhole], directions: list[Tensor]) -> Rendering:
    """What the field shows along each camera's directions [..., 3], all in one row, on the CPU."""
    directions = [part.reshape(-1, 3) for part in directions]
    origins = [
        part.new_tensor(camera.pose[:, 3]).expand_as(part) for camera, part in zip(cameras, directions, strict=True)
    ]
    rays = Rays(torch.cat(origins), torch.cat(directions))
    seen = pipeline.render_rays(rays)
    color, opacity, surface = (part.float().cpu() for part in (seen.color, seen.opacity, seen.surface))
    if pipeline.frame.contracted:
        color, opacity = color + (1 - opacity[:, None]) * backdrop(pipeline, rays.directions), torch.ones_like(opacity)
    return Rendering(color, opacity, surface)


def photograph_views(pipeline: Pipeline, capture: Capture) -> list[View]:
    """At the size that `eval` scores, with the run's refined poses and without each frame's own exposure."""
    places = {name: place for place, name in enumerate(capture.names)}
    frames = [frame for frame in pipeline.catalog.indices("train") if pipeline.catalog.names[frame] in places]
    if not frames:
        raise UserError(f"{capture.source} has none of the run's training frames. Give its own capture with --data.")
    if missing := len(pipeline.catalog.indices("train")) - len(frames):
        log.warning(f"{capture.source} lacks {missing:,} of the run's training frames. The others are used.")
    on_disk = {frame: capture.cameras.size(places[pipeline.catalog.names[frame]]) for frame in frames}
    sizes = {frame: min(fitted_size(pipeline, frame), size) for frame, size in on_disk.items()}
    frames = _within_memory(pipeline, frames, sizes)
    behind = backdrops(pipeline, capture, [places[pipeline.catalog.names[frame]] for frame in frames])

    def read(frame: int) -> list[View]:
        place = places[pipeline.catalog.names[frame]]
        layers = read_compact(capture, place, sizes[frame], pipeline.config.data)
        rgba = np.full((*layers.color.shape[:2], 4), 255, np.uint8)
        rgba[..., : layers.color.shape[2]] = layers.color
        weight = whole_weight(rgba.shape) if layers.ignored is None else ~layers.ignored * np.uint8(255)
        if pipeline.config.train.appearance:
            rgba, weight = unexposed(pipeline, frame, rgba, weight)
        if place in behind:
            own = pipeline.unexposed(behind[place].permute(1, 2, 0), frame).permute(2, 0, 1).clamp(max=1)
            rgba = on_plain_backdrop(pipeline, rgba, own)
        camera = _camera(pipeline, frame)
        faces = faces_of(camera, sizes[frame])
        if is_pinhole(camera):
            return [View(faces[0].camera, rgba, weight)]
        return [_through(face, camera, rgba, weight) for face in faces]

    threads = max(1, min(torch.get_num_threads(), DECODED_AT_ONCE // max(map(math.prod, on_disk.values()))))
    loaders = ThreadPoolExecutor(threads)
    try:
        loading = tqdm(loaders.map(read, frames), "Loading images", len(frames), leave=False, disable=None, delay=2)
        return [view for views in loading for view in views]
    finally:
        loaders.shutdown(cancel_futures=True)


def _within_memory(pipeline: Pipeline, frames: list[int], sizes: dict[int, tuple[int, int]]) -> list[int]:
    given = pipeline.config.data.memory_gb
    budget = min(MAX_BYTES, default_budget()) if given is None else given * GIB
    largest = max(frames, key=lambda frame: math.prod(sizes[frame]))
    pixels = sum(math.prod(face.size) for face in faces_of(_camera(pipeline, largest), sizes[largest]))
    count = max(1, min(MAX_PHOTOGRAPHS, int(budget / (BYTES_IN_A_PIXEL * pixels))))
    if count < len(frames):
        log.info(f"To bound memory and time, {count:,} of the {len(frames):,} photographs are used, evenly spaced.")
    return spread(frames, count)


def _through(face: Face, camera: Cameras, rgba: np.ndarray, weight: np.ndarray) -> View:
    uv, seen = camera.project(0, camera.poses[0, :, 3] + face.directions())
    uv = torch.where(seen[..., None], uv, 0.5)
    nearest = resampled(torch.tensor(weight)[..., None].float(), uv, "nearest")[..., 0].byte().numpy()
    if not weight.all():
        seen &= resampled(torch.from_numpy(weight == 0)[..., None].float(), uv, "bicubic")[..., 0] == 0
    color = resampled(torch.from_numpy(rgba).float(), uv).round_().clamp_(0, 255).byte()
    return View(face.camera, color.contiguous().numpy(), seen.numpy() * nearest)


def rendered_views(pipeline: Pipeline, rays: int) -> list[View]:
    """The field's own pictures from the training cameras (RadSplat; Niemeyer et al. 2024), in about so many rays."""
    frames = pipeline.catalog.indices("train")
    sizes = {frame: fitted_size(pipeline, frame) for frame in frames}
    pixels = max(map(math.prod, sizes.values()))
    frames = spread(frames, min(max(rays // pixels, MIN_RENDERS), MAX_RENDERS))
    stride = max(1, round(math.sqrt(len(frames) * pixels / rays)))
    rendering = tqdm(frames, "Rendering the field", leave=False, disable=None, delay=2)
    return [view for frame in rendering for view in _rendered(pipeline, _camera(pipeline, frame), sizes[frame], stride)]


def _rendered(pipeline: Pipeline, camera: Cameras, size: tuple[int, int], stride: int) -> Iterator[View]:
    for face in faces_of(camera, size):
        sparse = Face(face.camera.strided(stride, stride // 2, stride // 2), scaled_size(face.size, stride))
        seen = trace(pipeline, [sparse.camera], [sparse.directions()])
        rgba = to_bytes(torch.column_stack([seen.color, seen.opacity])).view(*sparse.size[::-1], 4).numpy()
        yield View(sparse.camera, rgba, whole_weight(rgba.shape))


def views_between(pipeline: Pipeline, count: int, random: np.random.Generator) -> list[View]:
    """Coarse pictures of the field from between the training cameras, where nothing else would keep veils away."""
    frames = spread(pipeline.catalog.indices("train"), MAX_PHOTOGRAPHS)
    poses = pipeline.cameras.poses[frames].double().cpu().numpy()
    nearest = nearest_views(torch.from_numpy(poses), NEIGHBOURS + 1)[0].numpy()
    views: list[View] = []
    for number in range(count):
        own = number * len(frames) // count
        other = random.choice(nearest[own, 1:]) if len(frames) > 1 else own
        pose = poses[own] + random.uniform(0.2, 0.6) * (poses[other] - poses[own])
        pose[:, :3] = Rotation.from_matrix(pose[:, :3]).as_matrix()
        pose[:, 3] += ASIDE * np.linalg.norm(poses[other, :, 3] - poses[own, :, 3]) * random.normal(size=3)
        camera = _camera(pipeline, frames[own]).with_poses(torch.from_numpy(pose[None]).float())
        size = fitted_size(pipeline, frames[own])
        views += _rendered(pipeline, camera, size, max(1, round(math.sqrt(math.prod(size) / RAYS_BETWEEN))))
    return views


def unexposed(pipeline: Pipeline, frame: int, rgba: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A burnt-out value stays white, but where another frame may know better, it counts for little."""
    stored = torch.from_numpy(rgba[..., :3])
    color = pipeline.unexposed(stored / 255, frame)
    if pipeline.frame.contracted:  # an object's backdrop would no longer match the one that it is drawn on
        color = _rolled_off(color, math.exp(-pipeline.log_gain[pipeline.catalog.indices("train")].quantile(0.1)))
    found, burnt = to_bytes(color), stored >= BURNT
    if (doubtful := (burnt & (found < BURNT - 5)).any(-1).numpy()).any():
        weight = np.where(doubtful, np.minimum(weight, BURNT_WEIGHT), weight)
    rgba[..., :3] = found.maximum(stored * burnt).numpy()
    return rgba, weight


def _rolled_off(color: Tensor, brightest: float) -> Tensor:
    """Through a shoulder like film's, on which `brightest` becomes white (after Reinhard et al. 2002). Hues stay."""
    excess = (color.amax(-1, keepdim=True) - SHOULDER).relu()
    bend = 1 / (1 - SHOULDER) - 1 / (max(brightest, 1) - SHOULDER)
    return color * ((SHOULDER + excess / (1 + bend * excess)) / (SHOULDER + excess))


def backdrops(pipeline: Pipeline, capture: Capture, places: list[int]) -> dict[int, torch.Tensor]:
    """The colours [3, BACKDROP_SAMPLES, BACKDROP_SAMPLES] behind the object, by a frame's place in the capture."""
    if not pipeline.config.data.backdrop or pipeline.frame.contracted:
        return {}
    downscale = max(1, int(capture.cameras.sizes.max()) // GLANCE)
    small = Dataset(capture, places, replace(pipeline.config.data, memory_gb=None), downscale)
    if not small.backdrop:
        return {}
    ticks, slots = (torch.arange(BACKDROP_SAMPLES) + 0.5) / BACKDROP_SAMPLES, torch.arange(len(small.indices))
    uv = torch.cartesian_prod(ticks, ticks).flip(1).expand(len(slots), -1, -1)
    colors = small.backdrop.color(slots[:, None], uv)
    if pipeline.shadow:
        cameras = pipeline.frame.cameras_to_field(capture.cameras).to(pipeline.cameras.poses)
        colors *= pipeline.shadow(*cameras.rays(small.indices[:, None].to(pipeline.device), uv)).cpu()
    return dict(zip(small.indices.tolist(), colors.mT.unflatten(2, (len(ticks), -1)), strict=True))


def on_plain_backdrop(pipeline: Pipeline, rgba: np.ndarray, backdrop: torch.Tensor) -> np.ndarray:
    """Splats would otherwise spread into a haze, to draw the shading behind the object."""
    own = 255 * torch.nn.functional.interpolate(backdrop[None], rgba.shape[:2], mode="bilinear")[0].permute(1, 2, 0)
    color = torch.from_numpy(rgba[..., :3]).float()
    empty = (2 - 2 * (color - own).abs().amax(-1, keepdim=True) / SURELY_OBJECT).clamp(0, 1)
    rgba[..., :3] = to_bytes((color + empty * (255 * torch.tensor(plain_background(pipeline)) - own)) / 255).numpy()
    return rgba


def with_trust(pipeline: Pipeline, views: list[View], rays: float) -> list[View]:
    """Little weight for what the field refused to learn: passers-by, and frames that are blurred or wrongly posed.

    As in RobustNeRF (Sabour et al. 2023), such things are whole patches with a large error. Adam does not mind the
    scale of a gradient, so a part of the scene that every view distrusts is still fitted. Each view is compared with
    the field's picture at the middles of squares, with about so many rays in all.
    """
    each = min(max(rays / len(views), MIN_RAYS_IN_A_VIEW), MAX_RAYS_IN_A_VIEW)
    sides = [min(max(1, round(math.sqrt(view.weight.size / each))), *view.weight.shape) for view in views]
    errors = _errors(pipeline, [view.strided(s, s // 2, s // 2) for view, s in zip(views, sides, strict=True)])
    typical = [float(np.median(np.abs(error).max(-1))) for error in errors]
    usual = max(float(np.median(typical)), MIN_USUAL_ERROR)
    return [
        _weighted(view, np.where(_intruders(error / usual), 0, 1 / max(1, own / usual / FRAME_LIMIT) ** 4), side)
        for view, side, error, own in zip(views, sides, errors, typical, strict=True)
    ]


def _errors(pipeline: Pipeline, views: list[View]) -> list[np.ndarray]:
    directions = [Face(view.camera, (view.rgba.shape[1], view.rgba.shape[0])).directions() for view in views]
    seen, sizes = trace(pipeline, [view.camera for view in views], directions), [view.weight.size for view in views]
    errors, behind = [], np.array(plain_background(pipeline), np.float32)
    for view, color, opacity in zip(views, seen.color.split(sizes), seen.opacity.split(sizes), strict=True):
        rgba = view.rgba.reshape(-1, 4) / np.float32(255)
        error = color.numpy() + (rgba[:, 3:] - opacity.numpy()[:, None]) * behind - rgba[:, :3]
        errors.append(error.reshape(*view.weight.shape, 3) * (view.weight[..., None] > 0))
    return errors


def _intruders(errors: np.ndarray) -> np.ndarray:
    # Where the field is merely blurred, its errors are of both signs, and their median is small.
    patches = np.abs(median_filter(errors, (3, 3, 1))).max(-1)
    cores = binary_opening(patches > PATCH_LIMIT, PATCH)
    return binary_dilation(binary_propagation(cores, mask=patches > EDGE_LIMIT), PATCH) if cores.any() else cores


def _weighted(view: View, trust: np.ndarray, side: int) -> View:
    if trust.min() == 1:
        return view
    rows, columns = (np.arange(length) // side for length in view.weight.shape)
    weight = (255 * trust.clip(min=MIN_TRUST)).astype(np.uint8).take(columns, 1, mode="clip").take(rows, 0, mode="clip")
    return replace(view, weight=np.minimum(weight, view.weight, out=weight))

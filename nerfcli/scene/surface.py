"""Samples of the surfaces that the training cameras see, from the best evidence that a capture has."""

from dataclasses import dataclass

import torch
from torch import Tensor

from nerfcli.data.capture import Capture
from nerfcli.data.dataset import Dataset
from nerfcli.errors import log
from nerfcli.geometry.frame import SceneFrame
from nerfcli.scene.frustums import directions_through, picture_grid
from nerfcli.scene.layout import evenly
from nerfcli.scene.matching import Matches
from nerfcli.scene.sweep import sweep_depths

MAX_VIEWS = 32
MAX_POINTS = 4000
ENOUGH = 12  # samples
GUESSED_DEPTH = 3.0  # in radii of the cameras' spread, when nothing else is known


@dataclass(frozen=True)
class Surface:
    """Float64, in the capture's coordinates."""

    poses: Tensor  # [P, 3, 4], of the camera that sees each sample
    offsets: Tensor  # [P, 3], from that camera to the sample

    @property
    def depths(self) -> Tensor:
        return (self.offsets * self.poses[..., 2]).sum(-1)

    def within(self, medians: float, nearests: float) -> Tensor:
        """The samples' positions, with those beyond either multiple, of the median or the nearest distance, drawn in.

        The second keeps a view of a distant town from spreading the detail that belongs where the cameras came close.
        """
        distances = self.offsets.norm(dim=1, keepdim=True)
        reach = min(medians * distances.median(), nearests * distances.quantile(0.05))
        return self.poses[..., 3] + self.offsets * (reach / distances).clamp(max=1)


def sparse_points(capture: Capture) -> Tensor | None:
    """At most MAX_POINTS of them, if there are enough to go by."""
    if capture.points is None:
        return None
    points = capture.points.positions[evenly(len(capture.points.positions), MAX_POINTS)]
    points = points[points.isfinite().all(1)]
    return points if len(points) >= ENOUGH else None


def measured_bounds(capture: Capture) -> Tensor | None:
    """The near and far depth of every frame, unless they are placeholders: measured ones differ between frames."""
    bounds = capture.depth_bounds
    if bounds is None or not (bounds.isfinite().all() and (bounds > 0).all()):
        return None
    return bounds if bounds[:, 0].max() > 1.0001 * bounds[:, 0].min() else None


def known_points(capture: Capture, matches: Matches | None, frame: SceneFrame) -> Tensor | None:
    """The capture's own points and the matched ones, in the field's space, if there are enough to go by."""
    both = sparse_points(capture), matches.points(capture.cameras) if matches else None
    found = [it for it in both if it is not None]
    if sum(map(len, found)) < ENOUGH:
        return None
    return frame.points_to_field(torch.cat([it[evenly(len(it), 2 * MAX_POINTS)] for it in found]))


def room_around(capture: Capture, matches: Matches | None, frame: SceneFrame) -> Tensor | None:
    """Each training camera's distance to the nearest thing that is known, in the field's units."""
    views = capture.indices("train")
    if (points := known_points(capture, matches, frame)) is None:
        bounds = measured_bounds(capture)
        return None if bounds is None else bounds[views, 0] / frame.scale
    strays, positions = 1 + len(points) // 1000, frame.points_to_field(capture.cameras.poses[views, :, 3])
    parts = (torch.cdist(part, points).topk(1 + strays, largest=False).values[:, -1] for part in positions.split(256))
    return torch.cat(list(parts))


def _from_points(capture: Capture, views: Tensor) -> Surface | None:
    if (points := sparse_points(capture)) is None:
        return None
    seen = capture.cameras.project(views[:, None], points[None])[1]
    distances = (points - capture.cameras.poses[views, None, :, 3]).norm(dim=-1)
    distances, nearest = distances.masked_fill(~seen, torch.inf).min(0)  # the view least likely to be blocked
    poses = capture.cameras.poses[views[nearest[distances.isfinite()]]]
    return Surface(poses, points[distances.isfinite()] - poses[..., 3])


def _from_depths(capture: Capture, views: Tensor, uv: Tensor, depths: Tensor) -> Surface:
    """depths: [views, places], along the cameras' axes, 0 where unknown."""
    poses, rays = capture.cameras.poses[views], directions_through(capture.cameras[views], uv)
    cosines = (rays * poses[:, None, :, 2]).sum(-1)
    view, place = ((depths > 0) & (cosines > 0.1)).nonzero().unbind(1)
    return Surface(poses[view], (rays * (depths / cosines)[..., None])[view, place])


def _from_depth_images(capture: Capture, dataset: Dataset) -> Surface | None:
    if not dataset.has_depth:
        return None
    slots, uv = dataset.indices.argsort()[evenly(len(dataset.indices), MAX_VIEWS)], picture_grid(12, 12).flatten(0, 1)
    depths = dataset.read(slots[:, None], *(uv * dataset.sizes[slots, None]).long().unbind(-1)).depth
    return None if depths is None else _from_depths(capture, dataset.indices[slots], uv, depths)


def _from_bounds(capture: Capture, views: Tensor) -> Surface | None:
    if (bounds := measured_bounds(capture)) is None:
        return None
    uv = picture_grid(8, 8).flatten(0, 1)
    mix = torch.arange(len(uv)) * 0.618034 % 1  # even in inverse depth, and unrelated to the place in the picture
    return _from_depths(capture, views, uv, 1 / ((1 - mix) / bounds[views, :1] + mix / bounds[views, 1:]))


def _from_sweep(capture: Capture, dataset: Dataset, around_cameras: SceneFrame) -> Surface:
    cameras = capture.cameras[dataset.indices]
    slots, offsets = sweep_depths(dataset, around_cameras.cameras_to_field(cameras))
    return Surface(cameras.poses[slots], around_cameras.directions_to_capture(offsets) * around_cameras.scale)


def find_surface(capture: Capture, dataset: Dataset, around_cameras: SceneFrame) -> Surface:
    """around_cameras: a frame whose box is about as large as the cameras' spread."""
    training = torch.tensor(capture.indices("train"))
    views = training[evenly(len(training), MAX_VIEWS)]
    for source in (
        lambda: _from_points(capture, views),
        lambda: _from_bounds(capture, views),
        lambda: _from_depth_images(capture, dataset),
        lambda: _from_sweep(capture, dataset, around_cameras),
    ):
        if (surface := source()) is not None and len(surface.offsets) >= ENOUGH:
            return surface
    log.warning(
        "The photographs do not show how far away the scene is, so its size is a guess. "
        "If the result is blurred, set --scene.center and --scene.radius."
    )
    poses, rays = capture.cameras.poses[views], directions_through(capture.cameras[views], picture_grid(3, 3))
    depth = GUESSED_DEPTH * around_cameras.scale
    if capture.box_hint is not None:  # its centre is usually the subject, while its size is often far too generous
        depth = max(around_cameras.scale, float((capture.box_hint.mean(0) - poses[..., 3]).norm(dim=1).median()))
    return Surface(poses.repeat_interleave(9, 0), rays.reshape(-1, 3) * depth)

"""The views that a page offers: the one it opens on, its viewpoints and its tour. All are in the upright space."""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
import torch

from nerfcli.evaluation.selection import spread
from nerfcli.geometry.lenses import PANORAMAS
from nerfcli.geometry.similarity import Similarity
from nerfcli.splats.gaussians import Splats
from nerfcli.splats.pipeline import SplatPipeline
from nerfcli.videos.paths.choosing import LONGEST_WALK, WIDEST_VIEW
from nerfcli.videos.paths.files import SECONDS_BETWEEN_KEYFRAMES
from nerfcli.videos.paths.generated import facing, focus, headings, level_pitch, looking, unit, usual_pose
from nerfcli.videos.paths.path import CameraPath, pinholes

STRAYS = 0.005  # the share of splats that may lie outside the picture of an object
FILLED = 0.8  # of the picture's shorter side, by an object at most; the labels have the rest
MAX_KEYFRAMES, VIEWS_OF_A_LONG_PATH = 30, 8
TOUR_RATE, MAX_TOUR_VIEWS = 15, 3000  # in a second, and in all
ROOM_VIEWS, CANDIDATES = 5, 80
PATCH, IN_THE_WAY, FARTHEST_PATCH = 0.25, 0.6, 4  # in distances to near things
WORTH_A_VIEW = 0.1  # of the best one's worth


class View(NamedTuple):
    """A level camera that looks at the pivot x, y, z, from the direction that the two angles give in radians.

    One that walks is at its pivot.
    """

    x: float
    y: float
    z: float
    distance: float
    azimuth: float
    elevation: float
    half_view: float  # the tangent of half the field of view, along the picture's shorter side

    @classmethod
    def of(cls, pose: np.ndarray, distance: float, half_view: float) -> Self:
        pivot, elevation = pose[:, 3] + distance * pose[:, 2], -math.asin(np.clip(pose[2, 2], -1, 1))
        return cls(*map(float, (*pivot, distance, headings(pose) + math.pi, elevation, half_view)))

    @property
    def pivot(self) -> np.ndarray:
        return np.array(self[:3])

    @property
    def pose(self) -> np.ndarray:
        pose = facing(self.pivot, self.azimuth - math.pi, -self.elevation)
        pose[:, 3] -= self.distance * pose[:, 2]
        return pose


def surface_points(drawn: SplatPipeline, pose: np.ndarray, half_view: float, side: int) -> np.ndarray:
    """What a square picture of the splats shows, as a point [P, 3] for each pixel that shows any."""
    fov = math.degrees(2 * math.atan(half_view))
    camera = pinholes(drawn.frame.upright_to_field.pose(pose)[None], fov, (side, side))
    depths = drawn.render(camera, antialias=False).depth.numpy() / drawn.frame.scale
    ticks = half_view * (2 * np.arange(side) + 1 - side) / side
    directions = unit(np.stack([*np.meshgrid(ticks, ticks), np.ones((side, side))], -1)) @ pose[:, :3].T
    return (pose[:, 3] + depths[..., None] * directions)[depths > 0]


def opening_pose(poses: np.ndarray, kind: str | None) -> np.ndarray:
    """A typical one. Round a subject it is one of the nearer half, and is turned to keep that in the middle."""
    eyes = poses[:, :, 3]
    distances = np.linalg.norm(focus(poses) - eyes, axis=1)
    if kind == "unbounded":
        return usual_pose(looking(eyes, focus(poses) - eyes)[distances <= np.median(distances)])
    return usual_pose(poses[[distances.argmin()]] if kind == "aerial" else poses)


def view_of_scene(poses: np.ndarray, pose: np.ndarray, half_view: float) -> View:
    """From `pose`, about the place that all of `poses` look at."""
    return View.of(pose, max((focus(poses) - pose[:, 3]) @ pose[:, 2], 0.25), half_view)


def view_of_object(splats: Splats, pose: np.ndarray, half_view: float, has_surroundings: bool) -> View | None:
    """From the side of `pose`, with the splats centred and filling the picture. None if they are a whole scene."""
    solid = splats.means[splats.opacity_logits > splats.opacity_logits.median() - 1].numpy()
    centre = np.quantile(solid, [STRAYS, 1 - STRAYS], axis=0).mean(0)
    radius = np.quantile(np.linalg.norm(solid - centre, axis=1), 1 - STRAYS) + splats.log_scales.median().exp().item()
    if has_surroundings and radius > np.linalg.norm(centre - pose[:, 3]) * min(2 * half_view, 1):
        return None
    view = View.of(np.column_stack([pose[:, :2], unit(centre - pose[:, 3]), centre]), 0, half_view)
    local = (solid - centre) @ view.pose[:, :3]
    clear_of_labels = np.quantile(np.abs(local[:, :2]).max(1) / (FILLED * half_view) - local[:, 2], 1 - STRAYS)
    return view._replace(distance=float(max(radius / math.sin(math.atan(half_view)), clear_of_labels)))


def views_of_room(
    drawn: SplatPipeline, poses: np.ndarray, is_walkable: Callable[..., np.ndarray], half_view: float, near: float
) -> list[View]:
    """Level views from a few of `poses`. Each shows the most photographed patches that no earlier one does."""

    def patches(pose: np.ndarray) -> tuple[set[tuple[int, ...]], float]:
        """And how open the view is, from 0 to 1: a thing close in front spoils it."""
        points = surface_points(drawn, pose, half_view, 24)
        distances = np.linalg.norm(points - pose[:, 3], axis=1) / near
        cells = np.floor(points[distances < FARTHEST_PATCH] / (PATCH * near)).astype(int)
        return set(map(tuple, cells.tolist())), (1 - (distances < IN_THE_WAY).sum() / 24**2) ** 4

    chosen = poses[spread(np.flatnonzero(is_walkable(poses[:, :, 3])).tolist() or list(range(len(poses))), CANDIDATES)]
    level = facing(chosen[:, :, 3], headings(chosen), level_pitch(poses))
    unseen = set().union(*(patches(pose)[0] for pose in chosen))
    shown, openness = zip(*map(patches, level), strict=True)
    blurs = np.array([len(each - unseen) for each in shown])  # what no photograph shows counts against a view
    # A corner shows the most, but there a step or a turn meets a wall.
    turns = np.arange(8) * math.pi / 4
    steps = np.linspace(0.1, 0.6, 6)[:, None] * near * np.stack([np.cos(turns), np.sin(turns), 0 * turns], -1)[:, None]
    weights = openness * (0.1 + is_walkable(level[:, None, None, :, 3] + steps).cumprod(2).mean((1, 2))) ** 2
    views: list[View] = []
    enough = -math.inf
    while len(views) < ROOM_VIEWS:
        gains = ([len(each & unseen) for each in shown] - blurs) * weights
        if gains.max() <= enough:
            break
        views.append(View.of(level[gains.argmax()], 0, half_view))
        unseen, enough = unseen - shown[gains.argmax()], max(enough, WORTH_A_VIEW * gains.max(), 0)
    return views


def views_of_path(path: CameraPath, to_upright: Similarity, home: View) -> tuple[list[View], list[View], float]:
    """Its keyframes, its motion and its seconds. Each view's pivot is level with that of `home`, along its axis."""
    keyframes, size = path.keyframes, path.keyframes.size(0)
    count = len(keyframes)
    stops = spread(list(range(count)), count if count <= MAX_KEYFRAMES else VIEWS_OF_A_LONG_PATH)
    is_pose_file = (path.frames, path.spline) == (count, "catmull-rom")  # which has no pace of its own
    seconds = min(SECONDS_BETWEEN_KEYFRAMES * (count - 1), LONGEST_WALK) if is_pose_file else path.frames / path.fps
    motion = path.cameras(min(2 + round(TOUR_RATE * seconds), MAX_TOUR_VIEWS), size)
    found = []
    for cameras in (keyframes[stops], motion):
        poses = to_upright.pose(cameras.poses.numpy())
        ahead = ((home.pivot - poses[:, :, 3]) * poses[:, :, 2]).sum(1).clip(0.2 * home.distance) * (home.distance > 0)
        half_views = (0.5 / cameras.intrinsics[:, :2].abs()).amin(1).clamp(max=math.tan(math.radians(WIDEST_VIEW) / 2))
        half_views[torch.isin(cameras.lens, torch.tensor(PANORAMAS))] = home.half_view
        found.append(list(map(View.of, poses, ahead, half_views.tolist())))
    return found[0], found[1] + found[1][:1] * path.loop if count > 1 else [], seconds

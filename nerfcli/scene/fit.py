"""Finding a scene's kind and its box of full detail.

Nothing here depends on the capture's axes, origin or unit: a moved capture gets the same cameras in the field's space.
"""

import math
from dataclasses import asdict, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from nerfcli.config import SceneConfig, SceneKind
from nerfcli.data.capture import Capture
from nerfcli.data.dataset import Dataset
from nerfcli.errors import UserError, log
from nerfcli.geometry.frame import SceneFrame
from nerfcli.scene import layout
from nerfcli.scene.frustums import corner_angles, is_panoramic
from nerfcli.scene.hull import Hull, centers
from nerfcli.scene.silhouettes import read_silhouettes
from nerfcli.scene.surface import Surface, find_surface, sparse_points

# The box's radius as a share of the cameras' distance to its centre.
SURROUND_RATIO = 1.0  # cameras all around the subject
ARC_RATIO = 0.75  # cameras on one side of it
FORWARD_RATIO = 0.6
NORMAL_LENS = 0.45  # radians from the axis to a corner; a longer lens shows less, and gets a smaller box
FORWARD_CENTER = 1.5  # the depth of a forward capture's centre, in near bounds

SURFACE_TRIM = 0.03  # the share of a room's or a terrain's samples that may lie beyond each side of its box
SURFACE_REACH = (2.5, 4.0)  # samples count as no farther than so many median distances, or so many of the nearest
SURFACE_MARGIN = 1.1

# What tells the kinds apart.
MIN_CONVERGENCE = 0.03  # view axes meet only if they are about 10 degrees from parallel
ONE_WAY = 0.6  # the length of the mean view direction, above which the cameras face one way
FLIGHT_WIDTH = 0.15  # a drone's deviation across its flight, as a share of its distance to the ground

MAX_DISPROPORTION = 1e6  # between the box and the cameras' spread; past it, float32 cannot tell the cameras apart

HULL_VIEWS = 24
HULL_RESOLUTION = 128

KIND_NAMES: dict[SceneKind | None, str] = {
    "object": "an object on an empty background",
    "unbounded": "an unbounded scene seen from around",
    "room": "a room seen from inside",
    "forward": "a forward-facing scene",
    "aerial": "an aerial scene seen from above",
}


def _numbers(values: Tensor) -> Any:
    """As a config takes them: a number, or a tuple."""
    return tuple(values.tolist()) if values.ndim else float(values)


def _filled(scene: SceneConfig, **found: Any) -> SceneConfig:
    """`scene`, with found values for the keys that it leaves open."""
    plain: dict[str, Any] = {
        key: _numbers(value) if isinstance(value, Tensor) else value for key, value in found.items()
    }
    return replace(scene, **{key: value for key, value in plain.items() if getattr(scene, key) is None})


def _vector(given: tuple[float, ...]) -> Tensor:
    return torch.tensor(given, dtype=torch.float64)


def _upright(scene: SceneConfig, poses: Tensor, up: Tensor) -> SceneConfig:
    """`scene` with an up and a heading."""
    up = normalize(_vector(scene.up) / max(map(abs, scene.up)), dim=0) if scene.up else up
    return _filled(scene, up=up, heading=layout.find_heading(poses, up))


def _turned_to(scene: SceneConfig, draft: SceneConfig, points: Tensor, trim: float) -> SceneConfig:
    """`draft` with the heading that suits points in its field space, unless the user's `scene` has one."""
    angle = layout.tightest_turn(points[layout.evenly(len(points), 2000), :2], trim)
    heading = SceneFrame(draft).directions_to_capture(_vector((math.cos(angle), math.sin(angle), 0)))
    return replace(draft, heading=scene.heading or _numbers(heading))


def _around(scene: SceneConfig, draft: SceneConfig, corners: Tensor) -> SceneConfig:
    """`scene`, filled in with the smallest cube that holds a box in the field space of `draft`."""
    frame = SceneFrame(draft)
    middle = frame.points_to_field(_vector(scene.center)) if scene.center else corners.double().mean(0)
    radius = (corners - middle).abs().max() * frame.scale
    return _filled(scene, **asdict(draft) | {"center": frame.points_to_capture(middle), "radius": radius})


def _fit_object(capture: Capture, dataset: Dataset, scene: SceneConfig, upright: SceneConfig) -> SceneConfig | None:
    """A tight cube around the visual hull. None if the silhouettes enclose nothing, or leave it open."""
    silhouettes = read_silhouettes(dataset, HULL_VIEWS)
    cameras = capture.cameras[silhouettes.indices]
    origins, directions = cameras.rays(torch.arange(len(cameras)), silhouettes.middles.double())
    if layout.convergence(directions) < 1e-4:
        return None
    focus = layout.find_focus(origins, directions)
    distance = (origins - focus).norm(dim=1).median()
    draft = replace(upright, kind="object", center=_numbers(focus), radius=1.5 * float(distance))

    def hull() -> Hull:
        return Hull(silhouettes, capture.cameras, SceneFrame(draft))

    for _ in range(3):  # a small object, or a long lens, needs more than one look
        corners = hull().bounds(64)
        if corners is None:
            if dataset.transparent and not scene.kind:
                log.warning(
                    "No place is inside the silhouettes of all the images, so the scene is not taken for an object. "
                    "Check the poses, and that the background is what is transparent."
                )
            return None
        if corners.abs().max() == 1 and draft.center == _numbers(focus) and not scene.kind:
            return None
        draft = _around(SceneConfig(), draft, corners)
        if (corners[1] - corners[0]).max() > 0.3:
            break
    outline = hull().grid(32).any(2).nonzero()
    if len(outline):
        draft = _turned_to(scene, draft, centers(outline, 32), trim=0)
    draft = replace(draft, radius=SceneFrame(draft).scale * math.sqrt(2))  # room for the corners that turned out
    corners = hull().bounds(HULL_RESOLUTION)
    return None if corners is None else _around(scene, draft, corners)


def _lens_factor(capture: Capture) -> float:
    training = torch.tensor(capture.indices("train"))
    angles = corner_angles(capture.cameras[training[layout.evenly(len(training), HULL_VIEWS)]])
    return min(1.0, float(angles.max()) / NORMAL_LENS)


def _looks_inward(poses: Tensor, focus: Tensor) -> bool:
    forward, positions = poses[..., 2], poses[..., 3]
    facing = (normalize(focus - positions, dim=1) * forward).sum(1) > math.cos(math.radians(35))
    return bool(layout.convergence(forward) > MIN_CONVERGENCE and facing.double().mean() > 0.7)


def _fit_unbounded(
    capture: Capture, scene: SceneConfig, upright: SceneConfig, poses: Tensor, focus: Tensor
) -> SceneConfig:
    center = _vector(scene.center) if scene.center else focus
    draft = replace(upright, kind=scene.kind or "unbounded", center=_numbers(center), radius=1.0)
    positions = SceneFrame(draft).points_to_field(poses[..., 3])
    one_sided = float(normalize(positions[:, :2], dim=1).mean(0).norm())  # 0.64 for half a circle
    ratio = SURROUND_RATIO + (ARC_RATIO - SURROUND_RATIO) * min(max((one_sided - 0.4) / 0.4, 0), 1)
    ratio *= _lens_factor(capture)
    draft = replace(draft, radius=scene.radius or ratio * float(positions.norm(dim=1).median()))
    if (points := sparse_points(capture)) is not None:
        points = SceneFrame(draft).points_to_field(points)
        if len(near := points[points.norm(dim=1) < 2]) > 100:
            return _turned_to(scene, draft, near, SURFACE_TRIM)
    return draft


def _flight_up(poses: Tensor, surface: Surface) -> Tensor | None:
    """Up, if the cameras look down from a wide plane. A forward capture differs only in being narrow."""
    forward, positions = poses[..., 2].mean(0), poses[..., 3]
    squares, axes = layout.scatter(positions - positions.mean(0))
    up = axes[:, 0] if axes[:, 0] @ forward < 0 else -axes[:, 0]
    wide = squares[1].sqrt() > FLIGHT_WIDTH * surface.depths.median()
    if wide and squares[0] < 0.1 * squares[1] and up @ forward < -0.3:
        return up
    spins = poses[..., 0].mean(0).norm() < 0.5 and forward.norm() > 0.9
    return -normalize(forward, dim=0) if spins else None


def _fit_forward(scene: SceneConfig, around_cameras: SceneConfig, poses: Tensor, surface: Surface) -> SceneConfig:
    """A box in front of the cameras, with its y axis along their mean view."""
    forward = normalize(poses[..., 2].mean(0), dim=0)
    up = layout.find_up(poses)
    up = up - (up @ forward) * forward
    upright = _upright(scene, poses, normalize(up if up.norm() > 0.1 else -poses[0, :, 1], dim=0))
    draft = replace(around_cameras, kind="forward", up=upright.up, heading=upright.heading)
    frame = SceneFrame(draft)
    # The tenth percentile ignores stray points, and is a little beyond the nearest surface.
    depth = FORWARD_CENTER * float(surface.depths.abs().quantile(0.1)) / 1.1
    low, high = frame.points_to_field(poses[..., 3] + depth * forward).quantile(_vector((0.02, 0.98)), dim=0)
    half = max(FORWARD_RATIO * depth / frame.scale, float((high - low).max()) / 2 + 0.3 * depth / frame.scale)
    return _around(scene, draft, (low + high) / 2 + _vector((-half, half))[:, None])


def _fit_surface(scene: SceneConfig, draft: SceneConfig, points: Tensor) -> SceneConfig:
    """A cube around nearly all of some points."""
    draft = _turned_to(scene, draft, SceneFrame(draft).points_to_field(points), SURFACE_TRIM)
    corners = SceneFrame(draft).points_to_field(points).quantile(_vector((SURFACE_TRIM, 1 - SURFACE_TRIM)), dim=0)
    return _around(scene, draft, corners.mean(0) + SURFACE_MARGIN * (corners - corners.mean(0)))


def _require_in_proportion(scene: SceneConfig, middle: Tensor, spread: float) -> None:
    """Holds a given box to the cameras, which lie within `spread` of `middle`."""
    if scene.center and math.dist(scene.center, middle.tolist()) > MAX_DISPROPORTION * spread:
        mistake = f"--scene.center is {' '.join(f'{value:g}' for value in scene.center)}, which is too far from"
    elif scene.radius and not 1 / MAX_DISPROPORTION < scene.radius / spread < MAX_DISPROPORTION:
        mistake = f"--scene.radius is {scene.radius:g}, which is out of all proportion to"
    else:
        return
    raise UserError(
        f"{mistake} the cameras. They lie within {spread:.3g} of {' '.join(f'{value:.9g}' for value in middle)}. "
        "Give it in the capture's coordinates, or leave it out."
    )


def fit_scene(capture: Capture, dataset: Dataset, scene: SceneConfig) -> SceneConfig:
    """`scene`, with every key that it leaves open chosen from the training views."""
    training = capture.indices("train")
    poses = layout.poses_as_held(capture, training)
    forward, positions = poses[..., 2], poses[..., 3]
    spread = (positions - positions.mean(0)).norm(dim=1).max()
    if spread <= 1e-10 * positions.abs().max():
        raise UserError(
            f"The training cameras of {capture.source} all have one position, so nothing shows depth. "
            "Check the poses' translations, or take photographs from several places."
        )
    _require_in_proportion(scene, positions.mean(0), float(spread))
    if None not in asdict(scene).values():
        return scene
    if capture.up_hint is not None and capture.up_hint.any():
        scene = _filled(scene, up=capture.up_hint)
    floor = dataset.backdrop and dataset.backdrop.floor
    upright = _upright(scene, poses, floor[1] if floor else layout.find_up(poses))
    may_be_object = dataset.has_silhouettes and scene.kind in (None, "object")
    if may_be_object and (fitted := _fit_object(capture, dataset, scene, upright)):
        return fitted
    focus = layout.find_focus(positions, forward)
    if scene.kind in (None, "object", "unbounded") and _looks_inward(poses, focus):
        return _fit_unbounded(capture, scene, upright, poses, focus)

    draft = replace(upright, kind=scene.kind or "room", center=_numbers(positions.mean(0)), radius=float(spread))
    surface = find_surface(capture, dataset, SceneFrame(draft))
    points = surface.within(*SURFACE_REACH)
    one_way = forward.mean(0).norm() > ONE_WAY and not is_panoramic(capture.cameras[training[:1]])
    if scene.kind == "aerial" or (one_way and not scene.kind):
        up = _flight_up(poses, surface)
        if up is not None or scene.kind:
            level = _upright(
                scene, poses, up if up is not None else normalize(positions.mean(0) - points.mean(0), dim=0)
            )
            return _fit_surface(scene, replace(draft, kind="aerial", up=level.up, heading=level.heading), points)
    if scene.kind == "forward" or (one_way and not scene.kind):
        return _fit_forward(scene, draft, poses, surface)
    return _fit_surface(scene, draft, points)


def describe_scene(scene: SceneConfig) -> str:
    """Two lines about a fitted scene, in the capture's coordinates."""
    decimals = max(0, 2 - math.floor(math.log10(SceneFrame(scene).scale)))  # a hundredth of the radius, or finer

    def words(values: tuple[float, ...] | None, decimals: int) -> str:
        return " ".join(f"{value:z.{decimals}f}" for value in values or ())

    return (
        f"{KIND_NAMES[scene.kind]} (kind {scene.kind})\n"
        f"Box: center {words(scene.center, decimals)}, radius {scene.radius:.{decimals}f}, "
        f"up {words(scene.up, 3)}, heading {words(scene.heading, 3)}"
    )

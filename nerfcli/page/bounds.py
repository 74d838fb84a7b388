"""Where a page's camera may go: near the training cameras, facing as they did, and clear of the surfaces.

The surfaces are points, from small pictures of the splats themselves, so fog that would be drawn counts as one.
web/space.js and web/camera.js keep to these bounds. All is in the upright space.
"""

import math
from collections.abc import Iterable
from itertools import compress, product
from typing import Any

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from nerfcli.evaluation.selection import spread
from nerfcli.page.views import View, surface_points
from nerfcli.scene.frustums import is_panoramic
from nerfcli.splats.pipeline import SplatPipeline
from nerfcli.videos.paths.generated import facing, headings, level_pitch, unit

SIDE = 64  # pixels
MAX_CAMERAS, CUBES, MAX_PLACES, MAX_POINTS = 80, 24, 200, 60_000
WITNESSES = 3
CELLS_IN_A_MARGIN = 2.5  # at least, so that no eye slips between the points
WIDEST_GAP = math.radians(100)  # between two cameras' directions, that may be crossed
LEAST_SLACK, MOST_SLACK = math.radians(5), math.radians(25)  # past the directions that were photographed
# Round an object, in its first view's distance.
ORBIT_MARGIN, FARTHEST_FROM_OBJECT, PAST_HOME = 1 / 12, 6, 1.15
SUBJECT = 0.6  # of the first picture, in a whole scene that is seen from around
# On a walk, in the distance to near things.
WALK_MARGIN, ELBOW_ROOM, SPACING, ASIDE, PICKED_WITHIN = 0.2, 0.35, 0.25, 1.0, 2.5
WALL_POINTS, OVER_TABLES = 8, (1, 1, 3)  # a wall is so many points, whose heights count this much more
SAME_POINT = 0.06  # of its distance
LESS_KNOWN = 0.12  # of a view


def orbit_bounds(drawn: SplatPipeline, poses: np.ndarray, home: View, is_whole_scene: bool) -> dict[str, Any]:
    """The pivot stays in a box round the object, or round most of what the photographs show."""
    eyes, margin, half_side = poses[:, :, 3], ORBIT_MARGIN * home.distance, home.half_view * home.distance
    outward, cell = unit(eyes - home.pivot), min(margin / CELLS_IN_A_MARGIN, 2 * half_side / SIDE)
    limits = _angles(np.arctan2(outward[:, 1], outward[:, 0]), np.arcsin(outward[:, 2]))
    if is_whole_scene:
        farthest = max(float(np.quantile(np.linalg.norm(eyes - home.pivot, axis=1), 0.9)), PAST_HOME * home.distance)
        seen = [surface_points(drawn, pose, home.half_view, SIDE) for pose in _few(poses, MAX_CAMERAS)]
        box = np.quantile(np.vstack([home.pivot, *seen]), [0.1, 0.9], axis=0)
        if drawn.config.scene.kind == "unbounded":
            box = box.clip(home.pivot - SUBJECT * half_side, home.pivot + SUBJECT * half_side)
        if drawn.config.scene.kind == "aerial":  # from above, all sides look alike
            limits["swing"] = math.pi
        points = _agreed(seen, eyes, margin)
        points = points[np.linalg.norm(points - points.clip(*box), axis=1) < farthest + margin]
    else:
        farthest, limits["highest"] = FARTHEST_FROM_OBJECT * home.distance, math.pi / 2
        # From all sides and not only the photographed ones, so that the points enclose it.
        around = (home._replace(azimuth=2.4 * i, elevation=math.asin((2 * i + 1) / 40 - 1)) for i in range(40))
        points = _seen_from(drawn, (view.pose for view in around), home.half_view, SIDE)
        box = np.quantile(np.vstack([home.pivot, points]), [0, 1], axis=0)
    low, high = np.minimum(box[0], home.pivot), np.maximum(box[1], home.pivot)
    ground = min(eyes[:, 2].min(), home.pose[2, 3], low[2] + margin)
    return limits | _surfaces(points, cell, margin) | {"box": [low, high], "farthest": farthest, "ground": ground}


def walk_bounds(
    drawn: SplatPipeline, poses: np.ndarray, route: np.ndarray, wanted: np.ndarray, half_view: float, near: float
) -> dict[str, Any]:
    """The eye stays within reach of its stands: places on and beside `route` [N, 3], and those that are `wanted`.

    A place is a stand if about as much of the view round it was photographed as is usual on the route, which rules
    out the far side of a wall and a dead end that the camera never faced. The route between stands is kept too.
    """
    eyes, margin = poses[:, :, 3], WALK_MARGIN * near
    limits = _angles(headings(poses) + math.pi, -np.arcsin(poses[:, 2, 2].clip(-1, 1)))
    limits["highest"] = max(limits["highest"], 2 * MOST_SLACK)  # far enough down to see where one treads
    photographed = _Photographed(drawn, _few(poses, MAX_CAMERAS), half_view)
    if is_panoramic(drawn.cameras[:1]).any():
        limits |= {"swing": math.pi, "lowest": -math.pi / 2, "highest": math.pi / 2}
        photographed = _Photographed(drawn, np.vstack([_cube(eye) for eye in _few(eyes, CUBES)]), 1)

    on_route, beside, spacing = _places(route, near, photographed.tree)
    places = np.vstack([on_route, beside])
    rings = [_seen_from(drawn, _cube(place)[:4], 1, SIDE // 3) for place in places]
    band = level_pitch(poses), math.atan(half_view)
    known = np.array([photographed.share(ring, place, *band) for ring, place in zip(rings, places, strict=True)])
    is_stand = known >= np.median(known[: len(on_route)]) - LESS_KNOWN
    is_stand[KDTree(on_route).query(wanted)[1]] = True
    first, last = np.flatnonzero(is_stand[: len(on_route)])[[0, -1]]
    is_stand[first:last] = True

    points = _agreed([*photographed.seen, *compress(rings, is_stand)], eyes, margin)
    distances, nearest = KDTree(eyes).query(points)
    is_near = distances < PICKED_WITHIN * near
    points, drops = points[is_near], (eyes[nearest, 2] - points[:, 2])[is_near]
    height = max(np.quantile(drops, 0.9) if len(drops) else near, margin)  # of the eye above the floor

    # A wall from close by is a blank, so one comes close only where the camera did, as in a doorway.
    way = _thinned(np.vstack([wanted, route[is_stand[KDTree(on_route).query(route)[1]]]]), spacing / 3)
    stands = np.vstack([way, beside[is_stand[len(on_route) :]]])
    surfaces = _surfaces(points, margin / CELLS_IN_A_MARGIN, margin)
    walls = KDTree(surfaces["points"] * surfaces["cell"] * OVER_TABLES).query(stands * OVER_TABLES, [WALL_POINTS])[0]
    reaches = (walls[:, 0] - ELBOW_ROOM * near).clip(max=spacing)
    reaches[: len(way)] = reaches[: len(way)].clip(spacing / 2)
    walk = {"stands": np.column_stack([stands, reaches])[reaches > 0].round(4), "near": near, "height": height}
    return limits | surfaces | walk


def is_walkable(bounds: dict[str, Any], eyes: np.ndarray, slack: float = 0) -> np.ndarray:
    """For places [..., 3], as web/space.js has it. `slack` is the share of the margin that they may use up."""
    places, stands = eyes.reshape(-1, 3), bounds["stands"]
    is_clear = KDTree(bounds["points"] * bounds["cell"]).query(places)[0] > (1 - slack) * bounds["margin"]
    return (is_clear & (cdist(places, stands[:, :3]) < stands[:, 3]).any(1)).reshape(eyes.shape[:-1])


class _Photographed:
    """The points that some poses see, each with the direction in which it is seen."""

    def __init__(self, drawn: SplatPipeline, poses: np.ndarray, half_view: float) -> None:
        self.seen = [surface_points(drawn, pose, half_view, SIDE) for pose in poses]
        self.tree = KDTree(np.vstack(self.seen))
        sights = [points - pose[:, 3] for points, pose in zip(self.seen, poses, strict=True)]
        self._sights = np.vstack([*sights, np.zeros(3)])  # the tree gives the last for a neighbour that it lacks

    def share(self, points: np.ndarray, eye: np.ndarray, pitch: float, spread: float) -> float:
        """Of the points that `eye` sees within `spread` of `pitch`, those that were photographed from its side."""
        sights = points[np.abs(np.arcsin(unit(points - eye)[:, 2]) - pitch) < spread] - eye
        gaps, found = self.tree.query(eye + sights, 8)
        is_same = gaps < SAME_POINT * np.linalg.norm(sights, axis=1, keepdims=True)
        return (is_same & ((self._sights[found] * sights[:, None]).sum(-1) > 0)).any(1).sum() / max(len(sights), 1)


def _places(route: np.ndarray, near: float, surfaces: KDTree) -> tuple[np.ndarray, np.ndarray, float]:
    """Evenly spaced places on the route and beside it, and their spacing, which grows for a long walk."""
    spacing = SPACING * near
    while True:
        on_route, most = _thinned(route, 0.8 * spacing), int(ASIDE * near / spacing)
        steps = [(x, y, 0) for x, y in product(range(-most, most + 1), repeat=2) if math.hypot(x, y) <= most]
        beside = (on_route[:, None] + spacing * np.array(steps)).reshape(-1, 3)
        places = _thinned(
            np.vstack([on_route, beside[surfaces.query(beside)[0] > 1.5 * WALK_MARGIN * near]]), 0.8 * spacing
        )
        if len(places) <= MAX_PLACES:
            return on_route, places[len(on_route) :], spacing
        spacing *= 1.25


def _thinned(places: np.ndarray, gap: float) -> np.ndarray:
    """Each of them, in turn, that is further than `gap` from the earlier ones."""
    tree, is_covered, kept = KDTree(places), np.zeros(len(places), bool), []
    for index, place in enumerate(places):
        if not is_covered[index]:
            kept.append(place)
            is_covered[tree.query_ball_point(place, gap)] = True
    return np.array(kept)


def _angles(azimuths: np.ndarray, elevations: np.ndarray) -> dict[str, float]:
    """A little more than their range. The azimuth swings either way from its middle."""
    ordered = np.sort(azimuths % math.tau)
    gaps = np.diff(ordered, append=ordered[0] + math.tau)
    swing = math.pi - gaps.max() / 2
    slack = np.clip(swing / 2, LEAST_SLACK, MOST_SLACK)
    return {
        "middle": ordered[gaps.argmax()] + gaps.max() / 2 + math.pi,
        "swing": math.pi if gaps.max() <= WIDEST_GAP else swing + slack,
        "lowest": max(elevations.min() - LEAST_SLACK, min(elevations.min(), 0)),
        "highest": min(elevations.max() + slack, math.pi / 2),
    }


def _cube(eye: np.ndarray) -> np.ndarray:
    """Poses of four level views, and then one up and one down."""
    return facing(np.tile(eye, (6, 1)), np.arange(6) * math.pi / 2, np.array([0, 0, 0, 0, 1, -1]) * math.pi / 2)


def _few(rows: np.ndarray, count: int) -> np.ndarray:
    return rows[spread(list(range(len(rows))), count)]


def _seen_from(drawn: SplatPipeline, poses: Iterable[np.ndarray], half_view: float, side: int) -> np.ndarray:
    return np.vstack([surface_points(drawn, pose, half_view, side) for pose in poses])


def _agreed(seen: list[np.ndarray], eyes: np.ndarray, margin: float) -> np.ndarray:
    """The points that other pictures show too, and where no camera stood. The rest is a veil over one view."""
    points, pictures = np.vstack(seen), np.repeat(np.arange(len(seen)), list(map(len, seen)))
    cells = np.unique(np.floor(points / margin).astype(np.int64) @ [1 << 40, 1 << 20, 1], return_inverse=True)[1]
    witnesses = np.bincount(np.unique(cells * len(seen) + pictures) // len(seen))
    points = points[witnesses[cells] >= min(WITNESSES, 1 + len(seen) // 10)]
    return points[KDTree(eyes).query(points, distance_upper_bound=margin)[0] > margin]


def _surfaces(points: np.ndarray, cell: float, margin: float) -> dict[str, Any]:
    """One point for each cell that holds any, in cells. Too many make the cells larger."""
    while len(cells := np.unique(np.round(points / cell).astype(np.int32), axis=0)) > MAX_POINTS:
        cell *= 1.25
    return {"points": cells, "cell": cell, "margin": max(margin, CELLS_IN_A_MARGIN * cell)}


def packed_bounds(bounds: dict[str, Any]) -> dict[str, Any]:
    """With the points as the steps between their cells' numbers in a grid, which are short to write."""
    cells = bounds["points"]
    corner = cells.min(0, initial=0)
    shape = cells.max(0, initial=0) - corner + 1
    steps = np.diff(np.ravel_multi_index((cells - corner).T, shape), prepend=0)
    return bounds | {"points": steps, "corner": corner, "shape": shape}

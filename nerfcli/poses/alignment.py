"""Giving the poses a real scale and orientation, from known positions of the cameras."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from nerfcli.errors import UserError
from nerfcli.geometry.similarity import Similarity
from nerfcli.poses.pictures import Picture
from nerfcli.poses.reference import Row, positions_of

_MIN_COUNT = 3
_THINNEST = 0.01
# The positions must spread this many times their error across their main direction, or the turn about it is a guess.
_SPREAD_OVER_ERROR = 2
_NOTABLE_ERROR = 0.05
_TRIALS, _MIN_TO_OUTVOTE, _OUTLIER_MEDIANS = 200, 6, 5
# How far a whole walk's altitudes may be off, in metres, and its cameras from level, in radians.
_ALTITUDE_ERROR, _ROLL_ERROR = 5.0, 0.02
# WGS 84.
_EQUATOR_METRES = 6_378_137.0
_ECCENTRICITY_SQUARED = 6.69437999014e-3


@dataclass(frozen=True)
class Anchors:
    """Where some of the cameras really were."""

    kind: Literal["reference", "gps"]
    label: str
    positions: dict[str, np.ndarray]
    gps_origin: list[float | None] | None = None
    """Without an altitude, the positions' heights say nothing."""


@dataclass(frozen=True)
class Alignment:
    similarity: Similarity
    error: float
    """The root mean square distance of the cameras from their anchors."""
    doubts: list[str]


class Unalignable(Exception):
    """Says why the anchors cannot fix the scale and the orientation."""


def reference_anchors(pictures: list[Picture], rows: list[Row], path: Path) -> Anchors:
    positions = positions_of(pictures, rows, path)
    if len(positions) < _MIN_COUNT:
        raise UserError(
            f"{path} gives positions for {len(positions)} of the images, but {_MIN_COUNT} are needed. "
            f"Use the images' names, such as {pictures[0].original}."
        )
    if _in_a_line(np.stack(list(positions.values()))):
        raise UserError(f"The positions in {path} lie in a line, which leaves the turn about it open. Add one off it.")
    return Anchors("reference", str(path), positions)


def gps_anchors(pictures: list[Picture]) -> Anchors | None:
    """In metres east, north and up from the middle one of the tags."""
    tagged = {picture.name: picture.gps for picture in pictures if picture.gps}
    if not tagged:
        return None
    places = np.array(list(tagged.values()), float)
    has_altitudes = 2 * np.isfinite(places[:, 2]).sum() > len(places)
    places[:, 2] = np.nan_to_num(places[:, 2], nan=np.nanmedian(places[:, 2])) if has_altitudes else 0
    origin = np.quantile(places, 0.5, axis=0, method="nearest").tolist()
    positions = dict(zip(tagged, _east_north_up(places, origin), strict=True))
    return Anchors("gps", "the GPS tags", positions, [*origin[:2], origin[2] if has_altitudes else None])


def align(poses: dict[str, np.ndarray], anchors: Anchors) -> Alignment:
    """How to take cameras to the anchors. poses: camera-to-world [3, 4], in OpenCV's axes."""
    names = [name for name in anchors.positions if name in poses]
    if len(names) < _MIN_COUNT:
        raise Unalignable(f"only {len(names)} posed images have a position, and {_MIN_COUNT} are needed")
    cameras, target = (np.stack([places[name] for name in names]) for places in (poses, anchors.positions))
    if anchors.gps_origin:
        similarity, agree, error = _fit_level(cameras, target, has_altitudes=anchors.gps_origin[2] is not None)
    else:
        similarity, agree, error = _fit_survey(cameras[..., 3], target)
    doubts, length = [], _spreads(target[agree])[0]
    if strays := [name for name, agrees in zip(names, agree, strict=True) if not agrees]:
        doubts.append(f"Ignored {len(strays)} of the positions as far from the cameras, first that of {strays[0]}.")
    if error > _NOTABLE_ERROR * length:
        doubts.append(f"The positions miss the cameras by {error / length:.0%} of their spread, so the scale is rough.")
    return Alignment(similarity, error, doubts)


def _fit_survey(source: np.ndarray, target: np.ndarray) -> tuple[Similarity, np.ndarray, float]:
    """`_fit`, if the positions settle it."""
    similarity, agree, error = _fit(source, target)
    if _in_a_line(target[agree]):
        raise Unalignable("the positions lie in a line, or at one spot")
    length, width, _ = _spreads(target[agree])
    if error > _NOTABLE_ERROR * length and _fit(source, target * [1, 1, -1])[2] < error / 5:
        raise Unalignable("the positions are a mirror image of the cameras; are two of the axes swapped?")
    _require_spread(width, error)
    return similarity, agree, error


def _fit_level(cameras: np.ndarray, target: np.ndarray, has_altitudes: bool) -> tuple[Similarity, np.ndarray, float]:
    """`_fit` for GPS, whose altitudes drift by metres. The map gives scale and north, and the cameras give up."""
    centres, flat = cameras[..., 3], np.array([1, 1, 0])
    rough, agree, _ = _fit(centres, target)
    metres = rough.scale * (centres - centres[agree].mean(0))
    # Without altitudes the walk is taken to be level, give or take a fifth of its extent.
    height_error = _ALTITUDE_ERROR + (0 if has_altitudes else _spreads(target[agree])[0] / 5)
    up = _up(cameras[agree], metres[agree] / height_error, (target[agree, 2] - target[agree, 2].mean()) / height_error)
    standing = Similarity(Rotation.align_vectors([0, 0, 1], up)[0].as_matrix())
    on_the_map, agree, error = _fit(standing.points(centres) * flat, target * flat, _level_least_squares)
    _require_spread(_spreads(target[agree] * flat)[0], error)
    similarity = standing.then(on_the_map)
    lift = np.median((target - similarity.points(centres))[agree, 2])
    return similarity.then(Similarity(shift=(0, 0, lift))), agree, error


def _up(cameras: np.ndarray, centres: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """People and gimbals hold a camera level. The heights, in units of their error, settle what that leaves open."""
    right, down, forward = (cameras[..., axis] for axis in range(3))

    def misfits(vector: np.ndarray) -> np.ndarray:
        up = vector / np.linalg.norm(vector)
        # The last term, a faint pull to the tops of the pictures, is for a straight walk that looks sideways.
        rolls, pull = np.arctan(right @ up / 0.1) * 0.1 / _ROLL_ERROR, 0.2 * (1 + down @ up)
        return np.concatenate([rolls, centres @ up - heights, pull])

    vector = least_squares(misfits, -(down + 0.25 * forward).mean(0)).x
    return vector / np.linalg.norm(vector)


def _require_spread(spread: float, error: float) -> None:
    if spread <= max(_SPREAD_OVER_ERROR * error, 1e-6):
        raise Unalignable(f"the positions miss the cameras by {error:.3g}, too much for a spread of {spread:.3g}")


def _east_north_up(places: np.ndarray, origin: list[float]) -> np.ndarray:
    """places: [N, 3] of latitude, longitude and altitude."""
    latitude, longitude, altitude = np.vstack([origin, places]).T
    latitude, longitude = np.radians(latitude), np.radians(longitude)
    ups = np.column_stack(
        [np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)]
    )
    radius = _EQUATOR_METRES / np.sqrt(1 - _ECCENTRICITY_SQUARED * np.sin(latitude) ** 2)
    from_centre = ups * (radius + altitude)[:, None]
    from_centre[:, 2] -= _ECCENTRICITY_SQUARED * radius * np.sin(latitude)
    east = np.array([-np.sin(longitude[0]), np.cos(longitude[0]), 0])
    return (from_centre[1:] - from_centre[0]) @ np.column_stack([east, np.cross(ups[0], east), ups[0]])


def _in_a_line(points: np.ndarray) -> bool:
    # Less the first point, so that rounding cannot give a spread to one far position that is repeated.
    length, width, _ = _spreads(points - points[0])
    return bool(width <= _THINNEST * length)


def _misses(similarity: Similarity, source: np.ndarray, target: np.ndarray) -> np.ndarray:
    return np.linalg.norm(similarity.points(source) - target, axis=1)


def _least_squares(source: np.ndarray, target: np.ndarray) -> Similarity:
    """Umeyama (1991). Both are [N, 3]."""
    source_mean, target_mean = source.mean(0), target.mean(0)
    left, singular, right = np.linalg.svd((target - target_mean).T @ (source - source_mean))
    signs = np.array([1, 1, np.sign(np.linalg.det(left @ right))])
    rotation = left * signs @ right
    scale = float(singular @ signs / max(np.square(source - source_mean).sum(), 1e-300))
    return Similarity(rotation, scale, target_mean - scale * rotation @ source_mean)


def _level_least_squares(source: np.ndarray, target: np.ndarray) -> Similarity:
    """The same with a turn about z alone, which is the product with one complex number."""
    ours, theirs = ((points - points.mean(0)) @ [1, 1j, 0] for points in (source, target))
    factor = np.vdot(ours, theirs) / max(np.vdot(ours, ours).real, 1e-300)
    turned = Similarity((0, 0, np.angle(factor, deg=True)), float(abs(factor)))
    return turned.then(Similarity(shift=target.mean(0) - turned.points(source.mean(0))))


def _fit(
    source: np.ndarray, target: np.ndarray, solve: Callable[[np.ndarray, np.ndarray], Similarity] = _least_squares
) -> tuple[Similarity, np.ndarray, float]:
    """The fit to the points that agree with the majority, a mask of those, and their root mean square error."""
    agree = np.ones(len(source), bool)
    if len(source) >= _MIN_TO_OUTVOTE:
        random = np.random.default_rng(0)
        triples = (random.choice(len(source), 3, replace=False) for _ in range(_TRIALS))
        # A triple fits itself almost exactly, so it is judged by the other points.
        trials = ((_misses(solve(source[trio], target[trio]), source, target), trio) for trio in triples)
        typical, errors = min(((np.median(np.delete(m, triple)), m) for m, triple in trials), key=lambda pair: pair[0])
        extent = np.median(np.linalg.norm(target - np.median(target, axis=0), axis=1))
        agree = errors <= max(_OUTLIER_MEDIANS * typical, 0.02 * extent)
    similarity = solve(source[agree], target[agree])
    return similarity, agree, float(np.sqrt(np.square(_misses(similarity, source, target)[agree]).mean()))


def _spreads(points: np.ndarray) -> np.ndarray:
    """The standard deviations along the three principal axes, largest first."""
    return np.linalg.svd(points - points.mean(0), compute_uv=False) / np.sqrt(len(points))

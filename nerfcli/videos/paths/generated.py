"""Paths that need no file. They stay near the training cameras, since the field is known only from there.

Poses are float64 arrays [N, 3, 4] in field space, where z is up.
"""

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.distance import cdist

UP = np.array([0.0, 0.0, 1.0])
_WIDEST_GAP = np.radians(100)  # an orbit crosses a gap between cameras up to this wide, and otherwise swings
_STEEPEST = np.radians(75)
_MAX_STOPS = 400
_WALKING_PACE, _TURNING_PACE = 0.5, np.radians(35)  # in a second: of the distance to near things, and of the head
_STEADYING = 0.5  # seconds
_RARE_PITCH = 0.15  # the share of the photographs that may look higher, or lower, than a walk does


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-12)


def looking(positions: np.ndarray, forward: np.ndarray, up: np.ndarray = UP) -> np.ndarray:
    forward = unit(forward)
    right = np.cross(forward, up)
    right = unit(np.where(np.linalg.norm(right, axis=-1, keepdims=True) > 1e-9, right, [1.0, 0.0, 0.0]))
    return np.stack([right, np.cross(forward, right), forward, positions], -1)


def focus(poses: np.ndarray) -> np.ndarray:
    """The point nearest to all the cameras' axes. Where parallel axes leave it open, it is the box's middle."""
    forward, positions = poses[:, :, 2], poses[:, :, 3]
    across = np.eye(3) - forward[:, :, None] * forward[:, None, :]
    return np.linalg.solve(across.mean(0) + 0.01 * np.eye(3), np.einsum("nij,nj->i", across, positions) / len(poses))


def usual_pose(poses: np.ndarray) -> np.ndarray:
    """The training camera that is most like the others, made level unless it looks straight down."""
    forward = poses[:, :, 2]
    usual_pitch, one_way = np.median(forward[:, 2]), forward.mean(0) * (np.linalg.norm(forward.mean(0)[:2]) > 0.5)
    pose = poses[(forward @ one_way - np.abs(forward[:, 2] - usual_pitch)).argmax()]
    return looking(pose[:, 3], pose[:, 2]) if abs(pose[2, 2]) < 0.95 else pose


def orbit(poses: np.ndarray, frames: int, turns: int = 1, sway: float = 0.0) -> np.ndarray:
    """Round the subject, at the distance and height of the nearest cameras. `sway` adds a rise and a fall."""
    center = focus(poses)
    offsets = poses[:, :, 3] - center
    azimuths = np.arctan2(offsets[:, 1], offsets[:, 0])
    elevations = np.arcsin(unit(offsets)[:, 2])
    phase = 2 * np.pi * np.arange(frames) / frames
    azimuth = _sweep(azimuths, turns * phase)

    sample = slice(None, None, len(poses) // _MAX_STOPS + 1)
    nearness = np.exp(3 * np.cos(azimuth[:, None] - azimuths[sample]))
    nearness /= nearness.sum(1, keepdims=True)
    distance = nearness @ np.linalg.norm(offsets[sample], axis=-1)
    elevation = nearness @ elevations[sample] + sway * elevations.std() * np.sin(phase)
    elevation = elevation.clip(elevations.min(), elevations.max()).clip(-_STEEPEST, _STEEPEST)
    outward = np.stack([np.cos(azimuth), np.sin(azimuth), np.tan(elevation)], -1) * np.cos(elevation)[:, None]
    positions = center + distance[:, None] * outward

    if (poses[:, :, 2] * unit(offsets)).sum(-1).mean() > 0:  # a room, photographed from its middle
        pitch = np.tan(np.arcsin(poses[:, 2, 2].clip(-1, 1)).mean())
        return looking(positions, np.stack([np.cos(azimuth), np.sin(azimuth), np.full(frames, pitch)], -1))
    return looking(positions, -outward)


def _sweep(azimuths: np.ndarray, phase: np.ndarray) -> np.ndarray:
    """A full circle from the first camera, or there and back across the arc that the cameras cover."""
    ordered = np.sort(azimuths)
    gaps = np.diff(ordered, append=ordered[0] + 2 * np.pi)
    widest = gaps.argmax()
    if gaps[widest] <= _WIDEST_GAP:
        return azimuths[0] + phase
    middle, reach = ordered[widest] + gaps[widest] / 2 + np.pi, np.pi - gaps[widest] / 2
    return middle + 0.85 * reach * np.sin(phase)


def spiral(poses: np.ndarray, frames: int) -> np.ndarray:
    """Two loops in front of a scene that is seen from one side, or two rising and falling turns round any other."""
    forward = poses[:, :, 2].mean(0)
    if np.linalg.norm(forward) < 0.8:
        return orbit(poses, frames, turns=2, sway=1.3)
    middle = looking(poses[:, :, 3].mean(0), forward, _upright(unit(forward), -poses[:, :, 1].mean(0)))
    axes, center = middle[:, :3], middle[:, 3]
    radii = np.quantile(np.abs((poses[:, :, 3] - center) @ axes), 0.7, axis=0)
    depth = max((focus(poses) - center) @ axes[:, 2], 4 * radii.max(), 0.1)
    phase = 2 * np.pi * np.arange(frames) / frames
    positions = center + (np.stack([np.cos(2 * phase), np.sin(2 * phase), np.sin(phase)], -1) * radii) @ axes.T
    return looking(positions, center + depth * axes[:, 2] - positions, -axes[:, 1])


def _upright(forward: np.ndarray, own_up: np.ndarray) -> np.ndarray:
    """The scene's up, except for a camera that looks almost along it, which keeps its own."""
    steepness = ((np.abs(forward[..., 2:]) - 0.85) / 0.1).clip(0, 1)
    return unit((1 - steepness) * UP + steepness * unit(own_up))


def tour_length(poses: np.ndarray) -> float:
    return float(_lengths(_stops(poses))[-1])


def tour(poses: np.ndarray, frames: int) -> np.ndarray:
    """Past the cameras at an even pace, without the shake of a hand."""
    stops = _stops(poses)
    fine = _resample(stops, 8 * len(stops))
    smooth = gaussian_filter1d(fine, min(len(stops) / 4, 12), axis=0, mode="nearest")
    positions, forward, up = np.split(_resample(smooth, frames), 3, axis=1)
    return looking(positions, forward, _upright(unit(forward), up))


def level_pitch(poses: np.ndarray) -> float:
    """In radians above the horizon: as level as a fair share of the photographs are, so that the picture is known."""
    return float(np.clip(0, *np.quantile(np.arcsin(poses[:, 2, 2].clip(-1, 1)), [_RARE_PITCH, 1 - _RARE_PITCH])))


def headings(poses: np.ndarray) -> np.ndarray:
    """The angle about z of each view, or of its picture's top edge where it looks straight down."""
    forward, right = poses[..., 2], poses[..., 0]
    steep = np.abs(forward[..., 2]) > 0.95
    return np.where(steep, np.arctan2(right[..., 0], -right[..., 1]), np.arctan2(forward[..., 1], forward[..., 0]))


def facing(positions: np.ndarray, heading: np.ndarray | float, pitch: np.ndarray | float) -> np.ndarray:
    """Poses with a level horizon."""
    x, y, level, rise = np.broadcast_arrays(np.cos(heading), np.sin(heading), np.cos(pitch), np.sin(pitch))
    right, forward = np.stack([y, -x, 0 * x], -1), np.stack([level * x, level * y, rise], -1)
    return np.stack([right, np.cross(forward, right), forward, positions], -1)


def walk(poses: np.ndarray, near: float, rate: float) -> np.ndarray:
    """The tour as a visitor would make it, with `rate` poses in a second: looking level, and slowing down to turn.

    A capture need have no unit, so the pace follows `near`, the distance to near things: about a person's height.
    """
    route = tour(poses, 8 * min(len(poses), _MAX_STOPS))
    paces = np.array([*[_WALKING_PACE * near] * 3, _TURNING_PACE])
    seconds = np.column_stack([route[:, :, 3], np.unwrap(headings(route))]) / paces
    even = _resample(seconds, 1 + round(rate * _lengths(seconds)[-1]))
    steady = gaussian_filter1d(even, _STEADYING * rate, axis=0, mode="nearest") * paces
    return facing(steady[:, :3], steady[:, 3], level_pitch(poses))


def _stops(poses: np.ndarray) -> np.ndarray:
    """Position, forward and up of each camera, in the order of the visit: as taken, unless that jumps about."""
    poses = poses[:: len(poses) // _MAX_STOPS + 1]
    up = _upright(poses[:, :, 2], -poses[:, :, 1])
    stops = np.concatenate([poses[:, :, 3], poses[:, :, 2], up], -1)
    short = stops[_short_route(cdist(stops, stops))]
    return short if _lengths(short)[-1] < 0.7 * _lengths(stops)[-1] else stops


def _short_route(distances: np.ndarray) -> np.ndarray:
    """From the first stop to the nearest unvisited one, again and again; then crossings are undone (2-opt)."""
    route, left = [0], np.arange(1, len(distances))
    while len(left):
        route.append(left[distances[route[-1], left].argmin()])
        left = left[left != route[-1]]
    # A last stop that is near every other lets the real route end anywhere.
    order, distances = np.array([*route, len(distances)]), np.pad(distances, (0, 1))
    improved = True
    while improved:
        improved = False
        for i in range(1, len(order) - 2):
            a, b, c, d = order[i - 1], order[i], order[i + 1 : -1], order[i + 2 :]
            gains = distances[a, b] + distances[c, d] - distances[a, c] - distances[b, d]
            if gains.max() > 1e-9:
                end = i + 2 + gains.argmax()
                order[i:end], improved = order[i:end][::-1], True
    return order[:-1]


def _lengths(rows: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.linalg.norm(np.diff(rows, axis=0), axis=-1).cumsum()])


def _resample(rows: np.ndarray, count: int) -> np.ndarray:
    lengths = _lengths(rows)
    even = np.linspace(0, lengths[-1], count)
    return np.stack([np.interp(even, lengths, column) for column in rows.T], -1)

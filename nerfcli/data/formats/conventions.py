"""From other programs' ways of stating a pose to ours: [3, 4] camera-to-world, with x right, y down and z forward."""

from collections.abc import Sequence

import numpy as np
from numpy import ndarray as Array

FROM_OPENGL = (1, -1, -1, 1)
"""Multiplies the columns of a pose whose camera has y up and looks along -z."""
UNPOSED = np.full((3, 4), np.nan)
HALF_PIXEL = 0.5
"""Added to the principal point of ARKit and OpenCV, which put the first pixel's centre at 0."""
MILLIMETRE = 0.001
Y_UP, Z_UP = np.eye(3)[1:]


def quaternion_matrix(wxyz: Array | Sequence[float]) -> Array:
    """[..., 3, 3] of [..., 4]. A quaternion of no length gives NaN."""
    with np.errstate(all="ignore"):
        unit = np.asarray(wxyz) / np.linalg.norm(wxyz, axis=-1, keepdims=True)
        w, axis = unit[..., :1, None], unit[..., None, 1:]
        twice = 2 * np.cross(axis, np.eye(3))
        return (np.eye(3) + w * twice + np.cross(axis, twice)).swapaxes(-1, -2)


def axis_angle_matrix(turn: Array | Sequence[float]) -> Array:
    """The rotation about a vector, by its length in radians."""
    half = np.linalg.norm(turn) / 2
    return quaternion_matrix([np.cos(half), *(np.sinc(half / np.pi) / 2 * np.asarray(turn))])


def inverted(rotation: Array, translation: Array | Sequence[float]) -> Array:
    """The poses of a world-to-camera rotation [..., 3, 3] and translation [..., 3]."""
    back = rotation.swapaxes(-1, -2)
    with np.errstate(all="ignore"):
        return np.concatenate([back, -back @ np.asarray(translation)[..., None]], axis=-1)


def chained(outer: Array, inner: Array) -> Array:
    """The pose in the world of what has the pose `inner` in the frame `outer`."""
    return outer @ np.vstack([inner, [0, 0, 0, 1]])

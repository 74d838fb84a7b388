"""Smooth motion through keyframes. Poses are float64 arrays [N, 3, 4], camera-to-world in CV axes."""

from typing import Literal, NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

Spline = Literal["nearest", "linear", "quadratic", "cubic", "catmull-rom"]

# Row n holds the weights that t**n gives to the keyframes i - 1, i, i + 1 and i + 2.
# The quadratic and the cubic are B-splines, which pass near their keyframes and not through them.
_BASES = {
    "linear": np.array([[0, 1, 0, 0], [0, -1, 1, 0]]),
    "quadratic": np.array([[1, 1, 0, 0], [-2, 2, 0, 0], [1, -2, 1, 0]]) / 2,
    "cubic": np.array([[1, 4, 1, 0], [-3, 0, 3, 0], [3, -6, 3, 0], [-1, 3, -3, 1]]) / 6,
    "catmull-rom": np.array([[0, 2, 0, 0], [-1, 0, 1, 0], [2, -5, 4, -1], [-1, 3, -3, 1]]) / 2,
}


class Keyframes(NamedTuple):
    poses: np.ndarray  # [K, 3, 4]
    angles: np.ndarray  # [K], of the view


def interpolate(keyframes: Keyframes, places: np.ndarray, spline: Spline, loop: bool) -> Keyframes:
    """The motion at `places`, which are counted in keyframes."""
    count = len(keyframes.poses)
    if spline == "nearest":
        places, spline = np.floor(places + 0.5), "linear"
    segment = np.minimum(places.astype(int), count - 1 if loop else max(count - 2, 0))
    basis = _BASES[spline]
    weights = (places - segment)[:, None] ** np.arange(len(basis)) @ basis
    neighbours = segment[:, None] + np.arange(-1, 3)
    neighbours = neighbours % count if loop else neighbours.clip(0, count - 1)

    turns = Rotation.from_matrix(keyframes.poses[:, :, :3]).as_quat()[neighbours]
    for i in range(1, 4):  # q and -q are the same rotation; take the one that turns the short way
        turns[:, i] *= np.where((turns[:, i] * turns[:, i - 1]).sum(-1, keepdims=True) < 0, -1, 1)
    rotations = Rotation.from_quat(np.einsum("nk,nkq->nq", weights, turns)).as_matrix()
    positions = np.einsum("nk,nkp->np", weights, keyframes.poses[neighbours, :, 3])
    angles = (weights * keyframes.angles[neighbours]).sum(-1).clip(keyframes.angles.min(), keyframes.angles.max())
    return Keyframes(np.concatenate([rotations, positions[..., None]], -1), angles)

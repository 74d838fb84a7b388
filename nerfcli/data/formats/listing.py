"""What a pose file says, before it is held against the files on disk, and the ways from its poses to ours."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy import ndarray as Array

from nerfcli import limits
from nerfcli.data.formats.finder import Finder
from nerfcli.data.formats.optics import Optics
from nerfcli.errors import UserError, log

"""Multiplies the columns of a pose whose camera has y up and looks along -z."""
UNPOSED = np.full((3, 4), np.nan)
HALF_PIXEL = 0.5
"""Added to the principal point of ARKit and OpenCV, which put the first pixel's centre at 0."""
MILLIMETRE = 0.001
Y_UP, Z_UP = np.eye(3)[1:]

Model = TypeVar("Model")


def quaternion_matrix(wxyz: Array | Sequence[float]) -> Array:
    """[..., 3, 3] of [..., 4]. A quaternion of no length gives NaN."""
    with np.errstate(all="ignore"):
        unit = np.asarray(wxyz) / np.linalg.norm(wxyz, axis=-1, keepdims=True)
        w, axis = unit[..., :1, None], unit[..., None, 1:]
        twice = 2 * np.cross(axis, np.eye(3))
        return (np.eye(3) + w * twice + np.cross(axis, twice)).swapaxes(-1, -2)


def inverted(rotation: Array, translation: Array | Sequence[float]) -> Array:
    """The poses of a world-to-camera rotation [..., 3, 3] and translation [..., 3]."""
    back = rotation.swapaxes(-1, -2)
    with np.errstate(all="ignore"):
        return np.concatenate([back, -back @ np.asarray(translation)[..., None]], axis=-1)


def chained(outer: Array, inner: Array) -> Array:
    """The pose in the world of what has the pose `inner` in the frame `outer`."""
    return outer @ np.vstack([inner, [0, 0, 0, 1]])


@dataclass(frozen=True)
class Shot:
    """A frame as its pose file has it."""

    written: str
    """The image, as the pose file names it."""
    pose: Array = field(default_factory=lambda: UNPOSED)
    """[3, 4] camera-to-world in OpenCV's axes. It may hold NaN."""
    optics: Optics = field(default_factory=Optics)
    split: str | None = None
    image: Path | None = None
    """Once it is paired with one that is there."""
    sides: dict[str, Any] = field(default_factory=dict)
    """The fields of `FrameFiles` other than the image."""
    depth_bounds: tuple[float, float] | None = None


class Points(NamedTuple):
    positions: Array  # [P, 3]
    track_lengths: Array | int = 0  # [P]: how many shots see each
    viewers: Array = np.empty(0, np.int64)  # those shots, point after point; one past the last is an unknown one


@dataclass(frozen=True)
class Listing:
    source: Path
    format: str
    finder: Finder
    """Its root is the capture's folder."""
    shots: list[Shot]
    other_files: Sequence[Path] = ()
    """What else was read: further pose files, calibrations and points."""
    points: Points | None = None
    depth_scale: float | None = None
    """None where nothing states it."""
    max_depth: float = math.inf
    transparent_colors: tuple[int, ...] = ()
    box: Array | None = None
    up: Array | None = None
    extras: dict[str, Any] = field(default_factory=dict)


def require_pose_file_size(path: Path) -> None:
    if (size := path.stat().st_size) > limits.JSON_BYTES:
        raise UserError(f"{path} has {size:,} bytes, past the limit of {limits.JSON_BYTES:,}. Is it the right file?")


def require_frame_count(count: int, source: Path | str) -> None:
    if count > limits.FRAMES:
        raise UserError(f"{source} lists {count:,} frames, past the limit of {limits.FRAMES:,}. Keep fewer of them.")


def require_point_count(count: int, source: Path) -> None:
    if count > limits.POINTS:
        raise UserError(f"{source} has {count:,} points, past the limit of {limits.POINTS:,}. Thin them out.")


def largest(models: Sequence[Model], size: Callable[[Model], int], source: Path, kind: str = "models") -> Model:
    if len(models) > 1:
        log.warning(f"{source} has {len(models):,} {kind} that were not aligned with each other. Taking the largest.")
    return max(models, key=size)


def some(names: Sequence[str]) -> str:
    """The first few names, for a message."""
    shown = ", ".join(name[-200:] for name in names[:3])
    return f"{shown} and {len(names) - 3:,} more" if len(names) > 3 else shown

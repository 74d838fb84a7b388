"""instant-ngp's base_cam.json. Its keyframes are in that program's unit cube, with the axes in the order y, z, x."""

import numpy as np
from scipy.spatial.transform import Rotation

from nerfcli.data.formats.json_text import Keys, as_number
from nerfcli.data.formats.transforms import NGP_OFFSET, NGP_SCALE
from nerfcli.geometry.similarity import Similarity
from nerfcli.videos.paths import values
from nerfcli.videos.paths.path import CameraPath, Spline, pinholes

SPLINES: dict[float, Spline] = {0: "nearest", 1: "linear", 2: "quadratic", 3: "cubic"}
# Its editor resets `duration_seconds` to 1 with each new keyframe. The length of its videos is a separate setting,
# which is not saved (`make_keyframe_timestamps_equidistant` and `RenderSettings`, in camera_path.h).
UNSET_SECONDS, VIDEO_SECONDS = 1.0, 5.0


def read_instant_ngp(top: Keys, extras: Keys, size: tuple[int, int]) -> CameraPath:
    """The path in the capture's coordinates. `extras` are the keys of the capture's pose file."""
    keyframes, loop = values.entries(top, "path"), top.flag("loop")
    poses = np.stack([_pose(keyframe) for keyframe in keyframes])
    fov = np.array([values.field_of_view(keyframe) for keyframe in keyframes])
    spline = SPLINES.get(top.number("spline_order") if "spline_order" in top else 3)
    if spline is None:
        raise top.mistake("spline_order", "0, 1, 2 or 3")
    seconds = top.number("duration_seconds", -1, 1e6) if "duration_seconds" in top else 0
    if seconds <= 0 or seconds == UNSET_SECONDS:
        seconds = VIDEO_SECONDS
    cameras, times = pinholes(poses, fov, size), _times(keyframes, loop)
    path = CameraPath(cameras, values.frames_in(seconds), spline=spline, loop=loop, times=times)
    return path.moved(_into_cube(extras).inverse())


def _pose(keyframe: Keys) -> np.ndarray:
    quaternion = values.vector(keyframe, "R", 4)
    if np.linalg.norm(quaternion) < 1e-6:
        raise keyframe.mistake("R", "a quaternion that is not zero")
    return np.column_stack([Rotation.from_quat(quaternion).as_matrix(), values.vector(keyframe, "T")])


def _times(keyframes: list[Keys], loop: bool) -> np.ndarray | None:
    """A timestamp is when the move away from its keyframe ends. Unless they all rise from 0, the pace is even."""
    times = np.array([0, *(as_number(keyframe.values.get("timestamp")) for keyframe in keyframes)])
    if not (np.isfinite(times).all() and (np.diff(times) > 0).all()):
        return None
    return times if loop else times[:-1]


def _into_cube(extras: Keys) -> Similarity:
    scale = extras.number("scale", 0) if "scale" in extras else NGP_SCALE
    offset = values.vector(extras, "offset") if "offset" in extras else np.full(3, NGP_OFFSET)
    if "aabb" in extras:
        low, high = values.vector(extras, "aabb", 6).reshape(2, 3)
        scale = 1 / max(np.abs(high - low).max(), 1e-6)
        offset = 0.5 - scale * (low + high) / 2
    reorder = np.eye(3) if extras.flag("from_mitsuba") else np.eye(3)[[1, 2, 0]]
    return Similarity(reorder, scale, reorder @ offset)

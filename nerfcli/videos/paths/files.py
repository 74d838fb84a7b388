"""Files of camera paths: the viewer's keyframes, nerfstudio's camera_path.json and instant-ngp's base_cam.json."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from nerfcli import limits
from nerfcli.data.formats.json_text import Keys, as_number, flattened, read_keys
from nerfcli.data.formats.transforms import NGP_OFFSET, NGP_SCALE, split_files
from nerfcli.errors import UserError, log
from nerfcli.files import replacing
from nerfcli.geometry.cameras import Cameras
from nerfcli.geometry.lenses import WHOLE_SPHERE, Lens
from nerfcli.geometry.similarity import GL_AXES, Similarity
from nerfcli.videos.paths.path import FPS, CameraPath, CropBox, Spline, pinholes

FARTHEST = 1e15
SECONDS_BETWEEN_KEYFRAMES = 2.0
TRANSFORMS_FILE = "dataparser_transforms.json"
LENSES = {"perspective": Lens.PERSPECTIVE, "fisheye": Lens.FISHEYE, "equirectangular": Lens.EQUIRECTANGULAR}
_COLMAP_TO_Z_UP = Similarity(np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]]), 1.0, np.zeros(3))
SPLINES: dict[float, Spline] = {0: "nearest", 1: "linear", 2: "quadratic", 3: "cubic"}
# Its editor resets `duration_seconds` to 1 with each new keyframe. The length of its videos is a separate setting,
# which is not saved (`make_keyframe_timestamps_equidistant` and `RenderSettings`, in camera_path.h).
UNSET_SECONDS, VIDEO_SECONDS = 1.0, 5.0


def read_entries(top: Keys, key: str) -> list[Keys]:
    """The cameras listed under `key`."""
    items = top.items(key)
    if not 1 <= len(items) <= limits.VIDEO_FRAMES:
        raise UserError(
            f"{top.place}: `{key}` lists {len(items):,} cameras, but must list 1 to {limits.VIDEO_FRAMES:,}."
        )
    return [Keys(item, f"{top.place}, camera {number}") for number, item in enumerate(items, 1)]


def read_vector(keys: Keys, key: str, count: int = 3) -> np.ndarray:
    values = np.array(keys.numbers(key, count))
    if np.abs(values).max() > FARTHEST:
        raise keys.mistake(key, f"made of numbers no larger than {FARTHEST:g}")
    return values


def read_lengths(keys: Keys, key: str) -> np.ndarray:
    if (values := read_vector(keys, key)).min() <= 0:
        raise keys.mistake(key, "three lengths above 0")
    return values


def read_pose(keys: Keys, key: str) -> np.ndarray:
    """[3, 4], from three or four rows of four numbers. Rounding in the rotation is undone."""
    matrix = read_vector(keys, key, 12 if len(flattened(keys.values.get(key))) == 12 else 16).reshape(-1, 4)
    left, stretch, right = np.linalg.svd(matrix[:3, :3])
    transposed = len(matrix) == 4 and np.abs(matrix[3, :3]).max() > 1e-3
    if transposed or stretch[2] < 0.9 * stretch[0] or np.linalg.det(matrix[:3, :3]) <= 0:
        raise keys.mistake(key, "a rotation with a position in its last column, row after row")
    return np.column_stack([left @ right, matrix[:3, 3]])


def read_size(keys: Keys, width: str, height: str, default: tuple[int, int]) -> tuple[int, int]:
    if width not in keys and height not in keys:
        return default
    across, down = (round(keys.number(key, 0.5, limits.RENDER_SIDE + 0.5)) for key in (width, height))
    return across, down


def read_field_of_view(keys: Keys) -> float:
    return keys.number("fov", 1e-3, 180)


def frames_in(seconds: float, fps: float = FPS) -> int:
    return max(1, round(seconds * fps))


def read_keyframes(top: Keys, default_size: tuple[int, int]) -> CameraPath:
    """The viewer's. They are in the capture's coordinates, so they serve any run of it."""
    keyframes = read_entries(top, "keyframes")
    poses = np.stack([read_pose(keyframe, "transform_matrix") for keyframe in keyframes]) * GL_AXES
    fov = np.array([read_field_of_view(keyframe) for keyframe in keyframes])
    loop, fps = top.flag("loop"), top.number("fps", 0.01, 1000) if "fps" in top else FPS
    seconds = top.number("seconds", 0, 1e6) if "seconds" in top else SECONDS_BETWEEN_KEYFRAMES * (len(poses) - 1 + loop)
    box = None
    if "box" in top:
        keys = Keys(top.values["box"], f"{top.place}, `box`")
        box = CropBox(read_pose(keys, "transform_matrix"), read_lengths(keys, "size"))
    cameras = pinholes(poses, fov, read_size(top, "w", "h", default_size))
    return CameraPath(cameras, frames_in(seconds, fps), fps, loop=loop, box=box)


def write_keyframes(file: Path, path: CameraPath) -> None:
    poses = path.keyframes.poses.numpy() * GL_AXES
    fov = np.degrees(2 * np.arctan(0.5 / path.keyframes.intrinsics[:, 1].numpy()))
    width, height = path.keyframes.size(0)
    content: dict[str, Any] = {
        "w": width,
        "h": height,
        "seconds": path.frames / path.fps,
        "fps": path.fps,
        "loop": path.loop,
        "keyframes": [{"transform_matrix": square(pose), "fov": angle} for pose, angle in zip(poses, fov, strict=True)],
    }
    if path.box:
        content["box"] = {"transform_matrix": square(path.box.pose), "size": path.box.size.tolist()}
    with replacing(file) as partial:
        partial.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


def square(pose: np.ndarray) -> list[list[float]]:
    return [*pose.tolist(), [0.0, 0.0, 0.0, 1.0]]


def read_nerfstudio(top: Keys, default_size: tuple[int, int]) -> CameraPath:
    """The path in the space into which nerfstudio turns and scales a capture."""
    frames = read_entries(top, "camera_path")
    poses = np.stack([read_pose(frame, "camera_to_world") for frame in frames]) * GL_AXES
    lens = LENSES.get(top.text("camera_type").lower() if "camera_type" in top else "perspective")
    if lens is None:
        raise top.mistake("camera_type", "perspective, fisheye or equirectangular")
    size = read_size(top, "render_width", "render_height", default_size)
    if lens == Lens.EQUIRECTANGULAR:
        cameras = pinholes(poses, 90, size)
        cameras.intrinsics[:] = cameras.intrinsics.new_tensor(WHOLE_SPHERE)
    else:  # It finds a fisheye's focal length by the pinhole's formula too.
        cameras = pinholes(poses, np.array([read_field_of_view(frame) for frame in frames]), size)
    cameras = Cameras(cameras.poses, cameras.intrinsics, cameras.sizes, lens=torch.full((len(frames),), lens))
    fps = len(frames) / top.number("seconds", 0) if "seconds" in top else FPS
    path = CameraPath(cameras, len(frames), fps, "linear")
    return _cropped(path, Keys(top.values["crop"], f"{top.place}, `crop`")) if "crop" in top else path


def _cropped(path: CameraPath, crop: Keys) -> CameraPath:
    rotation = Rotation.from_euler("xyz", read_vector(crop, "crop_rot") if "crop_rot" in crop else np.zeros(3))
    pose = np.column_stack([rotation.as_matrix(), read_vector(crop, "crop_center")])
    path = replace(path, box=CropBox(pose, read_lengths(crop, "crop_scale")))
    if "crop_bg_color" not in crop:
        return path
    color = Keys(crop.values["crop_bg_color"], f"{crop.place}, `crop_bg_color`")
    return replace(path, background=tuple(color.number(channel, -1, 256) / 255 for channel in "rgb"))


def recorded_normalization(file: Path, extras: Keys) -> Similarity:
    """From the capture's coordinates into nerfstudio's space, as one of its runs wrote it down."""
    top = read_keys(file)
    # The record starts from the coordinates before the capture's own conversion, so that is undone first.
    applied = Similarity()
    if "applied_transform" in extras:
        matrix = read_vector(extras, "applied_transform", 12).reshape(3, 4)
        if not np.allclose(matrix[:, :3] @ matrix[:, :3].T, np.eye(3), atol=0.01):
            raise extras.mistake("applied_transform", "a rotation and a shift")
        applied = Similarity.rigid(matrix)
    scale = top.number("scale", 1e-15, 1e15) / (extras.number("applied_scale", 0) if "applied_scale" in extras else 1)
    return applied.inverse().then(Similarity.rigid(read_pose(top, "transform"))).then(Similarity(scale=scale))


def default_normalization(poses: np.ndarray, source: Path, extras: Keys) -> Similarity:
    """What nerfstudio does with no options to the cameras `poses` of the pose file `source`."""
    if None not in split_files(source):  # It reads Blender's scenes as they are.
        return Similarity()
    log.info(f"There is no {TRANSFORMS_FILE} beside the path, so nerfstudio's default normalisation is assumed.")
    method = extras.text("orientation_override") if "orientation_override" in extras else "up"
    if method not in ("up", "none"):
        raise UserError(
            f"The capture has the `orientation_override` {method:.20}, so the path cannot be placed from its cameras. "
            f"Name the {TRANSFORMS_FILE} of nerfstudio's run with --dataparser-transforms."
        )
    converted = Similarity() if source.suffix == ".json" else _COLMAP_TO_Z_UP
    poses = converted.pose(poses)
    up, center = -poses[:, :, 1].mean(0), poses[:, :, 3].mean(0)
    rotation = np.eye(3)
    if method == "up" and np.linalg.norm(up) > 1e-9:
        rotation = Rotation.align_vectors([0.0, 0, 1], up)[0].as_matrix()
    scale = 1 / max(np.abs((poses[:, :, 3] - center) @ rotation.T).max(), 1e-12)
    return converted.then(Similarity(rotation, scale, -scale * rotation @ center))


def read_instant_ngp(top: Keys, extras: Keys, size: tuple[int, int]) -> CameraPath:
    """The path in the capture's coordinates. `extras` are the keys of the capture's pose file."""
    keyframes, loop = read_entries(top, "path"), top.flag("loop")
    poses = np.stack([_pose(keyframe) for keyframe in keyframes])
    fov = np.array([read_field_of_view(keyframe) for keyframe in keyframes])
    spline = SPLINES.get(top.number("spline_order") if "spline_order" in top else 3)
    if spline is None:
        raise top.mistake("spline_order", "0, 1, 2 or 3")
    seconds = top.number("duration_seconds", -1, 1e6) if "duration_seconds" in top else 0
    if seconds <= 0 or seconds == UNSET_SECONDS:
        seconds = VIDEO_SECONDS
    cameras, times = pinholes(poses, fov, size), _times(keyframes, loop)
    path = CameraPath(cameras, frames_in(seconds), spline=spline, loop=loop, times=times)
    return path.moved(_into_cube(extras).inverse())


def _pose(keyframe: Keys) -> np.ndarray:
    quaternion = read_vector(keyframe, "R", 4)
    if np.linalg.norm(quaternion) < 1e-6:
        raise keyframe.mistake("R", "a quaternion that is not zero")
    return np.column_stack([Rotation.from_quat(quaternion).as_matrix(), read_vector(keyframe, "T")])


def _times(keyframes: list[Keys], loop: bool) -> np.ndarray | None:
    """A timestamp is when the move away from its keyframe ends. Unless they all rise from 0, the pace is even."""
    times = np.array([0, *(as_number(keyframe.values.get("timestamp")) for keyframe in keyframes)])
    if not (np.isfinite(times).all() and (np.diff(times) > 0).all()):
        return None
    return times if loop else times[:-1]


def _into_cube(extras: Keys) -> Similarity:
    """instant-ngp's keyframes are in its unit cube, with the axes in the order y, z, x."""
    scale = extras.number("scale", 0) if "scale" in extras else NGP_SCALE
    offset = read_vector(extras, "offset") if "offset" in extras else np.full(3, NGP_OFFSET)
    if "aabb" in extras:
        low, high = read_vector(extras, "aabb", 6).reshape(2, 3)
        scale = 1 / max(np.abs(high - low).max(), 1e-6)
        offset = 0.5 - scale * (low + high) / 2
    reorder = np.eye(3) if extras.flag("from_mitsuba") else np.eye(3)[[1, 2, 0]]
    return Similarity(reorder, scale, reorder @ offset)

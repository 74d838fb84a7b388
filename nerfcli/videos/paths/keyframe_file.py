"""The keyframes that the viewer saves. They are in the capture's coordinates, so they serve any run of it."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from nerfcli.data.formats.json_text import Keys
from nerfcli.files import replacing
from nerfcli.videos.paths import values
from nerfcli.videos.paths.path import FPS, GL_AXES, CameraPath, CropBox, pinholes

SECONDS_BETWEEN_KEYFRAMES = 2.0


def read_keyframes(top: Keys, default_size: tuple[int, int]) -> CameraPath:
    keyframes = values.entries(top, "keyframes")
    poses = np.stack([values.pose(keyframe, "transform_matrix") for keyframe in keyframes]) * GL_AXES
    fov = np.array([values.field_of_view(keyframe) for keyframe in keyframes])
    loop, fps = top.flag("loop"), top.number("fps", 0.01, 1000) if "fps" in top else FPS
    seconds = top.number("seconds", 0, 1e6) if "seconds" in top else SECONDS_BETWEEN_KEYFRAMES * (len(poses) - 1 + loop)
    box = None
    if "box" in top:
        keys = Keys(top.values["box"], f"{top.place}, `box`")
        box = CropBox(values.pose(keys, "transform_matrix"), values.lengths(keys, "size"))
    cameras = pinholes(poses, fov, values.size(top, "w", "h", default_size))
    return CameraPath(cameras, values.frames_in(seconds, fps), fps, loop=loop, box=box)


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

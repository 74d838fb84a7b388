"""cameras.txt, images.txt and points3D.txt."""

import re
from array import array
from pathlib import Path

import numpy as np

from nerfcli.data.formats.colmap.records import KEYPOINT, MODELS, Camera, ModelPoints, PosedImage, matched
from nerfcli.data.formats.listing import require_frame_count, require_point_count
from nerfcli.data.formats.plain_text import lines_of


def read_cameras(path: Path) -> dict[int, Camera]:
    cameras = {}
    with lines_of(path, "CAMERA_ID MODEL WIDTH HEIGHT and the model's parameters") as lines:
        for line in filter(None, lines):
            key, model, width, height, *values = line.split()
            if model in MODELS and len(values) != len(MODELS[model]):
                raise ValueError(model)
            cameras[int(key)] = Camera(model, float(width), float(height), tuple(map(float, values)))
            require_frame_count(len(cameras), path)
    return cameras


def read_views(path: Path, keypoints: int = 0) -> list[PosedImage]:
    views: list[PosedImage] = []
    keypoints_are_next = False
    with lines_of(path, "IMAGE_ID QW QX QY QZ TX TY TZ CAMERA_ID NAME, and then a line of keypoints") as lines:
        for line in lines:
            if not line or (keypoints_are_next and _holds_keypoints(line)):
                if line and keypoints:
                    views[-1] = views[-1]._replace(keypoints=matched(_keypoints(line), keypoints))
                keypoints_are_next = False
                continue
            key, qw, qx, qy, qz, x, y, z, camera, name = line.split(maxsplit=9)
            pose = [float(value) for value in (qw, qx, qy, qz, x, y, z)]
            views.append(PosedImage(int(np.int64(key)), pose, int(camera), name))
            require_frame_count(len(views), path)
            keypoints_are_next = True
    return views


def _keypoints(line: str) -> np.ndarray:
    values = np.array(line.split(), float).reshape(-1, 3)
    return np.rec.fromarrays([values[:, :2], np.nan_to_num(values[:, 2]).clip(-1, 2.0**62)], dtype=KEYPOINT)


def _holds_keypoints(line: str) -> bool:
    """Some writers and editors drop an empty line of keypoints, and then the next image follows at once."""
    words = line.split()
    return len(words) % 3 == 0 and re.fullmatch(r"-?[0-9]+(\.0*)?", words[-1]) is not None


def read_points(path: Path) -> ModelPoints:
    positions, lengths, viewers, keys = array("d"), array("q"), array("q"), array("q")
    with lines_of(path, "POINT3D_ID X Y Z R G B ERROR and pairs of IMAGE_ID POINT2D_IDX") as lines:
        for line in filter(None, lines):
            key, x, y, z, *rest = line.split()
            keys.append(int(key) if key.isdecimal() and len(key) < 19 else -1)
            positions.extend((float(x), float(y), float(z)))
            viewers.extend(map(int, rest[4::2]))
            lengths.append(len(rest[4::2]))
            require_point_count(len(lengths), path)
    return ModelPoints(np.array(positions).reshape(-1, 3), np.array(lengths), np.array(viewers), np.array(keys))

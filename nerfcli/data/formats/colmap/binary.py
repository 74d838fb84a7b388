"""cameras.bin, images.bin and points3D.bin. Every count is held against the file's length before it is used."""

import struct
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from nerfcli.data.formats.colmap.records import MODELS, Camera, Points, View
from nerfcli.data.formats.listing import require_frame_count, require_point_count
from nerfcli.errors import UserError

COUNT = struct.Struct("<Q")
CAMERA = struct.Struct("<IiQQ")
VIEW = struct.Struct("<I7dI")
POINT = struct.Struct("<8x3d11xQ")  # without its id, colour and error
KEYPOINT_BYTES = 24
SIGHTING_BYTES = 8
LONGEST_NAME = 4096


class _Cursor:
    def __init__(self, path: Path, file: BinaryIO) -> None:
        self.path, self.file = path, file
        self.size, self.offset = path.stat().st_size, 0

    def damaged(self, cause: str) -> UserError:
        return UserError(
            f"{self.path} is damaged or cut short at byte {self.offset:,} of {self.size:,}: {cause}. "
            "Copy or export the model again."
        )

    def require(self, length: int, what: str) -> None:
        if length > self.size - self.offset:
            raise self.damaged(f"there is no room for {what}")

    def take(self, length: int, what: str) -> bytes:
        self.require(length, what)
        self.offset += length
        return self.file.read(length)

    def unpack(self, layout: struct.Struct, what: str) -> tuple[Any, ...]:
        return layout.unpack(self.take(layout.size, what))

    def count(self, least_bytes: int, what: str) -> int:
        (count,) = self.unpack(COUNT, f"the number of {what}")
        self.require(count * least_bytes, f"the {count:,} {what} that it declares")
        return count

    def skip(self, length: int) -> None:
        self.offset = self.file.seek(self.offset + length)

    def name(self) -> str:
        name, end, _ = self.file.read(LONGEST_NAME).partition(b"\0")
        if not end:
            raise self.damaged("an image's name has no end")
        self.skip(len(name) + 1)
        return name.decode(errors="surrogateescape")


@contextmanager
def _reading(path: Path) -> Iterator[_Cursor]:
    with path.open("rb") as file:
        cursor = _Cursor(path, file)
        yield cursor
        if cursor.offset < cursor.size:
            raise cursor.damaged("it goes on past the records that it declares")


def read_cameras(path: Path) -> dict[int, Camera]:
    cameras, models = {}, dict(enumerate(MODELS))
    with _reading(path) as cursor:
        count = cursor.count(CAMERA.size, "cameras")
        require_frame_count(count, path)
        for _ in range(count):
            key, number, width, height = cursor.unpack(CAMERA, "a camera")
            if number not in models:
                raise cursor.damaged(f"camera {key} has the unknown lens model {number}")
            layout = struct.Struct(f"<{len(MODELS[models[number]])}d")
            cameras[key] = Camera(models[number], width, height, cursor.unpack(layout, "a camera's parameters"))
    return cameras


def read_views(path: Path) -> list[View]:
    views = []
    with _reading(path) as cursor:
        count = cursor.count(VIEW.size + 1 + COUNT.size, "images")
        require_frame_count(count, path)
        for _ in range(count):
            key, *pose, camera = cursor.unpack(VIEW, "an image")
            views.append(View(key, pose, camera, cursor.name()))
            cursor.skip(cursor.count(KEYPOINT_BYTES, "keypoints") * KEYPOINT_BYTES)
    return views


def read_points(path: Path) -> Points:
    positions, lengths, tracks = array("d"), array("q"), bytearray()
    with _reading(path) as cursor:
        count = cursor.count(POINT.size, "points")
        require_point_count(count, path)
        for _ in range(count):
            *position, length = cursor.unpack(POINT, "a point")
            tracks += cursor.take(length * SIGHTING_BYTES, "a point's track")
            positions.extend(position)
            lengths.append(length)
    viewers = np.frombuffer(tracks, "<u4")[::2].astype(np.int64)
    return Points(np.array(positions).reshape(-1, 3), np.array(lengths), viewers)

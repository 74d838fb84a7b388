"""cameras.bin, images.bin and points3D.bin. Every count is held against the file's length before it is used."""

import struct
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy import ndarray as Array

from nerfcli.data.formats.colmap.records import KEYPOINT, MODELS, Camera, ModelPoints, PosedImage, matched
from nerfcli.data.formats.listing import require_frame_count, require_point_count
from nerfcli.errors import UserError

COUNT = struct.Struct("<Q")
CAMERA = struct.Struct("<IiQQ")
VIEW = struct.Struct("<I7dI")
POINT_BYTES = 51  # its id, position, colour, error and the length of its track
POSITION_OFFSETS = (8, 16, 24)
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

    def unpack(self, layout: struct.Struct, what: str) -> tuple[Any, ...]:
        self.require(layout.size, what)
        self.offset += layout.size
        return layout.unpack(self.file.read(layout.size))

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


def read_views(path: Path, keypoints: int = 0) -> list[PosedImage]:
    views = []
    with _reading(path) as cursor:
        count = cursor.count(VIEW.size + 1 + COUNT.size, "images")
        require_frame_count(count, path)
        for _ in range(count):
            key, *pose, camera = cursor.unpack(VIEW, "an image")
            name, listed = cursor.name(), cursor.count(KEYPOINT_BYTES, "keypoints")
            some = matched(np.fromfile(cursor.file, KEYPOINT, listed), keypoints) if keypoints else None
            views.append(PosedImage(key, pose, camera, name, some))
            cursor.skip(listed * KEYPOINT_BYTES)
    return views


def read_points(path: Path) -> ModelPoints:
    """A model can have millions, so the loop only finds where each starts."""
    with _reading(path) as cursor:
        count = cursor.count(POINT_BYTES, "points")
        require_point_count(count, path)
        data, starts, end = path.read_bytes(), array("q"), cursor.offset
        for _ in range(count):
            starts.append(end)
            end += POINT_BYTES
            if end <= len(data):
                end += SIGHTING_BYTES * COUNT.unpack_from(data, end - COUNT.size)[0]
            if end > len(data):
                cursor.offset = starts[-1]
                raise cursor.damaged("there is no room for a point and its track")
        cursor.offset = end

    def gather(dtype: str, offsets: Array) -> Array:
        from_every_byte = np.ndarray(len(data) - np.dtype(dtype).itemsize + 1, dtype, data, strides=1)
        return from_every_byte[offsets]

    heads = np.array(starts)
    lengths = gather("<i8", heads + POINT_BYTES - COUNT.size)
    tracks = heads + POINT_BYTES - SIGHTING_BYTES * (lengths.cumsum() - lengths)
    sightings = tracks.repeat(lengths) + SIGHTING_BYTES * np.arange(lengths.sum())
    positions = gather("<f8", heads[:, None] + POSITION_OFFSETS)
    return ModelPoints(positions, lengths, gather("<u4", sightings), gather("<i8", heads))

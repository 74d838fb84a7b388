"""The exports of Polycam, Record3D and 3D Scanner App. All three pass on ARKit's poses, cameras and depth."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from nerfcli.config import DataConfig
from nerfcli.data.formats.finder import Finder
from nerfcli.data.formats.json_text import Keys, read_keys
from nerfcli.data.formats.listing import (
    HALF_PIXEL,
    MILLIMETRE,
    Y_UP,
    Listing,
    Shot,
    quaternion_matrix,
    require_frame_count,
)
from nerfcli.data.formats.optics import Optics
from nerfcli.data.formats.pairing import in_place
from nerfcli.errors import UserError
from nerfcli.geometry.similarity import GL_AXES

LIDAR_RANGE = 5.0  # metres; past it the phone guesses
PER_FRAME = "perFrameIntrinsicCoeffs"


def _optics(values: Sequence[float], width: float | None = None, height: float | None = None) -> Optics:
    fx, fy, cx, cy = values
    return Optics(width=width, height=height, fx=fx, fy=fy, cx=cx + HALF_PIXEL, cy=cy + HALF_PIXEL)


def read_polycam(path: Path, config: DataConfig) -> Listing:
    """path: any file in cameras/ or corrected_cameras/, which each have their own pictures. See PolyCam/polyform."""
    cameras = path.resolve().parent
    keyframes = "keyframes/" * (cameras.parent.name == "keyframes")
    finder, corrected = Finder(cameras.parents[bool(keyframes)]), cameras.name.startswith("corrected")
    files, shots = finder.matching(cameras, "*.json"), []
    for file in files:
        camera = read_keys(file)
        pose = np.array([[camera.any_number(f"t_{row}{column}") for column in range(4)] for row in range(3)])
        values = camera.number("fx", 0), camera.number("fy", 0), camera.number("cx"), camera.number("cy")
        optics = _optics(values, camera.number("width"), camera.number("height"))
        sides = {kind: finder.picture(f"{keyframes}{kind}/{file.stem}.png") for kind in ("depth", "confidence")}
        picture = f"{keyframes}{'corrected_' * corrected}images/{file.stem}.jpg"
        shots.append(Shot(picture, pose * GL_AXES, optics, sides=sides))
    listing = Listing(path, "Polycam", finder, shots, files, depth_scale=MILLIMETRE, max_depth=LIDAR_RANGE, up=Y_UP)
    return in_place(listing, config)


def read_record3d(path: Path, config: DataConfig) -> Listing:
    """The export of EXR and JPG files, and an unpacked .r3d."""
    top, finder = read_keys(path), Finder(path.parent)
    require_frame_count(len(top.items("poses")), path)
    poses = np.reshape(top.rows("poses", 7), (-1, 7))
    if len(poses) > 1 and (poses == poses[0]).all():
        raise UserError(f"The poses in {path} never move, as Record3D has none for the front camera. Use the rear one.")
    rotations = quaternion_matrix(poses[:, [3, 0, 1, 2]])
    packed, shots = finder.place("rgbd") is not None, []
    for index, values in enumerate(_record3d_cameras(top, len(poses))):
        depth = finder.exactly(f"rgbd/{index}.depth") if packed else finder.picture(f"depth/{index}.exr")
        sides = {"depth": depth, "confidence": finder.exactly(f"rgbd/{index}.conf")}
        pose = np.column_stack([rotations[index], poses[index, 4:]]) * GL_AXES
        optics = _optics(values, top.number("w"), top.number("h"))
        shots.append(Shot(f"{'rgbd' if packed else 'rgb'}/{index}.jpg", pose, optics, sides=sides))
    return in_place(Listing(path, "Record3D", finder, shots, depth_scale=1), config)


def _record3d_cameras(top: Keys, count: int) -> list[list[float]]:
    """fx, fy, cx, cy for each frame. Focus and stabilisation move them, but older files have only the first frame's."""
    if top.values.get(PER_FRAME):
        if len(each := top.rows(PER_FRAME, 4)) != count:
            raise top.mistake(PER_FRAME, f"a list of {count:,} cameras, one for each pose")
        return each
    by_column = top.numbers("K", 9)
    if by_column[2] or by_column[5]:
        raise top.mistake("K", "listed column by column, with cx and cy in places 7 and 8")
    return [[by_column[place] for place in (0, 4, 6, 7)]] * count


def read_scanner_app(path: Path, config: DataConfig) -> Listing:
    """path: any frame's file in the export "All Data"."""
    finder = Finder(path.parent)
    files, shots = finder.matching(finder.root, "frame_*.json"), []
    for file in files:
        frame, number = read_keys(file), file.stem[len("frame_") :]
        pose = np.reshape(frame.any_numbers("cameraPoseARFrame", 16), (4, 4))[:3] * GL_AXES
        sides = {"depth": finder.picture(f"depth_{number}.png"), "confidence": finder.picture(f"conf_{number}.png")}
        shots.append(Shot(f"{file.stem}.jpg", pose, _scanner_app_optics(frame), sides=sides))
    listing = in_place(Listing(path, "3D Scanner App", finder, shots, files, depth_scale=MILLIMETRE, up=Y_UP), config)
    # The app tracks many more frames than it photographs, so those without a picture are not missed.
    return replace(listing, shots=[shot for shot in listing.shots if shot.image] or listing.shots)


def _scanner_app_optics(frame: Keys) -> Optics:
    fx, _, cx, _, fy, cy, *_ = frame.numbers("intrinsics", 9)
    optics = _optics((fx, fy, cx, cy))
    if "projectionMatrix" not in frame:
        return optics
    # No size is stated, and pictures may have been shrunk. But the projection has the focal lengths in half sides.
    projection = np.reshape(frame.numbers("projectionMatrix", 16), (4, 4))
    width, height = np.round(2 * np.array([fx, fy]) / projection.diagonal()[:2])
    agrees = abs(1 - 2 * cx / width - projection[0, 2]) < 0.05 and abs(2 * cy / height - 1 - projection[1, 2]) < 0.05
    return replace(optics, width=float(width), height=float(height)) if agrees else optics

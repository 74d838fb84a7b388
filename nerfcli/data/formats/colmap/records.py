"""What a COLMAP model holds, in either encoding, and what its numbers mean."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array

from nerfcli.data.formats.listing import inverted, quaternion_matrix
from nerfcli.data.formats.optics import Optics, unsupported_lens
from nerfcli.geometry.distortion import Distortion
from nerfcli.geometry.lenses import Lens

# In the order of their numbers in cameras.bin. The terms of supported models have their names in `Distortion`.
_TABLE = (
    ("SIMPLE_PINHOLE", Lens.PERSPECTIVE, "f cx cy"),
    ("PINHOLE", Lens.PERSPECTIVE, "fx fy cx cy"),
    ("SIMPLE_RADIAL", Lens.PERSPECTIVE, "f cx cy k1"),
    ("RADIAL", Lens.PERSPECTIVE, "f cx cy k1 k2"),
    ("OPENCV", Lens.PERSPECTIVE, "fx fy cx cy k1 k2 p1 p2"),
    ("OPENCV_FISHEYE", Lens.FISHEYE, "fx fy cx cy k1 k2 k3 k4"),
    ("FULL_OPENCV", Lens.PERSPECTIVE, "fx fy cx cy k1 k2 p1 p2 k3 d1 d2 d3"),
    ("FOV", None, "fx fy cx cy omega"),
    ("SIMPLE_RADIAL_FISHEYE", Lens.FISHEYE, "f cx cy k1"),
    ("RADIAL_FISHEYE", Lens.FISHEYE, "f cx cy k1 k2"),
    ("THIN_PRISM_FISHEYE", None, "fx fy cx cy k1 k2 p1 p2 k3 k4 sx1 sy1"),
    ("RAD_TAN_THIN_PRISM_FISHEYE", None, "fx fy cx cy k0 k1 k2 k3 k4 k5 p0 p1 s0 s1 s2 s3"),
    ("SIMPLE_DIVISION", None, "f cx cy k"),
    ("DIVISION", None, "fx fy cx cy k"),
    ("SIMPLE_FISHEYE", Lens.FISHEYE, "f cx cy"),
    ("FISHEYE", Lens.FISHEYE, "fx fy cx cy"),
    ("EUCM", None, "fx fy cx cy alpha beta"),
    ("EQUIRECTANGULAR", Lens.EQUIRECTANGULAR, "w h"),
)
MODELS = {name: parameters.split() for name, _, parameters in _TABLE}
LENSES = {name: lens for name, lens, _ in _TABLE if lens is not None}
KEYPOINT = np.dtype([("xy", "<f8", 2), ("point", "<i8")])


class Camera(NamedTuple):
    model: str
    width: float
    height: float
    parameters: tuple[float, ...]


class PosedImage(NamedTuple):
    key: int
    pose: list[float]
    """World-to-camera: a quaternion w, x, y, z and a translation."""
    camera: int
    name: str
    keypoints: Array | None = None
    """Some of those that belong to a point, as KEYPOINT, if they were asked for."""


class ModelPoints(NamedTuple):
    positions: Array  # [P, 3]
    track_lengths: Array  # [P]
    viewers: Array  # the keys of the views in each track, one track after another
    keys: Array  # [P]


def matched(keypoints: Array, most: int) -> Array:
    """At most `most` of the keypoints that belong to a point, from all over the list."""
    keypoints = keypoints[keypoints["point"] >= 0]
    return keypoints[:: len(keypoints) // most + 1].copy()


def to_optics(camera: Camera, source: Path) -> Optics:
    if camera.model not in LENSES:
        raise unsupported_lens(source, camera.model, "`colmap image_undistorter` turns any model into a pinhole.")
    values = dict(zip(MODELS[camera.model], camera.parameters, strict=True))
    return Optics(
        lens=LENSES[camera.model],
        distortion=Distortion(**{key: values[key] for key in Distortion._fields if key in values}),
        width=camera.width,
        height=camera.height,
        fx=values.get("fx", values.get("f")),
        fy=values.get("fy"),
        cx=values.get("cx"),
        cy=values.get("cy"),
    )


def to_poses(views: list[PosedImage]) -> Array:
    """[N, 3, 4] camera-to-world. A quaternion of no length gives NaN."""
    values = np.array([view.pose for view in views]).reshape(-1, 7)
    return inverted(quaternion_matrix(values[:, :4]), values[:, 4:])

"""One frame's camera in a transforms.json. Each key is the frame's own, or else the file's."""

import math

import numpy as np
from numpy import ndarray as Array

from nerfcli.data.formats.json_text import Keys, flattened
from nerfcli.data.formats.optics import SUPPORTED, Optics
from nerfcli.errors import UserError
from nerfcli.geometry.distortion import Distortion
from nerfcli.geometry.lenses import Lens

PERSPECTIVES = ("PERSPECTIVE", "SIMPLE_PINHOLE", "PINHOLE", "SIMPLE_RADIAL", "RADIAL", "OPENCV", "FULL_OPENCV")
FISHEYES = ("OPENCV_FISHEYE", "SIMPLE_RADIAL_FISHEYE", "RADIAL_FISHEYE", "SIMPLE_FISHEYE", "FISHEYE")
LENSES = dict.fromkeys(PERSPECTIVES, Lens.PERSPECTIVE) | dict.fromkeys(FISHEYES, Lens.FISHEYE)
LENSES["EQUIRECTANGULAR"] = Lens.EQUIRECTANGULAR
MODEL_FLAGS = {
    "is_fisheye": "OPENCV_FISHEYE",
    "latlong": "EQUIRECTANGULAR",
    "equirectangular": "EQUIRECTANGULAR",
    "orthographic": "orthographic",
}
LISTED_TERMS = ("k1", "k2", "k3", "k4", "p1", "p2")
FROM_OPENGL, FROM_MITSUBA = (1, -1, -1, 1), (-1, -1, 1, 1)


def has_pose(frame: Keys) -> bool:
    return "transform_matrix" in frame or "transform_matrix_start" in frame


def read_pose(top: Keys, frame: Keys) -> Array:
    """[3, 4] camera-to-world in OpenCV's axes, with NaN for what is no number."""
    moving = "transform_matrix" not in frame and "transform_matrix_start" in frame
    key = "transform_matrix_start" if moving else "transform_matrix"
    values, rows = flattened(frame.values.get(key)), frame.values.get(key, ())
    if len(values) not in (12, 16) or any(isinstance(row, list) and len(row) != 4 for row in rows):
        raise frame.mistake(key, "three or four rows of four numbers")
    if any(abs(value) > 1e-6 for value in values[12:15]) and not any(values[3:12:4]):
        raise UserError(f"{frame.place}: `{key}` has the position in its last row, not its last column. Transpose it.")
    is_mitsuba = top.flag("from_mitsuba") or "normal_mts_args" in top
    return np.array(values[:12]).reshape(3, 4) * (FROM_MITSUBA if is_mitsuba else FROM_OPENGL)


def read_optics(top: Keys, frame: Keys) -> Optics:
    def number(key: str) -> float | None:
        return next((keys.number(key) for keys in (frame, top) if key in keys), None)

    model = _model(frame) or _model(top, overruled=frame) or "PERSPECTIVE"
    if model not in LENSES:
        raise UserError(
            f"{frame.place}: the lens model {model:.60} is not supported. {SUPPORTED} Undistort the images."
        )
    lens = LENSES[model]
    if lens == Lens.EQUIRECTANGULAR:
        return Optics(lens=lens, width=number("w"), height=number("h"))
    (fx, angle_x), (fy, angle_y) = (_focal(frame, axis) or _focal(top, axis) or (None, None) for axis in "xy")
    if not any((fx, fy, angle_x, angle_y)):
        raise UserError(
            f"{frame.place} has no focal length. Add `fl_x` in pixels or `camera_angle_x` in radians, "
            "at the top level or in each frame."
        )
    return Optics(
        lens=lens,
        distortion=_distortion(_terms(top) | _terms(frame), model, frame),
        width=number("w"),
        height=number("h"),
        fx=fx,
        fy=fy,
        angle_x=angle_x,
        angle_y=angle_y,
        cx=number("cx"),
        cy=number("cy"),
    )


def _model(keys: Keys, overruled: Keys | None = None) -> str | None:
    if "ftheta_p0" in keys:
        return "ftheta"
    for flag, model in MODEL_FLAGS.items():
        if keys.flag(flag) and not (overruled and flag in overruled):
            return model
    if "camera_model" in keys:
        return keys.text("camera_model").strip().upper()
    return None


def _focal(keys: Keys, axis: str) -> tuple[float | None, float | None] | None:
    """A focal length in pixels, or a field of view in radians."""
    if f"{axis}_fov" in keys:
        return None, math.radians(keys.number(f"{axis}_fov", 1e-9, 180))
    if f"fl_{axis}" in keys:
        return keys.number(f"fl_{axis}", 0), None
    if (key := f"camera_angle_{axis}") in keys:
        if not 1e-9 < keys.number(key) < math.pi:
            raise keys.mistake(key, "an angle in radians, not degrees, between 0 and 3.14")
        return None, keys.number(key)
    return None


def _terms(keys: Keys) -> dict[str, float]:
    if "distortion_params" in keys:
        return dict(zip(LISTED_TERMS, keys.numbers("distortion_params", len(LISTED_TERMS)), strict=True))
    return {key: keys.number(key) for key in (*LISTED_TERMS, "k5", "k6") if key in keys}


def _distortion(terms: dict[str, float], model: str, frame: Keys) -> Distortion:
    k4, k5, k6 = (terms.pop(key, 0.0) for key in ("k4", "k5", "k6"))
    if LENSES[model] == Lens.FISHEYE and any((k5, k6, terms.get("p1"), terms.get("p2"))):
        raise UserError(f"{frame.place}: a fisheye with `p1`, `p2`, `k5` or `k6` is not supported. Use k1 to k4 alone.")
    # OpenCV's k4 divides the radial factor. In nerfstudio's files and in a fisheye it is one more power of the radius.
    if model == "FULL_OPENCV" or k5 or k6:
        return Distortion(**terms, d1=k4, d2=k5, d3=k6)
    return Distortion(**terms, k4=k4)

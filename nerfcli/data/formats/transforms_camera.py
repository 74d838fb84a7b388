"""One frame's camera in a transforms.json. Each key is the frame's own, or else the file's."""

import math
import re

import numpy as np
from numpy import ndarray as Array

from nerfcli.data.formats.json_text import Keys, flattened
from nerfcli.data.formats.optics import Optics, Term, unsupported_lens
from nerfcli.errors import UserError
from nerfcli.geometry.distortion import Distortion
from nerfcli.geometry.lenses import PANORAMAS, Lens
from nerfcli.geometry.similarity import GL_AXES

PERSPECTIVES = ("PERSPECTIVE", "SIMPLE_PINHOLE", "PINHOLE", "SIMPLE_RADIAL", "RADIAL", "OPENCV", "FULL_OPENCV")
FISHEYES = ("OPENCV_FISHEYE", "SIMPLE_RADIAL_FISHEYE", "RADIAL_FISHEYE", "SIMPLE_FISHEYE", "FISHEYE")
LENSES = dict.fromkeys(PERSPECTIVES, Lens.PERSPECTIVE) | dict.fromkeys(FISHEYES, Lens.FISHEYE)
LENSES |= dict.fromkeys(("BROWN", "BROWN_CONRADY", "PLUMB_BOB", "RADTAN"), Lens.PERSPECTIVE)
LENSES |= dict.fromkeys(("EQUIDISTANT", "KANNALA_BRANDT", "KANNALA_BRANDT4"), Lens.FISHEYE)
LENSES |= dict.fromkeys(("EQUIRECTANGULAR", "SPHERICAL"), Lens.EQUIRECTANGULAR) | {"EQUAL_AREA": Lens.EQUAL_AREA}
# Converters' other keys for `camera_model`. They count only if they name a lens, and not, say, a make of phone.
MODEL_KEYS = ("model", "camera_type", "lens", "lens_model", "distortion_model", "projection", "projection_type")
OTHER_LENSES = re.compile(r".*(FISHEYE|DIVISION|OMNIDIR|VR180|ORTHO|THETA).*|FOV|EUCM")
MODEL_FLAGS = {
    "is_fisheye": "OPENCV_FISHEYE",
    "latlong": "EQUIRECTANGULAR",
    "equirectangular": "EQUAL_AREA",  # so instant-ngp means it
    "orthographic": "orthographic",
}
LISTED_TERMS = ("k1", "k2", "k3", "k4", "p1", "p2")
FROM_MITSUBA = (-1, -1, 1, 1)


def is_mitsuba(top: Keys) -> bool:
    return top.flag("from_mitsuba") or "normal_mts_args" in top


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
    return np.array(values[:12]).reshape(3, 4) * (FROM_MITSUBA if is_mitsuba(top) else GL_AXES)


def read_optics(top: Keys, frame: Keys) -> Optics:
    def number(key: str) -> float | None:
        return next((keys.number(key) for keys in (frame, top) if key in keys), None)

    model = _model(frame) or _model(top, overruled=frame) or "PERSPECTIVE"
    if model not in LENSES:
        raise unsupported_lens(frame.place, model, "Undistort the images.")
    lens = LENSES[model]
    if lens in PANORAMAS:
        return Optics(lens=lens, width=number("w"), height=number("h"))
    (fx, angle_x), (fy, angle_y) = (_focal(frame, axis) or _focal(top, axis) or (None, None) for axis in "xy")
    if not any((fx, fy, angle_x, angle_y)):
        raise UserError(
            f"{frame.place} has no focal length. Add `fl_x` in pixels or `camera_angle_x` in radians, "
            "at the top level or in each frame."
        )
    distortion, dropped = _distortion(_terms(top) | _terms(frame), model)
    return Optics(
        lens=lens,
        distortion=distortion,
        dropped=dropped,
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
    named = _spelled(keys.text("camera_model")) if "camera_model" in keys else None
    if named == "EQUIRECTANGULAR":  # a file for both programs, from someone who took the two words to agree
        return named
    for flag, model in MODEL_FLAGS.items():
        if keys.flag(flag) and not (overruled and flag in overruled):
            return model
    others = (_spelled(value) for key in MODEL_KEYS if isinstance(value := keys.values.get(key), str))
    lenses = [model for model in others if model in LENSES or OTHER_LENSES.fullmatch(model[:60])]
    # "pinhole" beside "equidistant" is how Kalibr and ROS describe a fisheye.
    return named or max(lenses, key=lambda model: LENSES.get(model) != Lens.PERSPECTIVE, default=None)


def _spelled(model: str) -> str:
    return re.sub("[ -]", "_", model.strip().upper())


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


def _distortion(terms: dict[str, float], model: str) -> tuple[Distortion, tuple[Term, ...]]:
    k4, k5, k6 = (terms.pop(key, 0.0) for key in ("k4", "k5", "k6"))
    # OpenCV's k4 divides the radial factor. In nerfstudio's files and in a fisheye it is one more power of the radius.
    if LENSES[model] == Lens.FISHEYE:
        return Distortion(**terms, k4=k4), (Term("a fisheye's `k5`", k5, 11), Term("a fisheye's `k6`", k6, 13))
    if model == "FULL_OPENCV" or k5 or k6:
        return Distortion(**terms, d1=k4, d2=k5, d3=k6), ()
    return Distortion(**terms, k4=k4), ()

"""The reconstruction.json of OpenSfM and OpenDroneMap. See OpenSfM's geometry.rst."""

from functools import cache
from pathlib import Path

import numpy as np

from nerfcli.config import DataConfig
from nerfcli.data.formats.finder import Finder, home_of
from nerfcli.data.formats.json_text import Keys, read_json
from nerfcli.data.formats.listing import Z_UP, Listing, Points, Shot, inverted, largest
from nerfcli.data.formats.optics import Optics, unsupported_lens
from nerfcli.data.formats.pairing import searched
from nerfcli.errors import UserError
from nerfcli.geometry.distortion import Distortion
from nerfcli.geometry.lenses import Lens
from nerfcli.geometry.similarity import rotation

LENSES = dict.fromkeys(("perspective", "brown", "radial", "simple_radial"), Lens.PERSPECTIVE)
LENSES |= dict.fromkeys(("fisheye", "fisheye_opencv"), Lens.FISHEYE)
LENSES |= dict.fromkeys(("spherical", "equirectangular"), Lens.EQUIRECTANGULAR)


def read_opensfm(path: Path, config: DataConfig) -> Listing:
    if not isinstance(content := read_json(path), list) or not content:
        raise UserError(f"{path} must be a list of one or more models. Run OpenSfM's `reconstruct` again.")
    models = [Keys(model, f"{path}, model {number}") for number, model in enumerate(content, 1)]
    model = largest(models, lambda model: len(model.object("shots").values), path)
    optics_of = cache(lambda key: _optics(model.object("cameras").object(key)))
    shots = []
    for name, shot in model.objects("shots").items():
        pose = inverted(rotation(np.degrees(shot.any_numbers("rotation", 3))), shot.any_numbers("translation", 3))
        shots.append(Shot(name, pose, optics_of(shot.text("camera"))))
    landmarks = model.objects("points").values() if "points" in model else []
    points = Points(np.reshape([point.any_numbers("coordinates", 3) for point in landmarks], (-1, 3)))
    up = Z_UP if "reference_lla" in model and any(model.object("reference_lla").values.values()) else None
    return searched(Listing(path, "OpenSfM", Finder(home_of(path, "opensfm")), shots, points=points, up=up), config)


def _optics(camera: Keys) -> Optics:
    if (kind := camera.text("projection_type") if "projection_type" in camera else "perspective") not in LENSES:
        raise unsupported_lens(camera.place, kind, "Run OpenSfM's `undistort`, and name its folder undistorted/.")
    width, height = camera.or_zero("width") or None, camera.or_zero("height") or None
    if LENSES[kind] == Lens.EQUIRECTANGULAR:
        return Optics(lens=LENSES[kind], width=width, height=height)
    return Optics(
        lens=LENSES[kind],
        distortion=Distortion(*map(camera.or_zero, ("k1", "k2", "k3", "k4", "p1", "p2"))),
        width=width,
        height=height,
        of_longer_side=True,
        fx=camera.number("focal_x" if "focal_x" in camera else "focal", 0),
        fy=camera.or_zero("focal_y") or None,
        cx=camera.or_zero("c_x"),
        cy=camera.or_zero("c_y"),
    )

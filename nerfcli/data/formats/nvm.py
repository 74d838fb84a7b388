"""VisualSFM's NVM file, which COLMAP and OpenSfM write too."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from nerfcli.config import DataConfig
from nerfcli.data.formats.conventions import quaternion_matrix
from nerfcli.data.formats.finder import Finder
from nerfcli.data.formats.listing import Listing, Shot, largest, require_frame_count
from nerfcli.data.formats.optics import Optics
from nerfcli.data.formats.pairing import searched
from nerfcli.data.formats.plain_text import lines_of, numbers_in
from nerfcli.data.formats.tracks import Tracks
from nerfcli.errors import UserError
from nerfcli.geometry.distortion import Distortion


def read_nvm(path: Path, config: DataConfig) -> Listing:
    with lines_of(path, "NVM_V3, then a count and a line for each camera, then the same for points") as lines:
        rows, models = filter(None, lines), []
        fixed = _fixed_calibration(next(rows), path)
        while (count := int(next(rows, "0"))) > 0:
            require_frame_count(count, path)
            models.append(_model(rows, count, fixed, path))
    # A last model without points holds the pictures that could not be posed.
    models = [model for model in models if len(model[1])] or models[:1] or [([], Tracks(path, 0, 0))]
    as_colmap, tracks = largest(models, lambda model: len(model[0]), path)
    # COLMAP writes minus its own k1, which is only near to what the format means. The sightings tell which it is.
    shots = [
        replace(shot, optics=replace(shot.optics, distortion=_inverse(-shot.optics.distortion.k1)))
        for shot in as_colmap
    ]
    if tracks.misfit(as_colmap) < tracks.misfit(shots):
        shots = as_colmap
    return searched(Listing(path, "NVM", Finder(path.parent), shots, points=tracks.points()), config)


def _fixed_calibration(header: str, path: Path) -> Optics | None:
    version, *rest = header.partition("#")[0].split()
    if version != "NVM_V3":
        raise UserError(f"{path} is of the kind {version:.40}, but only NVM_V3 is supported. Save it from VisualSFM.")
    if not rest:
        return None
    fx, cx, fy, cy, *radial = map(float, rest[1:])
    if rest[0] != "FixedK" or any(radial):
        raise UserError(
            f"{path}: of shared calibrations, only FixedK without a radial term is supported. Undistort the pictures."
        )
    return Optics(fx=fx, fy=fy, cx=cx, cy=cy)


def _model(rows: Iterator[str], count: int, fixed: Optics | None, path: Path) -> tuple[list[Shot], Tracks]:
    shots = []
    for _ in range(count):
        name, *words = next(rows).rsplit(maxsplit=10)
        focal, w, x, y, z, *position, radial, _zero = numbers_in(" ".join(words), 10)
        pose = np.column_stack([quaternion_matrix([w, x, y, z]).T, position])
        optics = replace(fixed or Optics(fx=focal), distortion=Distortion(k1=-radial))
        shots.append(Shot(name.replace('"', " ").strip(), pose, optics))  # VisualSFM writes a space as a quote
    points = int(next(rows, "0"))
    tracks = Tracks(path, points, count)
    for _ in range(points):
        values = numbers_in(next(rows))
        tracks.add(values[:3], values[6:])
    return shots, tracks


def _inverse(radial: float) -> Distortion:
    """NVM's term acts on the point seen, m: it undistorts to m (1 + radial |m|^2).

    This is the Pade approximant of that map's inverse, of degree 3 over 3.
    """
    r, r2, r3 = radial, radial * radial, radial * radial * radial
    return Distortion(113 / 13 * r, 243 / 13 * r2, 85 / 13 * r3, d1=126 / 13 * r, d2=330 / 13 * r2, d3=193 / 13 * r3)

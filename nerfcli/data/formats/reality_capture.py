"""RealityCapture and RealityScan: the CSV of "Internal/External camera parameters", and XMP files."""

import csv
import re
from pathlib import Path

import numpy as np

from nerfcli.config import DataConfig
from nerfcli.data.formats.finder import Finder
from nerfcli.data.formats.json_text import Keys
from nerfcli.data.formats.listing import Z_UP, Listing, Shot, require_frame_count, require_pose_file_size
from nerfcli.data.formats.optics import Optics, Term, unsupported_lens
from nerfcli.data.formats.pairing import in_place, searched
from nerfcli.data.formats.plain_text import read_xml, xml_keys
from nerfcli.errors import UserError, log
from nerfcli.geometry.distortion import Distortion
from nerfcli.geometry.similarity import GL_AXES, rotation

FILM = 36  # millimetres, which stand for a picture's longer side
MODELS = ("perspective", "brown3", "brown4", "brown3t2", "brown4t2")
NEWER_COLUMNS = {"yaw": "heading", "f_35mm": "f", "px_norm": "px", "py_norm": "py", "z": "alt"}
NEEDED_COLUMNS = ("name", "x", "y", "alt", "heading", "pitch", "roll", "f")
WAY_OUT = "Choose a Brown model in the alignment's settings and align again, or export in COLMAP's format."


def _optics(millimetres: float, px: float, py: float, terms: list[float], aspect: float = 1, skew: float = 0) -> Optics:
    k1, k2, k3, k4, t1, t2 = terms
    return Optics(
        # The program's own export for OpenCV lists t2 as p1, and t1 as p2.
        distortion=Distortion(k1, k2, k3, k4, p1=t2, p2=t1),
        dropped=(Term("Skew", skew * FILM / millimetres, 1),),
        of_longer_side=True,
        fx=millimetres / FILM,
        fy=millimetres / FILM * aspect,
        cx=px,
        cy=py,
    )


def read_reality_capture_csv(path: Path, config: DataConfig) -> Listing:
    shots = []
    for row in _rows(path):
        heading, pitch, roll = (row.any_number(key) for key in ("heading", "pitch", "roll"))
        turn = rotation([0, 0, -heading]) @ rotation([pitch, 0, 0]) @ rotation([0, roll, 0])
        pose = np.column_stack([turn, [row.any_number(key) for key in ("x", "y", "alt")]]) * GL_AXES
        terms = [row.or_zero(key) for key in ("k1", "k2", "k3", "k4", "t1", "t2")]
        shots.append(
            Shot(row.text("name"), pose, _optics(row.number("f", 0), row.or_zero("px"), row.or_zero("py"), terms))
        )
    _require_lengths(shots, path)
    if shots and all(shot.optics.distortion.k1 and not any(shot.optics.distortion[1:]) for shot in shots):
        log.warning(f"{path} has k1 alone, read as a Brown model's. For the division model that is wrong. {WAY_OUT}")
    return searched(Listing(path, "RealityCapture CSV", Finder(path.parent), shots, up=Z_UP), config)


def _rows(path: Path) -> list[Keys]:
    """Also as a spreadsheet saves them: with semicolons or tabs, and then perhaps with decimal commas."""
    require_pose_file_size(path)
    lines = path.read_text(encoding="utf-8-sig", errors="surrogateescape").splitlines()
    start = next(
        (number for number, line in enumerate(lines) if re.search(r"(?i)\bname\b.*[,;\t]|[,;\t]\W*name\b", line[:999])),
        0,
    )
    require_frame_count(len(lines) - start - 1, path)
    try:
        header, *table = csv.reader(
            lines[start:] or [""], delimiter=max(",;\t", key="".join(lines[start : start + 1]).count)
        )
    except csv.Error as error:
        raise UserError(f"{path} is not valid CSV: {error}. Export it again.") from error
    columns = [NEWER_COLUMNS.get(title, title) for title in (title.strip("# ").lower() for title in header)]
    if lacking := [column for column in NEEDED_COLUMNS if column not in columns]:
        raise UserError(
            f"{path} has no column {', '.join(lacking)}, so it is another of RealityCapture's tables. "
            'Export the registration as "Internal/External camera parameters", or as XMP.'
        )
    rows = []
    for number, cells in enumerate(table, start + 2):
        if not any(cells) or cells[0].startswith("#"):
            continue
        if len(cells) < len(columns) or any(cells[len(columns) :]):
            raise UserError(
                f"{path}, line {number:,}: {len(cells)} values under {len(columns)} titles. Export it again."
            )
        row = dict(zip(columns, cells, strict=False))
        numbers = {column: cell.replace(",", ".") for column, cell in row.items()}
        rows.append(Keys(numbers | {"name": row["name"].strip()}, f"{path}, line {number:,}"))
    return rows


def _require_lengths(shots: list[Shot], path: Path) -> None:
    places = np.reshape([shot.pose[:2, 3] for shot in shots if np.isfinite(shot.pose).all()], (-1, 2))
    spread = np.ptp(places, axis=0).max() if len(places) else 0
    if 0 < spread < 0.1 and (np.abs(places) <= 180).all() and np.abs(places).max() > max(100 * spread, 1):
        raise UserError(
            f"The x and y of {path} seem to be longitude and latitude, not lengths. "
            "Export it in a local or a projected coordinate system, such as UTM."
        )


def read_reality_capture_xmp(path: Path, config: DataConfig) -> Listing:
    """path: any of the XMP files, which lie beside their pictures."""
    home = path.resolve().parent
    finder = Finder(home.parent if home.name.lower() == "images" else home)
    files, shots = finder.matching(home, "*.xmp"), []
    for file in files:
        descriptions = read_xml(file).iterfind(".//{*}Description")
        camera, name = xml_keys(descriptions, str(file)), file.relative_to(finder.root).with_suffix("").as_posix()
        shots.append(_xmp_shot(name, camera) if "Rotation" in camera else Shot(name))
    return in_place(Listing(path, "RealityCapture XMP", finder, shots, files, up=Z_UP), config)


def _xmp_shot(name: str, camera: Keys) -> Shot:
    terms = camera.numbers("DistortionCoeficients", 6) if "DistortionCoeficients" in camera else [0.0] * 6
    if (model := str(camera.values.get("DistortionModel", "perspective"))).lower() not in MODELS and any(terms):
        raise unsupported_lens(camera.place, model, WAY_OUT)
    optics = _optics(
        camera.number("FocalLength35mm", 0),
        camera.or_zero("PrincipalPointU"),
        camera.or_zero("PrincipalPointV"),
        terms,
        camera.number("AspectRatio", 0, default=1),
        camera.or_zero("Skew"),
    )
    to_camera = np.reshape(camera.any_numbers("Rotation", 9), (3, 3))
    return Shot(name, np.column_stack([to_camera.T, camera.any_numbers("Position", 3)]), optics)

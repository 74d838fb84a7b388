"""Bundler's .out file of version 0.3, with its list of pictures, and VisualSFM's NVM, which grew out of it."""

import re
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from nerfcli.config import DataConfig
from nerfcli.data.formats.finder import PICTURES, Finder, home_of
from nerfcli.data.formats.listing import (
    Listing,
    Points,
    Shot,
    inverted,
    largest,
    quaternion_matrix,
    require_frame_count,
    require_point_count,
)
from nerfcli.data.formats.optics import Optics
from nerfcli.data.formats.pairing import searched
from nerfcli.data.formats.plain_text import lines_of, numbers_in
from nerfcli.errors import UserError, log
from nerfcli.geometry.distortion import Distortion
from nerfcli.geometry.similarity import GL_AXES

MAX_COMPARED = 5000  # sightings

MAX_TRIED = 30  # text files, in search of the list
_PICTURE = re.compile(rf".*?({'|'.join(map(re.escape, PICTURES))})(?=\s|$)|\S+", re.IGNORECASE)
_UNDISTORTED = re.compile(r"undist|\.rd\.", re.IGNORECASE)


class Tracks:
    """Points, each with the places where cameras saw it."""

    def __init__(self, source: Path, count: int, cameras: int) -> None:
        require_point_count(count, source)
        self._cameras = cameras
        self._positions, self._lengths, self._sightings = array("d"), array("q"), array("d")

    def __len__(self) -> int:
        return len(self._lengths)

    def add(self, position: list[float], sightings: list[float]) -> None:
        """sightings: a count, and then the camera, feature, x and y of each."""
        if len(position) != 3 or not sightings or len(sightings) != 1 + 4 * sightings[0]:
            raise ValueError(sightings)
        self._positions.extend(position)
        self._lengths.append(int(sightings[0]))
        self._sightings.extend(sightings[1:])

    def points(self) -> Points:
        viewers = np.array(self._sightings)[::4]
        viewers = np.where((viewers >= 0) & (viewers < self._cameras), viewers, self._cameras).astype(np.int64)
        return Points(np.array(self._positions).reshape(-1, 3), np.array(self._lengths), viewers)

    def misfit(self, shots: Sequence[Shot], y_up: bool = False) -> float:
        """The median pixels by which these cameras miss the sightings, or NaN.

        A common shift does not count: some programs measure from the middle, and others from a corner.
        """
        positions, lengths, viewers = self.points()
        chosen = np.flatnonzero(viewers < self._cameras)[:: len(viewers) // MAX_COMPARED + 1]
        points = positions[np.cumsum(lengths).searchsorted(chosen, "right")]
        errors = []
        for viewer, point, seen in zip(
            viewers[chosen], points, np.reshape(self._sightings, (-1, 4))[chosen, 2:], strict=True
        ):
            pose, optics = shots[viewer].pose, shots[viewer].optics
            local, terms = (point - pose[:, 3]) @ pose[:, :3], optics.distortion
            plane = local[:2] / local[2]
            powers = (plane @ plane) ** np.arange(1, 4)
            factor = (1 + powers @ terms[:3]) / (1 + powers @ terms[6:])
            errors.append((optics.fx or np.nan) * factor * plane - seen * [1, -1 if y_up else 1])
        finite = np.reshape([error for error in errors if np.isfinite(error).all()], (-1, 2))
        return float(np.median(np.hypot(*(finite - np.median(finite, axis=0)).T))) if len(finite) >= 10 else np.nan


def read_bundler(path: Path, config: DataConfig) -> Listing:
    with path.open("rb") as file:
        if (version := re.search(rb"Bundle file v([0-9.]+)", file.read(100))) and version[1] != b"0.3":
            raise UserError(f"{path} is of Bundler's version {version[1].decode()}, but only 0.3 is supported.")
    list_file, shots = _list_file(path), []
    with lines_of(list_file, "a picture's name") as lines:
        names = [match[0] for line in lines if (match := _PICTURE.match(line[:4096]))]
    with lines_of(path, "the counts, then five lines for each camera and three for each point") as lines:
        rows = filter(None, lines)
        cameras, points = map(int, next(rows).split())
        require_frame_count(cameras, path)
        if cameras != len(names):
            raise UserError(
                f"{path} has {cameras:,} cameras, but {list_file} has {len(names):,} names. "
                "They are paired by their order: use the list that was exported with it."
            )
        for name in names:
            (focal, k1, k2), *rotation, translation = [numbers_in(next(rows), 3) for _ in range(5)]
            pose = inverted(np.array(rotation), translation) * GL_AXES
            optics = Optics(fx=focal, distortion=Distortion(k1, k2))
            shots.append(Shot(name, pose, optics) if focal else Shot(name))
        tracks = Tracks(path, points, cameras)
        for _ in range(points):
            position, _color, sightings = [numbers_in(next(rows)) for _ in range(3)]
            tracks.add(position, sightings)
    # OpenDroneMap's opensfm/ has undistorted copies, and the originals lie beside it.
    finder = Finder(home_of(list_file, "opensfm"))
    listing = searched(Listing(path, "Bundler", finder, shots, [list_file], tracks.points()), config)
    pictures = ["/".join(shot.image.parts[-2:]) for shot in listing.shots if shot.image]
    if not pictures or not any(any(shot.optics.distortion) for shot in shots):
        return listing
    # Programs that export undistorted copies may leave k1 and k2 as they were. Their names or sightings show it.
    straight = [replace(shot, optics=replace(shot.optics, distortion=Distortion())) for shot in listing.shots]
    fit_better = tracks.misfit(straight, y_up=True) < tracks.misfit(shots, y_up=True) / 2
    if not (fit_better or all(map(_UNDISTORTED.search, pictures))):
        return listing
    log.info(f"The pictures of {path} are undistorted copies, so its k1 and k2 are not applied.")
    return replace(listing, shots=straight)


def _list_file(path: Path) -> Path:
    """Bundler keeps it one folder up. Other programs name it after the model, or as they please."""
    twin = path.stem.replace("bundle", "list")  # OpenSfM's bundle_r000.out has list_r000.out
    twins = [f"{twin}.txt", f"{twin}.out"] if twin != path.stem else []
    names = f"{path.stem}.lst", f"{path.name}.list.txt", f"{path.stem}.list.txt", *twins, "list.txt"
    for folder in path.resolve().parents[:2]:
        finder = Finder(folder)
        named = map(finder.exactly, names)
        texts = [file for kind in ("*.lst", "*.txt", "list*.out") for file in finder.matching(folder, kind)][:MAX_TRIED]
        if found := next(filter(None, named), None):
            return found
        if len(lists := list(filter(_lists_pictures, texts))) == 1:
            return lists[0]
    raise UserError(f"{path} has no names of pictures. Put their list beside it, as list.txt or {path.stem}.lst.")


def _lists_pictures(path: Path) -> bool:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        first = _PICTURE.match(file.read(4096).lstrip())
    return bool(first and first[1])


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

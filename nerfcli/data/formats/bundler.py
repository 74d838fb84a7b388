"""Bundler's .out file of version 0.3, with its list of pictures."""

import logging
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from nerfcli.config import DataConfig
from nerfcli.data.formats.conventions import FROM_OPENGL, inverted
from nerfcli.data.formats.finder import PICTURES, Finder, home_of
from nerfcli.data.formats.listing import Listing, Shot, require_frame_count
from nerfcli.data.formats.optics import Optics
from nerfcli.data.formats.pairing import searched
from nerfcli.data.formats.plain_text import lines_of, numbers_in
from nerfcli.data.formats.tracks import Tracks
from nerfcli.errors import UserError
from nerfcli.geometry.distortion import Distortion

log = logging.getLogger("nerfcli")

MAX_TRIED = 30  # text files, in search of the list
_PICTURE = re.compile(rf".*?({'|'.join(map(re.escape, PICTURES))})(?=\s|$)|\S+", re.IGNORECASE)
_UNDISTORTED = re.compile(r"undist|\.rd\.", re.IGNORECASE)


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
            pose = inverted(np.array(rotation), translation) * FROM_OPENGL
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

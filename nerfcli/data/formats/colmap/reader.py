"""Choosing a COLMAP model, and pairing it with its pictures."""

import posixpath
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array

from nerfcli.config import DataConfig
from nerfcli.data.formats.colmap import binary, text
from nerfcli.data.formats.colmap.records import ModelPoints, PosedImage, to_optics, to_poses
from nerfcli.data.formats.finder import Finder, Folder, normalized
from nerfcli.data.formats.listing import Listing, Points, Shot
from nerfcli.errors import UserError, log

READERS: dict[str, ModuleType] = {".bin": binary, ".txt": text}
PLACES: tuple[str, ...] = (".", "sparse", "colmap/sparse", "dense/sparse", "dense/0/sparse", "distorted/sparse")
PLACES += ("colmap_sparse", "colmap_text", "colmap")
WRAPPERS = ("sparse", "colmap", "colmap_sparse", "colmap_text", "distorted")  # folders that hold no pictures
MAX_SIGHTINGS = 100  # of one image


def find_models(folder: Path) -> Iterator[list[Path]]:
    """The images files of the models in a capture. Those that one reconstruction left come in one list."""
    for place in PLACES:
        parent = folder / place
        numbered = sorted((len(name), name) for name in Folder(str(parent)).folders if name.isdigit())
        if models := list(filter(None, map(_images_file, [parent, *(parent / name for _, name in numbered)]))):
            yield models


def _images_file(folder: Path) -> Path | None:
    """Any two of a model's three files count, so that the message can name a missing one. Binary wins a tie."""
    files = Folder(str(folder)).files
    parts = {suffix: [f"{stem}{suffix}" in files for stem in ("images", "cameras", "points3D")] for suffix in READERS}
    best = max(parts, key=lambda suffix: sum(parts[suffix][:2]))
    return folder / f"images{best}" if sum(parts[best]) >= 2 else None


def largest_model(models: list[Path]) -> Path:
    if len(models) == 1:
        return models[0]
    counts = {model: len(READERS[model.suffix].read_views(model)) if model.is_file() else 0 for model in models}
    best = max(models, key=lambda model: counts[model])
    others = ", ".join(f"{model.parent.name} ({counts[model]:,})" for model in models if model != best)
    log.info(
        f"Of {len(models)} COLMAP models, {best.parent} has the most images ({counts[best]:,}). "
        f"Passed over: {others}. To take another, name its folder as DATA."
    )
    return best


def read_colmap(path: Path, config: DataConfig) -> Listing:
    """path: any file of the model."""
    reader, source, cameras_file = READERS[path.suffix], path.with_stem("images"), path.with_stem("cameras")
    for needed in source, cameras_file:
        if not needed.is_file():
            raise UserError(f"{needed} is missing. A COLMAP model needs both cameras and images: copy it again.")
    cameras, views = reader.read_cameras(cameras_file), reader.read_views(source)
    if orphan := next((view for view in views if view.camera not in cameras), None):
        raise UserError(
            f"{source}: {orphan.name[-200:]} uses camera {orphan.camera}, which {cameras_file.name} lacks. "
            "Take both files from the same model."
        )
    optics = {key: to_optics(cameras[key], cameras_file) for key in {view.camera for view in views}}
    finder, folder = _pictures_of(source.parent.resolve(), config.images)
    images = _find_images(finder, folder, [view.name for view in views])
    shots = [
        Shot(posixpath.join(folder, view.name), pose, optics[view.camera], image=image)
        for view, image, pose in zip(views, images, to_poses(views), strict=True)
    ]
    model = [file for stem in ("cameras", "points3D", "rigs", "frames") if (file := path.with_stem(stem)).is_file()]
    has_points = (points_file := path.with_stem("points3D")) in model and points_file.stat().st_size
    points = _seen_by(views, reader.read_points(points_file)) if has_points else None
    return Listing(source, "COLMAP", finder, shots, model, points)


def _pictures_of(model: Path, chosen: str | None) -> tuple[Finder, str]:
    """The capture's folder and its folder of pictures: the nearest that lie above the model."""
    places = [model, model.parent]
    while places[-1].name in WRAPPERS:
        places.append(places[-1].parent)
    for place in places:
        finder = Finder(place)
        # Gaussian-splatting scripts pose input/ into distorted/, and then write undistorted copies to images/.
        is_distorted, has_input = place / "distorted" in places, (place / "input").is_dir()
        if chosen is not None:
            if finder.place(normalized(chosen)):
                return finder, finder.chosen_folder("--data.images", chosen)
        elif has_input and is_distorted:
            return finder, "input"
        elif folder := finder.images_folder(None):
            return finder, folder
        elif has_input and not (place / "distorted").is_dir():
            return finder, "input"
    loose = (place for place in places if Folder(str(place)).pictures)
    if chosen is None and (with_pictures := next(loose, None)):
        return Finder(with_pictures), ""
    finder = Finder(places[-1] if len(places) > 2 or model.name in WRAPPERS else model)
    return finder, finder.images_folder(chosen) or "images"


def _find_images(finder: Finder, folder: str, names: list[str]) -> list[Path | None]:
    found = [finder.find(name, folder) for name in names]
    if any(found):
        return finder.settle(names, found)
    if any(by_base_name := finder.counterparts(names, folder)):
        return by_base_name
    # LLFF's reduced copies are renamed, and keep only their order.
    copies, originals = finder.pictures_under(folder), finder.pictures_under("images")
    originals = originals if set(originals) >= set(names) else sorted(names)
    if not folder.startswith("images_") or len(copies) != len(originals):
        return [None] * len(names)
    log.info(f"The pictures in {folder}/ have other names than the model's, so they are paired by their order.")
    copy_of = dict(zip(originals, copies, strict=True))
    return [finder.root / folder / copy_of[name] for name in names]


def _seen_by(views: list[PosedImage], points: ModelPoints) -> Points:
    keys = np.array([*(view.key for view in views), np.iinfo(np.int64).max])
    order = keys.argsort()
    viewers = order[np.searchsorted(keys[order], points.viewers)]
    viewers[keys[viewers] != points.viewers] = len(views)
    return Points(points.positions, points.track_lengths, viewers)


class Sightings(NamedTuple):
    pose: Array  # [3, 4] camera-to-world
    uv: Array  # [K, 2], from 0 to 1 across the picture
    points: Array  # [K, 3]


def read_sightings(source: Path) -> Iterator[Sightings]:
    """Where each image shows the points, which only `inspect` needs. source: that of a listing with points."""
    reader = READERS[source.suffix]
    cameras, points = reader.read_cameras(source.with_stem("cameras")), reader.read_points(source.with_stem("points3D"))
    views, order = reader.read_views(source, MAX_SIGHTINGS), points.keys.argsort()
    keys = points.keys[order]
    for view, pose in zip(views, to_poses(views), strict=True):
        if view.keypoints is not None and np.isfinite(pose).all():
            places = np.searchsorted(keys, view.keypoints["point"]).clip(max=len(keys) - 1)
            known, camera = keys[places] == view.keypoints["point"], cameras[view.camera]
            uv = view.keypoints["xy"][known] / (camera.width, camera.height)
            yield Sightings(pose, uv, points.positions[order[places[known]]])

"""Meshroom's .sfm, as AliceVision's sfmDataIO/jsonIO.cpp reads it. Every number in it is in quotes."""

from functools import cache
from pathlib import Path

import numpy as np
from numpy import ndarray as Array

from nerfcli.config import DataConfig
from nerfcli.data.formats.finder import Finder
from nerfcli.data.formats.json_text import Keys, read_keys
from nerfcli.data.formats.listing import UNPOSED, Listing, Points, Shot, chained
from nerfcli.data.formats.optics import Optics, unsupported_lens
from nerfcli.data.formats.pairing import searched
from nerfcli.errors import UserError
from nerfcli.geometry.distortion import Distortion
from nerfcli.geometry.lenses import Lens

NEWEST = (1, 2, 14)
TERMS = {"pinhole": "", "none": "", "radial1": "k1", "radialk1": "k1", "radial3": "k1 k2 k3", "radialk3": "k1 k2 k3"}
TERMS |= {"brown": "k1 k2 k3 p1 p2", "fisheye4": "k1 k2 k3 k4", "fisheye": "k1 k2 k3 k4"}
WAY_OUT = "Meshroom's node ExportColmap writes a model that can be read."


def read_meshroom(path: Path, config: DataConfig) -> Listing:
    top = read_keys(path)
    if (version := tuple(top.numbers("version", 3))) > NEWEST:
        shown = ".".join(f"{part:g}" for part in version)
        raise UserError(f"{path} is of version {shown}, whose conventions are not known. {WAY_OUT}")
    poses, rigs, lenses = (
        _by_id(top, *keys) for keys in (("poses", "poseId"), ("rigs", "rigId"), ("intrinsics", "intrinsicId"))
    )
    if not poses:
        raise UserError(
            f"{path} has no poses. Take the cameras.sfm of Meshroom's node StructureFromMotion or SfMExpanding."
        )
    optics_of = cache(lambda key: _optics(lenses[key], version))
    views, shots = _objects(top, "views"), []
    for view in views:
        pose, lens = (view.any_number(key) if key in view else None for key in ("poseId", "intrinsicId"))
        if pose in poses and lens in lenses:
            placed = chained(_pose(poses[pose].object("pose").object("transform")), _pose_in_rig(view, rigs))
            shots.append(Shot(view.text("path"), placed, optics_of(lens)))
        else:
            shots.append(Shot(view.text("path")))
    folders = path.resolve().parents  # a node's output lies in MeshroomCache/NODE/HASH/
    finder = Finder(folders[3] if len(folders) > 3 and folders[2].name == "MeshroomCache" else folders[0])
    return searched(Listing(path, "Meshroom", finder, shots, points=_points(top, views)), config)


def _objects(keys: Keys, key: str) -> list[Keys]:
    """An empty list is written as an empty string."""
    items = keys.items(key) if keys.values.get(key) else []
    return [Keys(item, f"{keys.place}, {key} {number}") for number, item in enumerate(items, 1)]


def _by_id(top: Keys, key: str, id_key: str) -> dict[float | None, Keys]:
    return {item.number(id_key): item for item in _objects(top, key)}


def _pose(transform: Keys) -> Array:
    # The file has the world-to-camera rotation column by column.
    return np.column_stack(
        [np.reshape(transform.any_numbers("rotation", 9), (3, 3)), transform.any_numbers("center", 3)]
    )


def _pose_in_rig(view: Keys, rigs: dict[float | None, Keys]) -> Array:
    if "rigId" not in view or view.values.get("isPoseIndependant", "true") not in ("false", "0", False):
        return np.eye(4)[:3]
    rig, place = rigs.get(view.number("rigId")), int(view.number("subPoseId", -1, 1e9))
    mounts = _objects(rig, "subPoses")[place : place + 1] if rig else []
    return _pose(mounts[0].object("pose")) if mounts and mounts[0].values.get("status") != "uninitialized" else UNPOSED


def _optics(lens: Keys, version: tuple[float, ...]) -> Optics:
    model = lens.text("type")
    if model == "pinhole" and "distortionType" in lens:
        model = lens.text("distortionType")
    if lens.values.get("undistortionType", "none") != "none":
        model = f"{lens.text('undistortionType')} undistortion"
    if model not in TERMS:
        raise unsupported_lens(lens.place, model, WAY_OUT)
    names, width, height = TERMS[model].split(), lens.number("width"), lens.number("height")
    terms = lens.numbers("distortionParams", len(names)) if names else []
    (fx, fy), (cx, cy) = _focal_lengths(lens, version), lens.numbers("principalPoint", 2)
    return Optics(
        lens=Lens.FISHEYE if model.startswith("fisheye") else Lens.PERSPECTIVE,
        distortion=Distortion(**dict(zip(names, terms, strict=True))),
        width=width,
        height=height,
        fx=fx,
        fy=fy,
        # AliceVision's own export to COLMAP adds no half pixel.
        cx=cx + width / 2 * (version >= (1, 2, 1)),
        cy=cy + height / 2 * (version >= (1, 2, 1)),
    )


def _focal_lengths(lens: Keys, version: tuple[float, ...]) -> list[float]:
    if version < (1, 2, 2):
        return [lens.number("pxFocalLength", 0)] * 2 if version < (1, 2, 0) else lens.numbers("pxFocalLength", 2)
    focal = lens.number("focalLength", 0) * lens.number("width") / lens.number("sensorWidth", 0, default=36)
    ratio = lens.number("pixelRatio", 0, default=1)
    if version < (1, 2, 11):
        return [focal, focal / ratio if version < (1, 2, 5) else focal * ratio]
    return [focal / ratio, focal]


def _points(top: Keys, views: list[Keys]) -> Points:
    entry_of = {view.any_number("viewId"): index for index, view in enumerate(views) if "viewId" in view}
    landmarks = _objects(top, "structure")
    tracks = [[seen.number("observationId") for seen in _objects(landmark, "observations")] for landmark in landmarks]
    return Points(
        np.reshape([landmark.any_numbers("X", 3) for landmark in landmarks], (-1, 3)),
        np.array([len(track) for track in tracks], np.int64),
        np.array([entry_of.get(key, len(views)) for track in tracks for key in track], np.int64),
    )

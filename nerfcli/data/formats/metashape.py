"""Agisoft Metashape's XML, from File > Export > Export Cameras. The lens is that of its manual's appendix."""

from collections import Counter, defaultdict
from functools import cache
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np
from numpy import ndarray as Array

from nerfcli.config import DataConfig
from nerfcli.data.formats.finder import Finder
from nerfcli.data.formats.json_text import Keys
from nerfcli.data.formats.listing import Listing, Shot, chained, largest, require_frame_count
from nerfcli.data.formats.optics import Optics, Term, unsupported_lens
from nerfcli.data.formats.pairing import searched
from nerfcli.data.formats.plain_text import read_xml, xml_keys
from nerfcli.errors import UserError
from nerfcli.geometry.distortion import Distortion
from nerfcli.geometry.lenses import Lens

LENSES = {"frame": Lens.PERSPECTIVE, "fisheye": Lens.FISHEYE, "equidistant_fisheye": Lens.FISHEYE}
LENSES["spherical"] = Lens.EQUIRECTANGULAR
EARTH_RADII = (6.3e6, 6.4e6)  # metres
WAY_OUT = "Export the cameras from Metashape in COLMAP's format, which undistorts the pictures."


def read_metashape(path: Path, config: DataConfig) -> Listing:
    chunk, cameras = _largest_component(read_xml(path), path)
    require_frame_count(len(cameras), path)
    component = cameras[0].get("component_id")
    frames = [each for each in chunk.iterfind("components/component") if each.get("id") == component]
    to_world = _to_world([*frames, chunk], path)
    sensors = {sensor.get("id"): sensor for sensor in chunk.iterfind("sensors/sensor")}
    optics_of = cache(lambda key: _optics(sensors.get(key), f"{path}, sensor {key!s:.20}"))
    aligned = {camera.get("id") for camera in cameras}
    # Pictures that did not align keep their place, so that they are counted as skipped.
    cameras += [camera for camera in _cameras(chunk) if camera.find("transform") is None]
    finder, shots = Finder(path.parent), []
    for camera, name in zip(cameras, _names(chunk, cameras, finder, path), strict=True):
        keys = xml_keys([camera], f"{path}, camera {name:.200}")
        if "transform" in keys:
            pose = chained(to_world, np.reshape(keys.any_numbers("transform", 16), (4, 4))[:3])
            shots.append(Shot(name, pose, optics_of(camera.get("sensor_id"))))
        elif camera.get("master_id", "") in aligned:
            raise UserError(f"{keys.place} belongs to a rig, whose offsets are not supported. {WAY_OUT}")
        else:
            shots.append(Shot(name))
    place = shots[0].pose[:, 3]
    up = place if EARTH_RADII[0] < np.linalg.norm(place) < EARTH_RADII[1] else None
    return searched(Listing(path, "Metashape", finder, shots, up=up), config)


def _cameras(chunk: Element) -> list[Element]:
    return [camera for camera in chunk.iterfind("cameras//camera") if camera.get("enabled") not in ("false", "0")]


def _largest_component(document: Element, path: Path) -> tuple[Element, list[Element]]:
    """A chunk and its aligned cameras. Each component of each chunk has coordinates of its own."""
    parts = defaultdict(list)
    for chunk in document.iter("chunk"):
        for camera in _cameras(chunk):
            if camera.find("transform") is not None:
                parts[chunk, camera.get("component_id")].append(camera)
    if not parts:
        raise UserError(f"{path} has no aligned cameras. In Metashape, align the photos and then export the cameras.")
    (chunk, _), cameras = largest(list(parts.items()), lambda part: len(part[1]), path, "components")
    return chunk, cameras


def _to_world(owners: list[Element], path: Path) -> Array:
    transform = next((found for owner in owners if (found := owner.find("transform")) is not None and len(found)), None)
    keys = xml_keys([] if transform is None else [transform], f"{path}, transform")
    rotation = np.reshape(keys.numbers("rotation", 9), (3, 3)) if "rotation" in keys else np.eye(3)
    translation = keys.numbers("translation", 3) if "translation" in keys else np.zeros(3)
    return np.column_stack([rotation * keys.number("scale", 0, default=1), translation])


def _names(chunk: Element, cameras: list[Element], finder: Finder, path: Path) -> list[str]:
    """The labels. Folders that Metashape imported as groups tell equal ones apart."""
    homes = [finder.root, finder.root / (finder.images_folder(None) or "")]
    folders = {name for home in homes for name in finder.folder(home).folders}
    groups = (group for group in chunk.iterfind("cameras//group") if group.get("label") in folders)
    inside = {camera: f"{group.get('label')}/" for group in groups for camera in group}
    names = [inside.get(camera, "") + camera.get("label", "") for camera in cameras]
    posed = Counter(name for name, camera in zip(names, cameras, strict=True) if camera.find("transform") is not None)
    if repeated := [name for name, count in posed.items() if count > 1]:
        raise UserError(
            f"{path} has several cameras with the label {repeated[0]:.200}, so their pictures cannot be told apart. "
            "Give the pictures different names, or put each camera group's in a folder with its label."
        )
    return names


def _optics(sensor: Element | None, place: str) -> Optics:
    if sensor is None:
        raise UserError(f"{place} is missing, but cameras use it. Export the cameras again.")
    if (kind := sensor.get("type", "frame")) not in LENSES:
        raise unsupported_lens(place, kind, WAY_OUT)
    calibrations = sorted(sensor.iterfind("calibration"), key=lambda each: each.get("class") == "initial")[:1]
    size = xml_keys([each for owner in (sensor, *calibrations) for each in owner.iterfind("resolution")], place)
    width, height = size.number("width"), size.number("height")
    if LENSES[kind] == Lens.EQUIRECTANGULAR:
        return Optics(lens=LENSES[kind], width=width, height=height)
    if not calibrations:  # it was held at the focal length in the pictures' tags
        tags = Keys(
            {each.get("name"): each.get("value") for each in sensor.iterfind("property")}, f"{place} has no calibration"
        )
        focal = tags.number("focal_length", 0) / tags.number("pixel_width", 0)
        return Optics(lens=LENSES[kind], width=width, height=height, fx=focal)
    terms = xml_keys(calibrations, place)
    k1, k2, k3, k4, p1, p2, p3, p4 = (terms.or_zero(f"{kind}{number}") for kind in "kp" for number in (1, 2, 3, 4))
    b1, b2, skew = map(terms.or_zero, ("b1", "b2", "skew"))
    tangential = 3 * float(np.hypot(p1, p2))
    dropped = [Term("p3", tangential * p3, 4), Term("p4", tangential * p4, 6)]
    if "fx" in terms:  # PhotoScan's, whose manuals differ on which of p1 and p2 is which
        fx, fy, cx, cy = terms.number("fx", 0), terms.number("fy", 0), terms.number("cx"), terms.number("cy")
        p1, p2, dropped = 0, 0, [*dropped, Term("PhotoScan's p1 and p2", tangential, 2)]
    else:
        fy = terms.number("f", 0)
        fx, cx, cy = fy + b1, width / 2 + terms.or_zero("cx"), height / 2 + terms.or_zero("cy")
    return Optics(
        lens=LENSES[kind],
        distortion=Distortion(k1, k2, k3, k4, p1=p2, p2=p1),  # OpenCV numbers them the other way round
        dropped=(*dropped, Term("the skew b2", (b2 + skew) / fy, 1)),
        width=width,
        height=height,
        fx=fx,
        fy=fy,
        cx=cx,
        cy=cy,
    )

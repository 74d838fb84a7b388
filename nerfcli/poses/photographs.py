"""From photographs as cameras save them to the capture's pictures: upright, 8 bits, sRGB, and with their masks.

An EXIF tag that makes no sense counts as absent.
"""

import itertools
import math
import re
import shutil
import warnings
from numbers import Real
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import ExifTags, Image

from nerfcli.data.formats.finder import Finder
from nerfcli.data.image_files import decoded, opened, read_grey, read_header, read_mask, turned
from nerfcli.data.masks import MaskFinder
from nerfcli.errors import UserError, log
from nerfcli.poses.pictures import MASKS, Picture, Place, is_cropped_panorama, is_panorama, save_picture
from nerfcli.poses.report import stage
from nerfcli.poses.sources import Source

_FULL_FRAME_DIAGONAL = math.hypot(36, 24)
Tag, Gps = ExifTags.Base, ExifTags.GPS
_ASPECT_TOLERANCE = 0.03


def write_photographs(source: Source, images: Path, max_side: int | None) -> list[Picture]:
    pictures: list[Picture] = []
    taken: set[str] = set()
    with stage(f"Reading {len(source.photographs)} photographs", len(source.photographs), "image") as reach:
        for number, path in enumerate(source.photographs, start=1):
            reach(number)
            original = path.relative_to(source.folder).as_posix()
            try:
                image, exif, panorama, as_stored = _read(path, max_side)
            except UserError as error:
                log.warning("A photograph is left out. %s", error)
                continue
            name = free_stem(original, taken) + (".png" if image.mode == "RGBA" else ".jpg")
            if as_stored:
                (images / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, images / name)
            else:
                save_picture(image, images / name)
            focal = focal_pixels(exif, image.size)
            pictures.append(Picture(name, original, image.size, device(exif), focal, gps(exif), panorama))
    return pictures


def _read(path: Path, max_side: int | None) -> tuple[Image.Image, Image.Exif, bool, bool]:
    """The pixels, the tags, whether it is a panorama, and whether the file is a JPEG of just those pixels."""
    # Pillow warns of every odd maker's tag.
    with warnings.catch_warnings(action="ignore"), opened(path) as stored:
        exif, xmp = stored.getexif(), stored.info.get("xmp") or b""
        image = decoded(stored, path, upright=True)
    if is_cropped_panorama(image, xmp):
        raise UserError(f"{path} is a panorama of only a part of the sphere, and no lens describes that.")
    if image.mode == "RGBA" and image.getchannel("A").getextrema() == (255, 255):
        image = image.convert("RGB")
    panorama = is_panorama(image, xmp)
    as_stored = image is stored and stored.format in ("JPEG", "MPO")
    if max_side and max_side < max(image.size):
        image.thumbnail((max_side, max_side), Image.Resampling.LANCZOS)
        as_stored = False
    return image, exif, panorama, as_stored


def free_stem(original: str, taken: set[str]) -> str:
    """Plain characters only, as COLMAP splits its lists at spaces; and unlike the others where case is ignored."""
    stem = re.sub(r"[^\w./-]", "_", str(PurePosixPath(original).with_suffix("")))
    candidates = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    free = next(candidate for candidate in candidates if candidate.casefold() not in taken)
    taken.add(free.casefold())
    return free


def device(exif: Image.Exif) -> tuple[str, ...]:
    """Differs between cameras, between a phone's lenses, and between settings of a zoom."""
    details = exif.get_ifd(ExifTags.IFD.Exif)
    lens = (details.get(tag) for tag in (Tag.LensModel, Tag.FocalLength, Tag.FocalLengthIn35mmFilm))
    zoom = details.get(Tag.DigitalZoomRatio)
    zoom = round(float(zoom), 2) if isinstance(zoom, Real) and float(zoom) > 1 else 1  # 0 also means none
    return tuple(map(str, (exif.get(Tag.Make), exif.get(Tag.Model), *lens, zoom)))


def focal_pixels(exif: Image.Exif, size: tuple[int, int]) -> float | None:
    equivalent = exif.get_ifd(ExifTags.IFD.Exif).get(Tag.FocalLengthIn35mmFilm)
    if not isinstance(equivalent, int) or not 5 <= equivalent <= 400:
        return None
    return equivalent / _FULL_FRAME_DIAGONAL * math.hypot(*size)


def gps(exif: Image.Exif) -> Place | None:
    tags = exif.get_ifd(ExifTags.IFD.GPSInfo)
    try:
        latitude = _degrees(tags[Gps.GPSLatitude]) * (-1 if tags.get(Gps.GPSLatitudeRef) == "S" else 1)
        longitude = _degrees(tags[Gps.GPSLongitude]) * (-1 if tags.get(Gps.GPSLongitudeRef) == "W" else 1)
    except (KeyError, TypeError, ValueError):
        return None
    height, sign = tags.get(Gps.GPSAltitude), -1 if tags.get(Gps.GPSAltitudeRef) in (1, b"\x01") else 1
    altitude = sign * float(height) if isinstance(height, Real) and math.isfinite(height) else None
    # A receiver without a fix writes zeros.
    is_a_place = abs(latitude) <= 90 and abs(longitude) <= 180 and (latitude or longitude)
    return (latitude, longitude, altitude) if is_a_place else None


def _degrees(parts: tuple) -> float:
    degrees, minutes, seconds = map(float, parts)
    return degrees + minutes / 60 + seconds / 3600


def write_masks(source: Source, pictures: list[Picture], capture: Path) -> None:
    """As masks/NAME.png, which COLMAP takes: one for each picture, upright and of its size, if any has one."""
    finder = Finder(source.folder.parent if source.folder.name == "images" else source.folder)
    photographs = [source.folder.resolve() / picture.original for picture in pictures]
    masks = MaskFinder(finder, photographs)
    plain = masks.in_usual_places()
    beside = (path.with_name(f"dynamic_mask_{path.stem}.png") for path in photographs)
    dynamic = [path if path.is_file() else None for path in beside]
    found = {mask.name for mask in (*plain, *dynamic) if mask}
    if unused := [path for path in source.side_files if path.name not in found]:
        log.info("%d depth, alpha or mask images are left behind, such as %s.", len(unused), unused[0])
    if not found:
        for folder in masks.usual_folders(photographs[0])[:1]:
            log.warning("%s is left behind, as no mask there has a photograph's name.", folder)
        return
    for picture, photograph, keeps, hides in zip(pictures, photographs, plain, dynamic, strict=True):
        used = np.ones(picture.size[::-1], bool)
        if keeps:
            used &= _fitted(read_mask(keeps), keeps, photograph, picture.size)
        if hides:
            used &= _fitted(read_grey(hides) == 0, hides, photograph, picture.size)
        (capture / MASKS / picture.name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(used * np.uint8(255)).save(capture / MASKS / f"{picture.name}.png")
    count = sum(map(any, zip(plain, dynamic, strict=True)))
    log.info("%d masks keep their black parts out of the posing, and are copied to %s/.", count, MASKS)


def _fitted(used: np.ndarray, mask: Path, photograph: Path, size: tuple[int, int]) -> np.ndarray:
    """A mask follows its photograph as programs open it, unless its shape shows otherwise."""
    header = read_header(photograph)
    for values in (turned(used, header.orientation), used)[:: -1 if header.opens_upright else 1]:
        if abs(values.shape[1] * size[1] / (values.shape[0] * size[0]) - 1) < _ASPECT_TOLERANCE:
            grey = Image.fromarray(values * np.uint8(255))
            return np.asarray(grey.resize(size, Image.Resampling.BOX)) == 255
    raise UserError(f"{mask} has another shape than {photograph}. Make it again, or move it out of the way.")

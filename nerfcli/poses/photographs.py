"""From photographs as cameras save them to the capture's pictures: upright, 8 bits, sRGB."""

import itertools
import logging
import re
import warnings
from pathlib import Path, PurePosixPath

from PIL import Image

from nerfcli.data.image_files import decoded, opened
from nerfcli.errors import UserError
from nerfcli.poses import tags
from nerfcli.poses.panoramas import is_cropped_panorama, is_panorama
from nerfcli.poses.pictures import Picture, save_picture
from nerfcli.poses.progress import stage
from nerfcli.poses.settings import MIN_IMAGES
from nerfcli.poses.sources import Source

log = logging.getLogger("nerfcli")


def write_photographs(source: Source, images: Path, max_side: int | None) -> list[Picture]:
    pictures: list[Picture] = []
    taken: set[str] = set()
    with stage(f"Reading {len(source.files)} photographs", len(source.files), "image") as bar:
        for path in source.files:
            bar.update()
            original = path.relative_to(source.folder).as_posix()
            try:
                image, exif, panorama = _read(path, max_side)
            except UserError as error:
                log.warning("A photograph is left out. %s", error)
                continue
            name = _free_stem(original, taken) + (".png" if image.mode == "RGBA" else ".jpg")
            save_picture(image, images / name)
            focal = tags.focal_pixels(exif, image.size)
            pictures.append(Picture(name, original, image.size, tags.device(exif), focal, tags.gps(exif), panorama))
    if len(pictures) < MIN_IMAGES:
        raise UserError(
            f"Only {len(pictures)} photographs in {source.folder} can be read, for the reasons above. "
            "Copy them from the camera again, or take others."
        )
    return pictures


def _read(path: Path, max_side: int | None) -> tuple[Image.Image, Image.Exif, bool]:
    """The pixels, the tags, and whether it is a panorama."""
    # Pillow warns of every odd maker's tag.
    with warnings.catch_warnings(action="ignore"), opened(path) as stored:
        exif, xmp = stored.getexif(), stored.info.get("xmp") or b""
        image = decoded(stored, path, upright=True)
    if is_cropped_panorama(image, xmp):
        raise UserError(f"{path} is a panorama of only a part of the sphere, and no lens describes that.")
    if image.mode == "RGBA" and image.getchannel("A").getextrema() == (255, 255):
        image = image.convert("RGB")
    panorama = is_panorama(image, xmp)
    if max_side:
        image.thumbnail((max_side, max_side), Image.Resampling.LANCZOS)
    return image, exif, panorama


def _free_stem(original: str, taken: set[str]) -> str:
    """Plain characters only, as COLMAP splits its lists at spaces; and unlike the others where case is ignored."""
    stem = re.sub(r"[^\w./-]", "_", str(PurePosixPath(original).with_suffix("")))
    candidates = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    free = next(candidate for candidate in candidates if candidate.casefold() not in taken)
    taken.add(free.casefold())
    return free

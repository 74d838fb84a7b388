"""Carrying the photographs' masks into their new capture, as masks/NAME.png, which COLMAP and our reader take."""

import logging
from pathlib import Path

import numpy as np
from PIL import Image

from nerfcli.data.formats.finder import Finder
from nerfcli.data.image_files import read_grey, read_header, read_mask, turned
from nerfcli.data.masks import MaskFinder
from nerfcli.errors import UserError
from nerfcli.poses.pictures import Picture
from nerfcli.poses.sources import Source

log = logging.getLogger("nerfcli")

FOLDER = "masks"
_ASPECT_TOLERANCE = 0.03


def write_masks(source: Source, pictures: list[Picture], capture: Path) -> None:
    """One for each picture, upright and of its size, if any has one. Black is left out."""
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
        (capture / FOLDER / picture.name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(used * np.uint8(255)).save(capture / FOLDER / f"{picture.name}.png")
    count = sum(map(any, zip(plain, dynamic, strict=True)))
    log.info("%d masks keep their black parts out of the posing, and are copied to %s/.", count, FOLDER)


def _fitted(used: np.ndarray, mask: Path, photograph: Path, size: tuple[int, int]) -> np.ndarray:
    """A mask follows its photograph as programs open it, unless its shape shows otherwise."""
    header = read_header(photograph)
    for values in (turned(used, header.orientation), used)[:: -1 if header.opens_upright else 1]:
        if abs(values.shape[1] * size[1] / (values.shape[0] * size[0]) - 1) < _ASPECT_TOLERANCE:
            grey = Image.fromarray(values * np.uint8(255))
            return np.asarray(grey.resize(size, Image.Resampling.BOX)) == 255
    raise UserError(f"{mask} has another shape than {photograph}. Make it again, or move it out of the way.")

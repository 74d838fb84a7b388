"""Pairing the frames that a reader lists with their pictures."""

import posixpath
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from nerfcli.config import DataConfig
from nerfcli.data.formats.finder import Finder, Found, folded, normalized
from nerfcli.data.formats.listing import Listing, require_frame_count
from nerfcli.data.formats.optics import Optics
from nerfcli.data.image_files import read_header
from nerfcli.errors import UserError

_NO_PHOTOGRAPHS = re.compile(
    r"\.(?!geometry).*|@.*|__MACOSX|MeshroomCache|runs|_?(mask|depth|depth_?map|confidence|normal|thumb|thumbnail)s?(_.*)?",
    re.IGNORECASE,
)
MAX_FOLDERS = 200  # in which pictures are looked for


def in_place(listing: Listing, config: DataConfig) -> Listing:
    """For a format that fixes where its pictures lie."""
    return _paired(listing, [listing.finder.at(shot.written) for shot in listing.shots], config)


def searched(listing: Listing, config: DataConfig) -> Listing:
    """For a format that only names its pictures. They lie in or below its folder, or else in the folder above it."""
    names, finder = [shot.written for shot in listing.shots], listing.finder
    found = _in_usual_folders(finder, names)
    if not any(found) and not (config.images and finder.place(normalized(config.images))):
        found = _below(finder, names) if config.images is None else found
        above = Finder(finder.root.parent)
        if not any(found) and any(found_above := _in_usual_folders(above, names)):
            finder, found = above, found_above
    return _paired(replace(listing, finder=finder), found, config)


def _in_usual_folders(finder: Finder, names: list[str]) -> list[Found | None]:
    images = finder.images_folder(None)
    tries = [[finder.find(name, inside) for name in names] for inside in (["", images] if images else [""])]
    if images and not any(map(any, tries)):
        return [finder.counterpart(name, images) for name in names]
    return max(tries, key=lambda found: sum(map(bool, found)))


def _below(finder: Finder, names: list[str]) -> list[Found | None]:
    """By base name, with or without its extension, in any folder of photographs."""
    called, places = defaultdict(list), [finder.root]
    for place in places:
        folder = finder.folder(place)
        for picture in folder.pictures:
            for key in picture, posixpath.splitext(picture)[0]:
                called[folded(key)].append(place / picture)
        inner = (place / name for name in sorted(folder.folders) if not _NO_PHOTOGRAPHS.fullmatch(name))
        places += list(inner)[: MAX_FOLDERS - len(places)]
    found: list[Found | None] = []
    for base in (folded(posixpath.basename(normalized(name))) for name in names):
        matches = called.get(base) or called.get(posixpath.splitext(base)[0], [])
        if len({match.parent for match in matches}) > 1:
            raise UserError(
                f"Both {matches[0]} and {matches[-1]} could be the picture that was posed. "
                "Name the right folder with --data.images."
            )
        found.append(Found(matches[0], guessed=False) if matches else None)
    return found


def _paired(listing: Listing, posed: list[Found | None], config: DataConfig) -> Listing:
    names, finder = [shot.written for shot in listing.shots], listing.finder
    require_frame_count(len(names), finder.root)
    if config.images is None:
        images = finder.settle(names, posed)
    else:
        images = finder.counterparts(names, finder.chosen_folder("--data.images", config.images))
    shots = []
    for shot, image, original in zip(listing.shots, images, posed, strict=True):
        optics = shot.optics
        if image and optics.needs_size:
            optics = _with_posed_size(optics, image, original.path if original else image)
        shots.append(replace(shot, image=image, optics=optics))
    return replace(listing, shots=shots)


def _with_posed_size(optics: Optics, image: Path, original: Path) -> Optics:
    """Values in pixels are of the picture that was posed. Where only images_N/ is left, that was N times as large."""
    reduced = re.fullmatch(r"images_([1-9][0-9]?)", original.parent.name)
    if image == original and not reduced:
        return optics
    header, factor = read_header(original), int(reduced[1]) if reduced else 1
    return replace(optics, width=header.width * factor, height=header.height * factor)

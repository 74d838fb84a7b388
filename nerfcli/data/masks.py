"""Finding the mask of each frame by its name."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from nerfcli.config import DataConfig
from nerfcli.data.capture import FrameFiles
from nerfcli.data.formats.finder import LONGEST_TAIL, PICTURES, Finder, Found, folded, unshared
from nerfcli.data.formats.listing import some
from nerfcli.data.image_files import read_header
from nerfcli.errors import UserError, log

_MARK = re.compile(r"[._ -]mask$|^mask[._ -]")
_USUAL_FOLDER = re.compile(r"[._]?masks?(_[0-9]+)?", re.IGNORECASE)
_COPIES = re.compile(r"images(_[0-9]+)?", re.IGNORECASE)
NO_MASKS = "none"


def _owner(mask: Path) -> str:
    """Whose mask it is: a.jpg for a.jpg.png and a.jpg.mask.png, and a for a.png, a_mask.png and mask_a.png."""
    return _MARK.sub("", folded(mask.stem))


def _is_marked(picture: Path) -> bool:
    return _owner(picture) != folded(picture.stem)


def _is_plain(picture: Path) -> bool:
    """Whether a photograph could have that name."""
    return not _is_marked(picture) and not _owner(picture).endswith(PICTURES)


class MaskFinder:
    """Finds the masks of `images`, none of which is ever taken for a mask itself."""

    def __init__(self, finder: Finder, images: Sequence[Path]) -> None:
        self._finder, self._images, self._photographs = finder, images, {image.parts for image in images}
        self._by_owner, self._usual_folders = cache(self._index), cache(self._mask_folders)

    def _index(self, place: Path) -> dict[str, list[Path]]:
        masks = defaultdict(list)
        for name in self._finder.folder(place).pictures:
            if (*place.parts, name) not in self._photographs:
                masks[_owner(place / name)].append(place / name)
        return masks

    def _directly_in(self, place: Path, image: Path, holds_copies: bool = False) -> Path | None:
        by_owner = self._by_owner(place)
        masks = [*by_owner.get(folded(image.name), ()), *by_owner.get(folded(image.stem), ())]
        if holds_copies and place != image.parent:
            masks = [mask for mask in masks if not _is_plain(mask)]
        return min(masks, key=lambda mask: (_is_plain(mask), mask.name != image.name), default=None)

    def _under(self, folder: str, image: Path) -> Path | None:
        """Under the longest tail of the image's path that is there."""
        parts = image.parent.parts[1:][-LONGEST_TAIL:]
        places = (self._finder.place(posixpath.join(folder, *parts[start:])) for start in range(len(parts) + 1))
        holds_copies = bool(_COPIES.fullmatch(posixpath.basename(folder)))
        return next(filter(None, (self._directly_in(place, image, holds_copies) for place in places if place)), None)

    def _mask_folders(self, home: Path) -> list[str]:
        names = self._finder.folder(home).folders if home.is_relative_to(self._finder.root) else ()
        return [(home / name).as_posix() for name in sorted(names) if _USUAL_FOLDER.fullmatch(name)]

    def usual_folders(self, image: Path) -> list[str]:
        """Such as masks/, beside the image, beside its folder, or in the capture's."""
        homes = dict.fromkeys((image.parent, image.parent.parent, self._finder.root))
        return [folder for home in homes for folder in self._usual_folders(home)]

    def _unshared(self, masks: list[Path | None]) -> list[Path | None]:
        return unshared(
            [str(image) for image in self._images], [Found(mask, guessed=True) if mask else None for mask in masks]
        )

    def in_folder(self, folder: str) -> list[Path | None]:
        return self._unshared([self._under(folder, image) for image in self._images])

    def in_usual_places(self) -> list[Path | None]:
        one_of_each_folder = {image.parts[:-1]: image for image in self._images}.values()
        if not any(self._by_owner(image.parent) or self.usual_folders(image) for image in one_of_each_folder):
            return [None] * len(self._images)

        def mask_of(image: Path) -> Path | None:
            if (beside := self._directly_in(image.parent, image)) and _is_marked(beside):
                return beside
            return next(filter(None, (self._under(folder, image) for folder in self.usual_folders(image))), None)

        return self._unshared([mask_of(image) for image in self._images])


def with_masks(finder: Finder, frames: list[FrameFiles], config: DataConfig) -> list[FrameFiles]:
    """The options win over the pose file, also in what one and the same mask means. Failing both, masks are sought."""
    masks = MaskFinder(finder, [files.image for files in frames])
    if config.ignore_masks is None and config.empty_masks is None:
        named = any(files.ignore_mask or files.empty_mask for files in frames)
        return frames if named else _with_found_masks(masks, frames)
    if NO_MASKS in (config.ignore_masks, config.empty_masks):
        frames = [replace(files, ignore_mask=None, empty_mask=None, dynamic_mask=None) for files in frames]
    ignore = _chosen(finder, masks, frames, "--data.ignore-masks", config.ignore_masks)
    empty = _chosen(finder, masks, frames, "--data.empty-masks", config.empty_masks)
    return [
        replace(
            files,
            ignore_mask=hides or (None if files.ignore_mask == shows else files.ignore_mask),
            empty_mask=shows or (None if files.empty_mask == hides else files.empty_mask),
        )
        for files, hides, shows in zip(frames, ignore, empty, strict=True)
    ]


def _chosen(
    finder: Finder, masks: MaskFinder, frames: list[FrameFiles], option: str, chosen: str | None
) -> list[Path | None]:
    if chosen is None or chosen == NO_MASKS:
        return [None] * len(frames)
    folder = finder.chosen_folder(option, chosen)
    own = [files.ignore_mask or files.empty_mask for files in frames]
    found = [
        named if named and named.parent == finder.root / folder else mask
        for named, mask in zip(own, masks.in_folder(folder), strict=True)
    ]
    bare = [files.image.name for files, mask in zip(frames, found, strict=True) if mask is None]
    if len(bare) == len(frames):
        name, stem = frames[0].image.name, frames[0].image.stem
        raise UserError(
            f"{option} is {chosen}, but no mask there has an image's name. "
            f"For {name}, call it {stem}.png, {name}.png or {stem}_mask.png. A photograph is never its own mask."
        )
    if bare:
        log.warning(f"{folder}/ has no mask for {len(bare):,} of {len(frames):,} frames, used whole: {some(bare)}")
    return found


def _with_found_masks(masks: MaskFinder, frames: list[FrameFiles]) -> list[FrameFiles]:
    found = masks.in_usual_places()
    first = next(filter(None, found), None)
    if first is None:
        for folder in masks.usual_folders(frames[0].image)[:1]:
            log.info(f"{folder} is unused, as no mask there has an image's name, such as {frames[0].image.stem}.png.")
        return frames
    options = f"--data.empty-masks {first.parent.name}"
    if _is_plain(first) and read_header(frames[0].image).has_alpha:
        log.info(f"{first.parent} is unused, as the images have alpha. --data.ignore-masks or {options} takes it.")
        return frames
    log.info(
        f"Black pixels of {sum(map(bool, found)):,} masks are left out, such as {first}. "
        f"If they show empty space: {options}. To do without: --data.ignore-masks {NO_MASKS}"
    )
    return [replace(files, ignore_mask=mask) for files, mask in zip(frames, found, strict=True)]

"""Holding the size that a pose file states for each camera against its picture on disk."""

import logging
from pathlib import Path

from nerfcli.data.formats.optics import Optics
from nerfcli.data.image_files import read_header
from nerfcli.errors import UserError

log = logging.getLogger("nerfcli")

MAX_STRETCH = 0.03
MAX_DROPPED = 0.001  # of the longer side: how far a term of the lens that is left out may move a pixel
QUARTER_TURNS = (5, 6, 7, 8)  # values of the EXIF tag
Size = tuple[int, int]


def measure_pictures(images: list[Path], optics: list[Optics], source: Path) -> tuple[list[Size], list[bool]]:
    """Each picture's size, and whether that is after the turn that its EXIF tag asks for."""
    sizes, headers, turns = [], [], []
    rescaled: list[str] = []
    stretched: list[str] = []
    worst_dropped = 0.0, ""
    for image, lens in zip(images, optics, strict=True):
        headers.append(header := read_header(image))
        size = header.width, header.height
        if fault := lens.fault(size):
            raise UserError(f"{source}: the camera of {image.name} has an impossible {fault}. Check its calibration.")
        stated, turned = lens.stated_size(size), size[::-1]
        sideways = _stretch(stated, turned) < min(_stretch(stated, size), MAX_STRETCH)
        turns.append(sideways and header.orientation in QUARTER_TURNS)
        sizes.append(size := turned if turns[-1] else size)
        worst_dropped = max(worst_dropped, _dropped(lens, size, source))
        if size == stated:
            continue
        mismatch = f"{image} is {size[0]}x{size[1]}, but its camera is {stated[0]:g}x{stated[1]:g}"
        if _stretch(stated, size) > MAX_STRETCH:
            cause = "It was turned after posing, and no EXIF tag says which way" if sideways else "The shapes differ"
            raise UserError(f"{mismatch} in {source}. {cause}. Use the pictures that were posed, or pose these anew.")
        (stretched if _stretch(stated, size) else rescaled).append(mismatch)
    if worst_dropped[0] > 0.001:
        pixels, term = worst_dropped
        log.warning(f"The lens of {source} is read without {term}, which moves no pixel by more than {pixels:.2g}.")
    # A half turn shows in no size, so it is treated as the capture's quarter turns are.
    if {turn for turn, header in zip(turns, headers, strict=True) if header.orientation in QUARTER_TURNS} == {True}:
        turns = [header.orientation > 1 for header in headers]
    if any(turns):
        log.info(f"Pictures turned by their EXIF tags, to match their cameras: {sum(turns):,}")
    if rescaled:
        log.info(f"Cameras scaled to their pictures: {len(rescaled):,}. {rescaled[0]}")
    if stretched:
        log.warning(
            f"Pictures of a slightly different shape than their cameras: {len(stretched):,}. {stretched[0]}. "
            "Each axis is scaled by its own ratio, which is wrong if they were cropped."
        )
    return sizes, [turn != header.opens_upright for turn, header in zip(turns, headers, strict=True)]


def _dropped(lens: Optics, size: Size, source: Path) -> tuple[float, str]:
    pixels, term = lens.worst_dropped(size)
    if not pixels <= max(0.25, MAX_DROPPED * max(size)):
        raise UserError(
            f"The lens of {source} has {term}, which is not supported, and moves pixels by up to {pixels:.2g}. "
            "Calibrate without it, or export undistorted pictures."
        )
    return pixels, term


def _stretch(stated: tuple[float, float], size: Size) -> float:
    """By what share the two shapes differ, past what rounding the smaller one's sides can explain."""
    x, y = size[0] / stated[0], size[1] / stated[1]
    rounding = 1 / min(size[0], stated[0]) + 1 / min(size[1], stated[1])
    return max(max(x, y) / min(x, y) - 1 - min(rounding, 0.1), 0)

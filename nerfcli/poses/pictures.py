"""The pictures of the new capture, and what is known of each before posing."""

import re
from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

Place = tuple[float, float, float | None]  # latitude, longitude and altitude

MASKS = "masks"
_GLANCE = (512, 256)
_BLACK = 20
_TAG = rb"GPano:%s\s*(?:=\s*[\"']|>)\s*(\w+)"  # Google's Photo Sphere XMP, as an attribute or an element


@dataclass(frozen=True)
class Picture:
    name: str
    """Its path under images/."""
    original: str
    """What the user calls it."""
    size: tuple[int, int]
    device: Hashable = None
    """Pictures of one size and one device share a lens."""
    focal: float | None = None
    """In pixels."""
    gps: Place | None = None
    panorama: bool = False
    """Whether it shows the whole sphere."""
    moment: tuple[str, float] | None = None
    """For a frame: its video's name, and the seconds into it."""


def save_picture(image: Image.Image, path: Path) -> None:
    """Write the pixels alone: a tag or a profile that stayed would be applied a second time."""
    path.parent.mkdir(parents=True, exist_ok=True)
    image.info.clear()
    image.save(path, quality=95, subsampling="4:4:4", compress_level=1)


def is_panorama(image: Image.Image, xmp: bytes = b"") -> bool:
    """Whether it shows the whole sphere: by its tag, or else by its edges, since a video's frame has none."""
    return has_the_shape(image.size) and (_is_tagged(xmp) or _joins_up(image))


def is_cropped_panorama(image: Image.Image, xmp: bytes) -> bool:
    """Such as a phone's sweep along the horizon."""
    shown, whole = (_tag(xmp, name) for name in (b"CroppedAreaImageWidthPixels", b"FullPanoWidthPixels"))
    is_cut = bool(shown and whole and shown != whole) or not has_the_shape(image.size)
    return _tag(xmp, b"ProjectionType") == b"cylindrical" or (_is_tagged(xmp) and is_cut)


def shows_two_circles(image: Image.Image) -> bool:
    """Side by side on black, or one above the other: what a 360 camera records before stitching."""
    if max(image.size) < 1.7 * min(image.size):
        return False
    wide = image if image.width > image.height else image.transpose(Image.Transpose.TRANSPOSE)
    width, height = 128, max(round(128 * wide.height / wide.width), 1)
    lit = np.asarray(wide.convert("L").resize((width, height), Image.Resampling.BOX)) > _BLACK
    y, x = np.mgrid[:height, :width] + 0.5
    radius = np.hypot(x % (width / 2) - width / 4, y - height / 2) / min(width / 4, height / 2)
    # A stitched panorama by night is dark above and below too, but then inside the circles as well.
    poles = (radius < 0.9) & (np.abs(y - height / 2) > 0.65 * min(width / 4, height / 2))
    return bool(poles.any() and lit[radius > 1.12].mean() < 0.05 and lit[poles].mean() > 0.5)


def has_the_shape(size: tuple[int, int]) -> bool:
    return abs(size[0] - 2 * size[1]) <= 2


def _tag(xmp: bytes, name: bytes) -> bytes | None:
    return (match := re.search(_TAG % name, xmp)) and match[1].lower()


def _is_tagged(xmp: bytes) -> bool:
    return _tag(xmp, b"ProjectionType") == b"equirectangular"


def _joins_up(image: Image.Image) -> bool:
    """Its two edges are far more alike than columns a twentieth of its width apart. A plain backdrop's are not."""
    grey = np.asarray(image.convert("L").resize(_GLANCE, Image.Resampling.BOX), np.float32)
    inward = _GLANCE[0] // 20
    seam, left, right = (np.abs(grey[:, a] - grey[:, b]).mean() for a, b in ((0, -1), (0, inward), (-1, -1 - inward)))
    return bool(2 * seam + 1 < min(left, right))

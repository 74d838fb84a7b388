"""A camera's lens as a pose file states it, in pixels of a picture that need not be the one on disk."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from nerfcli.errors import UserError
from nerfcli.geometry.distortion import Distortion
from nerfcli.geometry.lenses import PANORAMAS, WHOLE_SPHERE, Lens


def unsupported_lens(place: Path | str, model: str, remedy: str) -> UserError:
    supported = "Pinhole, radial, OpenCV, fisheye and equirectangular lenses are."
    return UserError(f"{place}: the lens model {model:.60} is not supported. {supported} {remedy}")


class Term(NamedTuple):
    """A term that no lens here has. It moves a point of the lens's plane by `size` times its radius ** `power`."""

    name: str
    size: float
    power: int


@dataclass(frozen=True, kw_only=True)
class Optics:
    """What is None is taken from the other axis, or from the picture."""

    lens: Lens = Lens.PERSPECTIVE
    distortion: Distortion = field(default_factory=Distortion)
    dropped: tuple[Term, ...] = ()
    width: float | None = None
    height: float | None = None
    fx: float | None = None
    fy: float | None = None
    angle_x: float | None = None
    """The whole field of view in radians, where there is no fx."""
    angle_y: float | None = None
    cx: float | None = None
    cy: float | None = None
    of_longer_side: bool = False
    """Whether fx, fy, cx and cy are fractions of the longer side, and cx and cy are measured from the middle."""

    @property
    def needs_size(self) -> bool:
        """Whether it has values in pixels, but does not say of how large a picture."""
        in_pixels = not self.of_longer_side and any((self.fx, self.fy, self.cx, self.cy))
        return in_pixels and self.width is None and self.height is None

    def stated_size(self, picture: tuple[int, int]) -> tuple[float, float]:
        aspect = picture[0] / picture[1]
        width = self.width or (self.height * aspect if self.height else picture[0])
        return width, self.height or width * picture[1] / picture[0]

    def intrinsics(self, picture: tuple[int, int]) -> tuple[float, float, float, float]:
        """fx, fy, cx, cy as fractions of the width and height, so that each axis scales by its own true ratio."""
        if self.lens in PANORAMAS:
            return WHOLE_SPHERE
        width, height = self.stated_size(picture)
        fx = self.fx or (width / 2 / math.tan(self.angle_x / 2) if self.angle_x else 0)
        fy = self.fy or (height / 2 / math.tan(self.angle_y / 2) if self.angle_y else 0)
        cx, cy = width / 2 if self.cx is None else self.cx, height / 2 if self.cy is None else self.cy
        if self.of_longer_side:
            side = max(width, height)
            fx, fy, cx, cy = fx * side, fy * side, width / 2 + (self.cx or 0) * side, height / 2 + (self.cy or 0) * side
        return (fx or fy) / width, (fy or fx) / height, cx / width, cy / height

    def worst_dropped(self, picture: tuple[int, int]) -> tuple[float, str]:
        """The most pixels by which a dropped term would move a corner of the picture, and its name."""
        if not (terms := [term for term in self.dropped if term.size]):
            return 0, ""
        fx, fy, cx, cy = self.intrinsics(picture)
        radius = math.hypot(max(cx, 1 - cx) / fx, max(cy, 1 - cy) / fy)
        return max((abs(term.size) * radius**term.power * fx * picture[0], term.name) for term in terms)

    def fault(self, picture: tuple[int, int]) -> str | None:
        """Which of its values no real camera has."""
        if not all(1 <= side < 1e9 for side in (self.width, self.height) if side is not None):
            return "size"
        fx, fy, cx, cy = self.intrinsics(picture)
        if not (1e-6 < fx < 1e6 and 1e-6 < fy < 1e6):
            return "focal length"
        if not (abs(cx) < 1e3 and abs(cy) < 1e3):
            return "principal point"
        return None if all(abs(term) < 1e12 for term in self.distortion) else "distortion"

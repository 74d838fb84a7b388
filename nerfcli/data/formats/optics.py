"""A camera's lens as a pose file states it, in pixels of a picture that need not be the one on disk."""

import math
from dataclasses import dataclass, field, replace

from nerfcli.geometry.distortion import Distortion
from nerfcli.geometry.lenses import WHOLE_SPHERE, Lens

SUPPORTED = "Pinhole, radial, OpenCV, fisheye and equirectangular lenses are."


@dataclass(frozen=True, kw_only=True)
class Optics:
    """What is None is taken from the other axis, or from the picture."""

    lens: Lens = Lens.PERSPECTIVE
    distortion: Distortion = field(default_factory=Distortion)
    width: float | None = None
    height: float | None = None
    fx: float | None = None
    fy: float | None = None
    angle_x: float | None = None
    """The whole field of view in radians, where there is no fx."""
    angle_y: float | None = None
    cx: float | None = None
    cy: float | None = None

    @property
    def needs_size(self) -> bool:
        """Whether it has values in pixels, but does not say of how large a picture."""
        return self.width is None and self.height is None and any((self.fx, self.fy, self.cx, self.cy))

    def stated_at(self, size: tuple[int, int]) -> "Optics":
        return replace(self, width=size[0], height=size[1])

    def stated_size(self, picture: tuple[int, int]) -> tuple[float, float]:
        aspect = picture[0] / picture[1]
        width = self.width or (self.height * aspect if self.height else picture[0])
        return width, self.height or width * picture[1] / picture[0]

    def intrinsics(self, picture: tuple[int, int]) -> tuple[float, float, float, float]:
        """fx, fy, cx, cy as fractions of the width and height, so that each axis scales by its own true ratio."""
        if self.lens == Lens.EQUIRECTANGULAR:
            return WHOLE_SPHERE
        width, height = self.stated_size(picture)
        fx = self.fx or (width / 2 / math.tan(self.angle_x / 2) if self.angle_x else 0)
        fy = self.fy or (height / 2 / math.tan(self.angle_y / 2) if self.angle_y else 0)
        cx, cy = width / 2 if self.cx is None else self.cx, height / 2 if self.cy is None else self.cy
        return (fx or fy) / width, (fy or fx) / height, cx / width, cy / height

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

"""What can be chosen about finding poses."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from nerfcli import limits
from nerfcli.errors import UserError

Matching = Literal["auto", "neighbors", "all"]
LensModel = Literal["radial", "opencv", "fisheye", "equirectangular"]
Zoom = Literal["auto", "fixed", "varies"]

MIN_IMAGES = 3
MOSTLY_POSED = 0.85  # below this share, other lenses and a thorough try are worth their time
_SMALLEST_SIDE = 64


@dataclass(frozen=True)
class PoseSettings:
    reference: Path | None = None
    gps: bool = True
    frames: int | None = None
    max_side: int | None = None
    matching: Matching = "auto"
    lens: LensModel = "radial"
    zoom: Zoom = "auto"

    def __post_init__(self) -> None:
        if self.frames is not None and not MIN_IMAGES <= self.frames <= limits.POSED_IMAGES:
            raise UserError(f"--frames is {self.frames}, but must be from {MIN_IMAGES} to {limits.POSED_IMAGES:,}.")
        if self.max_side is not None and self.max_side < _SMALLEST_SIDE:
            raise UserError(f"--max-side is {self.max_side}, but must be at least {_SMALLEST_SIDE} pixels.")

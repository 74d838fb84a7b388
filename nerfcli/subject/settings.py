"""The options that crop an export and stand it in its file. Imports no torch."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

from nerfcli.config import Between, Section
from nerfcli.errors import UserError

Corners = tuple[float, float, float, float, float, float]
Positive = Annotated[float, Between(1e-6, 1e9)]
FARTHEST = 1e15


def check_boxes(box: Corners | None, upright_box: Corners | None) -> None:
    if box and upright_box:
        raise UserError("--box and --upright-box are two ways to give the same crop. Keep one of them.")
    option, corners = ("--box", box) if box else ("--upright-box", upright_box)
    for axis, low, high in zip("xyz", corners[:3], corners[3:], strict=True) if corners else ():
        if not -FARTHEST < low < high < FARTHEST:
            raise UserError(
                f"{option} runs from {low:.12g} to {high:.12g} along {axis}, but each side must rise and be finite. "
                "Give the low corner and then the high one: X0 Y0 Z0 X1 Y1 Z1."
            )


def up_axis(suffix: str) -> int:
    """y in glTF and USDZ by their standards, and in OBJ by custom, as Blender's importers assume. Otherwise z."""
    return 1 if suffix in (".glb", ".obj", ".usdz") else 2


class Length(NamedTuple):
    """A real size: the option that gave it, and its value."""

    option: str
    value: float


@dataclass(frozen=True, kw_only=True)
class PlacementSettings(Section):
    """Which part of a scene is exported, and how it stands in its file."""

    prefix = "--"
    box: Corners | None = None
    upright_box: Corners | None = None
    subject: bool = False
    upright: bool = False
    size: Positive | None = None
    width: Positive | None = None
    height: Positive | None = None
    scale: Annotated[float, Between(1e-12, 1e12)] | None = None

    def __post_init__(self) -> None:
        check_boxes(self.box, self.upright_box)
        super().__post_init__()
        if len(given := self._lengths()) > 1:
            options = " and ".join(f"--{length.option}" for length in given)
            raise UserError(f"{options} each set the scale, and the proportions do not change. Keep one of them.")
        if self.width or self.height:
            object.__setattr__(self, "upright", True)

    def _lengths(self) -> list[Length]:
        return [Length(key, value) for key in ("size", "width", "height", "scale") if (value := getattr(self, key))]

    @property
    def length(self) -> Length | None:
        return next(iter(self._lengths()), None)

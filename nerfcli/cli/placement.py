"""The options that cut an export's subject free, stand it up and size it, and the lines that report on them."""

import math
from dataclasses import dataclass
from typing import Annotated

import tyro

from nerfcli.cli.common import BoxOptions
from nerfcli.subject.settings import PlacementSettings, up_axis

LengthOption = Annotated[float | None, tyro.conf.arg(metavar="LENGTH")]
UNITS = {
    ".stl": "STL has no unit, and slicers assume millimetres",
    ".obj": "OBJ has no unit: slicers assume millimetres, and Blender metres",
    ".ply": "PLY has no unit, and Blender assumes metres",
    ".glb": "glTF's unit is the metre",
}


@dataclass(kw_only=True)
class PlacementOptions(BoxOptions):
    subject: bool = False
    """Keep only what the cameras look at, cut free from its floor or table. A box then says where to search."""
    upright: bool = False
    """Centre the result and stand it on the format's up axis: y for OBJ and GLB, z for PLY and STL."""
    size: LengthOption = None
    """Centre the result and scale its longest side to this. Slicers read millimetres, and glTF has metres."""
    width: LengthOption = None
    """Stand it upright, and scale the longer of its level sides to this."""
    height: LengthOption = None
    """Stand it upright, and scale its height to this."""
    scale: Annotated[float | None, tyro.conf.arg(metavar="FACTOR")] = None
    """Centre it, and make each unit of the capture this many of the file's. The viewer's ruler gives the factor."""


def _describe_box(box: list[float]) -> str:
    """Corners in the form that --box takes, to four digits of the size however far they are from the origin."""
    size = max(high - low for low, high in zip(box[:3], box[3:], strict=True))
    decimals = max(3 - math.floor(math.log10(size or 1)), 0)
    return "Bounds: " + " ".join(f"{value:z.{decimals}f}" for value in box)


def describe_placement(settings: PlacementSettings, suffix: str, bounds: list[float], box: list[float]) -> list[str]:
    """`bounds` are in the file's coordinates, and `box` in the capture's."""
    if not (settings.upright or settings.length):
        return [_describe_box(box)]
    sides = [high - low for low, high in zip(bounds[:3], bounds[3:], strict=True)]
    size = " by ".join(f"{side:.4g}" for side in sides)
    if settings.upright:
        height = sides.pop(up_axis(suffix))
        size = f"{max(sides):.4g} wide, {min(sides):.4g} deep, {height:.4g} high"
    unit = UNITS.get(suffix, "viewers assume metres") if settings.length else "in the capture's units"
    return [_describe_box(box), f"Size: {size} ({unit})"]

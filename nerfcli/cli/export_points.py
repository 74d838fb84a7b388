"""nerfcli export points"""

import math
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Annotated

import tyro

from nerfcli.cli.common import BoxOptions, JsonOption, Result, RunOptions, open_run
from nerfcli.export.meshing.settings import PointsSettings


@dataclass(kw_only=True)
class SurfaceOptions(BoxOptions, JsonOption, RunOptions):
    resolution: Annotated[int, tyro.conf.arg(metavar="CELLS")] = PointsSettings.resolution
    """Cells along the subject's longest side."""


@dataclass(kw_only=True)
class Options(SurfaceOptions):
    """Write points of the surface, with colours and normals, in the capture's coordinates."""

    out: Annotated[Path, tyro.conf.arg(metavar="FILE.ply")]
    """The file to write."""
    count: Annotated[int, tyro.conf.arg(metavar="N")] = PointsSettings.count
    """How many points."""


def describe_bounds(bounds: list[float]) -> str:
    """Corners in the form that --box takes, to four digits of the size however far they are from the origin."""
    size = max(high - low for low, high in zip(bounds[:3], bounds[3:], strict=True))
    decimals = max(3 - math.floor(math.log10(size or 1)), 0)
    return "Bounds: " + " ".join(f"{value:z.{decimals}f}" for value in bounds)


def run(options: Options) -> Result:
    settings = PointsSettings(**{key.name: getattr(options, key.name) for key in fields(PointsSettings)})
    from nerfcli.export.points import export_points

    report = export_points(open_run(options), settings)
    return Result(f"Wrote {options.out}: {report.points:,} points\n{describe_bounds(report.bounds)}", asdict(report))

"""nerfcli export points"""

from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Annotated

import tyro

from nerfcli.cli.common import JsonOption, Result, RunOptions, open_run
from nerfcli.cli.placement import PlacementOptions, describe_placement
from nerfcli.meshes.settings import PointsSettings


@dataclass(kw_only=True)
class SurfaceOptions(PlacementOptions, JsonOption, RunOptions):
    resolution: Annotated[int, tyro.conf.arg(metavar="CELLS")] = PointsSettings.resolution
    """Cells along the subject's longest side."""
    smooth: Annotated[float, tyro.conf.arg(metavar="AMOUNT")] = PointsSettings.smooth
    """How high a relief is flattened, such as the print of a label. 0 keeps all of it, and 2 flattens twice as high."""


@dataclass(kw_only=True)
class Options(SurfaceOptions):
    """Write points of the surface, with colours and normals, in the capture's coordinates."""

    out: Annotated[Path, tyro.conf.arg(metavar="FILE.ply")]
    """The file to write."""
    count: Annotated[int, tyro.conf.arg(metavar="N")] = PointsSettings.count
    """How many points."""


def run(options: Options) -> Result:
    settings = PointsSettings(**{key.name: getattr(options, key.name) for key in fields(PointsSettings)})
    from nerfcli.meshes.points import export_points

    report = export_points(open_run(options), settings)
    lines = [f"Wrote {options.out}: {report.points:,} points"]
    lines += describe_placement(settings, settings.format, report.bounds, report.box)
    return Result("\n".join(lines), asdict(report))

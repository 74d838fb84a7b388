"""nerfcli poses"""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated

import tyro

from nerfcli.cli.common import JsonOption, Result, settings_from, shell_line
from nerfcli.poses import estimate_poses
from nerfcli.poses.settings import LensModel, Matching, PoseSettings, Zoom


@dataclass(kw_only=True)
class Options(JsonOption):
    """Find where photographs or the frames of a video were taken, and write a capture for `nerfcli train`."""

    source: Annotated[Path, tyro.conf.Positional, tyro.conf.arg(metavar="PHOTOS|VIDEO")]
    """A video, or a folder of photographs, videos or both."""
    out: Annotated[Path, tyro.conf.arg(metavar="DATA")]
    """The capture's folder, which must be new or empty."""
    reference: Annotated[Path | None, tyro.conf.arg(metavar="FILE.csv")] = None
    """Lines of name, x, y, z: where three or more of the images were taken. The capture gets these coordinates."""
    ignore_gps: bool = False
    """Do not align to the photographs' GPS tags."""
    frames: Annotated[int | None, tyro.conf.arg(metavar="N")] = None
    """How many frames to pick from a video. By default three a second, but from 40 to 200."""
    max_side: Annotated[int | None, tyro.conf.arg(metavar="PIXELS")] = None
    """Reduce the images to this longer side. By default they keep their size."""
    matching: Matching = PoseSettings.matching
    """Which pairs of images to compare. auto takes all for up to 30 photographs, and otherwise neighbors."""
    lens: LensModel = PoseSettings.lens
    """radial suits phones, and notices fisheyes and panoramas. opencv is for lenses that distort more."""
    zoom: Zoom = PoseSettings.zoom
    """Whether pictures of one size and camera share a focal length. auto gives each its own if one fits badly."""


def run(options: Options) -> Result:
    settings = settings_from(PoseSettings, options, gps=not options.ignore_gps)
    report = estimate_poses(options.source, options.out, settings)
    lines = [f"{report.summary}, with {report.points:,} points that agree to {report.reprojection_error:.2f} pixels"]
    if report.alignment:
        unit = " m" if report.alignment == "gps" else ""
        lines.append(
            f"The cameras lie {report.alignment_error:.3g}{unit} from their given positions (root mean square)"
        )
    if report.gps_origin:
        lines.append(report.origin)
    lines.append(f"Wrote {report.capture}. Next: {shell_line('nerfcli', 'train', report.capture)}")
    return Result("\n".join(lines), asdict(report))

"""nerfcli export mesh"""

from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Annotated, Literal

import tyro

from nerfcli.cli.common import Result, open_run
from nerfcli.cli.export_points import SurfaceOptions
from nerfcli.cli.placement import describe_placement
from nerfcli.meshes.settings import MeshSettings


@dataclass(kw_only=True)
class Options(SurfaceOptions):
    """Write the surface as a coloured mesh, in the capture's coordinates."""

    out: Annotated[Path, tyro.conf.arg(metavar="FILE.ply|.obj|.glb|.stl")]
    """The file to write. Its suffix chooses the format."""
    method: Literal["fusion", "density"] = MeshSettings.method
    """Fuse the depth that the training cameras see, or run marching cubes on the field's density."""
    threshold: Annotated[float | None, tyro.conf.arg(metavar="DENSITY")] = None
    """For --method density: the density at the surface, per unit of the capture. By default it is measured."""
    faces: Annotated[int | None, tyro.conf.arg(metavar="N")] = None
    """Simplify to at most this many triangles."""
    texture: Annotated[int | None, tyro.conf.arg(metavar="SIZE")] = None
    """Bake the colours into a picture this many pixels wide. For OBJ and GLB."""
    solid: bool = False
    """Close what no camera saw and where the box cuts, so that the mesh can be printed."""
    preview: Annotated[Path | None, tyro.conf.arg(metavar="FILE.png")] = None
    """Also draw the mesh from four sides."""


def run(options: Options) -> Result:
    settings = MeshSettings(**{key.name: getattr(options, key.name) for key in fields(MeshSettings)})
    from nerfcli.meshes.export import export_mesh

    report = export_mesh(open_run(options), settings)
    lines = [f"Wrote {', '.join(map(str, report.files))}: {report.faces:,} faces, {report.vertices:,} vertices"]
    lines += describe_placement(settings, settings.format, report.bounds, report.box)
    lines.append(f"Pieces: {report.pieces:,}")
    if report.watertight:
        apart = f", but in {report.pieces:,} separate pieces" if report.pieces > 1 else ""
        lines.append(f"Watertight: yes{apart}, with a volume of {report.volume:.5g}")
    else:
        lines.append("Watertight: no" + ("" if settings.solid else " (--solid closes unseen parts and cuts)"))
    if report.threshold:
        lines.append(f"Threshold: {report.threshold:.4g}")
    if settings.format == ".stl" and any(report.offset):
        offset = " ".join(f"{value:.15g}" for value in report.offset)
        lines.append(f"Offset: {offset} (add it to every vertex; STL's numbers are too short to hold it)")
    return Result("\n".join(lines), asdict(report))

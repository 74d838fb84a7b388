"""`nerfcli export video`."""

from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Annotated, Literal

import tyro

from nerfcli.cli.common import BoxOptions, JsonOption, Result, RunOptions, SplatOption, open_run, parse_resolution


@dataclass(kw_only=True)
class Options(SplatOption, BoxOptions, JsonOption, RunOptions):
    """Render a camera path as an MP4, a GIF or a folder of frames."""

    out: Annotated[Path, tyro.conf.arg(metavar="FILE.mp4|.gif|DIR")]
    """The file to write, or a folder for PNG frames."""
    path: Annotated[str | None, tyro.conf.arg(metavar="orbit|spiral|tour|FILE")] = None
    """A file is from the viewer, `export cameras`, nerfstudio or instant-ngp. By default, what suits the scene."""
    frames: Annotated[int | None, tyro.conf.arg(metavar="N")] = None
    """Spread this many frames over the path."""
    resolution: Annotated[str | None, tyro.conf.arg(metavar="W|WxH")] = None
    """By default the path file's size, or else the size that was trained on."""
    fps: Annotated[float | None, tyro.conf.arg(metavar="RATE")] = None
    """Frames in a second. By default the path file's rate, or else 30."""
    show: Literal["color", "depth", "normals"] = "color"
    """What the frames show."""
    draft: bool = False
    """Cast one ray for each pixel, however small the frames are. It is faster, and fine detail shimmers."""
    dataparser_transforms: Annotated[Path | None, tyro.conf.arg(metavar="FILE")] = None
    """For a path from nerfstudio: its run's dataparser_transforms.json, unless that lies beside the path."""


def run(options: Options) -> Result:
    resolution = None if options.resolution is None else parse_resolution(options.resolution)

    from nerfcli.videos.export import VideoSettings, export_video

    given = {key.name: getattr(options, key.name) for key in fields(VideoSettings)}
    given["resolution"] = resolution
    settings = VideoSettings(**given)
    report = export_video(options.drawn(open_run(options)), settings)
    frames = f"{report.frames:,} frame{'s' * (report.frames != 1)} of {report.width}x{report.height}"
    return Result(f"Wrote {report.out}: {frames}, {report.frames / report.fps:.1f} s", asdict(report))

"""`nerfcli export`: for each kind, its options and the function that runs it."""

import math
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import tyro

from nerfcli.cli.common import (
    BoxOptions,
    JsonOption,
    Result,
    RunOptions,
    SplatOption,
    open_run,
    parse_resolution,
    settings_from,
)
from nerfcli.cli.display import duration, progress_display, time_left
from nerfcli.cli.one_command import from_any_input, says_where_on_earth
from nerfcli.errors import UserError, log
from nerfcli.files import free_name, require_writable
from nerfcli.meshes.settings import MeshSettings, PointsSettings
from nerfcli.splats.settings import SplatSettings
from nerfcli.subject.settings import PlacementSettings, up_axis

if TYPE_CHECKING:
    from nerfcli.pipeline import Pipeline
    from nerfcli.splats.export import Fitted, Progress
    from nerfcli.splats.gaussians import Splats

LengthOption = Annotated[float | None, tyro.conf.arg(metavar="LENGTH")]
UNITS = {
    ".stl": "STL has no unit, and slicers assume millimetres",
    ".obj": "OBJ has no unit: slicers assume millimetres, and Blender metres",
    ".ply": "PLY has no unit, and Blender assumes metres",
    ".glb": "glTF's unit is the metre",
    ".usdz": "the file's unit is the metre",
}
FOR_A_FIT = ("max_seconds", "max_steps", "count", "data")


@dataclass(kw_only=True)
class PlacementOptions(BoxOptions):
    subject: bool = False
    """Keep only what the cameras look at, cut free from its floor or table. A box then says where to search."""
    upright: bool = False
    """Centre the result and stand it on the format's up axis: y for OBJ, GLB and USDZ, z for PLY and STL."""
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


def _describe_placement(settings: PlacementSettings, suffix: str, bounds: list[float], box: list[float]) -> list[str]:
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


@dataclass(kw_only=True)
class SurfaceOptions(PlacementOptions, JsonOption, RunOptions):
    resolution: Annotated[int, tyro.conf.arg(metavar="CELLS")] = PointsSettings.resolution
    """Cells along the subject's longest side."""
    smooth: Annotated[float, tyro.conf.arg(metavar="AMOUNT")] = PointsSettings.smooth
    """How stiff the surface is. 0.5 follows the photographs more closely, and 2 suits a plain box or bottle."""
    front: Annotated[str | None, tyro.conf.arg(metavar="FRAME")] = None
    """Stand it upright, with the side that this frame shows as its front. With --upright, the first frame's."""
    data: Annotated[Path | None, tyro.conf.arg(metavar="DATA")] = None
    """The capture, if it has moved since training."""
    max_seconds: Annotated[float | None, tyro.conf.arg(metavar="S")] = None
    """Fit the surface to the photographs for at most this long, in place of a fixed number of rounds."""


@dataclass(kw_only=True)
class PointsOptions(SurfaceOptions):
    """Write points of the surface, with colours and normals, in the capture's coordinates."""

    out: Annotated[Path, tyro.conf.arg(metavar="FILE.ply")]
    """The file to write."""
    count: Annotated[int, tyro.conf.arg(metavar="N")] = PointsSettings.count
    """How many points."""


@says_where_on_earth
def points(options: PointsOptions) -> Result:
    settings = settings_from(PointsSettings, options)
    from nerfcli.meshes.points import export_points

    report = export_points(open_run(options), settings)
    lines = [f"Wrote {options.out}: {report.points:,} points"]
    lines += _describe_placement(settings, settings.format, report.bounds, report.box)
    return Result("\n".join(lines), asdict(report))


@dataclass(kw_only=True)
class MeshOptions(SurfaceOptions):
    """Write the surface as a coloured mesh, in the capture's coordinates."""

    out: Annotated[Path, tyro.conf.arg(metavar="FILE.ply|.obj|.glb|.usdz|.stl")]
    """The file to write. Its suffix chooses the format."""
    method: Literal["fusion", "density"] = MeshSettings.method
    """What the fit starts from: the depth that the training cameras see, or a level of the field's density."""
    threshold: Annotated[float | None, tyro.conf.arg(metavar="DENSITY")] = None
    """For --method density: the density at the surface, per unit of the capture. By default it is measured."""
    faces: Annotated[int | None, tyro.conf.arg(metavar="N")] = None
    """Simplify to at most this many triangles."""
    texture: Annotated[int | None, tyro.conf.arg(metavar="SIZE")] = None
    """The side of the texture, or 0 for vertex colours. By default GLB and USDZ get one that suits the photographs."""
    solid: bool = False
    """Close what no camera saw and where the box cuts, so that the mesh can be printed."""
    preview: Annotated[Path | None, tyro.conf.arg(metavar="FILE.png")] = None
    """Also draw the mesh from four sides."""


@from_any_input("mesh")
@says_where_on_earth
def mesh(options: MeshOptions) -> Result:
    settings = settings_from(MeshSettings, options)
    from nerfcli.meshes.export import export_mesh

    report = export_mesh(open_run(options), settings)
    lines = [f"Wrote {', '.join(map(str, report.files))}: {report.faces:,} faces, {report.vertices:,} vertices"]
    lines += _describe_placement(settings, settings.format, report.bounds, report.box)
    lines.append(f"Pieces: {report.pieces:,}")
    if report.watertight:
        apart = f", but in {report.pieces:,} separate pieces" if report.pieces > 1 else ""
        lines.append(f"Watertight: yes{apart}, with a volume of {report.volume:.5g}")
    else:
        lines.append("Watertight: no" + ("" if settings.solid else " (--solid closes unseen parts and cuts)"))
    if report.psnr is not None:
        views = f"{report.scored_views} held-out view{'s' * (report.scored_views != 1)}"
        lines.append(f"PSNR  {report.psnr:.2f} dB on {views}, where the mesh covers them")
    if settings.format == ".usdz" and not (settings.upright and settings.length):
        log.warning("For AR, a model should stand upright at its real size. --height 0.2 gives that, for 20 cm.")
    if report.threshold:
        lines.append(f"Threshold: {report.threshold:.4g}")
    if settings.format == ".stl" and any(report.offset):
        offset = " ".join(f"{value:.15g}" for value in report.offset)
        lines.append(f"Offset: {offset} (add it to every vertex; STL's numbers are too short to hold it)")
    return Result("\n".join(lines), asdict(report))


@dataclass(kw_only=True)
class FitOptions(PlacementOptions, JsonOption, RunOptions):
    max_seconds: Annotated[float | None, tyro.conf.arg(metavar="S")] = None
    """Fit for this long, not counting loading the photographs. By default 10 to 120 s, by the capture's size."""
    max_steps: Annotated[int | None, tyro.conf.arg(metavar="N")] = None
    """Fit for this many steps, one photograph each. Alone, it gives the same file every time."""
    count: Annotated[int | None, tyro.conf.arg(metavar="N")] = None
    """Write at most this many splats. By default, what suits the budget."""
    data: Annotated[Path | None, tyro.conf.arg(metavar="DATA")] = None
    """The capture, if it has moved since training."""
    upright: bool = False
    """Centre the splats and stand them with -y up, as viewers of splats expect."""


@dataclass(kw_only=True)
class SplatOptions(FitOptions):
    """Turn the field into Gaussian splats, fit them to the photographs, and write them in the capture's coordinates."""

    out: Annotated[Path, tyro.conf.arg(metavar="FILE.ply|.spz|.sog|.glb")]
    """The file to write. An SPZ or a SOG is a sixth of a PLY's size, or less."""


@from_any_input("splats")
@says_where_on_earth
def splat(options: SplatOptions) -> Result:
    settings = settings_from(SplatSettings, options)

    from nerfcli.splats.export import placed
    from nerfcli.splats.formats import read_splats, require_splat_suffix, write_splats

    require_splat_suffix(options.out)
    require_writable(options.out)
    pipeline = open_run(options)
    fitted, out = _fit(pipeline, settings, options.out)
    notes = [fitted.kept.note] if fitted.kept else []
    to_file = write_splats(out, fitted.splats, placed(pipeline, fitted, settings), settings.upright, notes)
    result = _fit_report(pipeline, fitted, out, read_splats(out))
    to_capture = to_file.inverse().matrix + 0.0
    lines = [result.text]
    if settings.length:
        lines.append(f"Scale: {to_file.scale:.6g} of the file's units in one of the capture's. The file names no unit.")
    elif not settings.upright and (to_file.shift.any() or to_file.scale != 1):
        offset = " ".join(f"{value:.15g}" for value in to_capture[:3, 3])
        lines.append(
            f"The file's numbers are too short for the capture's coordinates. To get those, multiply its positions by "
            f"{to_capture[0, 0]:.15g} and add {offset}."
        )
    return Result("\n".join(lines), result.data | {"to_capture": to_capture.tolist()}, result.status)


def _fit(pipeline: "Pipeline", settings: SplatSettings, out: Path) -> tuple["Fitted", Path]:
    """Fit splats, and say where they go. Those of an interrupted fit replace no file."""
    from nerfcli.splats.export import fit_splats

    with progress_display(_figures) as show:
        fitted = fit_splats(pipeline, settings, show)
    if not (fitted.stopped_by and out.exists()):
        return fitted, out
    beside = free_name(out.with_stem(f"{out.stem}.unfinished"))
    log.warning(f"The fit is unfinished, so {out} is kept, and this one is written as {beside.name}.")
    return fitted, beside


def _figures(progress: "Progress") -> str:
    return f"step {progress.step:,}, {time_left(progress)}{progress.splats:,} splats"


def _fit_report(pipeline: "Pipeline", fitted: "Fitted", out: Path, written: "Splats") -> Result:
    """What a command says once the file `out` holds `written`. An interrupted fit does not wait for its score."""
    from nerfcli.splats.export import held_out_psnr

    psnr, views = held_out_psnr(pipeline, written, None if fitted.stopped_by else fitted.capture, fitted.kept)
    size, spent = out.stat().st_size, f"{fitted.steps:,} steps in {duration(fitted.seconds)}"
    target = "the photographs" if fitted.capture else "the field's renders"
    lines = [
        f"Stopped after {spent}." if fitted.stopped_by else f"Fitted to {target}: {spent}.",
        f"Wrote {out}: {len(written):,} splats, {size / 1e6:.1f} MB",
    ]
    if psnr is not None:
        part = ", without the pixels that show what was cut away" * bool(fitted.kept)
        lines.append(f"PSNR  {psnr:.2f} dB on {views} held-out view{'s' * (views != 1)}{part}")
    data: dict[str, Any] = {"out": out, "bytes": size, "splats": len(written), "sh_degree": written.degree}
    data |= {"psnr": psnr, "views": views, "steps": fitted.steps, "seconds": fitted.seconds}
    data |= {"fitted_to": "photographs" if fitted.capture else "renders", "finished": not fitted.stopped_by}
    return Result("\n".join(lines), data, 128 + fitted.stopped_by if fitted.stopped_by else 0)


@dataclass(kw_only=True)
class PageOptions(FitOptions):
    """Write one HTML file that holds the scene as Gaussian splats, and draws them in any browser with no network."""

    out: Annotated[Path, tyro.conf.arg(metavar="FILE.html")]
    """The file to write."""
    splat: Annotated[Path | None, tyro.conf.arg(metavar="FILE.ply|.spz|.sog|.glb")] = None
    """Take the splats of this file from `nerfcli export splat`, and fit none."""
    upright: bool = False
    """Changes nothing: a page is always upright."""
    title: Annotated[str | None, tyro.conf.arg(metavar="TEXT")] = None
    """What the page is called. By default, the run's name."""
    front: Annotated[str | None, tyro.conf.arg(metavar="FRAME")] = None
    """Open on the side that the photograph of this name shows."""
    path: Annotated[Path | None, tyro.conf.arg(metavar="FILE")] = None
    """A camera path, as `export video` takes. Its keyframes become viewpoints, and the page can play it as a tour."""


@from_any_input("splats")
def page(options: PageOptions) -> Result:
    settings, out = settings_from(SplatSettings, options), options.out
    if out.suffix.lower() not in (".html", ".htm"):
        raise UserError(
            f"--out is {out}, but a page's name must end in .html. `nerfcli export splat` writes files of splats."
        )

    if settings.length:
        log.warning(f"A page has no unit of length, so --{settings.length.option} will not be used.")

    from nerfcli.page.export import Staging, export_page
    from nerfcli.page.packing import require_browser_count
    from nerfcli.subject.placement import frame_named
    from nerfcli.videos.paths.choosing import read_path

    require_browser_count(0 if options.splat else options.count or 0)
    require_writable(out)
    pipeline, source = open_run(options), options.run.resolve()
    staging = Staging(
        (source.name if source.is_dir() else source.stem) if options.title is None else options.title,
        None if options.front is None else frame_named(pipeline, options.front),
        read_path(pipeline, options.path) if options.path else None,
    )
    if staging.path and staging.path.box and not (options.box or options.upright_box):
        log.warning(f"The crop box of {options.path} will not be used. To crop a page, give --box or --upright-box.")
    if options.splat:
        page = export_page(pipeline, _read(options.splat, pipeline, settings), out, staging)
        count, size = len(page.splats), out.stat().st_size
        data = {"out": out, "bytes": size, "splats": count, "sh_degree": page.splats.degree}
        result = Result(f"Wrote {out}: {count:,} splats, {size / 1e6:.1f} MB", data)
    else:
        fitted, out = _fit(pipeline, settings, out)
        page = export_page(pipeline, fitted.splats, out, staging)
        result = _fit_report(pipeline, fitted, out, page.splats)
    advice = "Open it in a browser, send it, or put it on any static host."
    return Result(f"{result.text}\n{advice}", result.data | page.facts, result.status)


def _read(file: Path, pipeline: "Pipeline", settings: SplatSettings) -> "Splats":
    from nerfcli.splats.part import region
    from nerfcli.splats.pipeline import open_splats

    if unused := [f"--{name.replace('_', '-')}" for name in FOR_A_FIT if getattr(settings, name) is not None]:
        log.warning(f"With --splat nothing is fitted, so {' and '.join(unused)} will not be used.")
    splats, _ = open_splats(pipeline, file)
    if not len(splats):
        raise UserError(f"{file} holds no splats. Give a file from `nerfcli export splat`.")
    if keeps := region(pipeline, settings):
        splats = splats[keeps(pipeline.frame.points_to_field(splats.means))]
    if not len(splats):
        raise UserError(f"No splat of {file} lies in the box. Give a larger one; `nerfcli view` shows the crop box.")
    return splats


@dataclass(kw_only=True)
class VideoOptions(SplatOption, BoxOptions, JsonOption, RunOptions):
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


@from_any_input("video")
def video(options: VideoOptions) -> Result:
    resolution = None if options.resolution is None else parse_resolution(options.resolution)

    from nerfcli.videos.export import VideoSettings, export_video
    from nerfcli.videos.files import video_format

    settings = settings_from(VideoSettings, options, resolution=resolution)
    video_format(options.out)  # before a run is made for it
    report = export_video(options.drawn(open_run(options)), settings)
    frames = f"{report.frames:,} frame{'s' * (report.frames != 1)} of {report.width}x{report.height}"
    return Result(f"Wrote {report.out}: {frames}, {report.frames / report.fps:.1f} s", asdict(report))


@dataclass(kw_only=True)
class CamerasOptions(JsonOption, RunOptions):
    """Write every frame's camera as a transforms.json that nerfcli, nerfstudio and instant-ngp read."""

    out: Annotated[Path, tyro.conf.arg(metavar="FILE.json")]
    """The file to write. It names the images by their paths from its own folder."""


@says_where_on_earth
def cameras(options: CamerasOptions) -> Result:
    if options.out.suffix.lower() != ".json":
        raise UserError(f"--out is {options.out}, but the name of a pose file must end in .json.")

    from nerfcli.videos.cameras import export_cameras

    pipeline = open_run(options)
    export_cameras(pipeline, options.out)
    frames, refined = len(pipeline.cameras), bool(pipeline.config.train.refine_poses)
    text = f"Wrote {options.out}: {frames:,} cameras" + ", with the training poses as refined" * refined
    return Result(text, {"out": options.out, "frames": frames, "refined_poses": refined})


@dataclass(kw_only=True)
class ModelOptions(JsonOption, RunOptions):
    """Write the run as one small file, in half precision and without the optimiser. It works wherever a run is read."""

    out: Annotated[Path, tyro.conf.arg(metavar="FILE.safetensors")]
    """The file to write."""
    bits: Literal[16, 8] = 16
    """Bits for each value of the grid's table, which is most of the file."""


def model(options: ModelOptions) -> Result:
    out = options.out
    if out.suffix.lower() != ".safetensors":
        raise UserError(f"--out is {out}, but a model's name must end in .safetensors.")

    from nerfcli import checkpoint
    from nerfcli.checkpoint.header import read_header

    header = read_header(options.run)
    require_writable(out)
    if not header.finished:
        log.warning(
            "%s is unfinished, at step %d. `nerfcli train --resume` carries it on.", options.run, header.numbers["step"]
        )
    pipeline = open_run(options)
    checkpoint.save(out, pipeline, checkpoint.TrainingState({}, header.numbers), table_bits=options.bits)
    size = out.stat().st_size
    return Result(f"Wrote {out} ({size / 1e6:.2f} MB).", {"out": out, "bytes": size})

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import tyro

from nerfcli.cli.common import JsonOption, Result, RunOptions, log, open_run, parse_resolution
from nerfcli.errors import UserError

if TYPE_CHECKING:
    from nerfcli.data.capture import Capture
    from nerfcli.pipeline import Pipeline


@dataclass(kw_only=True)
class Options(JsonOption, RunOptions):
    """Render the frames of a split, and score them against their photographs."""

    resolution: Annotated[str | None, tyro.conf.arg(metavar="W|WxH")] = None
    """W keeps the aspect ratio, and WxH both fields of view. By default, each photograph's size."""
    crop: Annotated[tuple[int, int, int, int] | None, tyro.conf.arg(metavar="X Y W H")] = None
    """Render and score only this part, in pixels of that resolution."""
    split: Literal["test", "val", "train"] = "test"
    """The frames to score."""
    views: Annotated[int | None, tyro.conf.arg(metavar="N")] = None
    """Take only this many of them, evenly spaced."""
    data: Annotated[Path | None, tyro.conf.arg(metavar="DATA")] = None
    """The capture, if it has moved since training."""
    out: Annotated[Path | None, tyro.conf.arg(metavar="DIR")] = None
    """Write the renders, metrics.json and a contact sheet to this folder."""
    depth: bool = False
    """With --out, also write each frame's distances in the capture's units, as .depth.npy."""


def run(options: Options) -> Result:
    resolution = None if options.resolution is None else parse_resolution(options.resolution)
    if options.depth and options.out is None:
        raise UserError("--depth writes files, so it needs a folder. Add --out DIR.")

    from tqdm import tqdm

    from nerfcli.checkpoint import read_header
    from nerfcli.evaluation.report import Report
    from nerfcli.evaluation.scoring import compare, summarize, warm_up
    from nerfcli.evaluation.selection import select_views
    from nerfcli.geometry.rays import Crop

    pipeline = open_run(options)
    capture = _find_capture(options, pipeline)
    crop = None if options.crop is None else Crop(*options.crop)
    views = select_views(pipeline, capture, options.split, options.views, resolution, crop)
    report = None
    if options.out is not None:
        report = Report(options.out, [view.name for view in views], options.depth, capture.image_paths)
    header = read_header(options.run)
    if not header.finished:
        log.warning(f"{options.run} is unfinished, so these are not its final scores. `train --resume` finishes it.")

    warm_up(pipeline, views[0])
    scores = []
    for view in tqdm(views, "Scoring", unit="frame", disable=None, leave=False):
        comparison = compare(pipeline, capture, view, exact_depth=options.depth)
        scores.append(comparison.score)
        if report:
            report.add(comparison)
    summary = summarize(scores, views, options.split, pipeline.config.train)
    summary["finished"] = header.finished
    if report:
        report.finish(summary)

    lines = [_describe(summary)]
    if pipeline.config.train.appearance or pipeline.config.train.refine_poses:
        lines.append(summary["protocol"]["cameras"])
    if report:
        lines.append(f"The renders, metrics.json and contact_sheet.jpg are in {options.out}")
    return Result("\n".join(lines), summary | {"out": options.out})


def _find_capture(options: Options, pipeline: "Pipeline") -> "Capture":
    from nerfcli.checkpoint import find
    from nerfcli.data.discovery import read_capture
    from nerfcli.training.folder import RunFolder

    source = options.data or Path(pipeline.catalog.source)
    if options.data is None and not source.exists():
        posed = RunFolder(find(options.run).parent).capture  # a run that found its own poses takes them along
        if posed.is_dir():
            return read_capture(posed, pipeline.config.data)
        raise UserError(f"Scoring needs the photographs, and {source} is gone. Say where they are with --data DATA.")
    return read_capture(source, pipeline.config.data)


def _describe(summary: dict[str, Any]) -> str:
    count, size, crop = summary["views"], summary["protocol"]["size"], summary["protocol"]["crop"]
    views = f"{count} {summary['split']} view{'s' * (count != 1)}"
    views += f" at {size[0]}x{size[1]}" if size else " of several sizes"
    views += f", cropped to {crop.width}x{crop.height}" if crop else ""
    psnr = "none: every pixel is ignored" if summary["psnr"] is None else f"{summary['psnr']:.2f} dB"
    ssim = "none: it needs 11x11 pixels that are not ignored" if summary["ssim"] is None else f"{summary['ssim']:.4f}"
    return f"{views}, {summary['seconds_per_frame']:.3f} s a frame\nPSNR  {psnr}\nSSIM  {ssim}"

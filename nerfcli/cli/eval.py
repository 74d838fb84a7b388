"""`nerfcli eval`."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any, Literal

import tyro

from nerfcli.cli.common import JsonOption, Result, RunOptions, SplatOption, open_run, parse_resolution

# Each score's format, and why it may be missing.
SCORES = {
    "psnr": ("{:.2f} dB", "none: every pixel is ignored"),
    "ssim": ("{:.4f}", "none: it needs 11x11 pixels that are not ignored"),
    "lpips": ("{:.4f}", "none: it needs 16x16 pixels, and some that are not ignored"),
}


@dataclass(kw_only=True)
class ScoringOptions(JsonOption):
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
    lpips: bool = False
    """Also score LPIPS, with VGG. The first use downloads 553 MB."""

    def arguments(self) -> dict[str, Any]:
        """These options as the arguments of `nerfcli.evaluate`."""
        given = {key.name: getattr(self, key.name) for key in fields(ScoringOptions) if key.name != "json"}
        return given | {"resolution": None if self.resolution is None else parse_resolution(self.resolution)}


@dataclass(kw_only=True)
class Options(SplatOption, ScoringOptions, RunOptions):
    """Render the frames of a split, and score them against their photographs."""

    up: tyro.conf.Suppress[None] = None


def run(options: Options) -> Result:
    arguments = options.arguments()

    from nerfcli.evaluation.evaluate import evaluate

    pipeline, kept = open_run(options), None
    if options.splat:
        from nerfcli.splats.part import noted_region
        from nerfcli.splats.pipeline import SplatPipeline, open_splats

        splats, notes = open_splats(pipeline, options.splat)
        pipeline, kept = SplatPipeline(pipeline, splats), noted_region(pipeline, notes)
        arguments |= {"draw": pipeline.render, "within": kept and kept.pixels}
    summary = evaluate(pipeline, **arguments)
    lines = [f"{describe_views(summary)}, {summary['seconds_per_frame']:.3f} s a frame"]
    for key, (style, missing) in SCORES.items():
        if key in summary:
            lines.append(f"{key.upper():<6}{missing if summary[key] is None else style.format(summary[key])}")
    if summary["worst"] and summary["views"] > 1:
        lines.append("Worst {name}, at {psnr:.2f} dB".format(**summary["worst"]))
    if kept:
        lines.append("The file holds a part of the scene, so the pixels that show the rest are not scored.")
    if pipeline.config.train.appearance or pipeline.config.train.refine_poses:
        lines.append(summary["protocol"]["cameras"])
    if options.out is not None:
        lines.append(f"The renders, metrics.json and contact_sheet.jpg are in {options.out}")
    return Result("\n".join(lines), summary)


def describe_views(summary: dict[str, Any]) -> str:
    count, size, crop = summary["views"], summary["protocol"]["size"], summary["protocol"]["crop"]
    views = f"{count} {summary['split']} view{'s' * (count != 1)}"
    views += f" at {size[0]}x{size[1]}" if size else " of several sizes"
    return views + (f", cropped to {crop[2]}x{crop[3]}" if crop else "")

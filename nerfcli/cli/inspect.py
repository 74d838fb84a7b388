from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated

import tyro

from nerfcli.cli.common import JsonOption, Result, parse_options
from nerfcli.cli.settings import take_settings
from nerfcli.config import Config, DataConfig
from nerfcli.config.changes import changed
from nerfcli.errors import UserError, log
from nerfcli.files import require_writable


@dataclass(kw_only=True)
class Options(JsonOption):
    """Read a capture as training does, describe it, and warn of the usual mistakes."""

    capture: Annotated[Path, tyro.conf.Positional, tyro.conf.arg(metavar="DATA")]
    """A folder of photographs with poses, or its pose file."""
    plot: Annotated[Path | None, tyro.conf.arg(metavar="FILE.png")] = None
    """Draw the cameras and the sparse points from four sides."""
    data: DataConfig = field(default_factory=DataConfig)


def parse(args: list[str]) -> Options:
    if {"-h", "--help"} & set(args):
        return parse_options(Options, args, "nerfcli inspect")
    flags, remaining = take_settings(args, ["--plot", "--json"], "data.")
    return replace(parse_options(Options, remaining, "nerfcli inspect"), data=changed(Config(), flags).data)


def run(options: Options) -> Result:
    if options.plot and options.plot.suffix.lower() != ".png":
        raise UserError(f"--plot is {options.plot}, but must end in .png.")

    from nerfcli.data.reading import read_capture
    from nerfcli.inspection.agreement import measure_agreement
    from nerfcli.inspection.frames import describe_frames, lens_names, split_counts, summarize
    from nerfcli.inspection.mistakes import find_mistakes
    from nerfcli.inspection.plot import plot_cameras
    from nerfcli.inspection.suspects import find_suspects
    from nerfcli.poses.report import earlier_warnings

    capture = read_capture(options.capture, options.data)
    if options.plot:
        require_writable(options.plot)
    frames = describe_frames(capture, options.data)
    agreement = measure_agreement(capture, options.data)
    findings = find_suspects(capture, {index: frame.glance for index, frame in enumerate(frames)})
    warnings = earlier_warnings(capture.unpacked or capture.source)
    warnings += [*find_mistakes(capture, frames), *agreement.warnings(), *findings.messages()]
    for warning in warnings:
        log.warning(warning)
    text = summarize(capture, frames, agreement)
    if findings.suspects:
        text += f"\n{findings.advice()}"
    if options.plot:
        plot_cameras(capture, options.plot)
        text += f"\nThe picture of the cameras is in {options.plot}"
    data = {
        "source": capture.source,
        "format": capture.format,
        "splits": split_counts(capture),
        "points": len(capture.points.positions) if capture.points else 0,
        "agreement": vars(agreement),
        "warnings": [*capture.doubts, *warnings],
        "suspects": findings.suspects,
        "plot": options.plot,
        "frames": [frame.as_json() | {"lens": lens} for frame, lens in zip(frames, lens_names(capture), strict=True)],
    }
    return Result(text, data)

"""`nerfcli export cameras`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import tyro

from nerfcli.cli.common import JsonOption, Result, RunOptions, open_run
from nerfcli.errors import UserError


@dataclass(kw_only=True)
class Options(JsonOption, RunOptions):
    """Write every frame's camera as a transforms.json that nerfcli, nerfstudio and instant-ngp read."""

    out: Annotated[Path, tyro.conf.arg(metavar="FILE.json")]
    """The file to write. It names the images by their paths from its own folder."""


def run(options: Options) -> Result:
    if options.out.suffix.lower() != ".json":
        raise UserError(f"--out is {options.out}, but the name of a pose file must end in .json.")

    from nerfcli.videos.cameras import export_cameras

    pipeline = open_run(options)
    export_cameras(pipeline, options.out)
    frames, refined = len(pipeline.cameras), bool(pipeline.config.train.refine_poses)
    text = f"Wrote {options.out}: {frames:,} cameras" + ", with the training poses as refined" * refined
    return Result(text, {"out": options.out, "frames": frames, "refined_poses": refined})

"""`nerfcli export splat`."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import tyro

from nerfcli.cli.common import JsonOption, Result, RunOptions, log, open_run
from nerfcli.cli.display import duration, progress_display, time_left
from nerfcli.cli.placement import PlacementOptions
from nerfcli.files import free_name, require_writable
from nerfcli.splats.settings import SplatSettings

if TYPE_CHECKING:
    from nerfcli.pipeline import Pipeline
    from nerfcli.splats.export import Fitted, Progress
    from nerfcli.splats.gaussians import Splats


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

    def settings(self) -> SplatSettings:
        return SplatSettings(**{key.name: getattr(self, key.name) for key in fields(SplatSettings)})


@dataclass(kw_only=True)
class Options(FitOptions):
    """Turn the field into Gaussian splats, fit them to the photographs, and write them in the capture's coordinates."""

    out: Annotated[Path, tyro.conf.arg(metavar="FILE.ply|.spz")]
    """The file to write. An SPZ is a sixth of a PLY's size, or less."""


def run(options: Options) -> Result:
    settings = options.settings()

    from nerfcli.splats.export import placed
    from nerfcli.splats.formats import read_splats, require_splat_suffix, write_splats

    require_splat_suffix(options.out)
    require_writable(options.out)
    pipeline = open_run(options)
    fitted = fit(pipeline, settings)
    out = destination(options.out, fitted)
    notes = [fitted.kept.note] if fitted.kept else []
    to_file = write_splats(out, fitted.splats, placed(pipeline, fitted, settings), settings.upright, notes)
    result = report(pipeline, fitted, out, read_splats(out))
    to_capture = to_file.inverse().matrix + 0.0
    lines = [result.text]
    if settings.length:
        lines.append(
            f"Scale: {to_file.scale:.6g} of the file's units in one of the capture's. Neither format names a unit."
        )
    elif not settings.upright and (to_file.shift.any() or to_file.scale != 1):
        offset = " ".join(f"{value:.15g}" for value in to_capture[:3, 3])
        lines.append(
            f"The file's numbers are too short for the capture's coordinates. To get those, multiply its positions by "
            f"{to_capture[0, 0]:.15g} and add {offset}."
        )
    return Result("\n".join(lines), result.data | {"to_capture": to_capture.tolist()}, result.status)


def fit(pipeline: "Pipeline", settings: SplatSettings) -> "Fitted":
    """Fit splats, with progress on standard error."""
    from nerfcli.splats.export import fit_splats

    with progress_display(_figures) as show:
        return fit_splats(pipeline, settings, show)


def destination(out: Path, fitted: "Fitted") -> Path:
    """Where the splats go. Those of an interrupted fit replace no file."""
    if not (fitted.stopped_by and out.exists()):
        return out
    beside = free_name(out.with_stem(f"{out.stem}.unfinished"))
    log.warning(f"The fit is unfinished, so {out} is kept, and this one is written as {beside.name}.")
    return beside


def _figures(progress: "Progress") -> str:
    return f"step {progress.step:,}, {time_left(progress)}{progress.splats:,} splats"


def report(pipeline: "Pipeline", fitted: "Fitted", out: Path, written: "Splats") -> Result:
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

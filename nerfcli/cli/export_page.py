"""`nerfcli export page`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import tyro

from nerfcli.cli.common import Result, log, open_run
from nerfcli.cli.export_splat import FitOptions, destination, fit, report
from nerfcli.errors import UserError
from nerfcli.files import require_writable
from nerfcli.splats.settings import SplatSettings

if TYPE_CHECKING:
    from nerfcli.pipeline import Pipeline
    from nerfcli.splats.gaussians import Splats

FOR_A_FIT = ("max_seconds", "max_steps", "count", "data")


@dataclass(kw_only=True)
class Options(FitOptions):
    """Write one HTML file that holds the scene as Gaussian splats, and draws them in any browser with no network."""

    out: Annotated[Path, tyro.conf.arg(metavar="FILE.html")]
    """The file to write."""
    splat: Annotated[Path | None, tyro.conf.arg(metavar="FILE.ply|.spz")] = None
    """Take the splats of this file from `nerfcli export splat`, and fit none."""
    upright: bool = False
    """Changes nothing: a page is always upright."""


def run(options: Options) -> Result:
    settings, out = options.settings(), options.out
    if out.suffix.lower() not in (".html", ".htm"):
        raise UserError(
            f"--out is {out}, but a page's name must end in .html. `nerfcli export splat` writes PLY or SPZ."
        )

    if settings.length:
        log.warning(f"A page has no unit of length, so --{settings.length.option} will not be used.")

    from nerfcli.page.export import export_page
    from nerfcli.page.packing import require_browser_count

    require_browser_count(0 if options.splat else options.count or 0)
    require_writable(out)
    pipeline, source = open_run(options), options.run.resolve()
    title = source.name if source.is_dir() else source.stem
    if options.splat:
        page = export_page(pipeline, _read(options.splat, pipeline, settings), out, title)
        count, size = len(page.splats), out.stat().st_size
        data = {"out": out, "bytes": size, "splats": count, "sh_degree": page.splats.degree}
        result = Result(f"Wrote {out}: {count:,} splats, {size / 1e6:.1f} MB", data)
    else:
        fitted = fit(pipeline, settings)
        out = destination(out, fitted)
        page = export_page(pipeline, fitted.splats, out, title)
        result = report(pipeline, fitted, out, page.splats)
    advice = "Open it in a browser, send it, or put it on any static host."
    return Result(f"{result.text}\n{advice}", result.data | {"camera": page.camera}, result.status)


def _read(file: Path, pipeline: "Pipeline", settings: SplatSettings) -> "Splats":
    from nerfcli.splats.opening import open_splats
    from nerfcli.splats.part import region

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

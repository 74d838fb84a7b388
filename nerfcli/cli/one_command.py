"""Exports that take footage or a capture in place of a run: they pose and train first, or use a run that did."""

import itertools
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nerfcli.cli.common import NotARun, Result, RunOptions
from nerfcli.cli.display import progress_display, stages_display
from nerfcli.errors import UserError, log
from nerfcli.poses.report import read_report, report_of_model, watched

if TYPE_CHECKING:
    from nerfcli.checkpoint.header import Header
    from nerfcli.training.housekeeping.folder import RunFolder

Export = Callable[[Any], Result]

# Splats only start from the field, and learn the detail themselves. Meshes and videos show the field's own.
FIELD_SECONDS = {"splats": 30.0, "mesh": 120.0, "video": 120.0}
# For the time that is left, until a stage can tell its own.
_USUAL_SECONDS = 45.0


def from_any_input(product: str) -> Callable[[Export], Export]:
    """The export checks its options before it opens the run, so a first call refuses mistakes at once."""

    def decorate(export: Export) -> Export:
        @wraps(export)
        def run(options: RunOptions) -> Result:
            with suppress(NotARun):
                return export(options)
            return _make_a_run_and(export, options, product)

        return run

    return decorate


def _make_a_run_and(export: Export, options: RunOptions, product: str) -> Result:
    from nerfcli.poses import estimate_poses
    from nerfcli.poses.sources import find_source, needs_poses
    from nerfcli.training.run import new_job, run_job

    footage = find_source(options.run).fingerprint() if needs_poses(options.run) else None
    folder, header = _folder_for(options.run, footage)
    job = new_job(options.run, folder, options.own_field(), options.device, options.backend, resume=True)
    budget, posing = _budget(header, FIELD_SECONDS[product]), footage and not read_report(folder.capture)
    trains = bool(header is None or budget or not header.finished)
    spent = header.numbers.get("seconds", 0) if header else 0
    plan = {"Finding the poses": _USUAL_SECONDS} if posing else {}
    plan |= {"Training the field": max(FIELD_SECONDS[product] - spent, 0)} if trains else {}
    plan |= {f"Making the {product}": getattr(options, "max_seconds", None) or _USUAL_SECONDS}
    log.info("Using the run in %s." if header else "The run is kept in %s.", folder.path)
    with stages_display(plan) as stages:
        if posing:
            stages.begin_next()
            with folder.claimed(), watched(stages.show_a_part):
                estimate_poses(options.run, folder.capture, reuse=True)
        if trains:
            stages.begin_next()
            with progress_display() as show:
                outcome = run_job(job, budget, lambda _, progress: show(progress))
            if outcome.stopped_by:
                text = f"Stopped, and saved in {folder.path}. The same command carries on from there."
                return Result(text, {"run": folder.path, "finished": False}, 128 + outcome.stopped_by)
        stages.begin_next()
        result = export(replace(options, run=folder.path))
    return Result(f"{result.text}\nThe run is in {folder.path}.", result.data | {"run": folder.path}, result.status)


def _folder_for(given: Path, footage: str | None) -> tuple["RunFolder", "Header | None"]:
    """Where `train` would put the run, or the first numbered folder after it that is free or has this input's run."""
    from nerfcli.checkpoint.header import read_header
    from nerfcli.data.reading import read_capture
    from nerfcli.training.housekeeping.folder import RunFolder, default_folder

    usual = default_folder(given)
    for number in itertools.count(1):
        folder = RunFolder(usual if number == 1 else usual.with_name(f"{usual.name}-{number}"))
        if not (folder.holds_a_run() or any(folder.capture.glob("[!.]*")) or folder.path.is_file()):
            return folder, None
        posed = read_report(folder.capture)
        if (posed and posed.fingerprint) != footage:
            continue
        if footage and not folder.checkpoint.exists():
            return folder, None
        with suppress(UserError):  # a damaged run, or one whose settings this input does not fit, is another's
            header = read_header(folder.checkpoint)
            capture = read_capture(folder.capture if footage else given, header.config.data)
            if header.catalog.fingerprint == capture.fingerprint():
                return folder, header
    raise AssertionError


def _budget(header: "Header | None", seconds: float) -> dict[str, Any]:
    """A run that was made for splats is trained on for an export that needs more. A user's own keeps its budget."""
    own = header and (header.config.max_steps, header.config.max_seconds)
    is_short = own == (None, FIELD_SECONDS["splats"]) and seconds > FIELD_SECONDS["splats"]
    return {"max_seconds": seconds} if header is None or is_short else {}


def says_where_on_earth(export: Export) -> Export:
    """For a capture that `poses` aligned to GPS tags."""

    @wraps(export)
    def run(options: RunOptions) -> Result:
        from nerfcli.checkpoint.header import read_header

        result = export(options)
        report = report_of_model(Path(read_header(options.run).catalog.source))
        report = report or read_report(options.run / "capture")
        if not (report and report.gps_origin):
            return result
        return Result(f"{result.text}\n{report.origin}", result.data | {"gps_origin": report.gps_origin}, result.status)

    return run

"""From a video, or photographs without poses, to a capture. pycolmap is loaded only once it is needed."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from nerfcli.errors import UserError, log
from nerfcli.files import partial_folder
from nerfcli.poses.report import FILE_NAME, PoseReport, earlier_warnings, read_report
from nerfcli.poses.settings import PoseSettings
from nerfcli.poses.sources import find_source


def estimate_poses(source: Path, out: Path, settings: PoseSettings | None = None, *, reuse: bool = False) -> PoseReport:
    """Pose a video or a folder of photographs, into a new capture at `out`.

    With `reuse`, a capture that was made there from the same files is taken as it is.
    """
    found = find_source(source)
    earlier = read_report(out)
    if reuse and earlier and earlier.fingerprint == found.fingerprint():
        log.info("Using the poses found earlier, in %s.", out)
        for warning in earlier_warnings(out / "sparse/0/images.bin"):
            log.warning("%s", warning)
        return earlier
    _require_vacant(out)
    _require_pycolmap(source)
    from nerfcli.poses.stages import build_capture

    with _appearing_whole(out) as folder, _recorded_warnings() as warnings:
        report = replace(build_capture(found, folder, out, settings or PoseSettings()), warnings=warnings)
        report.write(folder)
    return report


def _require_vacant(out: Path) -> None:
    """Hidden entries do not count: file managers leave them, and so does a posing that was killed."""
    place = Path(os.path.realpath(out))
    if place.is_dir() and not any(entry.name[0] != "." for entry in place.iterdir()):
        return
    if os.path.lexists(out) or place.exists():
        raise UserError(f"{out} exists already, and nothing is overwritten. Choose another --out.")


def _require_pycolmap(source: Path) -> None:
    if find_spec("pycolmap") is None:
        raise UserError(
            f'Finding poses for {source} needs pycolmap. Install it with: pip install "pycolmap>=4.2"\n'
            "It has no wheel for Linux on Arm. There, run COLMAP itself, and give its folder to `nerfcli train`."
        )


@contextmanager
def _recorded_warnings() -> Iterator[list[str]]:
    warnings: list[str] = []

    def record(message: logging.LogRecord) -> bool:
        if message.levelno >= logging.WARNING:
            warnings.append(message.getMessage())
        return True

    log.addFilter(record)
    try:
        yield warnings
    finally:
        log.removeFilter(record)


@contextmanager
def _appearing_whole(out: Path) -> Iterator[Path]:
    """Yield a hidden folder whose contents move up into `out` if the block succeeds.

    It lies inside `out`, which may be a mount point or the working directory, and so cannot be replaced.
    """
    new_folders = [folder for folder in (out, *out.parents) if not folder.exists()]
    try:
        out.mkdir(parents=True, exist_ok=True)
        work = partial_folder(out)
    except OSError as error:
        raise UserError(f"Cannot write {out}: {error.strerror}. Choose another --out.") from error
    try:
        yield (partial := Path(work.name))
        _require_vacant(out)
        for entry in sorted(partial.iterdir(), key=lambda entry: entry.name == FILE_NAME):
            entry.rename(out / entry.name)
    finally:
        work.cleanup()
        with suppress(OSError):
            for folder in new_folders:
                folder.rmdir()

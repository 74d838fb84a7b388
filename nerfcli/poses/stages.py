"""The stages in their order, and what the user should know of their outcome."""

import itertools
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from nerfcli.errors import UserError, log
from nerfcli.poses.alignment import Alignment, Anchors, gps_anchors, reference_anchors
from nerfcli.poses.frames import write_frames
from nerfcli.poses.isolation import Problem, solve_apart
from nerfcli.poses.photographs import write_masks, write_photographs
from nerfcli.poses.pictures import Picture, has_the_shape
from nerfcli.poses.reference import read_reference
from nerfcli.poses.report import PoseReport
from nerfcli.poses.settings import LensModel, PoseSettings
from nerfcli.poses.sources import Source

_ADVICE = "Neighbouring views must be sharp, overlap by two thirds, and show texture, from a camera that moves."
_WORTH_A_WARNING_BELOW = 0.9


def build_capture(source: Source, folder: Path, out: Path, settings: PoseSettings) -> PoseReport:
    """Fill `folder`, which will become `out`."""
    problem = _prepare(source, folder, settings)
    solution = solve_apart(problem)
    count, posed = len(problem.pictures), len(solution.directions)
    if not posed:
        raise UserError(f"0 of {count} images posed from {source.video or source.folder}. {_ADVICE}")
    unposed = [picture.original for picture in problem.pictures if picture.name not in solution.directions]
    if posed < _WORTH_A_WARNING_BELOW * count:
        log.warning("%d images could not be joined to the rest, first %s. %s", len(unposed), unposed[0], _ADVICE)
    if solution.zoomed and settings.zoom == "auto":
        log.info("One focal length fits the images badly, so each has its own. --zoom fixed prevents that.")
    if source.video and not problem.pictures[0].panorama:
        _warn_of_jumps([picture.name for picture in problem.pictures], solution.directions)
    _announce(solution.alignment, problem.anchors)
    alignment = solution.alignment if isinstance(solution.alignment, Alignment) else None
    anchors = problem.anchors if alignment else None
    return PoseReport(
        capture=out,
        images=count,
        posed=posed,
        unposed=unposed,
        points=solution.points,
        reprojection_error=solution.reprojection_error,
        alignment=anchors.kind if anchors else None,
        alignment_error=alignment.error if alignment else None,
        gps_origin=anchors.gps_origin if anchors else None,
        fingerprint=source.fingerprint(),
    )


def _prepare(source: Source, folder: Path, settings: PoseSettings) -> Problem:
    """Write the pictures. The reference is checked as early as it can be, ahead of the long work."""
    rows = read_reference(settings.reference) if settings.reference else []
    if source.video:
        pictures = write_frames(source.video, folder / "images", settings)
    elif settings.frames:
        raise UserError(f"--frames is for a video, but {source.folder} holds photographs. Leave it out.")
    else:
        pictures = write_photographs(source, folder / "images", settings.max_side)
        write_masks(source, pictures, folder)
    pictures = _with_panoramas_settled(pictures, settings.lens)
    if settings.reference:
        anchors: Anchors | None = reference_anchors(pictures, rows, settings.reference)
    else:
        anchors = gps_anchors(pictures) if settings.gps else None
    return Problem(folder, pictures, settings, source.video is not None, anchors)


def _with_panoramas_settled(pictures: list[Picture], lens: LensModel) -> list[Picture]:
    """Pictures of one size are all panoramas or none, since a single one's edges may be plain, or alike by chance."""
    if lens == "equirectangular":
        if odd := next((picture for picture in pictures if not has_the_shape(picture.size)), None):
            raise UserError(
                f"--lens is equirectangular, but {odd.original} is {odd.size[0]}x{odd.size[1]}. "
                "A panorama of the whole sphere is twice as wide as it is high. Leave the option out."
            )
        return [replace(picture, panorama=True) for picture in pictures]
    found, total = Counter(one.size for one in pictures if one.panorama), Counter(one.size for one in pictures)
    sizes = {size for size in found if lens == "radial" and 3 * found[size] >= total[size]}
    if sizes:
        count = sum(total[size] for size in sizes)
        log.info("%d of the images are 360-degree panoramas, and get that lens. If not, give --lens opencv.", count)
    elif found and lens != "radial":
        log.warning("Some images look like 360-degree panoramas, but --lens is %s. If they are, leave it out.", lens)
    return [replace(picture, panorama=picture.size in sizes) for picture in pictures]


def _warn_of_jumps(names: list[str], directions: dict[str, list[float]]) -> None:
    for before, after in itertools.pairwise(names):
        if before in directions and after in directions and np.dot(directions[before], directions[after]) < 0:
            log.warning(
                "The camera turns by over 90 degrees between %s and %s. Unless the video has a cut there, parts that "
                "look alike were taken for each other. Pick more --frames, with --matching neighbors.",
                before,
                after,
            )
            return


def _announce(alignment: Alignment | str | None, anchors: Anchors | None) -> None:
    if anchors is None:
        log.info("Scale and orientation are arbitrary. `nerfcli poses` takes real ones from GPS tags or --reference.")
    elif isinstance(alignment, Alignment):
        log.info("Aligned to %s%s.", anchors.label, ", in metres east, north and up" if anchors.kind == "gps" else "")
        for doubt in alignment.doubts:
            log.warning("%s", doubt)
    else:
        log.warning("Scale and orientation are arbitrary, since %s could not be used: %s.", anchors.label, alignment)

"""The stages in their order, and what the user should know of their outcome."""

import itertools
import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from nerfcli.errors import UserError, log
from nerfcli.poses.alignment import Alignment, Anchors, gps_anchors, reference_anchors
from nerfcli.poses.frames import Clip, write_frames
from nerfcli.poses.isolation import Problem, Solution, solve_apart
from nerfcli.poses.photographs import free_stem, write_masks, write_photographs
from nerfcli.poses.pictures import MASKS, Picture, has_the_shape, shows_two_circles
from nerfcli.poses.reference import read_reference
from nerfcli.poses.report import PoseReport
from nerfcli.poses.settings import MIN_IMAGES, MOSTLY_POSED, LensModel, PoseSettings
from nerfcli.poses.sources import Source, unstitched

_WORTH_A_WARNING_BELOW, _A_FAILURE_BELOW = 0.9, 0.5
_FEW_FEATURES = 150
_GLANCES = 5


def build_capture(source: Source, folder: Path, out: Path, settings: PoseSettings) -> PoseReport:
    """Fill `folder`, which will become `out`."""
    problem, clips = _prepare(source, folder, settings)
    solution = solve_apart(problem)
    if not solution.only_turns and len(solution.directions) < MOSTLY_POSED * len(problem.pictures):
        problem, solution = _tried_harder(problem, solution, clips)
    _judge(source, problem, solution)
    problem.model.rename(problem.model.with_name("0"))
    _cover_with_masks(problem)
    _announce(solution.alignment, problem.anchors)
    alignment = solution.alignment if isinstance(solution.alignment, Alignment) else None
    anchors = problem.anchors if alignment else None
    return PoseReport(
        capture=out,
        images=len(problem.pictures),
        posed=len(solution.directions),
        unposed=[picture.original for picture in problem.pictures if picture.name not in solution.directions],
        points=solution.points,
        reprojection_error=solution.reprojection_error,
        alignment=anchors.kind if anchors else None,
        alignment_error=alignment.error if alignment else None,
        gps_origin=anchors.gps_origin if anchors else None,
        fingerprint=source.fingerprint(),
    )


def _prepare(source: Source, folder: Path, settings: PoseSettings) -> tuple[Problem, list[Clip]]:
    """Write the pictures. The reference is checked as early as it can be, ahead of the long work."""
    rows = read_reference(settings.reference) if settings.reference else []
    if settings.frames and not source.videos:
        raise UserError(f"--frames is for a video, but {source} holds photographs. Leave it out.")
    clips = _open_clips(source)
    pictures = write_frames(clips, folder / "images", settings)
    if source.photographs and (stills := write_photographs(source, folder / "images", settings.max_side)):
        write_masks(source, stills, folder)
        pictures += stills
    if len(pictures) < MIN_IMAGES:
        raise UserError(
            f"Only {len(pictures)} photographs in {source} can be read, for the reasons above. "
            "Copy them from the camera again, or take others."
        )
    some = pictures[:: 1 + len(pictures) // _GLANCES]
    if 2 * sum(_is_unstitched(folder / "images" / picture.name) for picture in some) > len(some):
        raise unstitched(source)
    pictures = _with_panoramas_settled(pictures, settings.lens)
    if settings.reference:
        anchors: Anchors | None = reference_anchors(pictures, rows, settings.reference)
    else:
        anchors = gps_anchors(pictures) if settings.gps else None
    return Problem(folder, pictures, settings, anchors), clips


def _open_clips(source: Source) -> list[Clip]:
    """Among other files, each has a folder of its own, and one that is of no use is left out."""
    if source.files == source.videos[:1]:
        return [Clip(source.files[0])]
    clips, taken = [], set[str]()
    for path in source.videos:
        try:
            clips.append(Clip(path, free_stem(path.relative_to(source.folder).as_posix(), taken) + ".frames/"))
        except UserError as error:
            log.warning("A video is left out. %s", error)
    return clips


def _is_unstitched(path: Path) -> bool:
    with Image.open(path) as image:
        return shows_two_circles(image)


def _tried_harder(problem: Problem, quick: Solution, clips: list[Clip]) -> tuple[Problem, Solution]:
    """The better of that answer and a thorough one, which also has more of a video's frames where some were lost."""
    log.info(
        "Only %d of %d images were posed, so a more thorough try follows.", len(quick.directions), len(problem.pictures)
    )
    images, settings, frames, more = problem.folder / "images", problem.settings, list[Picture](), list[Picture]()
    for clip in clips:
        own = [picture for picture in problem.pictures if picture.moment and picture.device == clip.prefix]
        added = clip.write([] if settings.frames else clip.between(quick.directions), images, settings.max_side)
        more += (added := [replace(picture, panorama=own[0].panorama) for picture in added])
        frames += sorted(own + added, key=lambda picture: picture.moment or ())
    stills = [picture for picture in problem.pictures if not picture.moment]
    harder = replace(problem, pictures=frames + stills, thorough=True)
    thorough = solve_apart(harder)
    if sum(picture.name in thorough.directions for picture in problem.pictures) > len(quick.directions):
        shutil.rmtree(problem.model, ignore_errors=True)
        return harder, thorough
    shutil.rmtree(harder.model, ignore_errors=True)
    for picture in more:
        (images / picture.name).unlink()
    return problem, quick


def _judge(source: Source, problem: Problem, solution: Solution) -> None:
    """Refuse poses that are of no use, and warn of what is doubtful about the others."""
    if solution.only_turns:
        raise UserError(
            f"The camera only turns on the spot in {source}, or stands still, so nothing has a depth. "
            "Walk round the subject or past it. A turntable needs a plain backdrop, or masks."
        )
    count, posed = len(problem.pictures), len(solution.directions)
    if posed < max(_A_FAILURE_BELOW * count, MIN_IMAGES):
        raise UserError(f"{posed} of {count} images posed from {source}, which is too few. {_lost(problem, solution)}")
    if posed < _WORTH_A_WARNING_BELOW * count:
        log.warning("%d images could not be joined to the rest. %s", count - posed, _lost(problem, solution))
    if solution.lenses == "one each":
        log.info("One focal length fits the images badly, so each has its own. --zoom fixed prevents that.")
    if solution.lenses == "fisheye":
        log.info("A fisheye fits the images best, so they get that lens. If it is none, give --lens opencv.")
    for before, after in solution.breaks[:1]:
        log.warning(
            "The poses of %s and %s disagree with what both show, so things may be trained in two places. "
            "Take more pictures where the walk meets itself, or pick more --frames.",
            before,
            after,
        )
    _warn_of_jumps(problem.pictures, solution.directions)


def _lost(problem: Problem, solution: Solution) -> str:
    """The longest stretch of unposed pictures, and its likely cause."""
    pictures = problem.pictures

    def kind(index: int) -> tuple[bool, object]:
        return pictures[index].name in solution.directions, (pictures[index].moment or [None])[0]

    stretches = (list(run) for (posed, _), run in itertools.groupby(range(len(pictures)), kind) if not posed)
    stretch = max(stretches, key=len)
    first, last = pictures[stretch[0]], pictures[stretch[-1]]
    if first.moment and last.moment:
        where = f"from {first.moment[1]:.1f} s to {last.moment[1]:.1f} s of {first.moment[0]}"
    else:
        where = first.original if first is last else f"from {first.original} to {last.original}"
    if np.median([solution.features[index] for index in stretch]) < _FEW_FEATURES:
        cause = (
            "It is too plain, dark or blurred to match. Add light, and stand the subject on something with a pattern."
        )
    else:
        cause = "It has too little in common with the rest. Move slowly, so that sharp views overlap by two thirds."
    return f"The longest stretch that was lost is {where}. {cause}"


def _cover_with_masks(problem: Problem) -> None:
    """If the stills have masks, a video's frames need some too."""
    if (masks := problem.folder / MASKS).is_dir():
        for frame in (picture for picture in problem.pictures if picture.moment):
            (masks / frame.name).parent.mkdir(parents=True, exist_ok=True)
            Image.new("L", frame.size, 255).save(masks / f"{frame.name}.png")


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


def _warn_of_jumps(pictures: list[Picture], directions: dict[str, list[float]]) -> None:
    for before, after in itertools.pairwise(picture for picture in pictures if picture.moment and not picture.panorama):
        earlier, later = (directions.get(picture.name, [0, 0, 0]) for picture in (before, after))
        if before.device == after.device and np.dot(earlier, later) < 0:
            log.warning(
                "The camera turns by over 90 degrees between %s and %s. Unless the video has a cut there, parts that "
                "look alike were taken for each other. Pick more --frames, with --matching neighbors.",
                before.name,
                after.name,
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

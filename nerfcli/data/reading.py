"""From what a user names to a capture, in one pass: locate and detect, read, split, attach masks and depth."""

from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from nerfcli import limits
from nerfcli.config import DataConfig
from nerfcli.data.archive import is_archive, unpacked
from nerfcli.data.assembly import assemble
from nerfcli.data.borders import with_borders
from nerfcli.data.capture import Capture
from nerfcli.data.depth_agreement import with_fitting_depth
from nerfcli.data.formats.colmap.reader import largest_model
from nerfcli.data.formats.detection import Candidate, Survey, detect
from nerfcli.data.formats.json_text import read_json
from nerfcli.data.formats.listing import some
from nerfcli.data.masks import NO_MASKS, with_masks
from nerfcli.errors import UserError, log

EXPECTED = "such as transforms.json, a COLMAP model in sparse/0, or the export of a scanning or photogrammetry program"
OTHER_ARCHIVES = (".tar", ".gz", ".tgz", ".bz2", ".xz", ".zst", ".7z", ".rar")
MAX_NEARBY = 50  # folders that are looked into for a capture


def read_capture(path: Path | str, config: DataConfig | None = None) -> Capture:
    """Read a capture's folder, its pose file or its zip. Of the photographs, little but the headers is read."""
    path, config = Path(path), config or DataConfig()
    if not is_archive(path):
        return _first_usable(*locate(path), config)
    top = unpacked(path)
    try:
        capture = _first_usable(*locate(top, zipped=True), config)
    except UserError as error:
        raise UserError(str(error).replace(str(top), str(path))) from error
    return replace(capture, source=path, unpacked=capture.source, other_files=capture.other_files | {path.absolute()})


def _first_usable(folder: Path, candidates: list[Candidate], config: DataConfig) -> Capture:
    failures = []
    for candidate in candidates:
        try:
            capture = _read(candidate, config)
        except UserError as error:
            failures.append(error)
            continue
        for failure in failures:
            log.warning(f"Using {capture.source}, since an earlier pose file is unusable. {failure}")
        if later := [str(other.files[0].relative_to(folder)) for other in candidates[len(failures) + 1 :]]:
            log.info(f"Using {capture.source}. Passed over: {', '.join(later)}. To take another, name it as DATA.")
        for doubt in capture.doubts:
            log.warning(doubt)
        return capture
    raise UserError("\nAnd then: ".join(dict.fromkeys(map(str, failures))))


def _read(candidate: Candidate, config: DataConfig) -> Capture:
    """The split comes before the rest, which opens no skipped frame and learns from no held-out one."""
    with np.errstate(all="ignore"):  # what overflows is no number, and its frame is skipped
        listing = candidate.read(largest_model(candidate.files), config)
    capture = assemble(listing, config)
    capture = replace(capture, files=with_masks(listing.finder, capture.files, config))
    insists = config.depth_scale is not None
    capture = with_fitting_depth(capture, insists, has_unit=insists or listing.depth_scale is not None)
    return capture if config.ignore_masks == NO_MASKS else with_borders(capture)


def locate(path: Path, zipped: bool = False) -> tuple[Path, list[Candidate]]:
    """A folder and its pose files, the best first. What came `zipped` is searched further, as no part can be named."""
    if path.is_file():
        if (named := detect(path)) is None:
            raise UserError(f"{path} is not a pose file, or is damaged. {_advice_on_file(path)}")
        return path.parent, [named]
    if not path.is_dir():
        raise UserError(f"There is no capture at {path}. Name a folder of photographs with poses, or its pose file.")
    survey = cache(Survey)
    found = top = survey(path)
    # Zips, and programs that unpack them, often put a capture in a folder with nothing else.
    for _ in range(limits.NESTING):
        if found.usual or len(found.contents) != 1 or not found.contents[0].is_dir():
            break
        found = survey(found.contents[0])
    if found.usual:
        return found.folder, found.usual
    inner = _captures_among(found.contents)
    if zipped and len(inner) == 1:
        return inner[0].folder, inner[0].usual
    if zipped and len(found.oddly_named) == 1:
        return found.folder, found.oddly_named
    if found.unread and not inner and not found.oddly_named:
        return found.folder, found.unread[:1]
    found = found if inner or found.oddly_named else top
    remedy = f" Unzip {path.name} first." * zipped
    raise UserError(f"{found.folder} has no pose file, {EXPECTED}. {_advice_on_folder(found, inner)}{remedy}")


def _captures_among(paths: list[Path]) -> list[Survey]:
    captures = []
    for found in [Survey(path) for path in paths if path.is_dir()][:MAX_NEARBY]:
        with suppress(PermissionError):
            captures += [found] * bool(found.usual)
    return captures


def _advice_on_folder(found: Survey, inner: list[Survey]) -> str:
    if found.oddly_named:
        return f"If the poses are in {some([odd.files[0].name for odd in found.oddly_named])}, name that file."
    above = _captures_among([found.finder.root.parent]) if found.finder.folder(found.finder.root).pictures else []
    if captures := [each.folder for each in above + inner] + list(filter(is_archive, found.contents)):
        return f"Did you mean {some(list(map(str, captures)))}?"
    return "`nerfcli poses` finds the poses of photographs."


def _advice_on_file(path: Path) -> str:
    content = read_json(path) if path.suffix.lower() == ".json" else None
    if isinstance(content, dict) and content.keys() & {"camera_path", "path"}:
        return "It seems to be a camera path, which `export video --path` takes."
    if path.suffix.lower() in OTHER_ARCHIVES:
        return "Of archives, only zips are read. Unpack it, and name the folder."
    if captures := _captures_among(list(path.absolute().parents[:3])):
        return f"Did you mean {captures[0].folder}?"
    return f"Name a capture's folder, or a pose file {EXPECTED}. For photographs or a video, `nerfcli poses` makes one."

"""From what a user names to a capture: finding its pose file, and reading it."""

import logging
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from nerfcli import limits
from nerfcli.config import DataConfig
from nerfcli.data.archive import is_archive, unpacked
from nerfcli.data.assembly import assemble
from nerfcli.data.borders import with_borders
from nerfcli.data.capture import Capture
from nerfcli.data.doubts import with_doubts
from nerfcli.data.formats.colmap import largest_model
from nerfcli.data.formats.detection import find_odd_names, find_pose_files, find_unread, reader_of
from nerfcli.data.formats.finder import Folder
from nerfcli.data.formats.json_text import read_json
from nerfcli.data.formats.listing import some
from nerfcli.data.masks import NO_MASKS
from nerfcli.errors import UserError

log = logging.getLogger("nerfcli")

EXPECTED = "such as transforms.json, a COLMAP model in sparse/0, or the export of a scanning or photogrammetry program"
OTHER_ARCHIVES = (".tar", ".gz", ".tgz", ".bz2", ".xz", ".zst", ".7z", ".rar")
MAX_NEARBY = 50  # folders that are looked into for a capture


def read_capture(path: Path | str, config: DataConfig | None = None) -> Capture:
    """Read a capture's folder, its pose file or its zip. Of the photographs, little but the headers is read."""
    path, config = Path(path), config or DataConfig()
    if is_archive(path):
        return _read_archive(path, config)
    if path.is_file():
        return _read_file(path, config)
    if not path.is_dir():
        raise UserError(f"There is no capture at {path}. Name a folder of photographs with poses, or its pose file.")
    return _read_folder(_unwrapped(path), config)


def _read_archive(path: Path, config: DataConfig) -> Capture:
    top = unpacked(path)
    folder = _unwrapped(top)
    if not find_pose_files(folder) and len(inner := _captures_among(_inside(folder))) == 1:
        folder = inner[0]
    try:
        if len(odd := find_odd_names(folder)) == 1 and not find_pose_files(folder):
            capture = _read_file(odd[0], config)
        else:
            capture = _read_folder(folder, config)
    except UserError as error:
        remedy = "" if find_pose_files(folder) else f" Unzip {path.name} first."
        raise UserError(str(error).replace(str(top), str(path)) + remedy) from error
    return replace(capture, source=path, unpacked=capture.source, other_files=capture.other_files | {path.absolute()})


def _inside(folder: Path) -> list[Path]:
    contents = Folder(str(folder))
    return [
        folder / name for name in sorted(contents.files | contents.folders) if not name.startswith((".", "__MACOSX"))
    ]


def _unwrapped(folder: Path) -> Path:
    """Zips, and programs that unpack them, often put a capture in a folder with nothing else."""
    inner = folder
    for _ in range(limits.NESTING):
        if find_pose_files(inner):
            return inner
        if len(entries := _inside(inner)) != 1 or not entries[0].is_dir():
            break
        inner = entries[0]
    return inner if _captures_among(_inside(inner)) or find_odd_names(inner) or find_unread(inner) else folder


def _read_folder(folder: Path, config: DataConfig) -> Capture:
    candidates, failures = find_pose_files(folder), []
    if not candidates:
        if not _captures_among(_inside(folder)) and not find_odd_names(folder) and (unread := find_unread(folder)):
            return _read_file(unread[0], config)
        raise UserError(f"{folder} has no pose file, {EXPECTED}. {_advice_on_folder(folder)}")
    for candidate in candidates:
        try:
            capture = _read_file(largest_model(candidate), config)
        except UserError as error:
            failures.append(error)
            continue
        for failure in failures:
            log.warning(f"Using {capture.source}, since an earlier pose file is unusable. {failure}")
        if later := [str(files[0].relative_to(folder)) for files in candidates[len(failures) + 1 :]]:
            log.info(f"Using {capture.source}. Passed over: {', '.join(later)}. To take another, name it as DATA.")
        return capture
    raise UserError("\nAnd then: ".join(dict.fromkeys(map(str, failures))))


def _read_file(path: Path, config: DataConfig) -> Capture:
    if (read := reader_of(path)) is None:
        raise UserError(f"{path} is not a pose file, or is damaged. {_advice_on_file(path)}")
    with np.errstate(all="ignore"):  # what overflows is no number, and its frame is skipped
        listing = read(path, config)
    insists = config.depth_scale is not None
    capture = with_doubts(assemble(listing, config), insists, insists or listing.depth_scale is not None)
    return capture if config.ignore_masks == NO_MASKS else with_borders(capture)


def _captures_among(paths: list[Path]) -> list[Path]:
    captures = []
    for folder in [path for path in paths if path.is_dir()][:MAX_NEARBY]:
        with suppress(PermissionError):
            captures += [folder] * bool(find_pose_files(folder))
    return captures


def _advice_on_folder(folder: Path) -> str:
    if odd := find_odd_names(folder):
        return f"If the poses are in {some([file.name for file in odd])}, name that file."
    above = [folder.resolve().parent] * bool(Folder(str(folder)).pictures)
    inside = _inside(folder)
    if captures := _captures_among(above + inside) + list(filter(is_archive, inside)):
        return f"Did you mean {some(list(map(str, captures)))}?"
    return "`nerfcli poses` finds the poses of photographs."


def _advice_on_file(path: Path) -> str:
    if (
        path.suffix.lower() == ".json"
        and isinstance(content := read_json(path), dict)
        and content.keys() & {"camera_path", "path"}
    ):
        return "It seems to be a camera path, which `export video --path` takes."
    if path.suffix.lower() in OTHER_ARCHIVES:
        return "Of archives, only zips are read. Unpack it, and name the folder."
    if captures := _captures_among(list(path.absolute().parents[:3])):
        return f"Did you mean {captures[0]}?"
    return f"Name a capture's folder, or a pose file {EXPECTED}. For photographs or a video, `nerfcli poses` makes one."

"""Whether a file is part of a capture.

A file that a pose file names always is. So is any picture, JSON, video or 3D model from another program inside a
capture's folder: it may be a mask that only an option names, a frame that has no pose, or the scanner's own mesh.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path

from nerfcli.config import DataConfig
from nerfcli.data.archive import ARCHIVES
from nerfcli.data.formats.detection import Survey
from nerfcli.data.formats.finder import PICTURES, Folder
from nerfcli.data.reading import read_capture
from nerfcli.errors import NerfError, log
from nerfcli.poses.report import read_report
from nerfcli.poses.sources import Source, find_source, is_video
from nerfcli.signature import ends, is_ours

Identity = tuple[int, int]

_FOLDERS_ABOVE = 6

_NAMED_BY_POSE_FILES = (*PICTURES, ".npy", ".ply")
# The kinds of file that are both outputs and parts of captures, and what their first bytes hold.
_MAGIC = {".png": b"PNG", ".ply": b"ply", ".json": rb"[{\[]", ".mp4": b"ftyp"}
_MAGIC |= dict.fromkeys((".obj", ".stl", ".glb", ".usdz", ".spz", ".sog"), b".")
_MAX_JSON_FILES = 64  # of one folder


def real(path: Path) -> Path:
    """Where writing would go: `new/../a` is `a`, since its folders are made first. Path.resolve() raises on a loop."""
    return Path(os.path.realpath(path))


def identity(path: Path | str) -> Identity | None:
    """What a name leads to on disk."""
    try:
        status = Path(path).stat()
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


def is_same(path: Path, other: Path) -> bool:
    return identity(real(path)) == identity(other) is not None


def folders_above(path: Path) -> list[Path]:
    """The nearest ones, both as the name was typed and where its links lead."""
    names = (Path(os.path.abspath(path)), real(path.parent) / path.name, real(path))  # noqa: PTH100
    return list(dict.fromkeys(folder for name in names for folder in name.parents[:_FOLDERS_ABOVE]))


@dataclass(frozen=True)
class _Parts:
    source: Path
    first_picture: Path
    files: set[Identity | None]
    picture_folders: set[Identity | None]


class KnownCaptures:
    """The captures at `places`, and those above each file that is asked about. None is read until it matters."""

    def __init__(self, places: list[Path], configs: list[DataConfig]) -> None:
        self._places = [place for place in places if place.suffix.lower() not in ARCHIVES]
        self._configs = list(dict.fromkeys([DataConfig(), *configs]))
        self._read, self._pose_files = cache(_read), cache(_pose_files)
        self._is_a_capture, self._was_posed = cache(_is_a_capture), cache(self._posed_from)

    def role(self, path: Path) -> str | None:
        """What the existing file `path` is to a capture, if anything."""
        file, suffix = real(path), path.suffix.lower()
        is_a_source = identity(file) in map(identity, self._places)
        if is_a_source or (suffix == ".json" and _lists_frames(file) and not self._is_a_spare_copy(file)):
            return "a capture's own pose file"
        if _is_from_another_program(file) and (root := self._capture_above(path)):
            return f"one of the capture's own files in {root}, as far as nerfcli can tell"
        if suffix in _NAMED_BY_POSE_FILES:
            for parts in self._around(path):
                if identity(file) in parts.files:
                    return f"one of the capture's own files, which {parts.source} uses"
        if (is_video(file) or suffix in PICTURES) and self._was_posed(file if is_video(file) else file.parent):
            return "part of the footage that the run was posed from"
        return None

    def would_join_pictures(self, path: Path) -> bool:
        """A new picture there could be taken for a frame, or for a frame's mask."""
        folder = real(path.parent)
        if path.suffix.lower() not in PICTURES or not _has_pictures(folder):
            return False
        return any(identity(folder) in parts.picture_folders for parts in self._around(path))

    def _around(self, path: Path) -> Iterator[_Parts]:
        found = [file for folder in folders_above(path) for file in self._pose_files(folder)]
        return self._parts_of([*self._places, *found])

    def _parts_of(self, places: list[Path]) -> Iterator[_Parts]:
        return filter(None, (self._read(real(place), config) for place in places for config in self._configs))

    def _capture_above(self, path: Path) -> Path | None:
        """A pose file of an unusual name makes a capture of its folder only if the command reads it."""
        read = (file for file in self._places if file.is_file() and _lists_frames(file) and not is_ours(file))
        homes = {real(file).parent for file in read}
        return next((folder for folder in folders_above(path) if folder in homes or self._is_a_capture(folder)), None)

    def _is_a_spare_copy(self, file: Path) -> bool:
        """Whether `export cameras` wrote it, and its pictures have other poses."""
        if not is_ours(file):
            return False
        if (copy := self._read(file, DataConfig())) is None or self._capture_above(copy.first_picture):
            return True
        return any(identity(copy.first_picture) in parts.files for parts in self._parts_of(self._places))

    def _posed_from(self, footage: Path) -> bool:
        """`poses` copies pictures out of a video or a folder, and keeps its fingerprint beside them."""
        homes = [home for place in self._places for home in (place / "capture", *place.parents[:3])]
        fingerprints = {report.fingerprint for report in map(read_report, homes) if report}
        with suppress(NerfError, OSError):
            if fingerprints:
                source = Source(footage.parent, [footage]) if is_video(footage) else find_source(footage)
                return source.fingerprint() in fingerprints
        return False


def _is_from_another_program(file: Path) -> bool:
    magic = _MAGIC.get(file.suffix.lower())
    return bool(magic and re.search(magic, ends(file)[:64])) and not is_ours(file)


def _lists_frames(file: Path) -> bool:
    content = ends(file)
    return b"file_path" in content and b"transform_matrix" in content


def _usual_pose_files(folder: Path) -> list[Path]:
    with suppress(NerfError, OSError):
        found = Survey(folder)
        return [file for candidate in found.usual + found.unread for file in candidate.files]
    return []


def _is_a_capture(folder: Path) -> bool:
    return not all(map(is_ours, _usual_pose_files(folder)))


def _pose_files(folder: Path) -> list[Path]:
    """Also a transforms.json under any other name, and one in a folder of its own that leads back out of it."""
    beside, below = (islice(folder.glob(pattern), _MAX_JSON_FILES) for pattern in ("*.json", "*/transforms*.json"))
    found = _usual_pose_files(folder)
    with suppress(OSError):
        found += [file for file in beside if file.is_file() and _lists_frames(file)]
        found += [file for file in below if file.is_file() and b'"..' in ends(file)]
    return found


def _has_pictures(folder: Path) -> bool:
    with suppress(OSError):
        return bool(Folder(str(folder)).pictures)
    return False


def _read(place: Path, config: DataConfig) -> _Parts | None:
    try:
        with _silence():
            capture = read_capture(place, config)
    except (NerfError, OSError):
        return None
    # A capture whose photographs lie beside its pose file has no other place for a plot of it.
    folders = set(map(identity, {file.parent for file in capture.all_paths if file.suffix.lower() in PICTURES}))
    folders -= {identity(capture.source.parent)}
    return _Parts(capture.source, capture.files[0].image, set(map(identity, capture.all_paths)), folders)


@contextmanager
def _silence() -> Iterator[None]:
    """What a reader has to say of a capture that the user did not ask about would only confuse."""
    earlier, log.disabled = log.disabled, True
    try:
        yield
    finally:
        log.disabled = earlier

"""The camera path that is being made, and its files. All pages share it, so that closing one loses nothing."""

import re
import tempfile
import unicodedata
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from nerfcli.data.formats.json_text import read_keys
from nerfcli.errors import NerfError, UserError, log
from nerfcli.files import free_name, guarded, natural_order, require_writable
from nerfcli.geometry.cameras import Cameras
from nerfcli.geometry.rays import Size
from nerfcli.videos.paths.files import SECONDS_BETWEEN_KEYFRAMES, frames_in, read_keyframes, write_keyframes
from nerfcli.videos.paths.path import FPS, CameraPath, pinholes
from nerfcli.viewer.stage import Corners, Stage, box_between
from nerfcli.viewer.text import printable
from nerfcli.viewer.viewpoint import Viewpoint, field_of_view

MAX_KEYFRAMES = 500
MAX_UNDONE = 100
RESCUED = "unsaved"
_MAX_STOPS = 5000  # of a preview
FOLDER = "paths"
MAX_LETTERS = 60
MAX_BYTES = 200  # file systems take 255, and the temporary name is longer
_RESERVED = '/\\:*?"<>|'  # on one system or another, and a run can move between them
_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d) *(\..*)?", re.IGNORECASE)


@dataclass(frozen=True)
class Sketch:
    keyframes: tuple[Viewpoint, ...] = ()
    seconds_apart: float = SECONDS_BETWEEN_KEYFRAMES
    loop: bool = False
    size: Size = (1280, 720)
    fps: float = FPS
    box: Corners | None = None

    @classmethod
    def of(cls, path: CameraPath, pivot: np.ndarray) -> Self:
        keyframes = tuple(viewpoint_of(path.keyframes, index, pivot) for index in range(len(path.keyframes)))
        legs = len(keyframes) - 1 + path.loop
        apart = path.frames / path.fps / legs if legs else SECONDS_BETWEEN_KEYFRAMES
        box = None
        if path.box:
            corners = path.box.corners()
            box = tuple(np.concatenate([corners.min(0), corners.max(0)]).round(6).tolist())
        return cls(keyframes, apart, path.loop, path.keyframes.size(0), path.fps, box)

    @property
    def seconds(self) -> float:
        return self.seconds_apart * (len(self.keyframes) - 1 + self.loop)

    @cached_property
    def path(self) -> CameraPath:
        poses, fov = np.stack([view.pose for view in self.keyframes]), np.array([view.fov for view in self.keyframes])
        frames, box = frames_in(self.seconds, self.fps), self.box and box_between(self.box)
        return CameraPath(pinholes(poses, fov, self.size), frames, self.fps, loop=self.loop, box=box or None)

    @cached_property
    def stops(self) -> Cameras:
        """The cameras of a preview, evenly spread in time."""
        return self.path.cameras(min(max(self.path.frames, 24 * len(self.keyframes)), _MAX_STOPS), self.size)


def viewpoint_of(cameras: Cameras, index: int, pivot: np.ndarray) -> Viewpoint:
    return Viewpoint.at(cameras.poses[index].numpy(), field_of_view(0.5 / float(cameras.intrinsics[index, 1])), pivot)


class Draft:
    """The sketch, its earlier keyframes, and the file that holds it."""

    def __init__(self, stage: Stage, run: Path) -> None:
        self._stage, self.folder = stage, PathFolder(run)
        self.sketch = Sketch()
        self.history: list[tuple[Viewpoint, ...]] = []
        self._file: Path | None = None
        self._kept: tuple[Sketch, object] | None = None  # as they were when the file was written or read

    @property
    def unsaved(self) -> bool:
        return bool(self.sketch.keyframes) and self._kept != (self.sketch, _stamp(self._file))

    @property
    def state(self) -> str:
        count = len(self.sketch.keyframes)
        if not count:
            return ""
        content = f"{count} keyframe{'s' * (count > 1)}{' and a crop box' * bool(self.sketch.box)}"
        if not self.unsaved:
            return f"Saved {self._file}: {content}."
        return f"{content}, {f'changed since {self._file.name} was saved' if self._file else 'not saved'}."

    def change(self, **changes: Any) -> None:
        self.sketch = replace(self.sketch, **changes)

    def splice(self, start: int, end: int, *keyframes: Viewpoint) -> None:
        """Put `keyframes` in the place of those from `start` up to `end`."""
        before = self.sketch.keyframes
        after = before[:start] + keyframes + before[end:]
        if len(after) > MAX_KEYFRAMES:
            raise UserError(f"A path may have at most {MAX_KEYFRAMES} keyframes.")
        self.history = [*self.history[1 - MAX_UNDONE :], before]
        self.change(keyframes=after)

    def undo(self) -> None:
        if self.history:
            self.change(keyframes=self.history.pop())

    def start_anew(self) -> None:
        self.change(keyframes=())
        self.history, self._file, self._kept = [], None, None

    def save(self, file: Path) -> None:
        with writing(file):
            write_keyframes(file, self.sketch.path.moved(self._stage.to_capture))
        self._file, self._kept = file, (self.sketch, _stamp(file))
        log.info("Saved %s. `nerfcli export video` renders it with --path.", file)

    def open(self, file: Path) -> None:
        self.sketch, exact = self.read(file)
        self.history, self._file, self._kept = [], file, (self.sketch, _stamp(file)) if exact else None

    def read(self, file: Path) -> tuple[Sketch, bool]:
        """Also says whether that is exactly the file's path. A box that is not upright becomes the one round it."""
        try:
            top = read_keys(file)
        except OSError as error:
            raise UserError(f"Cannot read {file}: {error.strerror}.") from error
        path = read_keyframes(top, Sketch.size).moved(self._stage.to_capture.inverse())
        if len(path.keyframes) > MAX_KEYFRAMES:
            raise UserError(f"{file} has {len(path.keyframes):,} keyframes, and the viewer takes {MAX_KEYFRAMES}.")
        sketch = Sketch.of(path, self._stage.pivot)
        for number, keyframe in enumerate(sketch.keyframes, 1):
            if not Viewpoint.checked(*keyframe):
                raise UserError(f"Keyframe {number} of {file} is too far from the scene, or its `fov` is extreme.")
        return sketch, not path.box or np.allclose(np.abs(path.box.pose[:, :3]).max(0), 1)

    def rescue(self) -> Path | None:
        """Save what would be lost, under a name that no file has, and even if the run cannot be written to."""
        if not self.unsaved:
            return None
        try:
            self.save(self.folder.next_free(RESCUED))
        except NerfError as error:
            log.warning("%s", error)
            self.save(Path(tempfile.mkdtemp(prefix="nerfcli-")) / f"{RESCUED}.json")
        return self._file


def _stamp(file: Path | None) -> object:
    """Differs once the file has been edited or removed."""
    try:
        return file and ((status := file.stat()).st_mtime_ns, status.st_size)
    except OSError:
        return None


class PathFolder:
    def __init__(self, run: Path) -> None:
        self._run = run.parent if run.is_file() else run
        self._folder = self._run / FOLDER

    def files(self) -> list[Path]:
        files = (file for file in self._folder.glob("[!.]*.json"))
        return sorted(files, key=lambda file: natural_order(file.stem))

    def file_for(self, name: str) -> Path:
        """It may exist."""
        return self._writable(plain_name(name))

    def next_free(self, stem: str) -> Path:
        return self._writable(free_name(self._folder / f"{stem}.json").stem)

    def _writable(self, stem: str) -> Path:
        if not self._folder.resolve().is_relative_to(self._run.resolve()):
            raise UserError(f"{self._folder} is a link that leads out of the run. Remove it, and save again.")
        with writing(file := self._folder / f"{stem}.json"):
            require_writable(file)
        return file


def writing(file: Path) -> AbstractContextManager[None]:
    """The guard keeps commands from a run's paths. They are the viewer's own, and it asks before replacing one."""
    with suppress(UserError, OSError):
        if "frames" in read_keys(file):  # it may be the poses of a capture
            return nullcontext()
    return guarded(None)


def plain_name(typed: str) -> str:
    name = re.sub(r"(?i)\.json$", "", " ".join(unicodedata.normalize("NFC", typed).split())).rstrip()
    if not name:
        raise UserError("The name is empty. Type one.")
    for letter in name:
        if letter in _RESERVED or printable(letter) != letter:
            shown = letter if letter in _RESERVED else f"the character U+{ord(letter):04X}"
            raise UserError(f"A file's name cannot hold {shown}. Leave it out.")
    if name[0] in "-.":
        effect = "a command would take it for an option" if name[0] == "-" else "the file would be hidden"
        raise UserError(f'The name starts with "{name[0]}", so {effect}. Start it with a letter or a digit.')
    if len(name) > MAX_LETTERS or len(name.encode()) > MAX_BYTES:
        raise UserError(f"The name is too long. Keep it to {MAX_LETTERS} letters and {MAX_BYTES} bytes.")
    if _DEVICE.fullmatch(name):
        raise UserError(f"Windows keeps the name {name} for a device. Choose another.")
    return name

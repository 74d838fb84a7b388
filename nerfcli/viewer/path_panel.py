"""The camera path in one page: editing it, following it, and saving and opening it."""

import re
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import viser

from nerfcli import limits
from nerfcli.errors import NerfError, UserError
from nerfcli.geometry.rays import Size
from nerfcli.viewer.drawing import Lines, Outlines
from nerfcli.viewer.link import Actions, Link, Menu
from nerfcli.viewer.panels import CropPanel
from nerfcli.viewer.sketch import Draft, Sketch, viewpoint_of
from nerfcli.viewer.stage import Corners, Stage
from nerfcli.viewer.text import Note, printable
from nerfcli.viewer.viewpoint import Navigator

PACES = 0.1, 60.0  # the least and the most seconds between keyframes
_COLOR = (30, 170, 90)
_NONE = "(choose)"


class PathPanel:
    """Its controls go into the folder that is open."""

    def __init__(self, link: Link, stage: Stage, navigator: Navigator, draft: Draft, crop: CropPanel) -> None:
        self._navigator, self._draft, self._crop, gui = navigator, draft, crop, link.gui
        self._curve, size = Lines(link.scene, "/path", _COLOR), 0.04 * stage.camera_distance
        self._outlines = Outlines(Lines(link.scene, "/keyframes", _COLOR), size)
        self._bold = Outlines(Lines(link.scene, "/selected keyframe", _COLOR, 5), size)
        self._selected, self._shown = 0, Sketch()
        link.add_button("Add keyframe", lambda: self._put(len(draft.sketch.keyframes), replacing=False))
        with gui.add_folder(None, visible=False) as self._editing:
            self._list = Menu(link, "Keyframe", ["1"], lambda number: self._go_to(int(number) - 1))
            edits = {
                "Go to": lambda: self._go_to(self._selected),
                "Replace": lambda: self._put(self._selected, replacing=True),
                "Remove": lambda: draft.splice(self._selected, self._selected + 1),
                "Insert before": lambda: self._put(self._selected, replacing=False),
            }
            link.add_buttons("Edit it", edits)
            self._pace = gui.add_number("Seconds apart", Sketch.seconds_apart, min=PACES[0], max=PACES[1], step=0.1)
            self._loop = gui.add_checkbox("Loop", Sketch.loop)
            self._size = gui.add_text("Video size", _size_text(Sketch.size), hint="Width x height, in pixels")
            self._mistake = Note(gui)
            self.drawn = gui.add_checkbox("Draw the path", True)
            self.player = Player(link, stage, navigator, draft)
        self._undo = link.add_button("Undo", draft.undo, visible=False, color="gray")
        self.files = FilesPanel(link, draft, crop, self._size)
        link.on_change(self._pace, lambda seconds: self._set(seconds_apart=float(np.clip(seconds, *PACES))))
        link.on_change(self._loop, lambda loop: self._set(loop=loop))
        link.on_change(self._size, self._resize)
        link.on_change(self.drawn)

    def click(self, place: tuple[float, float], surface: np.ndarray | None) -> bool:
        """Says whether it was on a keyframe."""
        picked = self._outlines.pick(self._navigator.sight, place, surface)
        if picked is not None:
            self._go_to(picked)
        return picked is not None

    def refresh(self, in_the_way: bool) -> None:
        sketch, shown = self._draft.sketch, self._shown
        count, self._shown = len(sketch.keyframes), sketch
        self._editing.visible, self._undo.visible = count > 0, bool(self._draft.history)
        self._list.offer([str(number) for number in range(1, max(count, 1) + 1)])
        self._selected = min(self._selected, max(count - 1, 0))
        self._list.show(str(self._selected + 1))
        if sketch.seconds_apart != shown.seconds_apart:
            self._pace.value = sketch.seconds_apart  # type: ignore[misc]
        if sketch.loop != shown.loop:
            self._loop.value = sketch.loop  # type: ignore[misc]
        if sketch.size != shown.size:
            self._size.value = _size_text(sketch.size)  # type: ignore[misc]
            self._mistake.say("")
        self.player.refresh()
        self.files.refresh()
        cameras = sketch.path.keyframes if count and self.drawn.value and not in_the_way else None
        self._outlines.show(cameras, self._navigator.sight)
        self._bold.show(cameras and cameras[self._selected], self._navigator.sight)
        points = sketch.stops.poses[:, :, 3].numpy() if cameras else np.empty((0, 3))
        self._curve.show(np.stack([points[:-1], points[1:]], 1)[(points[:-1] != points[1:]).any(1)])

    def _put(self, index: int, replacing: bool) -> None:
        if not self._draft.sketch.keyframes:
            self._draft.change(box=self._crop.corners)
        self._draft.splice(index, index + replacing, self._navigator.viewpoint)
        self._selected = index

    def _go_to(self, index: int) -> None:
        if index < len(self._draft.sketch.keyframes):
            self._selected = index
            self._navigator.go_to(self._draft.sketch.keyframes[index])

    def _set(self, **changes: Any) -> None:
        """This page shows the change already, and writing it back would disturb the typing."""
        self._draft.change(**changes)
        self._shown = replace(self._shown, **changes)

    def _resize(self, text: str) -> None:
        try:
            self._set(size=typed_size(text))
            self._mistake.say("")
        except UserError as error:
            self._mistake.say(str(error))


def typed_size(text: str) -> Size:
    sides = re.fullmatch(r"\s*(\d{1,9})\s*[xX\u00d7*, ]\s*(\d{1,9})\s*", text[:80])
    if not sides or not all(2 <= int(side) <= limits.MP4_SIDE for side in sides.groups()):
        raise UserError(f"The video's size is a width and a height from 2 to {limits.MP4_SIDE:,}, such as 1280x720.")
    return int(sides[1]), int(sides[2])


def _size_text(size: Size) -> str:
    return f"{size[0]}x{size[1]}"


class Player:
    def __init__(self, link: Link, stage: Stage, navigator: Navigator, draft: Draft) -> None:
        self._pivot, self._navigator, self._draft = stage.pivot, navigator, draft
        self._began: float | None = None  # while it plays, the time at which the path's start was passed
        self._slider = link.gui.add_slider("Preview", 0.0, 1.0, 0.002, 0.0, marks=())
        self._button = link.add_button("Play", self._play_or_pause)
        link.on_change(self._slider, self._scrub)

    @property
    def on_the_path(self) -> bool:
        return self._navigator.holder is self

    @property
    def playing(self) -> bool:
        return self._began is not None

    def refresh(self) -> None:
        sketch = self._draft.sketch
        if not (self.on_the_path and len(sketch.keyframes) > 1):
            self._began = None
        if self._began is not None:
            share = (time.monotonic() - self._began) / sketch.seconds
            share = share % 1 if sketch.loop else min(share, 1.0)
            self._slider.value = round(share, 3)  # type: ignore[misc]
            self._follow(share)
            if share == 1:
                self._began = None
        self._button.label = "Pause" if self.playing else "Play"
        self._button.disabled = self._slider.disabled = len(sketch.keyframes) < 2

    def _play_or_pause(self) -> None:
        share = self._slider.value % 1
        self._began = None if self.playing else time.monotonic() - share * self._draft.sketch.seconds
        self._follow(share)

    def _scrub(self, share: float) -> None:
        self._began = None
        self._follow(min(max(share, 0), 1))

    def _follow(self, share: float) -> None:
        if self._draft.sketch.keyframes:
            stops = self._draft.sketch.stops
            self._navigator.go_to(viewpoint_of(stops, round(share * (len(stops) - 1)), self._pivot), self)


class FilesPanel:
    """Saving and opening. Whatever would be lost is asked about first. `size` is the field of the video's size."""

    def __init__(self, link: Link, draft: Draft, crop: CropPanel, size: viser.GuiTextHandle) -> None:
        self._link, self._draft, self._crop, self._size = link, draft, crop, size
        self._files: dict[str, Path] = {}
        with link.gui.add_folder(None, visible=False) as self._saving:
            self.name = link.gui.add_text("Name", "path")
            link.add_button("Save path", self._save)
            link.add_button("New path", partial(self._leave_draft, draft.start_anew), color="gray")
        self._list = Menu(link, "Open", [_NONE], self._chosen)
        link.on_change(self.name)

    def refresh(self) -> None:
        self._saving.visible = bool(self._draft.sketch.keyframes)
        self._files = {printable(file.name): file for file in self._draft.folder.files()}
        self._list.offer([_NONE, *self._files])
        self._list.control.visible = bool(self._files)

    def _save(self) -> None:
        try:
            typed_size(self._size.value)  # or the page would show a size that the path does not have
            file = self._draft.folder.file_for(self.name.value)
        except NerfError as error:
            raise NerfError(f"Not saved. {error}") from error
        self._with_box(self._draft.sketch.box, partial(self._save_in, file))

    def _save_in(self, file: Path, box: Corners | None) -> None:
        self._crop.edit(box)
        if not file.exists():
            self._write(file)
            return
        free = partial(self._draft.folder.next_free, file.stem)  # a name may be taken while the page asks
        answers: Actions = {
            f"Save as {free().name}": lambda: self._write(free()),
            "Replace it": partial(self._write, file),
        }
        self._link.ask(f"{file.name} exists already.", answers)

    def _write(self, file: Path) -> None:
        if self._draft.sketch.keyframes:
            self._draft.save(file)
            self.name.value = file.stem  # type: ignore[misc]

    def _chosen(self, label: str) -> None:
        self._list.show(_NONE)
        if file := self._files.get(label):
            box = self._draft.read(file)[0].box
            self._leave_draft(partial(self._with_box, box, partial(self._open, file)))

    def _leave_draft(self, then: Callable[[], None]) -> None:
        if self._draft.unsaved:
            self._link.ask("The path has changes that are not saved.", {"Discard them": then})
        else:
            then()

    def _with_box(self, box: Corners | None, then: Callable[[Corners | None], None]) -> None:
        """Go on with `box`, or with this page's if that is another and the user prefers it."""
        if self._crop.corners in (None, box):
            then(box)
            return
        answers = {
            "Keep this page's box": partial(then, self._crop.corners),
            "Use the path's box" if box else "Use no box": partial(then, box),
        }
        self._link.ask(f"This page has a crop box, and the path has {'another' if box else 'none'}.", answers)

    def _open(self, file: Path, box: Corners | None) -> None:
        self._draft.open(file)
        self._crop.edit(box)
        self.name.value = printable(file.stem)  # type: ignore[misc]

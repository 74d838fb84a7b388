"""The camera path in one page: editing it, drawing it and following it."""

import re
import time
from dataclasses import replace
from typing import Any

import numpy as np
import viser

from nerfcli import limits
from nerfcli.errors import UserError
from nerfcli.viewer.drawing import Lines, Outlines
from nerfcli.viewer.link import Link
from nerfcli.viewer.navigator import Navigator
from nerfcli.viewer.sketch import Draft, Sketch, viewpoint_of
from nerfcli.viewer.stage import Stage
from nerfcli.viewer.text import Note
from nerfcli.viewer.viewpoint import Sight, Size

PACES = 0.1, 60.0  # the least and the most seconds between keyframes
_COLOR = (30, 170, 90)


class PathPanel:
    """Its controls go into the folder that is open."""

    def __init__(self, link: Link, stage: Stage, navigator: Navigator, draft: Draft) -> None:
        self._navigator, self._draft, gui = navigator, draft, link.gui
        self._drawing = PathDrawing(link.scene, stage)
        self._selected, self._shown = 0, Sketch()
        link.add_button("Add keyframe", lambda: self._put(len(draft.sketch.keyframes), replacing=False))
        with gui.add_folder(None, visible=False) as self._editing:
            self._list = gui.add_dropdown("Keyframe", ["1"])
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
        link.on_change(self._list, lambda number: self._go_to(int(number) - 1))
        link.on_change(self._pace, lambda seconds: self._set(seconds_apart=float(np.clip(seconds, *PACES))))
        link.on_change(self._loop, lambda loop: self._set(loop=loop))
        link.on_change(self._size, self._resize)
        link.on_change(self.drawn)

    def check(self) -> None:
        """Refuse to go on while the page shows a size that the path does not have."""
        typed_size(self._size.value)

    def click(self, place: tuple[float, float], surface: np.ndarray | None) -> bool:
        """Says whether it was on a keyframe."""
        picked = self._drawing.pick(self._navigator.sight, place, surface)
        if picked is not None:
            self._go_to(picked)
        return picked is not None

    def refresh(self, in_the_way: bool) -> None:
        sketch, shown = self._draft.sketch, self._shown
        count, self._shown = len(sketch.keyframes), sketch
        self._editing.visible, self._undo.visible = count > 0, bool(self._draft.history)
        if count != len(shown.keyframes):
            self._list.options = [str(number) for number in range(1, max(count, 1) + 1)]
            self._select(min(self._selected, max(count - 1, 0)))
        if sketch.seconds_apart != shown.seconds_apart:
            self._pace.value = sketch.seconds_apart  # type: ignore[misc]
        if sketch.loop != shown.loop:
            self._loop.value = sketch.loop  # type: ignore[misc]
        if sketch.size != shown.size:
            self._size.value = _size_text(sketch.size)  # type: ignore[misc]
            self._mistake.say("")
        self.player.refresh()
        hidden = in_the_way or not self.drawn.value
        self._drawing.show(Sketch() if hidden else sketch, self._navigator.sight, self._selected)

    def _put(self, index: int, replacing: bool) -> None:
        self._draft.splice(index, index + replacing, self._navigator.viewpoint)
        self._selected = index

    def _select(self, index: int) -> None:
        self._selected, self._list.value = index, str(index + 1)  # type: ignore[misc]

    def _go_to(self, index: int) -> None:
        if index < len(self._draft.sketch.keyframes):
            self._select(index)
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


class PathDrawing:
    def __init__(self, scene: viser.SceneApi, stage: Stage) -> None:
        self._size = 0.04 * stage.camera_distance
        self._curve = Lines(scene, "/path", _COLOR)
        self._keyframes = Lines(scene, "/keyframes", _COLOR)
        self._selected = Lines(scene, "/selected keyframe", _COLOR, 5)
        self._outlines: Outlines | None = None

    def show(self, sketch: Sketch, sight: Sight, selected: int) -> None:
        """The selected keyframe is bold."""
        if not sketch.keyframes:
            self._outlines = None
            for lines in (self._curve, self._keyframes, self._selected):
                lines.hide()
            return
        cameras, points = sketch.path.keyframes, sketch.stops.poses[:, :, 3].numpy()
        self._outlines = Outlines(cameras.poses.numpy(), 0.5 / cameras.intrinsics[:, :2].numpy(), self._size)
        drawn = self._outlines.clear_of(sight)
        self._keyframes.show(self._outlines.segments(drawn))
        self._selected.show(self._outlines.segments(drawn[drawn == selected]))
        segments = np.stack([points[:-1], points[1:]], 1)
        self._curve.show(segments[(points[:-1] != points[1:]).any(1)])

    def pick(self, sight: Sight, place: tuple[float, float], surface: np.ndarray | None) -> int | None:
        return self._outlines.pick(sight, place, surface) if self._outlines else None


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

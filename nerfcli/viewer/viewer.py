"""All the open pages of one run, which is finished or is training."""

import time
from pathlib import Path
from typing import Any, get_args

import torch
import viser

from nerfcli.errors import UserError
from nerfcli.evaluation.colors import depth_colors
from nerfcli.pipeline import Pipeline
from nerfcli.signals import held_signals
from nerfcli.videos.pictures import Look, Shown
from nerfcli.viewer.link import Link, Menu
from nerfcli.viewer.panels import CamerasPanel, CropPanel, MeasurePanel, typed_corners
from nerfcli.viewer.path_panel import PathPanel
from nerfcli.viewer.screen import Screen, SplatLayer, layer_script
from nerfcli.viewer.server import Server
from nerfcli.viewer.sketch import Draft
from nerfcli.viewer.stage import Stage
from nerfcli.viewer.text import Note, printable
from nerfcli.viewer.viewpoint import Navigator, Viewpoint

HELP = "Drag to orbit, right-drag or two fingers to pan, scroll or pinch to zoom. Keys: W A S D, Q E and the arrows."
_STALE_SECONDS = 1.0  # files can change without any page's doing
_NAP_SECONDS = 0.01
SHARE_OF_TRAINING = 0.2
LONGEST_PAUSE = 0.25  # seconds for which training may wait at a time, and one slice of a picture more


class Page:
    """One open page. What it looks at is its own, and outlasts a reload.

    `run` tells this run from any other that the browser's tab has shown. `splats` is from `layer_script`.
    """

    def __init__(self, client: viser.ClientHandle, stage: Stage, draft: Draft, run: str, splats: str | None) -> None:
        link = self.link = Link(client)
        self._stage, self._draft = stage, draft
        self._navigator = Navigator(link, stage.home)
        link.add_button("Reset view", self._navigator.go_home)
        Note(link.gui, HELP)
        self._show = Menu(link, "Show", list(get_args(Shown)), lambda _: None).control
        self._cameras = CamerasPanel(link, stage, self._navigator)
        self._crop = CropPanel(link, stage, draft)
        self._measure = MeasurePanel(link, stage.pipeline.frame.scale)
        with link.gui.add_folder("Camera path"):
            self._path = PathPanel(link, stage, self._navigator, draft, self._crop)
        self._settings: dict[str, Any] = {
            "show": self._show,
            "draw cameras": self._cameras.shown,
            "draw path": self._path.drawn,
            "measure": self._measure.on,
            "true length": self._measure.length,
            "name": self._path.files.name,
        }
        self._look, self._look_of = stage.look("color", None), ("color", self._crop.corners)
        self._greeted, self._refreshed_at = False, 0.0
        link.listen(link.scene.on_click(), self._click, lambda event: (event.screen_pos,))
        link.on_report("hello", self._recall)
        link.call("greet", link.address, run)
        self._screen, self._splats = Screen(client, stage), SplatLayer(link, splats)

    def refresh(self, changed: bool) -> None:
        """Bring the page's controls, lines and messages up to date."""
        due = changed or self._path.player.playing or time.monotonic() > self._refreshed_at + _STALE_SECONDS
        if not (self._greeted and due):
            return
        self._refreshed_at = time.monotonic()
        in_the_way = self._measure.on.value or self._path.player.on_the_path
        self._crop.refresh()
        self._path.refresh(in_the_way)
        self._cameras.refresh(in_the_way)
        if self._look_of != (wanted := (self._show.value, self._crop.corners)):
            self._look, self._look_of = self._stage.look(*wanted), wanted
        self.link.call("state", printable(self.link.refusal or self._draft.state))
        self.link.call("remember", self._memory())

    def paint(self) -> bool:
        """Do a short piece of work on the picture, and say whether there was any."""
        if self._greeted and self._splats.takes(self._navigator.sight, *self._look_of):
            self._screen.clear()
            self.link.call("key", [], [])
            return False
        # A ruler's ends lie in the surface, which would hide them.
        hides_lines = not self._measure.on.value
        if not (self._greeted and self._screen.advance(self._navigator.sight, self._look, hides_lines)):
            return False
        self.link.call("key", *_key(self._screen.look))
        return True

    def _click(self, place: tuple[float, float]) -> None:
        surface = self._stage.surface_under(self._navigator.sight, self._look, place)
        if self._measure.on.value:
            self._measure.click(surface)
        elif not (self._path.player.on_the_path or self._path.click(place, surface)):
            self._cameras.click(place, surface)

    def _memory(self) -> dict[str, Any]:
        at_home = self._navigator.holder is self._navigator
        return {
            "settings": {name: control.value for name, control in self._settings.items()},
            "viewpoint": None if at_home else self._navigator.viewpoint,
            "through": self._cameras.through,
            "crop": self._crop.corners,
            "points": self._measure.points,
        }

    def _recall(self, memory: Any) -> None:
        self._greeted = True
        try:
            for name, control in self._settings.items():
                control.value = memory["settings"][name]
            self._crop.set(memory["crop"] and typed_corners(" ".join(map(str, memory["crop"]))))
            self._measure.points = memory["points"]
            self._measure.show()
            if memory.get("moved"):  # since the last server heard of it, so its camera is newer than its memory
                return
            if memory["through"] is not None:
                self._cameras.look_through(memory["through"])
            elif memory["viewpoint"] and (viewpoint := Viewpoint.checked(*memory["viewpoint"])):
                self._navigator.go_to(viewpoint)
            else:
                self._navigator.go_home()
        except (TypeError, LookupError, ValueError, UserError):  # it has none, or one from another version
            self._navigator.go_home()


def _key(look: Look) -> tuple[list[str], list[str]]:
    """The words that explain the picture's colours, and the colours of its scale if it has one."""
    if look.show == "normals":
        return ["The capture's x is red, y is green and z is blue."], []
    if look.show == "depth":
        near, far = look.depths
        colors = depth_colors(1 / torch.linspace(1 / near, 1 / far, 9), near, far).tolist()
        return [f"{near:.3g}", "distance, in the capture's units", f"{far:.3g}"], [f"rgb{(*rgb,)}" for rgb in colors]
    return [], []


class Viewer:
    """`run` is what the user named: a run's folder or an exported model."""

    def __init__(self, server: Server, pipeline: Pipeline, run: Path, weights_change: bool = False) -> None:
        self._server = server
        self._stage = Stage(pipeline, weights_change)
        self._draft = Draft(self._stage, run)
        self._identity = printable(f"{run.resolve()} {self._stage.to_capture.matrix.round(6).tolist()}")
        self._splats = layer_script(pipeline)
        self._pages: dict[int, Page] = {}

    def serve(self) -> int:
        """Until a signal comes. Returns its number."""
        with held_signals() as request:
            while not request.number:
                self.attend()
                if not self.paint():
                    time.sleep(_NAP_SECONDS)
        return request.number

    def attend(self) -> None:
        """Do what the pages have asked for."""
        changed = sum(page.link.act() for page in self._pages.values()) > 0  # a page's last wishes count too
        clients = self._server.get_clients()
        self._pages = {number: page for number, page in self._pages.items() if number in clients}
        for number in clients.keys() - self._pages.keys():
            self._pages[number] = Page(clients[number], self._stage, self._draft, self._identity, self._splats)
        for page in self._pages.values():
            page.refresh(changed)

    def paint(self) -> bool:
        """Do a short piece of work on one page's picture, each in its turn. Says whether any had some."""
        for number in list(self._pages):
            self._pages[number] = page = self._pages.pop(number)
            if page.paint():
                return True
        return False

    def close(self) -> str:
        """Save the keyframes that are not saved yet. Returns a sentence that says where, if there were any."""
        for page in self._pages.values():
            page.link.act()
        file = self._draft.rescue()
        return f"The keyframes are saved in {file}. " if file else ""


class TrainingViewer:
    """Shows progress, and renders between rounds of training for at most SHARE_OF_TRAINING of the time."""

    def __init__(self, server: Server, run: Path) -> None:
        self._server, self._run = server, run
        self._bar = server.gui.add_progress_bar(0)
        self._status = Note(server.gui, "Loading the images")
        self._viewer: Viewer | None = None
        self._finished = False
        self._allowance, self._paused_at = 0.0, time.monotonic()

    def after_round(self, pipeline: Pipeline, fraction: float, status: str, finished: bool = False) -> None:
        self._finished = finished
        self._bar.value = 100.0 if finished else 100 * min(fraction, 1.0)  # type: ignore[misc]
        self._status.say(status)
        if finished:
            return
        if self._viewer is None:
            self._viewer, self._paused_at = Viewer(self._server, pipeline, self._run, True), time.monotonic()
        start = time.monotonic()
        earned = (start - self._paused_at) * SHARE_OF_TRAINING / (1 - SHARE_OF_TRAINING)
        deadline = start + min(self._allowance + earned, LONGEST_PAUSE)
        self._viewer.attend()
        while time.monotonic() < deadline and self._viewer.paint():
            self._viewer.attend()
        # Time past the deadline is a debt, which later rounds pay off.
        self._paused_at = time.monotonic()
        self._allowance = deadline - self._paused_at

    def close(self) -> str:
        """Save the keyframes that are not saved yet. Returns what the pages should say of the end."""
        return f"Training {'finished' if self._finished else 'stopped'}. {self._viewer.close() if self._viewer else ''}"

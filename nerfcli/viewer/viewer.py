"""All the open pages of one run, which is finished or is training."""

import time
from pathlib import Path

from nerfcli.pipeline import Pipeline
from nerfcli.signals import held_signals
from nerfcli.viewer.page import Page
from nerfcli.viewer.screen import layer_script
from nerfcli.viewer.server import Server
from nerfcli.viewer.sketch import Draft
from nerfcli.viewer.stage import Stage
from nerfcli.viewer.text import Note, printable

_NAP_SECONDS = 0.01
SHARE_OF_TRAINING = 0.2
LONGEST_PAUSE = 0.25  # seconds for which training may wait at a time, and one slice of a picture more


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

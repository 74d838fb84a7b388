"""The way to one page and back: its controls' events, and the calls and reports of page.js."""

import json
from collections.abc import Callable, Mapping
from functools import partial
from queue import SimpleQueue
from typing import Any

import viser
from viser._messages import Message, RunJavascriptMessage

from nerfcli.errors import NerfError, UserError, log
from nerfcli.evaluation.selection import spread
from nerfcli.viewer.text import matches

Actions = Mapping[str, Callable[[], object]]  # by their buttons' labels
MAX_LISTED = 1000  # more would slow the page


def script_call(function: str, *arguments: object) -> RunJavascriptMessage:
    return RunJavascriptMessage(f"nerfcli.{function}(...{json.dumps(arguments)})")


class Link:
    """Events wait here, in their order and with the values that they had, until `act` is called."""

    def __init__(self, client: viser.ClientHandle) -> None:
        self.client, self.gui, self.scene = client, client.gui, client.scene
        self._waiting: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._listeners: dict[str, Callable[[Any], object]] = {}
        self._last_calls: dict[str, tuple[object, ...]] = {}
        self.refusal = ""  # why the last thing that the user asked for was not done
        reports = self.gui.add_text("", "", visible=False)
        self.listen(reports.on_update, self._reported, lambda event: (event.target.value,))
        self.address = reports._impl.uuid

    def listen(self, subscribe: Callable[..., object], action: Callable[..., object], read: Callable[..., Any]) -> None:
        """`read` takes from an event the arguments of `action`, or None to pass it over."""

        async def note(event: object) -> None:  # viser calls coroutines in order, and functions in a pool of threads
            if (arguments := read(event)) is not None:
                self._waiting.put(partial(action, *arguments))

        subscribe(note)

    def on_change(self, control: Any, action: Callable[[Any], object] = lambda _: None) -> None:
        """For what the user enters, and not for what the server writes. Any event makes the page refresh."""
        self.listen(control.on_update, self.deed(action), lambda event: event.client and (event.target.value,))

    def on_report(self, kind: str, action: Callable[[Any], object]) -> None:
        self._listeners[kind] = action

    def add_button(self, label: str, action: Callable[[], object], **options: Any) -> viser.GuiButtonHandle:
        button = self.gui.add_button(label, **options)
        self.listen(button.on_click, self.deed(action), lambda _: ())
        return button

    def add_buttons(self, label: str, actions: Actions) -> None:
        row = self.gui.add_button_group(label, list(actions))
        self.listen(row.on_click, self.deed(lambda name: actions[name]()), lambda event: (event.target.value,))

    def ask(self, question: str, answers: Actions) -> None:
        """A dialogue with a button for each answer, and one that cancels."""

        def answered(action: Callable[[], object]) -> None:
            if unanswered:  # a double click answers once
                unanswered.pop().close()
                action()

        with self.gui.add_modal(question) as dialogue:
            unanswered = [dialogue]
            for label, action in {**answers, "Cancel": lambda: None}.items():
                self.add_button(label, partial(answered, action))

    def call(self, function: str, *arguments: object) -> None:
        """Call a function of page.js, unless its last call was the same."""
        if self._last_calls.get(function) != arguments:
            self._last_calls[function] = arguments
            self.send(script_call(function, *arguments))

    def send(self, message: Message) -> None:
        self.client._websock_connection.queue_message(message)

    def act(self) -> bool:
        """Do what the page has asked for, and say whether there was anything."""
        count = self._waiting.qsize()
        for _ in range(count):
            try:
                self._waiting.get()()
            except Exception:  # a page must not be able to end a training run
                log.exception("The viewer could not do what a page asked for.")
        return count > 0

    def deed(self, action: Callable[..., object]) -> Callable[..., None]:
        """`action`, whose refusal stays in sight until the user's next."""

        def attempt(*arguments: object) -> None:
            self.refusal = ""
            try:
                action(*arguments)
            except NerfError as error:
                self.refusal = str(error)

        return attempt

    def _reported(self, text: str) -> None:
        report = json.loads(text)
        self._listeners[report["kind"]](report.get("value"))


class Menu:
    """A list of names. Typing finds any of them, however many there are, and Enter takes the best match."""

    def __init__(self, link: Link, label: str, names: list[str], action: Callable[[str], object]) -> None:
        self.control: Any = link.gui.add_dropdown(label, names[:1])
        self._names, self._action = names, action
        self._narrow("")
        link.on_change(self.control, action)
        link.on_report(f"typed {self.control._impl.uuid}", self._narrow)
        link.on_report(f"entered {self.control._impl.uuid}", link.deed(self._enter))

    def offer(self, names: list[str]) -> None:
        if names != self._names:
            self._names = names
            self._narrow("")

    def show(self, name: str) -> None:
        if name not in self.control.options:
            self.control.options = (*self.control.options, name)
        self.control.value = name

    def _narrow(self, typed: str) -> None:
        """The page narrows a short list by itself."""
        listed = self._names
        if len(listed) > MAX_LISTED:
            found = (listed[index] for index in spread(matches(typed, listed), MAX_LISTED))
            listed = list(dict.fromkeys([*found, self.control.value]))
        self.control.options = listed

    def _enter(self, typed: str) -> None:
        if not (found := matches(typed, self._names)):
            raise UserError(f"Nothing under {self.control.label} has {typed!r:.60} in its name.")
        self.show(name := self._names[found[0]])
        self._action(name)

"""Text on the page. Names of files come from anywhere, so it is never markup."""

import html

import viser


def printable(text: str) -> str:
    """A file's name may hold bytes that are not text, which could not be sent."""
    return "".join(letter if letter.isprintable() else "?" for letter in text)


class Note:
    """A line or two that the page shows and nobody edits."""

    def __init__(self, gui: viser.GuiApi, text: str) -> None:
        self._handle = gui.add_html("")
        self.say(text)

    def say(self, text: str) -> None:
        style = "font-size: 0.8em; padding: 0 0.9em 0.6em; overflow-wrap: anywhere"
        self._handle.content = f'<div role="status" style="{style}">{html.escape(printable(text))}</div>'

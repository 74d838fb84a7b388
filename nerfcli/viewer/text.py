"""Text on the page. Names of files come from anywhere, so it is never markup."""

import html
import re
import unicodedata

import viser

JOINERS = "\u200c\u200d"  # they print nothing, but Persian and the Indic scripts are spelled with them
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")


def printable(text: str) -> str:
    """A file's name may hold bytes that are not text, which could not be sent."""
    return "".join(letter if letter.isprintable() or letter in JOINERS else "?" for letter in text)


def matches(typed: str, names: list[str]) -> list[int]:
    """Which names hold `typed`. First come those that it is all of, or the last part of, or a whole number in."""
    typed = typed.strip().casefold()
    text = re.escape(typed)
    whole = rf"{text}(\.\w+)?( \(.*\))?$"  # but for a suffix and a remark
    ranks = [re.compile(pattern) for pattern in (f"^{whole}", f"/{whole}", rf"(?<!\d)0*{text}(?!\d)")]
    found = {index: name.casefold() for index, name in enumerate(names) if typed in name.casefold()}
    return sorted(found, key=lambda index: [not rank.search(found[index]) for rank in ranks])


def typed_number(text: str) -> float | None:
    """With a decimal point or a decimal comma, and either minus sign."""
    text = unicodedata.normalize("NFKC", text).replace("\u2212", "-")
    return float(text.replace(",", ".")) if len(text) < 40 and _NUMBER.fullmatch(text) else None


class Note:
    """A line or two that the page shows and nobody edits."""

    def __init__(self, gui: viser.GuiApi, text: str = "") -> None:
        self._handle = gui.add_html("")
        self.say(text)

    def say(self, text: str, option: str = "") -> None:
        """`option` is for the command line. One click selects it."""
        style = "font-size: 0.8em; padding: 0 0.9em 0.6em; overflow-wrap: anywhere"
        code = f' <code style="user-select: all; font-weight: bold">{html.escape(option)}</code>' if option else ""
        self._handle.content = text and f'<div role="status" style="{style}">{html.escape(printable(text))}{code}</div>'

"""Reading --reference: a table of names and positions, as spreadsheets and survey programs save it."""

import csv
import logging
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np

from nerfcli import limits
from nerfcli.errors import UserError
from nerfcli.poses.pictures import Picture

log = logging.getLogger("nerfcli")

# For the name, x, y and z, in order of preference.
_HEADINGS = (
    ("name", "filename", "file", "image", "imagename", "label", "photo"),
    ("x", "east", "easting"),
    ("y", "north", "northing"),
    ("z", "up", "height", "elevation", "altitude", "alt"),
)
_NUMBER = re.compile(r"[-+]?([0-9]+([.,][0-9]*)?|[.,][0-9]+)([eE][-+]?[0-9]+)?")
_LARGEST_COORDINATE = 1e15
_LAYOUT = "Each line must be name, x, y, z, unless a first line has those four among its headings."


@dataclass(frozen=True)
class Row:
    line: int
    name: str
    position: tuple[float, ...]


def read_reference(path: Path) -> list[Row]:
    lines = _lines(path)
    data = [text for _, text in lines if not text.startswith("#")]
    delimiter = next((mark for mark in "\t;," if all(mark in text for text in data)), None)
    delimiter = delimiter or next((mark for mark in "\t;," if mark in data[0]), " ")
    columns, width = None, 4
    written: list[tuple[int, str, list[str]]] = []
    for line, text in lines:
        cells = _cells(text, delimiter, f"{path}, line {line}")
        if not written and (headed := _columns(cells)):
            columns, width = headed, len(cells)
        elif not written and not columns and {"lat", "latitude"} & {cell.casefold() for cell in cells}:
            raise UserError(f"{path} has latitudes, but x, y and z must be lengths. Convert them, for example to UTM.")
        elif cells and not text.startswith("#"):
            if len(cells) > width:
                raise UserError(
                    f"{path}, line {line} has {len(cells)} columns, not {width}. {_LAYOUT} "
                    "Numbers with decimal commas need semicolons between them."
                )
            name, *numbers = ((cells + [""] * width)[column] for column in columns or range(4))
            # A name with empty cells is a photograph whose position nobody knows.
            if any(numbers):
                written.append((line, name, numbers))
    if not written:
        raise UserError(f"{path} holds no positions. {_LAYOUT}")
    marks = {mark for _, _, numbers in written for mark in ".," if mark in "".join(numbers)}
    rows = [Row(line, name, tuple(_number(text, path, line) for text in numbers)) for line, name, numbers in written]
    if len(marks) > 1:
        raise UserError(f"{path} has both points and commas in its numbers. Save it without thousands separators.")
    return rows


def positions_of(pictures: list[Picture], rows: list[Row], path: Path) -> dict[str, np.ndarray]:
    """By the pictures' names. A row may leave out folders or the suffix, add folders, or differ in case."""
    by_stem = defaultdict(list)
    for picture in pictures:
        for name in {_plain(picture.original), _plain(picture.name)}:
            by_stem[name.stem].append((name, picture))
    found: dict[str, Row] = {}
    unknown = []
    for row in rows:
        name = _plain(row.name)
        best = _best_matches(name, by_stem[name.name] or by_stem[name.stem])
        if len(best) > 1:
            choices = " or ".join(sorted(picture.original for picture in best)[:2])
            raise UserError(f"{path}, line {row.line}: {row.name} could be {choices}. Write the name in full.")
        if not best:
            unknown.append(row.name)
        elif (first := found.setdefault(best.pop().name, row)).position != row.position:
            raise UserError(f"{path}, lines {first.line} and {row.line} give {row.name} two positions. Remove one.")
    if unknown:
        log.warning("%d names in %s match no image, such as %r.", len(unknown), path, unknown[0][:80])
    return {name: np.array(row.position) for name, row in found.items()}


def _lines(path: Path) -> list[tuple[int, str]]:
    if not path.is_file():
        raise UserError(f"--reference {path} is not a file. Name a CSV file of name, x, y, z.")
    if path.stat().st_size > limits.REFERENCE_BYTES:
        raise UserError(f"{path} is past the limit of {limits.REFERENCE_BYTES >> 20} MB. Keep one line for each image.")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8".') from None
    lines: Iterator[tuple[int, str]] = enumerate((line.strip(" ") for line in text.split("\n")), start=1)
    # Excel's "sep=;" names the delimiter, which the other lines show as well.
    return [(number, line) for number, line in lines if line.strip() and not re.fullmatch(r'"?sep=."?', line)]


def _cells(text: str, delimiter: str, place: str) -> list[str]:
    try:
        cells = [cell.strip() for cell in next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))]
    except csv.Error as error:
        raise UserError(f"{place} is not CSV: {error}. {_LAYOUT}") from None
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _columns(cells: list[str]) -> list[int] | None:
    """Where the name, x, y and z are, if these cells are headings such as `#Label`, `File name` or `X (m)`."""
    words = [re.sub(r"[(\[/].*|_m$|[\W_]", "", cell.casefold()) for cell in cells]
    name, *axes = (next((words.index(word) for word in kind if word in words), None) for kind in _HEADINGS)
    places = [index for index in axes if index is not None]
    if len(places) < 3 or (name is None and 0 in places):
        return None
    return [name or 0, *places]


def _number(text: str, path: Path, line: int) -> float:
    plain = text.replace("\N{MINUS SIGN}", "-")
    if _NUMBER.fullmatch(plain) and abs(value := float(plain.replace(",", "."))) < _LARGEST_COORDINATE:
        return value
    raise UserError(f"{path}, line {line}: {text!r:.40} is not a usable number. {_LAYOUT}")


def _plain(name: str) -> PurePosixPath:
    return PurePosixPath(unicodedata.normalize("NFC", name).casefold().replace("\\", "/"))


def _best_matches(given: PurePosixPath, candidates: list[tuple[PurePosixPath, Picture]]) -> set[Picture]:
    """Among those whose folders fit: by shared folders, then by the suffix, then by the user's own name."""
    ranked = defaultdict(set)
    for own, picture in candidates:
        folders = [first == second for first, second in zip(given.parts[-2::-1], own.parts[-2::-1], strict=False)]
        if all(folders):
            ranked[len(folders), given.suffix == own.suffix, own == _plain(picture.original)].add(picture)
    return ranked[max(ranked)] if ranked else set()

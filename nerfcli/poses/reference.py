"""Reading --reference: a table of names and positions, as spreadsheets and survey programs save it."""

import codecs
import csv
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np

from nerfcli import limits
from nerfcli.errors import UserError, log
from nerfcli.poses.pictures import Picture

# For the name, x, y and z, in order of preference.
_HEADINGS = (
    ("name", "filename", "file", "image", "imagename", "label", "photo"),
    ("x", "east", "easting"),
    ("y", "north", "northing"),
    ("z", "up", "height", "elevation", "altitude", "alt"),
)
_NUMBER = re.compile(r"[-+]?([0-9]+([.,][0-9]*)?|[.,][0-9]+)([eE][-+]?[0-9]+)?")
_LARGEST_COORDINATE = 1e15
_MAX_TITLE_LINES = 100
_LAYOUT = "Each line must be name, x, y, z, unless a line above them has those four among its headings."


@dataclass(frozen=True)
class Row:
    line: int
    name: str
    position: tuple[float, ...]


def read_reference(path: Path) -> list[Row]:
    lines = _lines(path)
    columns, width, start = _header(lines, path)
    rows_of_text = [(line, text) for line, text in lines[start:] if not text.startswith("#")]
    delimiter = _delimiter([text for _, text in rows_of_text])
    written: list[tuple[int, str, list[str]]] = []
    for line, text in rows_of_text:
        place = f"{path}, line {line}"
        cells = _cells(text, delimiter, place)
        if len(cells) < width and _is_a_row(others := _cells(text, _delimiter([text]), place), columns, width):
            cells = others  # a line that was typed later, such as with spaces among lines with commas
        if len(cells) > width:
            raise UserError(
                f"{place} has {len(cells)} columns, not {width}. {_LAYOUT} "
                "Numbers with decimal commas need semicolons between them."
            )
        name, *numbers = ((cells + [""] * width)[column] for column in columns)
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
        is_wide = path.read_bytes().startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # Excel's "Unicode Text"
        text = path.read_text(encoding="utf-16" if is_wide else "utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8".') from None
    lines: Iterator[tuple[int, str]] = enumerate((line.strip(" ") for line in text.split("\n")), start=1)
    # Excel's "sep=;" names the delimiter, which the other lines show as well.
    return [(number, line) for number, line in lines if line.strip() and not re.fullmatch(r'"?sep=."?', line)]


def _header(lines: list[tuple[int, str]], path: Path) -> tuple[list[int], int, int]:
    """The columns of the name, x, y and z, the number of columns, and where the rows start. A title is passed over."""
    plain, top = [0, 1, 2, 3], []
    for index, (line, text) in enumerate(lines[:_MAX_TITLE_LINES]):
        cells = _cells(text.lstrip("# "), _delimiter([text]), f"{path}, line {line}")
        if columns := _columns(cells):
            return columns, len(cells), index + 1
        if not text.startswith("#") and _is_a_row(cells, plain, 4):
            break
        if _delimiter([text]) == _delimiter([lines[-1][1]]):
            top += cells
    if {"lat", "latitude"} & set(_words(top)):
        raise UserError(f"{path} has latitudes, but x, y and z must be lengths. Convert them, for example to UTM.")
    return plain, 4, 0


def _is_a_row(cells: list[str], columns: list[int], width: int) -> bool:
    return max(columns) < len(cells) <= width and all(_NUMBER.fullmatch(cells[column]) for column in columns[1:])


def _delimiter(lines: list[str]) -> str:
    """The first mark that stands between the cells of most lines, or else spaces."""
    common = (mark for mark in "\t;," if 2 * sum(line.count(mark) >= 2 for line in lines) >= len(lines))
    return next(common, " ")


def _cells(text: str, delimiter: str, place: str) -> list[str]:
    if delimiter == " ":
        text = re.sub(r"\s", " ", text)
    try:
        cells = [cell.strip() for cell in next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))]
    except csv.Error as error:
        raise UserError(f"{place} is not CSV: {error}. {_LAYOUT}") from None
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _words(cells: list[str]) -> list[str]:
    return [re.sub(r"[(\[/].*|_m$|[\W_]", "", cell.casefold()) for cell in cells]


def _columns(cells: list[str]) -> list[int] | None:
    """Where the name, x, y and z are, if these cells are headings such as `#Label`, `File name` or `X (m)`."""
    words = _words(cells)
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

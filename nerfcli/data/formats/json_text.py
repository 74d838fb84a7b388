"""JSON as people and programs really save it: with a byte-order mark, comments, trailing commas or C's `nan`."""

import json
import math
import re
from pathlib import Path
from typing import Any

from nerfcli import limits
from nerfcli.data.formats.listing import require_frame_count, require_pose_file_size
from nerfcli.errors import UserError

# Strings are matched only to be stepped over. Nothing here needs its closing mark, so no text is scanned twice.
_STRING = r'"(?:[^"\\]++|\\.)*+"?'
_COMMENT = re.compile(rf"({_STRING})|(?://|#)[^\r\n]*+|/\*.*?(?:\*/|\Z)", re.DOTALL)
_LOOSE_END = re.compile(rf"({_STRING})|,(?=\s*+[\]}}])|-?\b(?:nan|inf)\b(?:\(ind\))?", re.DOTALL)


def read_json(path: Path) -> Any:
    """The file's value. Every number in it is a float."""
    require_pose_file_size(path)
    if not (data := path.read_bytes()):
        raise UserError(f"{path} is empty. Copy or export it again.")
    require_frame_count(data.count(b'"file_path"'), path)
    too_deep = UserError(f"{path} is nested past the limit of {limits.NESTING} levels. Is it the right file?")
    try:
        value = _parse(data.decode(json.detect_encoding(data)), path)
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not Unicode text, at byte {error.start:,}. Save it as UTF-8.") from error
    except json.JSONDecodeError as error:
        ends_early = error.pos >= len(error.doc.rstrip()) or error.msg.startswith("Unterminated")
        remedy = "It seems to be cut short: copy or export it again." if ends_early else "Correct it there."
        place = f"line {error.lineno}, column {error.colno}"
        raise UserError(f"{path} is not valid JSON at {place}: {error.msg.removesuffix(' at')}. {remedy}") from error
    except RecursionError:
        raise too_deep from None
    if _is_too_deep(value):
        raise too_deep
    return value


def _parse(text: str, path: Path) -> Any:
    def without_conflicts(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        values = dict(pairs)
        for key, value in pairs if len(values) < len(pairs) else ():
            if value is not values[key] and value != values[key]:
                raise UserError(f"{path} has `{key:.60}` twice in one object, with different values. Remove one.")
        return values

    decoder = json.JSONDecoder(parse_int=float, object_pairs_hook=without_conflicts)
    try:
        return decoder.decode(text)
    except json.JSONDecodeError:
        # Blanks take the place of what is removed, so that a message has the right line and column.
        text = _COMMENT.sub(lambda match: match[1] or re.sub(r"[^\n]", " ", match[0]), text)
        return decoder.decode(_LOOSE_END.sub(lambda match: match[1] or (" " if match[0] == "," else "NaN"), text))


def _is_too_deep(value: Any) -> bool:
    level: list[Any] = [[value]]
    for _ in range(limits.NESTING + 1):
        level = [
            inner
            for outer in level
            for inner in (outer.values() if isinstance(outer, dict) else outer)
            if isinstance(inner, dict | list)
        ]
    return bool(level)


class Keys:
    """A JSON object whose values are checked as they are taken. A null counts as absent."""

    def __init__(self, values: Any, place: str) -> None:
        if not isinstance(values, dict):
            raise UserError(f"{place} is {json.dumps(values):.40}, but must be an object, in curly brackets.")
        self.values = {key: value for key, value in values.items() if value is not None}
        self.nulls = [key for key, value in values.items() if value is None]
        self.place = place

    def __contains__(self, key: str) -> bool:
        return key in self.values

    def mistake(self, key: str, wanted: str) -> UserError:
        return UserError(f"{self.place}: `{key}` is {json.dumps(self.values.get(key)):.60}, but must be {wanted}.")

    def number(self, key: str, low: float = -math.inf, high: float = math.inf, default: float | None = None) -> float:
        """A number between `low` and `high`, and equal to neither."""
        if default is not None and key not in self:
            return default
        if low < (value := as_number(self.values.get(key))) < high:
            return value
        above, below = f" above {low:g}" * math.isfinite(low), f" and below {high:g}" * math.isfinite(high)
        raise self.mistake(key, f"a number{above}{below}")

    def numbers(self, key: str, count: int) -> list[float]:
        """A list of numbers, or a list of rows of them."""
        found = flattened(self.values.get(key))
        if len(found) != count or not all(map(math.isfinite, found)):
            raise self.mistake(key, f"a list of {count} numbers")
        return found

    def or_zero(self, key: str) -> float:
        return self.number(key, default=0.0)

    def any_number(self, key: str) -> float:
        """It may be NaN or infinite, as in the pose of a frame that was lost."""
        return self.any_numbers(key, 1)[0]

    def any_numbers(self, key: str, count: int) -> list[float]:
        found = flattened([self.values[key]] if count == 1 and key in self else self.values.get(key))
        if len(found) != count:
            raise self.mistake(key, f"a list of {count} numbers" if count > 1 else "a number")
        return found

    def rows(self, key: str, width: int) -> list[list[float]]:
        if not all(isinstance(row, list) and len(row) == width for row in self.items(key)):
            raise self.mistake(key, f"a list of lists of {width} numbers")
        return [[as_number(value) for value in row] for row in self.items(key)]

    def object(self, key: str) -> "Keys":
        if key not in self:
            raise UserError(f"{self.place} lacks `{key:.200}`. Export it again.")
        return Keys(self.values[key], f"{self.place}, `{key:.200}`")

    def objects(self, key: str) -> dict[str, "Keys"]:
        """An object of objects."""
        outer = self.object(key)
        return {name: outer.object(name) for name in outer.values}

    def text(self, key: str) -> str:
        if not isinstance(value := self.values.get(key), str):
            raise self.mistake(key, "text in double quotes")
        return value

    def flag(self, key: str, default: bool = False) -> bool:
        if (value := self.values.get(key, default)) not in (True, False):
            raise self.mistake(key, "true or false")
        return bool(value)

    def items(self, key: str) -> list[Any]:
        if not isinstance(value := self.values.get(key), list):
            raise self.mistake(key, "a list, in square brackets")
        return value


def read_keys(path: Path) -> Keys:
    return Keys(read_json(path), str(path))


def as_number(value: Any) -> float:
    """NaN for what is neither a number nor one in quotes."""
    try:
        return math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError):
        return math.nan


def flattened(rows: Any) -> list[float]:
    if not isinstance(rows, list):
        return []
    return [as_number(value) for row in rows for value in (row if isinstance(row, list) else [row])]

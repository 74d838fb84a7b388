"""`nerfcli compare`."""

import csv
import io
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

import tyro
from rich.cells import cell_len

from nerfcli.cli.common import DeviceOptions, Result, choose_backend, harmless, import_field
from nerfcli.cli.eval import ScoringOptions, describe_views
from nerfcli.errors import UserError, log

if TYPE_CHECKING:
    from nerfcli.fields.own import FieldMaker

# Each figure's key, its heading for people, and its format there. CSV has the keys, and every digit.
FIGURES = {
    "psnr": ("PSNR", ".2f"),
    "ssim": ("SSIM", ".4f"),
    "lpips": ("LPIPS", ".4f"),
    "views": ("Views", "d"),
    "steps": ("Steps", ".0f"),
    "training_seconds": ("Training (s)", ".1f"),
    "seconds_per_frame": ("Frame (s)", ".3f"),
}


class Number(NamedTuple):
    """A cell that is aligned to the right. Any other is text, which may have come from anywhere."""

    digits: str


Rows = list[list[str | Number]]


@dataclass(kw_only=True)
class Options(ScoringOptions, DeviceOptions):
    """Score several runs by one protocol, and print a table with the settings in which they differ."""

    runs: Annotated[list[Path], tyro.conf.Positional, tyro.conf.arg(metavar="RUN [RUN ...]")]
    """Runs' folders, or files from `nerfcli export model`."""
    format: Literal["table", "csv", "markdown", "latex"] = "table"
    """The form of the table."""
    field: Annotated[tuple[str, ...], tyro.conf.UseAppendAction, tyro.conf.arg(metavar="MODULE:CLASS")] = ()
    """Your own field, for the runs that were trained with it. Repeat it for several."""


def run(options: Options) -> Result:
    if not options.runs:
        raise UserError("Name the runs to compare: nerfcli compare RUN [RUN ...]")
    arguments = options.arguments()

    from nerfcli import checkpoint
    from nerfcli.checkpoint.header import read_header
    from nerfcli.evaluation.runs import compare_runs

    names = list(dict.fromkeys(options.field))
    makers = list(map(import_field, names))
    fields = {path: _field_of(path, read_header(path).custom_field, makers) for path in options.runs}
    for name, maker in zip(names, makers, strict=True):
        if maker not in fields.values():
            log.warning(f"None of the runs was trained with --field {name}, so it is not used.")
    device = choose_backend(options).device
    runs = compare_runs(
        options.runs, lambda path: checkpoint.load(path, fields[path], device, options.backend), **arguments
    )
    return Result(_table(runs, options.format), {"runs": runs})


def _field_of(path: Path, recorded: str | None, makers: list["FieldMaker"]) -> "FieldMaker | None":
    """The one of the user's classes that a run names. Its module may have been renamed since."""
    from nerfcli.fields.own import class_of, name_of

    if recorded is None:
        return None
    exact = [maker for maker in makers if name_of(maker) == recorded]
    alike = [maker for maker in makers if class_of(name_of(maker)) == class_of(recorded)]
    functions = [maker for maker in makers if not isinstance(maker, type)]
    if len(found := exact or alike or functions) != 1:
        raise UserError(f"{path} was trained with a field of its own, {recorded:.80}. Add --field MODULE:CLASS for it.")
    return found[0]


def _table(runs: list[dict[str, Any]], form: str) -> str:
    figures = {key: (key, "") if form == "csv" else shown for key, shown in FIGURES.items() if key in runs[0]}
    missing = "" if form == "csv" else "-"
    scores: Rows = [["run" if form == "csv" else "Run", *(heading for heading, _ in figures.values())]]
    settings: Rows = [list(runs[0]["settings"])]
    for each in runs:
        numbers = (missing if each[key] is None else format(each[key], style) for key, (_, style) in figures.items())
        scores.append([each["run"], *map(Number, numbers)])
        settings.append([_setting(key, value) for key, value in each["settings"].items()])
    if form != "table":
        write = {"csv": spreadsheet, "markdown": markdown, "latex": latex}[form]
        return write([left + right for left, right in zip(scores, settings, strict=True)])
    # Two presets differ in more settings than a terminal has room for side by side.
    turned: Rows = [["Setting", *(each["run"] for each in runs)], *map(list, zip(*settings, strict=True))]
    parts = ["\n".join(dict.fromkeys(map(describe_views, runs))), terminal(scores)]
    if len(runs) > 1:
        parts.append(terminal(turned) if settings[0] else "The runs have the same settings.")
    return "\n\n".join(parts)


def _setting(key: str, value: Any) -> str | Number:
    if key == "losses":
        return ", ".join(value) or "none"
    if value is None:
        return "standard" if key == "field" else "none"
    if isinstance(value, tuple):
        return f"({', '.join(f'{part:.12g}' for part in value)})"
    if isinstance(value, bool):
        return str(value).lower()
    return value if isinstance(value, str) else Number(f"{value:.12g}")


_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}
_MARKDOWN = re.compile(r"[\\`*\[\]|~$&<>]|(?<![^\W_])_|_(?![^\W_])")  # an underscore inside a word is only that
_LATEX = {sign: "\\" + sign for sign in "#$%&_{}"} | {sign: "{" + sign + "}" for sign in "[]*"}
_LATEX |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}


def terminal(rows: Rows) -> str:
    """In this and the other forms, the first row is the heading."""
    return "\n".join("  ".join(cells).rstrip() for cells in _aligned(rows, _texts(rows)))


def spreadsheet(rows: Rows) -> str:
    """CSV. Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    file = io.StringIO()
    csv.writer(file, lineterminator="\n").writerows(_texts(rows, lambda text: re.sub(r"^(?=\s*[-+=@])", "'", text)))
    return file.getvalue().removesuffix("\n")


def markdown(rows: Rows) -> str:
    texts = _texts(rows, lambda text: _MARKDOWN.sub(lambda sign: _ENTITIES.get(sign[0], "\\" + sign[0]), text))
    heading, *body = _aligned(rows, texts)
    rule = ["-" * (cell_len(title) - 1) + "-:"[right] for title, right in zip(heading, _numeric(rows), strict=True)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (heading, rule, *body))


def latex(rows: Rows) -> str:
    """A tabular that needs no package."""
    texts = _texts(rows, lambda text: re.sub("-(?=-)", "-{}", text.translate(str.maketrans(_LATEX))))
    heading, *body = (" & ".join(cells) + r" \\" for cells in _aligned(rows, texts))
    begin = r"\begin{tabular}{" + "".join("lr"[right] for right in _numeric(rows)) + "}"
    return "\n".join([begin, r"\hline", heading, r"\hline", *body, r"\hline", r"\end{tabular}"])


def _texts(rows: Rows, escaped: Callable[[str], str] = str) -> list[list[str]]:
    def one_line(text: str) -> str:
        return harmless(text).replace("\n", r"\n").replace("\t", r"\t")

    return [[cell.digits if isinstance(cell, Number) else escaped(one_line(cell)) for cell in row] for row in rows]


def _numeric(rows: Rows) -> list[bool]:
    return [all(isinstance(cell, Number) for cell in column) for column in zip(*rows[1:], strict=True)]


def _aligned(rows: Rows, texts: list[list[str]]) -> list[list[str]]:
    columns = []
    for column, right in zip(zip(*texts, strict=True), _numeric(rows), strict=True):
        gaps = [" " * (max(map(cell_len, column)) - cell_len(text)) for text in column]
        columns.append([gap + text if right else text + gap for gap, text in zip(gaps, column, strict=True)])
    return [list(cells) for cells in zip(*columns, strict=True)]

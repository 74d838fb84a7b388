"""How posing goes, and how it went. The report is kept in the capture, where it also marks the folder as finished."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from tqdm import tqdm

from nerfcli.errors import log

FILE_NAME = "posing.json"
_MAX_WARNINGS = 20


@dataclass(frozen=True)
class PoseReport:
    capture: Path
    images: int
    posed: int
    unposed: list[str]
    points: int
    reprojection_error: float
    """The mean, in pixels."""
    alignment: Literal["reference", "gps"] | None
    alignment_error: float | None
    """The root mean square distance of the cameras from their given positions, in the capture's units."""
    gps_origin: list[float | None] | None
    """The latitude, longitude and altitude of the capture's origin. Tags may lack the last."""
    fingerprint: str
    """Of the files that were posed."""
    warnings: list[str] = field(default_factory=list)
    """As they were shown while posing."""

    @property
    def summary(self) -> str:
        return f"{self.posed} of {self.images} images posed"

    @property
    def origin(self) -> str:
        assert self.gps_origin
        latitude, longitude, altitude = self.gps_origin
        place = f"latitude {latitude:.7f}, longitude {longitude:.7f}" + (
            "" if altitude is None else f", {altitude:.1f} m"
        )
        return f"The capture's coordinates are metres east, north and up from {place}."

    def write(self, folder: Path) -> None:
        figures = {key: value for key, value in asdict(self).items() if key != "capture"}
        (folder / FILE_NAME).write_text(json.dumps(figures, indent=2) + "\n", encoding="utf-8")


def read_report(capture: Path) -> PoseReport | None:
    """None unless `capture` holds a finished result."""
    try:
        return PoseReport(capture, **json.loads((capture / FILE_NAME).read_bytes()))
    except (OSError, ValueError, TypeError):
        return None


def report_of_model(pose_file: Path) -> PoseReport | None:
    """None unless `nerfcli poses` wrote this model, as sparse/0 of a capture."""
    model = pose_file.resolve().parent
    return read_report(model.parent.parent) if model.parts[-2:] == ("sparse", "0") else None


def earlier_warnings(pose_file: Path) -> list[str]:
    """What `nerfcli poses` warned of."""
    report = report_of_model(pose_file)
    if report is None or not isinstance(report.warnings, list):
        return []
    return [f"When the poses were found: {warning!s:.1000}" for warning in report.warnings[:_MAX_WARNINGS]]


class Stage(NamedTuple):
    description: str
    total: int | None
    unit: str


# Takes a stage as it begins, and then how much of it is done.
Tell = Callable[[Stage | int], None]


# Takes the words for how far a stage has come, and its seconds that are left.
Watcher = Callable[[str, float], None]
_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


@contextmanager
def watched(watcher: Watcher) -> Iterator[None]:
    """Stages tell `watcher` of their progress, and draw no bars of their own."""
    with ExitStack() as undo:
        undo.callback(_watcher.reset, _watcher.set(watcher))
        yield


@contextmanager
def stage(description: str, total: int | None, unit: str) -> Iterator[Callable[[int], None]]:
    """Yields a function that takes how much is done."""
    log.info("%s", description)
    began, watcher = time.monotonic(), _watcher.get()
    with tqdm(total=total, unit=unit, leave=False, disable=True if watcher else None) as bar:

        def reach(done: int) -> None:
            bar.update(done - bar.n)
            if watcher and total and done % (1 + total // 100) == 0:
                watcher(f"{unit} {done:,} of {total:,}", (time.monotonic() - began) * max(total / done - 1, 0))

        yield reach

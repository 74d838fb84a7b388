"""Progress on standard error: a live bar on a terminal, plain lines anywhere else."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from nerfcli.errors import log

if TYPE_CHECKING:
    from nerfcli.training.trainer import Progress

_LINES_IN_A_RUN = 10
_SECONDS_BETWEEN_LINES = 60
_FRACTION_FOR_AN_ESTIMATE, _STEPS_FOR_AN_ESTIMATE = 0.1, 2000


@contextmanager
def progress_display(describe: Callable[[Any], str] | None = None) -> Iterator[Callable[[Any], None]]:
    """`describe` words another kind of progress than training's, which has `fraction`, `seconds` and `finished` too."""
    if stages := _stages.get():
        yield lambda progress: stages.show(progress, (describe or figures)(progress))
    elif _is_live():
        with ExitStack() as closing:
            yield _LiveBar(closing, describe or figures).show
    else:
        yield _PlainLines(describe or figures).show


@contextmanager
def stages_display(plan: dict[str, float]) -> Iterator["_Stages"]:
    """One display for several stages, given their names and likely seconds. It takes over every `progress_display`."""
    with ExitStack() as closing:
        stages = _Stages(plan, _LiveBar(closing, lambda whole: whole.text) if _is_live() else None)
        closing.callback(_stages.reset, _stages.set(stages))
        yield stages
        stages.end()


def _is_live() -> bool:
    return sys.stderr.isatty() and os.environ.get("TERM") != "dumb"


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours} h {minutes:02} min" if hours else f"{minutes} min {seconds:02} s" if minutes else f"{seconds} s"


def rate(samples_per_second: float) -> str:
    millions = samples_per_second >= 1e6
    return f"{samples_per_second / 1e6:.1f}M samples/s" if millions else f"{samples_per_second / 1e3:.0f}k samples/s"


def figures(progress: "Progress") -> str:
    speed = rate(progress.samples_per_second)
    return f"step {progress.step:,}, {time_left(progress)}PSNR {progress.psnr:.1f} dB, {speed}"


def time_left(progress: Any) -> str:
    """Nothing at first, when the time so far has mostly gone into setting up and says little of the pace."""
    if _stages.get():
        return ""  # that of all the stages is shown instead
    if progress.fraction < _FRACTION_FOR_AN_ESTIMATE and progress.step < _STEPS_FOR_AN_ESTIMATE:
        return ""
    return f"{duration(progress.seconds * max(1 - progress.fraction, 0) / max(progress.fraction, 1e-9))} left, "


class _Stages:
    def __init__(self, plan: dict[str, float], bar: "_LiveBar | None") -> None:
        self._names, self._seconds, self._bar = list(plan), list(plan.values()), bar
        self._number, self._began = 0, time.monotonic()

    def begin_next(self) -> None:
        self._number += 1
        self._stage_began, self._lines = time.monotonic(), _PlainLines(lambda progress: self._text)
        self._draw(self._likely_left(), self._names[self._number - 1])
        log.info("%s", self._text)

    def show(self, progress: Any, text: str) -> None:
        """Of a stage that knows how far it has come."""
        telling = progress.fraction >= _FRACTION_FOR_AN_ESTIMATE
        whole = progress.seconds / progress.fraction if telling else self._seconds[self._number - 1]
        self._draw(max(whole - progress.seconds, 0), text)
        if not self._bar:
            self._lines.show(progress)

    def show_a_part(self, text: str, left: float) -> None:
        """Of a stage that knows only the seconds `left` of its present part."""
        self._draw(max(left, self._likely_left()), text)

    def end(self) -> None:
        if self._bar and self._number == len(self._names):
            self._bar.show(SimpleNamespace(fraction=1, text=f"Took {duration(time.monotonic() - self._began)}"))

    def _likely_left(self) -> float:
        return max(self._seconds[self._number - 1] - (time.monotonic() - self._stage_began), 0)

    def _draw(self, left: float, text: str) -> None:
        left += sum(self._seconds[self._number :])
        spent = time.monotonic() - self._began
        self._text = f"Stage {self._number} of {len(self._names)}, about {duration(left)} left: {text}"
        if self._bar:
            self._bar.show(SimpleNamespace(fraction=spent / (spent + left + 1e-9), text=self._text))


_stages: ContextVar[_Stages | None] = ContextVar("stages", default=None)


class _PlainLines:
    def __init__(self, describe: Callable[[Any], str]) -> None:
        self._describe = describe
        self._part = -1
        self._seconds = 0.0

    def show(self, progress: "Progress") -> None:
        part = int(progress.fraction * _LINES_IN_A_RUN)
        if part > self._part or progress.seconds - self._seconds >= _SECONDS_BETWEEN_LINES or progress.finished:
            self._part, self._seconds = part, progress.seconds
            log.info("%3d%%  %s", 100 * progress.fraction, self._describe(progress))


class _LiveBar:
    """Appears with the first round, below the bars of loading, and redraws only then, to take no time from training."""

    def __init__(self, closing: ExitStack, describe: Callable[[Any], str]) -> None:
        from rich import console, progress

        self._closing, self._describe = closing, describe
        self._bar = progress.Progress(
            progress.BarColumn(bar_width=None),
            progress.TaskProgressColumn(),
            progress.TextColumn("{task.description}", markup=False),
            console=console.Console(stderr=True),
            auto_refresh=False,
            redirect_stdout=False,
            expand=True,
        )
        self._task = self._bar.add_task("", total=1)

    def show(self, progress: Any) -> None:
        # A terminal that has closed must not keep the run from saving.
        with suppress(OSError):
            self._bar.update(self._task, completed=progress.fraction, description=self._describe(progress))
            if not self._bar.live.is_started:
                self._closing.callback(self._stop)
                self._bar.start()
            self._bar.refresh()

    def _stop(self) -> None:
        with suppress(OSError):
            self._bar.stop()

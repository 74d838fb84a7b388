"""Holding Ctrl-C and its kin until training reaches a point where it can save."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

# Launchers and impatient fingers repeat a signal at once. Only one that comes this much later means "do not wait".
_INSIST_SECONDS = 10


@dataclass
class StopRequest:
    number: int = 0
    """The first signal that arrived, or 0."""
    _arrived: float = 0.0

    def _note(self, number: int, _frame: object) -> None:
        if not self.number:
            self.number, self._arrived = number, time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._arrived > _INSIST_SECONDS:
            raise KeyboardInterrupt


@contextmanager
def held_signals() -> Iterator[StopRequest]:
    request = StopRequest()
    # A closing terminal (SIGHUP, or SIGBREAK on Windows) saves too, unless nohup or the caller has its own plan.
    closing = [getattr(signal, name) for name in ("SIGHUP", "SIGBREAK") if hasattr(signal, name)]
    numbers = [signal.SIGINT, signal.SIGTERM, *(n for n in closing if signal.getsignal(n) == signal.SIG_DFL)]
    with ExitStack() as undo:
        if threading.current_thread() is threading.main_thread():
            for number in numbers:
                undo.callback(signal.signal, number, signal.signal(number, request._note) or signal.SIG_DFL)
        yield request

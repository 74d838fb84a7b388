"""Holding Ctrl-C and its kin until training reaches a point where it can save."""

import ctypes
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

# Launchers and impatient fingers repeat a signal at once. Only one that comes this much later means "do not wait".
_INSIST_SECONDS = 10
_CONSOLE_ENDINGS = (2, 5, 6)  # CTRL_CLOSE_EVENT, CTRL_LOGOFF_EVENT and CTRL_SHUTDOWN_EVENT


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
    # A closing terminal (SIGHUP), or Ctrl-Break on Windows, saves too, unless nohup or the caller has its own plan.
    closing = [getattr(signal, name) for name in ("SIGHUP", "SIGBREAK") if hasattr(signal, name)]
    numbers = [signal.SIGINT, signal.SIGTERM, *(n for n in closing if signal.getsignal(n) == signal.SIG_DFL)]
    with ExitStack() as undo:
        if threading.current_thread() is threading.main_thread():
            for number in numbers:
                undo.callback(signal.signal, number, signal.signal(number, request._note) or signal.SIG_DFL)
        if sys.platform == "win32":
            signature = ctypes.WINFUNCTYPE(ctypes.c_int, ctypes.c_ulong)
            undo.enter_context(_held_console(request, signature, ctypes.windll.kernel32.SetConsoleCtrlHandler))
        yield request


@contextmanager
def _held_console(request: StopRequest, signature: Callable, set_handler: Callable) -> Iterator[None]:
    """Windows ends a process as soon as its handler of a closing console returns, and Python's returns at once.

    This one, which Windows calls on a thread of its own, waits for the save. Windows allows it five seconds.
    """
    saved = threading.Event()

    @signature
    def handler(event: int) -> bool:
        if event not in _CONSOLE_ENDINGS:
            return False
        request._note(signal.SIGTERM, None)
        return saved.wait()

    set_handler(handler, True)
    try:
        yield
    finally:
        saved.set()  # first, since a handler cannot be removed while it runs
        set_handler(handler, False)

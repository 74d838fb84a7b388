"""Lets a step's kernels wait, as on a card's stream, until Python has prepared those of the next steps.

A kernel pushes Python out of the cache, so Python between two kernels is several times slower than all at once.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from nerfcli.ops.cpu.modules import kernels, threads

_waiting: ContextVar[list[Callable[[], None]] | None] = ContextVar("waiting", default=None)


@contextmanager
def queued() -> Iterator[None]:
    token = _waiting.set([])
    try:
        yield
        flush()
    finally:
        _waiting.reset(token)


def launch(work: Callable[[], None]) -> None:
    waiting = _waiting.get()
    if waiting is None:
        work()
    else:
        waiting.append(work)


def flush() -> None:
    waiting = _waiting.get() or []
    if waiting:
        threads(kernels()).with_crew(lambda: [work() for work in waiting])
    waiting.clear()

"""Ends this process when another rank is gone, even while its main thread is busy or waits for NCCL, which never tells.

The beats have a thread and a connection of their own, so a rank that is merely slow still answers.
"""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import NoReturn

import torch
from torch import distributed

from nerfcli.errors import log

BEAT_SECONDS, LOOK_SECONDS = 0.5, 0.02
MAX_SILENT_SECONDS = 40.0
GRACE_SECONDS = 15.0  # for the main thread to finish a save and find the loss by itself
WORKING, FINISHED, FAILED = range(3)


def lost_contact(cause: str) -> str:
    return (
        f"Lost contact with another rank ({cause}). "
        "The last checkpoint is kept: run the command again with --resume, on any number of ranks."
    )


def _end(cause: str) -> NoReturn:
    log.error("%s", lost_contact(cause))
    os._exit(1)  # no exception reaches a thread that waits in native code


class _Heart(threading.Thread):
    def __init__(self) -> None:
        super().__init__(name="heartbeat", daemon=True)
        self.group = distributed.new_group(backend="gloo", timeout=timedelta(days=7))
        self.state, self.left = WORKING, threading.Event()

    def _worst_state(self) -> int:
        state, silent = torch.tensor([self.state], device="cpu"), 0.0
        work = distributed.all_reduce(state, distributed.ReduceOp.MAX, self.group, async_op=True)
        while not work.is_completed():
            began = time.monotonic()
            time.sleep(LOOK_SECONDS)
            silent += min(time.monotonic() - began, 1)  # a job that is suspended as a whole has lost nobody
            if silent > MAX_SILENT_SECONDS:
                _end(f"no answer for {MAX_SILENT_SECONDS:g} seconds")
        work.wait()
        return int(state)

    def run(self) -> None:
        with suppress(RuntimeError):  # from a closed connection
            while (state := self._worst_state()) == WORKING:
                self.left.wait(BEAT_SECONDS)
            if state == FINISHED:
                return
        if not self.left.wait(GRACE_SECONDS):
            _end("it has stopped")


@contextmanager
def beating() -> Iterator[None]:
    """Every rank enters this together. Once one has left without an error, none may wait for another."""
    heart, ending = _Heart(), FAILED
    heart.start()
    try:
        yield
        ending = FINISHED
    finally:
        heart.state = ending
        heart.left.set()
        heart.join()

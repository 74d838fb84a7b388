"""Running pycolmap in a process of its own.

Importing it replaces the handler of SIGTERM, and its built-in zlib can corrupt the heap of whoever writes a PNG later.
A child can also be stopped at once, in the middle of a long adjustment, and takes its memory with it.
"""

import os
import pickle
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from nerfcli.errors import NerfError
from nerfcli.poses.alignment import Alignment, Anchors
from nerfcli.poses.pictures import Picture
from nerfcli.poses.report import Stage, stage
from nerfcli.poses.settings import PoseSettings


@dataclass(frozen=True)
class Problem:
    folder: Path
    """Holds images/ and perhaps masks/, and receives sparse/0."""
    pictures: list[Picture]
    settings: PoseSettings
    is_video: bool
    anchors: Anchors | None


@dataclass(frozen=True)
class Solution:
    directions: dict[str, list[float]]
    """Where each posed picture looks. Empty if nothing could be posed."""
    points: int = 0
    reprojection_error: float = 0.0
    alignment: Alignment | str | None = None
    """Or why the anchors could not be used."""
    zoomed: bool = False
    """Whether each picture was given a lens of its own."""


def solve_apart(problem: Problem) -> Solution:
    """Send the problem to worker.py, and show its progress until it answers."""
    with ExitStack() as closing, ExitStack() as current_stage:
        question, messages = (closing.enter_context(tempfile.TemporaryFile()) for _ in range(2))
        pickle.dump(problem, question)
        question.seek(0)
        command = [sys.executable, "-P", "-m", "nerfcli.poses.worker"]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        worker = subprocess.Popen(command, stdin=question, stdout=subprocess.PIPE, stderr=messages, env=environment)
        closing.enter_context(worker)
        closing.callback(worker.kill)
        assert worker.stdout
        try:
            while not isinstance(event := pickle.load(worker.stdout), Solution):
                if isinstance(event, Stage):
                    current_stage.close()
                    bar = current_stage.enter_context(stage(*event))
                else:
                    bar.update(event - bar.n)
        except (EOFError, pickle.UnpicklingError):
            status = worker.wait()
            messages.seek(0)
            last = messages.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise NerfError(
                f"pycolmap stopped with status {status}. {last:.300}\n"
                "If memory or the disk ran out, give fewer photographs, or a --max-side to `nerfcli poses`."
            ) from None
        return event

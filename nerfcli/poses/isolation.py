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
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from nerfcli.errors import NerfError
from nerfcli.poses.alignment import Alignment, Anchors
from nerfcli.poses.pictures import Picture
from nerfcli.poses.report import Stage, stage
from nerfcli.poses.settings import PoseSettings

Lenses = Literal["as given", "fisheye", "one each"]


@dataclass(frozen=True)
class Problem:
    folder: Path
    """Holds images/ and perhaps masks/."""
    pictures: list[Picture]
    settings: PoseSettings
    anchors: Anchors | None
    thorough: bool = False
    """Whether to spend several times as long, since a quick try left much unposed."""

    @property
    def model(self) -> Path:
        """Where the answer's cameras and points go."""
        return self.folder / "sparse" / ("thorough" if self.thorough else "quick")


@dataclass(frozen=True)
class Solution:
    features: list[int]
    """How many each picture has."""
    directions: dict[str, list[float]] = field(default_factory=dict)
    """Where each posed picture looks. Empty if nothing could be posed."""
    points: int = 0
    reprojection_error: float = 0.0
    alignment: Alignment | str | None = None
    """Or why the anchors could not be used."""
    lenses: Lenses = "as given"
    breaks: list[tuple[str, str]] = field(default_factory=list)
    """Pictures that follow each other and match well, but whose poses disagree with that."""
    only_turns: bool = False


def solve_apart(problem: Problem) -> Solution:
    """Send the problem to worker.py, and show its progress until it answers."""
    with ExitStack() as closing, ExitStack() as current_stage:
        question, messages = (closing.enter_context(tempfile.TemporaryFile()) for _ in range(2))
        pickle.dump(problem, question)
        question.seek(0)
        # Pillow comes first, to keep its own zlib. The worker's threads each multiply matrices on one core.
        command = [sys.executable, "-P", "-c", "import PIL.Image, nerfcli.poses.worker as worker; worker.main()"]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"}
        worker = subprocess.Popen(command, stdin=question, stdout=subprocess.PIPE, stderr=messages, env=environment)
        closing.enter_context(worker)
        closing.callback(worker.kill)
        assert worker.stdout
        try:
            while not isinstance(event := pickle.load(worker.stdout), Solution):
                if isinstance(event, Stage):
                    current_stage.close()
                    reach = current_stage.enter_context(stage(*event))
                else:
                    reach(event)
        except (EOFError, pickle.UnpicklingError):
            status = worker.wait()
            messages.seek(0)
            last = messages.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise NerfError(
                f"pycolmap stopped with status {status}. {last:.300}\n"
                "If memory or the disk ran out, give fewer photographs, or a --max-side to `nerfcli poses`."
            ) from None
        return event

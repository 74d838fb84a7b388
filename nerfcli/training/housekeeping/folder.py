"""A run's folder: its name, its files, and the lock that keeps a second trainer out."""

import errno
import itertools
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from nerfcli.checkpoint import field_name
from nerfcli.checkpoint.header import FILE_NAME
from nerfcli.config.files import OWN_PART_NOTE, is_written_by_nerfcli, to_yaml
from nerfcli.data.archive import is_archive
from nerfcli.errors import NerfError, UserError
from nerfcli.files import guarded, replacing, require_ours
from nerfcli.inspection.suspects import Findings
from nerfcli.pipeline import Pipeline
from nerfcli.poses.sources import is_video


def default_folder(data: Path) -> Path:
    """runs/<the capture's name>, whether `data` is the capture's folder, its pose file, a zip or a video."""
    place = Path(os.path.abspath(data))  # noqa: PTH100 (resolve() would take a link's target for the name)
    if place.is_file():
        place = place.with_suffix("") if is_video(place) or is_archive(place) else place.parent
    for inner in (("colmap", "sparse"), ("sparse",)):
        model = place.parent if place.name.isdecimal() else place
        if model.parts[-len(inner) :] == inner:
            place = model.parents[len(inner) - 1]
            break
    return Path("runs", place.name or "capture")


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def checkpoint(self) -> Path:
        return self.path / FILE_NAME

    @property
    def config(self) -> Path:
        return self.path / "config.yaml"

    @property
    def capture(self) -> Path:
        """Where the frames and poses found for a video or for bare photographs go."""
        return self.path / "capture"

    @property
    def findings(self) -> Path:
        return self.path / "findings.json"

    @property
    def lock(self) -> Path:
        return self.path / ".lock"

    def holds_a_run(self) -> bool:
        return self.checkpoint.exists() or self.config.exists()

    def require_no_foreign_files(self) -> None:
        """Without a checkpoint, a file with the name of a run's is one only if it is just as nerfcli writes it."""
        if self.checkpoint.exists():
            return
        require_ours(self.findings)
        if self.lock.is_file() and self.lock.stat().st_size:  # locking would empty it
            require_ours(self.lock)
        if self.config.exists() and not is_written_by_nerfcli(self.config):
            raise UserError(
                f"{self.config} was not written by a run, and a run in {self.path} would replace it. "
                "Choose another --out, or rename that file."
            )

    def next_free(self) -> "RunFolder":
        numbered = (RunFolder(self.path.with_name(f"{self.path.name}-{number}")) for number in itertools.count(2))
        return next(folder for folder in itertools.chain([self], numbered) if not folder.holds_a_run())

    def write_config(self, pipeline: Pipeline) -> None:
        """The user's own parts are named in comments, so that two runs' files differ but no file names code to run."""
        own = {"field": field_name(pipeline), "losses": pipeline.loss_names} | pipeline.part_names
        notes = "".join(f"{OWN_PART_NOTE} {part}: {json.dumps(names)}\n" for part, names in own.items() if names)
        with replacing(self.config) as partial:
            partial.write_text(notes + to_yaml(pipeline.config), encoding="utf-8")

    def write_findings(self, findings: Findings) -> None:
        with replacing(self.findings) as partial:
            partial.write_text(json.dumps(asdict(findings), indent=2) + "\n", encoding="utf-8")

    def read_findings(self) -> Findings:
        """Of the run's last finish. They are empty for a run from a release that made none."""
        try:
            saved = Findings(**json.loads(self.findings.read_bytes()))
            suspects = {name: list(reasons) for name, reasons in saved.suspects.items()}
            return Findings(suspects, list(map(str, saved.warnings)), saved.held_out_psnr)
        except (OSError, ValueError, TypeError, AttributeError, RecursionError):
            return Findings()

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Make the folder and hold its lock, which the system releases however this process ends.

        A start that fails before its first checkpoint takes back what it made, so the same folder can be tried again.
        """
        new_folders = [folder for folder in (self.path, *self.path.parents) if not folder.exists()]
        lock = self._locked()
        was_empty = not self.holds_a_run()
        try:
            for file in (self.checkpoint, self.config, self.findings):
                for left_by_a_kill in self.path.glob(f".{file.stem}.*.partial{file.suffix}"):
                    left_by_a_kill.unlink()
            with guarded(None):  # the lock's holder alone replaces the run's files
                yield
        finally:
            abandoned = was_empty and not self.checkpoint.exists()
            if abandoned:
                self.config.unlink(missing_ok=True)
            lock.release()
            if abandoned:
                with suppress(OSError):
                    self.lock.unlink(missing_ok=True)
                    for folder in new_folders:
                        folder.rmdir()

    def _locked(self) -> FileLock:
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"{self.path} is a file, but a run needs a folder. Choose another --out.")
        lock = FileLock(self.lock, timeout=0)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            raise UserError(f"Another trainer is using {self.path}. Stop it, or choose another --out.") from None
        except OSError as error:
            kind = NerfError if error.errno in (errno.ENOSPC, errno.EDQUOT) else UserError
            raise kind(f"Cannot write in {self.path}: {error.strerror}. Choose another --out.") from error
        return lock

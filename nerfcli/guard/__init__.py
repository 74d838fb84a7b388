"""Deciding which files no output may replace or delete: what a command reads, and any part of a capture or a run.

Files are compared by what they are on disk and not by name, so links and another spelling of the case change nothing.
Captures and runs are recognised from the folders above an output, so it does not matter where they have moved.
"""

from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from nerfcli import checkpoint
from nerfcli.checkpoint.header import FILE_NAME, Header, read_header
from nerfcli.config import DataConfig
from nerfcli.errors import UserError
from nerfcli.guard.captures import KnownCaptures, folders_above, identity, is_same, real
from nerfcli.poses.sources import find_source, needs_poses


class Guard:
    def __init__(self, given: Iterable[object]) -> None:
        """given: the values of a command's options, but for those that name its outputs."""
        given = list(given)
        paths = [Path(value) for value in given if isinstance(value, Path | str) and identity(value)]
        headers = list(filter(None, map(_header, paths)))
        self._given = {identity(path) for path in paths if path.is_file()}
        self._folders = [path for path in paths if path.is_dir() and not identity(path / FILE_NAME)]
        self._captures = KnownCaptures(
            [*paths, *(Path(header.catalog.source) for header in headers)],
            [*(value for value in given if isinstance(value, DataConfig)), *(header.config.data for header in headers)],
        )
        self._allowed: set[Path] = set()

    @cached_property
    def _footage(self) -> list[Path]:
        with suppress(UserError):
            return [file for folder in self._folders if needs_poses(folder) for file in find_source(folder).files]
        return []

    def check(self, path: Path) -> None:
        if path in self._allowed:
            return
        if not real(path).is_file():
            if self._captures.would_join_pictures(path):
                raise UserError(
                    f"{path.name} would land among the photographs, masks or depth images of a capture, "
                    f"in {path.parent}. Choose another folder."
                )
        elif role := self._role(path):
            raise UserError(f"{path} is {role}, and would be lost. Choose another name.")
        self._allowed.add(path)

    def _role(self, path: Path) -> str | None:
        if identity(real(path)) in self._given or any(is_same(path, file) for file in self._footage):
            return "a file that this command reads"
        return _role_in_a_run(path) or self._captures.role(path)


def _header(path: Path) -> Header | None:
    with suppress(UserError):
        return read_header(path)
    return None


def _role_in_a_run(path: Path) -> str | None:
    above = folders_above(path)
    for run in filter(_is_a_run, above):
        files = run / FILE_NAME, run / "config.yaml", run / "findings.json"
        folders = run / "logs", run / "paths"
        if any(is_same(path, file) for file in files) or any(is_same(own, one) for own in folders for one in above):
            return f"part of the run in {run}"
    return None


def _is_a_run(folder: Path) -> bool:
    """A file from `export model` may have a checkpoint's name, but has neither a config beside it nor an optimiser."""
    if not identity(folder / FILE_NAME):
        return False
    with suppress(UserError):
        return (folder / "config.yaml").exists() or bool(checkpoint.load_training(folder).tensors)
    return False

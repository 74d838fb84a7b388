"""Where a page may save a camera path: in one folder of the run, and never over a file that it did not write."""

import re
from itertools import count
from pathlib import Path

from nerfcli.errors import UserError
from nerfcli.files import require_writable

FOLDER = "paths"
_PLAIN_NAME = re.compile(r"\w[\w -]{0,59}")


class PathFolder:
    def __init__(self, run: Path) -> None:
        self._run = run.parent if run.is_file() else run
        self._files: dict[str, Path] = {}

    def file_for(self, name: str) -> Path:
        """The same name gives the same file again, so that a path can be corrected."""
        name, folder = name.strip().removesuffix(".json"), self._run / FOLDER
        if not _PLAIN_NAME.fullmatch(name):
            raise UserError("A name may have up to 60 letters, digits, spaces, hyphens and underscores.")
        if not folder.resolve().is_relative_to(self._run.resolve()):
            raise UserError(f"{folder} is a link that leads out of the run. Remove it, and save again.")
        if name not in self._files:
            files = (folder / (f"{name}-{number}.json" if number > 1 else f"{name}.json") for number in count(1))
            self._files[name] = next(file for file in files if not file.exists())
        require_writable(self._files[name])
        return self._files[name]

"""What a name leads to on disk."""

import os
from pathlib import Path

Identity = tuple[int, int]

_FOLDERS_ABOVE = 6


def real(path: Path) -> Path:
    """Where writing would go: `new/../a` is `a`, since its folders are made first. Path.resolve() raises on a loop."""
    return Path(os.path.realpath(path))


def identity(path: Path | str) -> Identity | None:
    try:
        status = Path(path).stat()
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


def is_same(path: Path, other: Path) -> bool:
    return identity(real(path)) == identity(other) is not None


def folders_above(path: Path) -> list[Path]:
    """The nearest ones, both as the name was typed and where its links lead."""
    names = (Path(os.path.abspath(path)), real(path.parent) / path.name, real(path))  # noqa: PTH100
    return list(dict.fromkeys(folder for name in names for folder in name.parents[:_FOLDERS_ABOVE]))

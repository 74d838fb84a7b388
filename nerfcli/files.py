"""The package's own files, and writing files so that a failure never leaves half of one."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from nerfcli.errors import NerfError, UserError


def shipped(name: str) -> Path:
    """A top-level folder of the source. A wheel has it inside the package; a checkout, installed or not, beside it."""
    package = Path(__file__).parent
    return (package.parent if (package.parent / "csrc" / "cuda").is_dir() else package) / name


def _partial(path: Path) -> Path:
    # The suffix stays last because writers choose the format by it.
    return path.with_name(f".{path.stem}.{os.getpid()}.partial{path.suffix}")


def require_writable(path: Path) -> None:
    """Make the folder of the file `path`, and refuse now what could not be written after long work."""
    try:
        if path.is_dir():
            raise UserError(f"{path} is a folder. Give the name of a file.")
        path.parent.mkdir(parents=True, exist_ok=True)
        _partial(path).touch()
        _partial(path).unlink()
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}. Choose another place.") from error


def _rename(partial: Path, path: Path) -> Path:
    for _ in range(50):
        with suppress(PermissionError):  # Windows refuses for as long as another program is reading `path`
            return partial.replace(path)
        time.sleep(0.1)
    return partial.replace(path)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary name to write to. It becomes `path` only if the block succeeds."""
    partial = _partial(path)
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        _rename(partial, path)
    except OSError as error:
        raise NerfError(f"Could not write {path}: {error.strerror or error}. Any earlier file is kept.") from error
    finally:
        partial.unlink(missing_ok=True)

"""The package's own files, and the one way to write a file.

A writer calls `require_writable` before its work and `replacing` after it. Both ask the guard, so no output takes the
place of an input, and a failure never leaves half of a file. Work in progress has a hidden name that says which
process it belongs to.
"""

import os
import platform
import re
import shutil
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from nerfcli.errors import NerfError, UserError
from nerfcli.signature import is_ours, sign_png

_COMPUTER = f"{zlib.crc32(os.fsencode(platform.node())):08x}"
_PARTIAL = re.compile(r"\..*\.(?P<computer>[0-9a-f]{8})-(?P<process>[0-9]{1,9})\.partial.*")
_ABANDONED_SECONDS = 7 * 24 * 3600  # after which another computer's partial file is taken to have no writer
_guard: ContextVar[Callable[[Path], None] | None] = ContextVar("guard", default=None)


def shipped(name: str) -> Path:
    """A top-level folder of the source. A wheel has it inside the package; a checkout, installed or not, beside it."""
    package = Path(__file__).parent
    return (package.parent if (package.parent / "csrc" / "cuda").is_dir() else package) / name


@contextmanager
def guarded(check: Callable[[Path], None] | None) -> Iterator[None]:
    """Within the block, `check` sees the name of every output first, and refuses one by raising.

    A guard that is in place already stays, since the caller knows more of the inputs. None lifts it.
    """
    earlier = _guard.set(None if check is None else _guard.get() or check)
    try:
        yield
    finally:
        _guard.reset(earlier)


def require_replaceable(path: Path) -> None:
    """Refuse if `path` must not be written over or deleted."""
    if check := _guard.get():
        check(path)
    if path.is_dir():
        raise UserError(f"{path} is a folder, where a file is to be written. Choose another name.")


def require_ours(path: Path) -> None:
    """For a file that the user did not name: refuse if one is there that nerfcli did not write."""
    if path.is_file() and not is_ours(path):
        raise UserError(
            f"{path} has no mark of being nerfcli's own, and would be lost. Choose another --out, or move that file."
        )


def natural_order(name: str) -> list[str | int]:
    """A key that puts r_2 before r_10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d{1,18})", name.casefold()))]


def free_name(path: Path) -> Path:
    """`path`, or the first of NAME-2, NAME-3 and so on that nothing has yet."""
    names = (path.with_stem(f"{path.stem}-{number}") if number > 1 else path for number in count(1))
    return next(name for name in names if not os.path.lexists(name))


def _partial(path: Path) -> Path:
    # The suffix stays last because writers choose the format by it.
    return path.with_name(f".{path.stem}.{_COMPUTER}-{os.getpid()}.partial{path.suffix}")


def clear_partials(folder: Path) -> None:
    """Delete the partial files and folders whose writers were killed. A folder may be shared between computers."""
    for path in folder.glob(".*.partial*"):
        with suppress(OSError):  # it may be another user's, or gone already
            if not (name := _PARTIAL.fullmatch(path.name)):
                continue
            if name["computer"] == _COMPUTER:
                is_abandoned = not psutil.pid_exists(int(name["process"]))
            else:
                is_abandoned = time.time() - path.stat().st_mtime > _ABANDONED_SECONDS
            if is_abandoned:
                (shutil.rmtree if path.is_dir() else os.unlink)(path)


def partial_folder(parent: Path) -> TemporaryDirectory[str]:
    """A hidden folder for work in progress. If a kill leaves it behind, the next work in `parent` clears it."""
    clear_partials(parent)
    return TemporaryDirectory(prefix=_partial(parent / "nerfcli").name, dir=parent, ignore_cleanup_errors=True)


def require_writable(path: Path) -> None:
    """Make the folder of the file `path`, and refuse now what could not be written after long work."""
    try:
        require_replaceable(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        clear_partials(path.parent)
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
    require_replaceable(path)
    partial = _partial(path)
    try:
        yield partial
        if path.suffix.lower() == ".png":
            sign_png(partial)
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        _rename(partial, path)
    except OSError as error:
        raise NerfError(f"Could not write {path}: {error.strerror or error}. Any earlier file is kept.") from error
    finally:
        partial.unlink(missing_ok=True)

"""The `nerfcli` program: find the command, run it, and turn how it ended into output and an exit status."""

import difflib
import errno
import gc
import io
import json
import logging
import os
import re
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, redirect_stdout, suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TextIO

from nerfcli.cli.common import Result, harmless, parse_options
from nerfcli.errors import NerfError, UserError, log
from nerfcli.files import guarded

if TYPE_CHECKING:
    from nerfcli.guard import Guard


class Command(NamedTuple):
    summary: str
    to_save_memory: str = "Close other programs"


COMMANDS = {
    "train": Command(
        "Learn a radiance field from a capture",
        "Lower --train.batch-samples, --field.log2-hashmap-size or --data.memory-gb, or raise --downscale",
    ),
    "eval": Command("Render held-out views and score them", "Lower --resolution, or render a --crop"),
    "compare": Command("Score several runs alike, in one table", "Lower --resolution, or render a --crop"),
    "export mesh": Command("Write a coloured mesh", "Lower --resolution"),
    "export splat": Command("Fit Gaussian splats, and write them as PLY, SPZ, SOG or GLB", "Lower --count"),
    "export points": Command("Write a coloured point cloud", "Lower --count"),
    "export page": Command("Write a web page that shows the scene in real time", "Lower --count"),
    "export video": Command("Render a camera path", "Lower --resolution or --frames"),
    "export cameras": Command("Write the run's cameras"),
    "export model": Command("Write a small file that works wherever a run is read"),
    "view": Command("Look around a run in the browser"),
    "inspect": Command("Show how a capture is read"),
    "poses": Command("Find the cameras of photographs or of a video", "Give fewer or smaller photographs"),
    "doctor": Command("Check this installation"),
}

OUTPUT_OPTIONS = {"out", "plot", "preview"}

_MISTAKEN_PATH = {errno.ENOENT, errno.EACCES, errno.EISDIR, errno.ENOTDIR, errno.ENAMETOOLONG, errno.ELOOP, errno.EROFS}
_OUT_OF_MEMORY = re.compile("out of memory|can't allocate memory|not enough memory|bad_alloc|OUT_OF_MEMORY|_ALLOC_")


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line, and return its exit status."""
    args = list(sys.argv[1:] if argv is None else argv)
    _fill_closed_streams()
    with _messages_on_stderr(), _exiting_on_sigterm():
        try:
            return _dispatch(args)
        except NerfError as error:
            log.error("%s", error)
            return error.exit_status
        except KeyboardInterrupt:
            log.info("Interrupted.")
            return 128 + signal.SIGINT
        except SystemExit as stop:
            return int(stop.code or 0)
        except BrokenPipeError:
            _abandon(sys.stdout)
            return 1
        except OSError as error:
            log.error("%s", f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror or error}.")
            return UserError.exit_status if error.errno in _MISTAKEN_PATH else 1


def program() -> int:
    """`main`, in a process of its own."""
    gc.set_threshold(20_000)  # by default, a fifth of torch's import goes into searching it for garbage
    return main()


def _dispatch(args: list[str]) -> int:
    group = "export " if args[:1] == ["export"] else ""
    words = args[1:] if group else args
    if not words:
        raise UserError(f"Name a command.\n\n{_overview(group)}")
    if words[0] == "help" and len(words) > 1:
        return _dispatch([*group.split(), *words[1:], "--help"])
    if words[0] in ("-h", "--help", "help"):
        return _show(_overview(group))
    if words[0] == "--version":
        from importlib.metadata import version

        return _show(f"nerfcli {version('nerfcli')}")
    name = group + words[0]
    if name not in COMMANDS:
        nearest = difflib.get_close_matches(name[:40], COMMANDS, n=1, cutoff=0)[0]
        raise UserError(f"There is no command {name!r:.60}. Did you mean `nerfcli {nearest}`?\n\n{_overview(group)}")
    return _run(name, words[1:])


def command(name: str) -> tuple[type, Callable[[Any], Result]]:
    """`Options` and `run` of the command's module; or for `export mesh`, `MeshOptions` and `mesh` of cli/export.py."""
    first, _, kind = name.partition(" ")
    module = import_module(f"nerfcli.cli.{first}")
    return getattr(module, f"{kind.title()}Options"), getattr(module, kind or "run")


def parse(name: str, args: list[str]) -> Any:
    options = command(name)[0]
    own_way = getattr(sys.modules[options.__module__], "parse", None)
    return own_way(args) if own_way else parse_options(options, args, f"nerfcli {name}")


def _run(name: str, args: list[str]) -> int:
    options, run = parse(name, args), command(name)[1]
    as_json = getattr(options, "json", False)
    try:
        # Nothing that a library prints may end up in the JSON.
        with redirect_stdout(sys.stderr if as_json else sys.stdout), _sparing_inputs(options):
            result = run(options)
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not _OUT_OF_MEMORY.search(str(error)):
            raise
        memory = "The GPU's memory" if "CUDA" in str(error) else "Memory"
        raise NerfError(f"{memory} ran out. {COMMANDS[name].to_save_memory}.") from error
    _show(_strict_json(result.data) if as_json and result.data else result.text)
    return result.status


def _sparing_inputs(options: Any) -> AbstractContextManager[None]:
    """Every option that does not name an output may name something that the command reads."""

    @cache
    def guard() -> "Guard":
        from nerfcli.guard import Guard  # it needs torch, for which a mistaken option should not wait

        values = (value for name, value in vars(options).items() if name not in OUTPUT_OPTIONS)
        return Guard([one for value in values for one in (value if isinstance(value, list | tuple) else [value])])

    return guarded(lambda path: guard().check(path))


def _overview(group: str) -> str:
    rows = [f"  {name:<16}{it.summary}" for name, it in COMMANDS.items() if name.startswith(group)]
    ending = "`nerfcli COMMAND --help` lists a command's options. `nerfcli --version` prints the version."
    return "\n".join(["usage: nerfcli COMMAND [OPTIONS]", "", *rows, "", ending])


def _strict_json(data: dict) -> str:
    """JSON has no NaN and no Infinity, so they become null."""
    return json.dumps(json.loads(json.dumps(data, default=os.fspath), parse_constant=lambda _: None))


def _show(text: str) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if text:
            print(harmless(text), flush=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        _abandon(sys.stdout)
        raise NerfError(f"Could not write the result to standard output: {error.strerror}.") from error
    return 0


def _abandon(stream: TextIO) -> None:
    """Python flushes both streams as it exits, which would fail again and change the exit status."""
    with Path(os.devnull).open("w") as nowhere, suppress(io.UnsupportedOperation):
        os.dup2(nowhere.fileno(), stream.fileno())


def _fill_closed_streams() -> None:
    """Or the next file to be opened would take the stream's number, and receive what libraries print."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, Path(os.devnull).open(mode, errors="replace"))  # noqa: SIM115 (it lasts as they do)
            os.set_inheritable(getattr(sys, name).fileno(), True)


class _StderrHandler(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._warned: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        label = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        if label:
            if record.getMessage() in self._warned:
                return
            self._warned.add(record.getMessage())
        # sys.stderr is looked up each time, because a live display replaces it to keep messages above itself.
        try:
            print(label + harmless(record.getMessage()), file=sys.stderr, flush=True)
        except OSError:
            return  # A closed terminal or a full log must not end a long run.


@contextmanager
def _messages_on_stderr() -> Iterator[None]:
    with ExitStack() as undo:
        handler = _StderrHandler()
        undo.callback(log.setLevel, log.level)
        undo.callback(log.removeHandler, handler)
        undo.callback(setattr, log, "propagate", log.propagate)
        log.setLevel(logging.INFO)
        log.addHandler(handler)
        log.propagate = False
        undo.callback(_flush_stderr)
        yield


def _flush_stderr() -> None:
    try:
        sys.stderr.flush()
    except OSError:
        _abandon(sys.stderr)


@contextmanager
def _exiting_on_sigterm() -> Iterator[None]:
    """Unwind on SIGTERM as on Ctrl-C, so that no half-written file stays behind."""
    with ExitStack() as undo:
        if threading.current_thread() is threading.main_thread():
            earlier = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
            undo.callback(signal.signal, signal.SIGTERM, earlier)
        yield

"""`nerfcli view`, and the viewer's part of `nerfcli train --view`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import tyro

from nerfcli.cli.common import Result, RunOptions, SplatOption, open_run, shell_line
from nerfcli.errors import log

if TYPE_CHECKING:
    from nerfcli.viewer.server import Server
    from nerfcli.viewer.viewer import TrainingViewer

LOCAL = "127.0.0.1"
STOPPED = "The viewer has stopped. "


@dataclass(kw_only=True)
class ServerOptions:
    port: Annotated[int | None, tyro.conf.arg(metavar="N")] = None
    """The viewer's port. By default 7007, or any other if that is taken."""
    host: Annotated[str, tyro.conf.arg(metavar="ADDRESS")] = LOCAL
    """The address that the viewer listens on. 0.0.0.0 opens it to everyone on the network."""


@dataclass(kw_only=True)
class Options(SplatOption, ServerOptions, RunOptions):
    """Look around a run in the browser, and lay out a path for `nerfcli export video`."""


def run(options: Options) -> Result:
    from nerfcli.viewer.viewer import Viewer

    with _serving(options, options.run) as (server, advice):
        viewer = Viewer(server, options.drawn(open_run(options)), options.run)
        print(server.url, flush=True)
        log.info("Open that address in a browser. Ctrl-C stops the viewer.")
        try:
            return Result(status=128 + viewer.serve())
        finally:
            server.say_farewell(STOPPED + viewer.close() + advice)


@contextmanager
def training_viewer(options: ServerOptions, run: Path) -> Iterator["TrainingViewer"]:
    from nerfcli.viewer.viewer import TrainingViewer

    with _serving(options, run) as (server, advice):
        log.info("Watch the training at %s", server.url)
        viewer = TrainingViewer(server, run)
        try:
            yield viewer
        finally:
            server.say_farewell(viewer.close() + advice)


@contextmanager
def _serving(options: ServerOptions, run: Path) -> Iterator[tuple["Server", str]]:
    """The server, and advice for when it has gone: the command that its open pages connect to again, as they were."""
    from nerfcli.viewer.server import USUAL_PORT, serving

    with serving(options.host, options.port, run.resolve().name) as server:
        words: list[object] = ["nerfcli", "view", run]
        given = vars(options) | {"port": server.get_port()}
        for name, default in {"up": None, "splat": None, "field": None, "host": LOCAL, "port": USUAL_PORT}.items():
            if (value := given.get(name)) != default:
                words += [f"--{name}", *(value if isinstance(value, tuple) else [value])]
        advice = f"To go on looking, run: {shell_line(*words)}"
        server.say_farewell(STOPPED + advice)  # in case the process is killed
        yield server, advice

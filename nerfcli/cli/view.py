"""`nerfcli view`, and the viewer's part of `nerfcli train --view`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import tyro

from nerfcli.cli.common import Result, RunOptions, log, open_run

if TYPE_CHECKING:
    from nerfcli.viewer import TrainingViewer

LOCAL = "127.0.0.1"


@dataclass(kw_only=True)
class ServerOptions:
    port: Annotated[int | None, tyro.conf.arg(metavar="N")] = None
    """The viewer's port. By default 7007, or any other if that is taken."""
    host: Annotated[str, tyro.conf.arg(metavar="ADDRESS")] = LOCAL
    """The address that the viewer listens on. 0.0.0.0 opens it to everyone on the network."""


@dataclass(kw_only=True)
class Options(ServerOptions, RunOptions):
    """Look around a run in the browser, and lay out a path for `nerfcli export video`."""


def run(options: Options) -> Result:
    from nerfcli.viewer import Viewer, serving

    with serving(options.host, options.port) as server:
        viewer = Viewer(server, open_run(options), options.run)
        print(server.url, flush=True)
        log.info("Open that address in a browser. Ctrl-C stops the viewer.")
        viewer.serve()
    return Result()


@contextmanager
def training_viewer(options: ServerOptions, run: Path) -> Iterator["TrainingViewer"]:
    from nerfcli.viewer import TrainingViewer, serving

    with serving(options.host, options.port) as server:
        log.info("Watch the training at %s", server.url)
        yield TrainingViewer(server, run)

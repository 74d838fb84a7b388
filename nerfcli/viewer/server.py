"""Starting and stopping the web server."""

import errno
import io
import socket
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

import viser

from nerfcli.errors import UserError

USUAL_PORT = 7007


class Server(viser.ViserServer):
    url: str

    def request_share_url(self, verbose: bool = True) -> None:
        """viser would let any page open a public tunnel to this server, whatever it listens on."""


@contextmanager
def serving(host: str, port: int | None) -> Iterator[Server]:
    """With no port, the usual one if that is free, and otherwise any."""
    port = _free_port(host, port)
    with redirect_stdout(io.StringIO()):  # viser prints a banner, and a farewell
        server = Server(host, port, label="nerfcli", verbose=False)
    try:
        shown = "localhost" if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
        server.url = f"http://{shown}:{server.get_port()}"
        server.gui.configure_theme(show_logo=False, show_share_button=False)
        server.gui.main_panel.dock_right()
        server.scene.configure_environment_map(None)
        server.scene.configure_default_lights(cast_shadow=False)
        yield server
    finally:
        with redirect_stdout(io.StringIO()):
            server.stop()


def _free_port(host: str, port: int | None) -> int:
    """Tried here first, because viser answers a taken port by moving to the next, and a wrong host by hanging."""
    if port is not None and not 0 <= port <= 65535:
        raise UserError(f"--port is {port}, but must be from 1 to 65535, or 0 for any that is free.")
    wanted = USUAL_PORT if port is None else port
    no_address = f"--host is {host!r:.80}, which is no address of this computer. Try 127.0.0.1, or 0.0.0.0 for all."
    try:
        for family, _, _, _, address in set(socket.getaddrinfo(host, wanted, type=socket.SOCK_STREAM)):
            socket.create_server(address, family=family).close()
    except (socket.gaierror, UnicodeError):
        raise UserError(no_address) from None
    except OSError as error:
        if error.errno not in (errno.EADDRINUSE, errno.EACCES):
            raise UserError(no_address) from None
        if port is None:
            return 0
        cause = "is in use by another program" if error.errno == errno.EADDRINUSE else "is not open to this user"
        raise UserError(f"--port {port} {cause}. Choose another, or leave --port out.") from None
    return wanted

"""The web server. Before viser sees a request, strangers are turned away and the page gets our script and style."""

import asyncio
import errno
import io
import ipaddress
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from functools import partial
from http import HTTPStatus
from importlib import resources
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

import viser
from websockets.asyncio import server as websockets_server
from websockets.asyncio.server import ServerConnection
from websockets.datastructures import Headers
from websockets.http11 import Request, Response

from nerfcli.errors import UserError
from nerfcli.viewer.link import script_call
from nerfcli.viewer.text import printable

USUAL_PORT = 7007
_SENDING_SECONDS = 0.25
Handler = Callable[[ServerConnection, Request], Response | None]


class Server(viser.ViserServer):
    url: str

    def request_share_url(self, verbose: bool = True) -> None:
        """viser would let any page open a public tunnel to this server, whatever it listens on."""

    def say_farewell(self, text: str) -> None:
        """What the open pages show once the server has gone."""
        self._websock_server.queue_message(script_call("farewell", printable(text)))
        self.flush()


@contextmanager
def serving(host: str, port: int | None, name: str = "") -> Iterator[Server]:
    """With no port, the usual one if that is free, and otherwise any. `name` is the run's, for the page's title."""
    port, title = _free_port(host, port), printable(f"{name} - nerfcli" if name else "nerfcli")
    with gated(host), redirect_stdout(io.StringIO()):  # viser prints a banner, and a farewell
        server = Server(host, port, label=title, verbose=False)
    try:
        shown = "localhost" if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
        server.url = f"http://{shown}:{server.get_port()}"
        server._websock_server.queue_message(script_call("title", title))
        server.gui.configure_theme(show_logo=False, show_share_button=False)
        server.gui.main_panel.dock_right()
        server.scene.configure_environment_map(None)
        server.scene.configure_default_lights(cast_shadow=False)
        yield server
    finally:
        if server.get_clients():  # viser drops what it has not sent yet
            asyncio.run_coroutine_threadsafe(asyncio.sleep(_SENDING_SECONDS), server.get_event_loop()).result()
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


@contextmanager
def gated(host: str) -> Iterator[None]:
    """A viser server that starts in this block is behind the gate. viser has no argument for that."""
    serve = websockets_server.serve

    def gated_serve(*arguments: Any, process_request: Handler, **options: Any) -> Any:
        return serve(*arguments, process_request=partial(_answer, host, process_request), **options)

    with patch.object(websockets_server, "serve", gated_serve):
        yield


def why_refused(headers: Headers, host: str) -> str | None:
    """A browser lets any page connect to this computer, and only says in Origin which page it is."""
    asked = [value.lower() for value in headers.get_all("Host")]
    if len(asked) != 1 or not _is_ours(asked[0], host):
        return "Open the viewer by the address that it printed, or by this computer's IP address."
    if any(origin.lower() not in (f"http://{asked[0]}", f"https://{asked[0]}") for origin in headers.get_all("Origin")):
        return "Only the viewer's own page may connect to it."
    return None


def _is_ours(address: str, host: str) -> bool:
    """A stranger can point a name of their own at this computer (DNS rebinding), but not a number."""
    computer = socket.gethostname().lower()
    try:
        name = urlsplit(f"//{address}").hostname or ""
        if name not in ("localhost", host.lower(), computer, f"{computer.partition('.')[0]}.local"):
            ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


def _answer(host: str, viser_answer: Handler, connection: ServerConnection, request: Request) -> Response | None:
    if "Accept-Encoding" in request.headers:
        del request.headers["Accept-Encoding"]  # the page is edited below, and is packed already
    response = viser_answer(connection, request)
    if cause := why_refused(request.headers, host):
        return connection.respond(HTTPStatus.FORBIDDEN, cause + "\n")
    if response is None or response.status_code != HTTPStatus.OK:
        return response
    if "?" in request.path:  # a query can make viser's page run the script of another server
        return Response(HTTPStatus.FOUND, "Found", Headers({"Location": "./", "Content-Length": "0"}))
    before, end, after = bytes(response.body).rpartition(b"</body>")
    body = before + _included("style", "page.css") + _included("script", "page.js") + end + after
    headers = {
        "Content-Type": "text/html; charset=utf-8",
        "Content-Length": str(len(body)),
        "Content-Security-Policy": "frame-ancestors 'self'",
    }
    return Response(HTTPStatus.OK, "OK", Headers(headers), body)


def _included(tag: str, name: str) -> bytes:
    return b"<%b>%b</%b>" % (tag.encode(), resources.files(__package__).joinpath(name).read_bytes(), tag.encode())

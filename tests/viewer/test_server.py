import errno
import json
import re
import socket
from contextlib import closing
from http.client import HTTPConnection
from unittest.mock import Mock

import pytest
import viser

from nerfcli.viewer.server import serving


@pytest.fixture
def taken_port():
    with socket.create_server(("127.0.0.1", 0)) as other:
        yield other.getsockname()[1]


def test_a_port_in_use_is_refused_before_any_work(cli, tiny_run, demo_capture, tmp_path, taken_port):
    for command in (("view", tiny_run), ("train", demo_capture, "--view", "--out", tmp_path / "run")):
        status, out, errors = cli(*command, "--port", taken_port)
        assert (status, out, f"--port {taken_port} is in use" in errors) == (2, "", True)
    assert not (tmp_path / "run").exists()


def test_without_a_port_a_taken_one_is_passed_over(monkeypatch, taken_port):
    monkeypatch.setattr("nerfcli.viewer.server.USUAL_PORT", taken_port)
    with serving("127.0.0.1", None) as server:
        assert server.url == f"http://127.0.0.1:{server.get_port()}"
        assert server.get_port() != taken_port


def test_an_impossible_port_is_refused(cli, tiny_run):
    status, _, errors = cli("view", tiny_run, "--port", 70000)
    assert (status, "--port is 70000" in errors) == (2, True)


@pytest.mark.parametrize(
    ("call", "failure"), [("getaddrinfo", socket.gaierror()), ("create_server", OSError(errno.EADDRNOTAVAIL, ""))]
)
def test_a_host_that_is_not_this_computer_is_refused(cli, tiny_run, monkeypatch, call, failure):
    monkeypatch.setattr(socket, call, Mock(side_effect=failure))
    status, _, errors = cli("view", tiny_run, "--port", 0)
    assert (status, "--host is '127.0.0.1'" in errors) == (2, True)


def test_no_public_tunnel_is_opened(monkeypatch):
    monkeypatch.setattr("viser._viser.ViserTunnel", Mock(side_effect=AssertionError))
    with serving("127.0.0.1", 0) as server:
        assert server.request_share_url() is None


def test_watched_training_exits_when_it_is_done_and_prints_only_its_result(
    cli, demo_capture, tiny_config, tmp_path, monkeypatch
):
    monkeypatch.setattr("nerfcli.viewer.server.Server.say_farewell", farewell := Mock())
    options = ("--config", tiny_config, "--view", "--port", 0, "--json")
    status, out, errors = cli("train", demo_capture, "--out", tmp_path, *options)
    assert (status, json.loads(out)["finished"], "http://127.0.0.1:" in errors) == (0, True, True)
    port = re.search(r"127.0.0.1:(\d+)", errors)[1]
    farewell.assert_called_with(f"Training finished. To go on looking, run: nerfcli view {tmp_path} --port {port}")


def test_the_command_for_going_on_repeats_what_the_picture_depends_on(cli, tiny_run, monkeypatch):
    monkeypatch.setattr("nerfcli.viewer.server.Server.say_farewell", farewell := Mock())
    monkeypatch.setattr("nerfcli.viewer.viewer.Viewer.serve", lambda _: 2)
    port = cli("view", tiny_run, "--up", 0, -1, 0, "--port", 0)[1].strip().rpartition(":")[2]
    assert farewell.call_args.args[0].endswith(f"nerfcli view {tiny_run} --up 0.0 -1.0 0.0 --port {port}")


@pytest.fixture(scope="module")
def port():
    with serving("127.0.0.1", 0) as server:
        yield server.get_port()


def answer(port, path="/", **headers):
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", path, headers={name: value.format(port=port) for name, value in headers.items()})
        return connection.getresponse()


WEBSOCKET = {
    "Upgrade": "websocket",
    "Connection": "Upgrade",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "A" * 22 + "==",
    "Sec-WebSocket-Protocol": f"viser-v{viser.__version__}",
}


@pytest.mark.parametrize(
    ("host", "origin", "status"),
    [
        ("127.0.0.1:{port}", "http://127.0.0.1:{port}", 101),
        ("localhost:9000", "http://localhost:9000", 101),  # through a tunnel
        ("[::1]:{port}", "http://[::1]:{port}", 101),
        ("127.0.0.1:{port}", "https://example.com", 403),
        ("127.0.0.1:{port}", "http://127.0.0.1:1", 403),
        ("127.0.0.1:{port}", "null", 403),
        ("example.com:{port}", "http://example.com:{port}", 403),
        ("localhost.example.com", "http://localhost.example.com", 403),
        ("[", "http://[", 403),
    ],
)
def test_only_the_viewers_own_page_may_connect(port, host, origin, status):
    assert answer(port, Host=host, Origin=origin, **WEBSOCKET).status == status


def test_the_page_is_served_only_under_our_name_unframed_and_with_no_query(port):
    assert answer(port).headers["Content-Security-Policy"] == "frame-ancestors 'self'"
    assert answer(port, Host="example.com").status == 403
    assert answer(port, "/?websocket=elsewhere").headers["Location"] == "./"

import errno
import json
import socket
from unittest.mock import Mock

import pytest

from nerfcli.viewer import serving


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


def test_watched_training_exits_when_it_is_done_and_prints_only_its_result(cli, demo_capture, tiny_config, tmp_path):
    options = ("--config", tiny_config, "--view", "--port", 0, "--json")
    status, out, errors = cli("train", demo_capture, "--out", tmp_path, *options)
    assert (status, json.loads(out)["finished"], "http://127.0.0.1:" in errors) == (0, True, True)

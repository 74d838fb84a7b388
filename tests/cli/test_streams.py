"""A command's result does not depend on anyone reading its messages."""

import json
import os
import shlex
import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest

from nerfcli import signals
from nerfcli.checkpoint.header import read_header
from nerfcli.cli.display import figures

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full, sh and setsid")


@pytest.fixture
def train(demo_capture, tiny_config, tmp_path):
    words = [sys.executable, "-m", "nerfcli", "train", demo_capture, "--out", tmp_path, "--config", tiny_config]
    return [*map(str, words), "--json"]


@on_linux
@pytest.mark.parametrize("redirection", ["2>&- <&-", "2>/dev/full"])
def test_a_closed_or_full_standard_error_leaves_the_result_as_it_is(train, redirection):
    done = subprocess.run(f"{shlex.join(train)} {redirection}", shell=True, stdout=subprocess.PIPE, timeout=120)
    assert (done.returncode, json.loads(done.stdout)["finished"]) == (0, True)


@on_linux
def test_closing_the_terminal_saves_the_run(train, tmp_path):
    window, terminal = os.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    in_a_terminal = ["env", "--default-signal=HUP", "setsid", "--ctty"]  # the tests themselves may run under nohup
    with subprocess.Popen([*in_a_terminal, *train, "--max-steps", "1000000"], **streams) as process:
        try:
            os.close(terminal)
            shown = b""
            while b"PSNR" not in shown:
                shown += os.read(window, 4096)
            os.close(window)
            process.wait(timeout=120)
        finally:
            process.kill()
    assert read_header(tmp_path).numbers["step"] > 0


def test_a_closing_console_on_windows_is_kept_waiting_until_the_run_is_saved():
    """The test plays Windows's part: it calls the handler on another thread, and would kill once that returns."""
    request, handlers = signals.StopRequest(), []

    def set_handler(handler, add):
        (handlers.append if add else handlers.remove)(handler)

    with signals._held_console(request, lambda function: function, set_handler):
        assert not handlers[0](0) and not request.number  # Ctrl-C is left to Python
        closing = threading.Thread(target=handlers[0], args=(2,))
        closing.start()
        while not request.number:
            closing.join(0.01)
        closing.join(0.05)
        assert closing.is_alive()
    closing.join(60)
    assert not closing.is_alive() and not handlers


@pytest.mark.parametrize(
    ("step", "of", "seconds", "left"),
    [(1, 6000, 0.53, None), (600, 6000, 18, "2 min 42 s left"), (3000, 10**6, 90, "8 h 18 min left")],
)
def test_the_time_left_is_shown_only_once_the_pace_is_known(step, of, seconds, left):
    line = figures(SimpleNamespace(step=step, fraction=step / of, seconds=seconds, psnr=9, samples_per_second=1e6))
    assert left in line if left else "left" not in line

import json
import signal
import subprocess
import sys

import pytest

import nerfcli
from nerfcli import signals
from nerfcli.checkpoint.header import read_header

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot send these signals")

DYING_IN_THE_THIRD_SAVE = """
import os, signal, sys
from nerfcli.cli.main import main

def die_with_half_a_file(descriptor, saves=[]):
    size = os.fstat(descriptor).st_size
    saves += [size] * (size > 100_000)
    if len(saves) == 3:
        os.ftruncate(descriptor, size // 2)
        os.kill(os.getpid(), signal.SIGKILL)

os.fsync = die_with_half_a_file
main(sys.argv[1:])
"""


@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGTERM", 143)])
def test_a_signal_saves_and_stops_the_command(cli, demo_capture, tiny_config, tmp_path, name, status):
    words = ["train", demo_capture, "--out", tmp_path, "--config", tiny_config, "--max-steps", "1000000", "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-m", "nerfcli", *words], **pipes) as process:
        try:
            assert any("samples/s" in line for line in process.stderr)
            process.send_signal(getattr(signal, name))
            out, err = process.communicate(timeout=120)
        finally:
            process.kill()
    report = json.loads(out)
    assert (process.returncode, report["finished"], "Traceback" in err) == (status, False, False)
    assert read_header(tmp_path).numbers["step"] == report["steps"] > 0

    status, _, err = cli("eval", tmp_path, "--views", 1)
    assert status == 0 and "unfinished" in err


def test_a_kill_in_the_middle_of_a_save_loses_only_that_save(cli, demo_capture, tiny_config, tmp_path):
    words = ["train", demo_capture, "--out", tmp_path, "--config", tiny_config, "--checkpoint.every-seconds", "0"]
    killed = subprocess.run([sys.executable, "-c", DYING_IN_THE_THIRD_SAVE, *words], capture_output=True, timeout=120)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    assert len(list(tmp_path.glob(".*partial*"))) == 1
    assert nerfcli.load(tmp_path).render(0).color.isfinite().all()

    status, _, err = cli(*words, "--resume")
    assert status == 0 and "from step 3" in err
    assert read_header(tmp_path).numbers["step"] == 12
    assert not list(tmp_path.glob(".*partial*"))


def test_a_repeated_ctrl_c_still_waits_for_the_save_unless_it_comes_much_later(monkeypatch):
    before = signal.getsignal(signal.SIGINT)
    with signals.held_signals() as request:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGINT):
            signal.raise_signal(number)
        assert request.number == signal.SIGTERM
        monkeypatch.setattr(signals, "_INSIST_SECONDS", -1)
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
    assert signal.getsignal(signal.SIGINT) == before


@pytest.mark.parametrize(("disposition", "stops"), [(signal.SIG_DFL, True), (signal.SIG_IGN, False)])
def test_a_closing_terminal_saves_unless_the_run_is_under_nohup(disposition, stops):
    before = signal.signal(signal.SIGHUP, disposition)
    try:
        with signals.held_signals() as request:
            signal.raise_signal(signal.SIGHUP)
    finally:
        signal.signal(signal.SIGHUP, before)
    assert bool(request.number) == stops

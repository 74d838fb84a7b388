import errno
import json
import signal
from pathlib import Path

import pytest

from nerfcli.cli import export
from nerfcli.cli.common import Result, log, parse_resolution
from nerfcli.cli.main import COMMANDS
from nerfcli.errors import NerfError, UserError


@pytest.fixture
def command(cli, monkeypatch):
    """Runs the command line around a command whose work is `run`."""

    def run_as_command(run, *flags):
        monkeypatch.setattr(export, "model", lambda options: run())
        return cli("export", "model", "run", "--out", "model.safetensors", *flags)

    return run_as_command


def test_the_overview_lists_every_command(cli):
    status, out, _ = cli("--help")
    assert status == 0 and all(name in out for name in COMMANDS)
    assert cli("help", "export", "model") == cli("export", "model", "--help")
    assert cli("--version")[1].startswith("nerfcli 0.")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("", "Name a command"),
        ("trian x", "`nerfcli train`"),
        ("export mseh", "`nerfcli export mesh`"),
        ("train", "DATA"),
    ],
)
def test_a_wrong_command_is_refused(cli, line, words):
    status, out, err = cli(*line.split())
    assert (status, out) == (2, "")
    assert words in err


@pytest.mark.parametrize(
    ("error", "status", "words"),
    [
        (UserError("Wrong."), 2, "error: Wrong."),
        (NerfError("Diverged."), 1, "error: Diverged."),
        (KeyboardInterrupt(), 130, "Interrupted"),
        (PermissionError(errno.EACCES, "Permission denied", "place"), 2, "place: Permission denied"),
        (OSError(errno.ENOSPC, "No space left on device"), 1, "No space left"),
        (MemoryError(), 1, "Memory ran out"),
        (RuntimeError("CUDA out of memory"), 1, "The GPU's memory ran out"),
    ],
)
def test_each_way_of_failing_has_its_status_and_one_line(command, error, status, words):
    def fail():
        raise error

    found, out, err = command(fail, "--json")
    assert (found, out, err.count("\n")) == (status, "", 1)
    assert words in err


def test_a_bug_keeps_its_traceback(command):
    def fail():
        raise RuntimeError("shapes differ")

    with pytest.raises(RuntimeError, match="shapes differ"):
        command(fail)


def test_sigterm_unwinds_and_gives_143(command):
    before = signal.getsignal(signal.SIGTERM)
    assert command(lambda: signal.raise_signal(signal.SIGTERM))[0] == 143
    assert signal.getsignal(signal.SIGTERM) == before


def test_json_stays_strict_and_alone_whatever_a_library_prints(command):
    def chatter():
        print("hello")
        return Result("text", {"psnr": float("inf"), "out": Path("a")})

    status, out, err = command(chatter, "--json")
    assert (status, json.loads(out), err) == (0, {"psnr": None, "out": "a"}, "hello\n")


def test_a_name_cannot_drive_the_terminal_and_a_warning_shows_once(command):
    def warn():
        for _ in range(2):
            log.warning("%s", "a\x1b[2Jb")
        return Result("c\x07d")

    assert command(warn) == (0, "c\\x07d\n", "warning: a\\x1b[2Jb\n")


def test_a_resolution_is_a_width_or_a_size():
    assert [parse_resolution(text) for text in ("800", "640x360", "640 X 360")] == [(800, None), (640, 360), (640, 360)]
    for text in ("0", "64x0", "-1", "big", "99999", "30000x30000"):
        with pytest.raises(UserError, match="--resolution"):
            parse_resolution(text)

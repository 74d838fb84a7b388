"""Partial files go once their writer is dead, and not before."""

import os
import subprocess
import sys
import time

from nerfcli import files

WRITER = """
import sys
from pathlib import Path
from nerfcli.files import partial_folder, replacing

folder = Path(sys.argv[1])
with replacing(folder / "a.ply") as partial, partial_folder(folder) as frames:
    partial.write_text("half")
    Path(frames, "render_00000.png").touch()
    print(flush=True)
    input()
"""


def test_the_next_export_clears_what_a_killed_one_left_but_not_a_live_ones_work(cli, tiny_run, tmp_path):
    export = ("export", "cameras", tiny_run, "--out", tmp_path / "b.json")
    (tmp_path / ".notes.2024.partial.txt").write_text("a user's")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", WRITER, tmp_path], **pipes) as writer:
        try:
            assert writer.stdout.readline()
            assert cli(*export)[0] == 0
            assert len(list(tmp_path.iterdir())) == 4
        finally:
            writer.kill()
    assert cli(*export)[0] == 0
    assert sorted(file.name for file in tmp_path.iterdir()) == [".notes.2024.partial.txt", "b.json"]


def test_another_computers_partial_file_is_left_for_a_week(tmp_path):
    partial = tmp_path / ".a.00000000-999999999.partial.ply"
    partial.touch()
    for days, is_left in ((6, True), (8, False)):
        os.utime(partial, (time.time() - days * 86400,) * 2)
        files.clear_partials(tmp_path)
        assert partial.exists() == is_left


def test_resuming_a_finished_run_clears_what_a_kill_left(cli, demo_capture, tiny_config, tmp_path):
    words = ("train", demo_capture, "--out", tmp_path, "--config", tiny_config, "--resume")
    assert cli(*words)[0] == 0
    (tmp_path / f".findings.{files._COMPUTER}-999999999.partial.json").touch()
    assert "Finished already" in cli(*words)[1]
    assert not list(tmp_path.glob(".*partial*"))

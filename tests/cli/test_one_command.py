"""Exports that are given a capture or footage in place of a run."""

import json
import shutil
import signal
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest
from PIL import Image

from nerfcli.checkpoint.header import read_header
from nerfcli.cli import display, one_command
from nerfcli.data.synthetic import write_walk
from nerfcli.poses.report import PoseReport
from nerfcli.poses.sources import find_source
from nerfcli.training.trainer import Trainer

TINY_VIDEO = ("--out", "out.mp4", "--frames", 1, "--resolution", 16, "--json")


@pytest.fixture(autouse=True)
def short_budgets(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(one_command, "FIELD_SECONDS", {"splats": 0.2, "mesh": 0.3, "video": 0.3})


@pytest.fixture
def export(cli):
    def exported(*words):
        status, output, errors = cli("export", *words)
        assert status == 0, errors
        return json.loads(output), errors

    return exported


def test_a_run_is_used_again_for_its_own_capture_wherever_that_is_and_for_no_other(export, demo_capture, tiny_run):
    shutil.copytree(tiny_run, "runs/demo")
    before, moved = Path("runs/demo/checkpoint.safetensors").read_bytes(), shutil.copytree(demo_capture, "moved/demo")
    report, errors = export("video", moved, *TINY_VIDEO)
    assert (Path(report["run"]), "Training" in errors) == (Path("runs/demo"), False)

    picture = Path(moved, "train/r_003.png")
    Image.open(picture).rotate(180).save(picture)
    for trains in (True, False):
        report, errors = export("video", moved, *TINY_VIDEO)
        assert (Path(report["run"]), "Stage 1 of 2" in errors) == (Path("runs/demo-2"), trains)
    assert Path("runs/demo/checkpoint.safetensors").read_bytes() == before


def test_a_field_that_was_made_for_splats_is_trained_on_for_a_mesh_and_no_other_is():
    def budget(steps, seconds, product):
        header = SimpleNamespace(config=SimpleNamespace(max_steps=steps, max_seconds=seconds))
        return one_command._budget(header, one_command.FIELD_SECONDS[product])

    assert budget(None, 0.2, "mesh") == {"max_seconds": 0.3}
    assert budget(None, 0.2, "splats") == budget(None, 0.3, "splats") == budget(None, 0.1, "mesh") == {}
    assert budget(5, 0.2, "mesh") == {}


@pytest.mark.skipif(find_spec("pycolmap") is None, reason="pycolmap has no wheel for this platform")
def test_a_video_is_posed_once_and_ctrl_c_loses_no_finished_stage(cli, export, monkeypatch):
    write_walk(Path("walk.mp4"), size=128, views=24)
    rounds = Trainer.rounds

    def interrupted(trainer):
        for progress in rounds(trainer):
            signal.raise_signal(signal.SIGINT)
            yield progress

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "rounds", interrupted)
        status, output, errors = cli("export", "video", "walk.mp4", *TINY_VIDEO)
    assert (status, json.loads(output)["finished"], Path("out.mp4").exists()) == (130, False, False), errors
    assert "Stage 1 of 3, about" in errors and "Finding features" in errors

    report, errors = export("video", shutil.move("walk.mp4", "walk.mov"), *TINY_VIDEO)
    assert (Path(report["run"]), "Finding features" in errors) == (Path("runs/walk"), False)
    assert read_header("runs/walk").finished and Path("out.mp4").exists()
    assert find_source(Path()).files == [Path("walk.mov")]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("export", "mesh", "photos", "--out", "a.txt"), "must end in"),
        (("export", "mesh", "photos", "--out", "a.ply", "--preview", "photos/1.png"), "would be lost"),
        (("export", "video", "photos", "--out", "a.avi"), "must end in"),
        (("export", "page", "photos", "--out", "a.html", "--up", 0, 0, 0), "--up"),
        (("export", "page", "gone.mp4", "--out", "a.html"), "does not exist"),
        (("eval", "photos"), "nerfcli train photos"),
    ],
)
def test_a_mistake_is_refused_before_the_long_work(cli, words, cause):
    Path("photos").mkdir()
    for index in range(3):
        Image.new("RGB", (8, 8)).save(f"photos/{index}.png")
    status, _, errors = cli(*words)
    assert (status, cause in errors, "Stage" in errors, Path("runs").exists()) == (2, True, False, False), errors


def test_the_time_left_counts_the_stages_to_come(caplog):
    caplog.set_level("INFO", "nerfcli")
    with display.stages_display({"First": 20, "Second": 100}) as stages:
        stages.begin_next()
        with display.progress_display(lambda progress: "halfway") as show:
            show(SimpleNamespace(fraction=0.5, seconds=50, finished=False))
    assert caplog.messages == [
        "Stage 1 of 2, about 2 min 00 s left: First",
        " 50%  Stage 1 of 2, about 2 min 30 s left: halfway",
    ]


def test_an_export_says_where_on_earth_the_origin_is(cli, tiny_run):
    capture = Path(shutil.copytree(tiny_run, "run"), "capture")
    capture.mkdir()
    PoseReport(capture, 3, 3, [], 0, 0, "gps", 0, [-45.5, 10.25, None], "").write(capture)
    words = ("export", "cameras", "run", "--out", "a.json")
    assert "east, north and up from latitude -45.5000000, longitude 10.2500000." in cli(*words)[1]
    assert json.loads(cli(*words, "--json")[1])["gps_origin"] == [-45.5, 10.25, None]

"""`export splat`, and the commands that draw its files."""

import gzip
import json
import shutil
import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

import nerfcli
from nerfcli.data.synthetic import write_scene
from nerfcli.splats.fitting.loop import Fit
from nerfcli.splats.formats import gltf, ply, read_splats, read_with_notes, spz, write_splats

SHORT = "--max-steps", 40, "--count", 500


def as_json(cli, *words):
    status, out, errors = cli(*words, "--json")
    assert status == 0, errors
    return json.loads(out)


@pytest.fixture(scope="module")
def fitted(cli, trained_run, tmp_path_factory):
    out = tmp_path_factory.mktemp("splats") / "demo.ply"
    return out, as_json(cli, "export", "splat", trained_run, "--out", out, "--max-steps", 500, "--count", 3000)


@pytest.fixture
def orphan(trained_run, tmp_path):
    """A run whose capture is gone."""
    pipeline = nerfcli.load(trained_run)
    pipeline.catalog = replace(pipeline.catalog, source=str(tmp_path / "gone" / "transforms_train.json"))
    nerfcli.checkpoint.save(tmp_path / "model.safetensors", pipeline)
    return tmp_path / "model.safetensors"


def test_the_reported_score_is_that_of_the_file_and_near_the_fields(cli, trained_run, fitted):
    out, report = fitted
    assert (report["steps"], report["views"], report["fitted_to"]) == (500, 4, "photographs")
    assert 2500 < report["splats"] == len(read_splats(out)) <= 3000
    assert as_json(cli, "eval", trained_run, "--splat", out)["psnr"] == pytest.approx(report["psnr"], abs=1e-6)
    assert report["psnr"] > as_json(cli, "eval", trained_run)["psnr"] - 1.5


def test_steps_give_the_same_file_whatever_the_test_views_show(cli, trained_run, demo_capture, tmp_path):
    changed = shutil.copytree(demo_capture, tmp_path / "changed")
    for picture in changed.glob("test/*.png"):
        Image.new("RGBA", (64, 64), "red").save(picture)
    reports = [
        as_json(cli, "export", "splat", trained_run, "--out", tmp_path / name, "--data", data, *SHORT)
        for name, data in (("a.ply", demo_capture), ("b.ply", changed))
    ]
    assert (tmp_path / "a.ply").read_bytes() == (tmp_path / "b.ply").read_bytes()
    assert reports[1]["psnr"] < reports[0]["psnr"] - 5


def test_without_the_capture_the_fields_renders_are_fitted(cli, orphan, demo_capture, tmp_path):
    status, out, errors = cli("export", "splat", orphan, "--out", tmp_path / "a.spz", "--max-steps", 300)
    assert status == 0 and "is gone" in errors and "field's renders" in out and "PSNR" not in out
    assert as_json(cli, "eval", orphan, "--splat", tmp_path / "a.spz", "--data", demo_capture)["psnr"] > 23


def test_a_box_keeps_only_what_is_in_it(cli, trained_run, tmp_path):
    as_json(cli, "export", "splat", trained_run, "--out", tmp_path / "a.ply", *SHORT, "--box", 0, -9, -9, 9, 9, 9)
    means = read_splats(tmp_path / "a.ply").means
    assert len(means) > 100 and means[:, 0].min() >= 0 > means[:, 1].min()


@pytest.mark.parametrize(("suffix", "reader"), [(".ply", ply), (".spz", spz)])
def test_an_upright_file_stands_on_its_floor_and_is_still_drawn_in_place(cli, trained_run, tmp_path, suffix, reader):
    out, up = tmp_path / f"a{suffix}", (0, -1, 0)
    plain = as_json(cli, "export", "splat", trained_run, "--out", out, *SHORT)
    upright = as_json(cli, "export", "splat", trained_run, "--out", out, *SHORT, "--upright")
    with out.open("rb") as file:
        heights = reader.read(file)[0].means.double().numpy() @ up  # an SPZ is read in a PLY's axes
    assert np.quantile(heights, 0.01) > -0.02 and heights.min() < 0.02
    assert np.array(upright["to_capture"])[:3, :3] @ up == pytest.approx(nerfcli.load(trained_run).config.scene.up)
    assert upright["psnr"] == pytest.approx(plain["psnr"], abs=0.1)
    assert suffix == ".ply" or gzip.decompress(out.read_bytes()).endswith(spz.IN_PLY_AXES)


@pytest.mark.parametrize(("suffix", "source"), [(".ply", spz), (".spz", spz), (".glb", gltf)])
def test_a_file_that_a_converter_left_half_a_turn_off_is_turned_back(
    cli, trained_run, fitted, tmp_path, suffix, source
):
    out, report = fitted
    write_splats(tmp_path / f"a{suffix}", read_splats(out).moved(source.OTHER_AXES))
    status, scores, errors = cli("eval", trained_run, "--splat", tmp_path / f"a{suffix}", "--json")
    assert (status, "turned back" in errors) == (0, True)
    assert json.loads(scores)["psnr"] == pytest.approx(report["psnr"], abs=0.2)
    pages = [
        as_json(cli, "export", "page", trained_run, "--splat", file, "--out", tmp_path / "a.html")["camera"]
        for file in (out, tmp_path / f"a{suffix}")
    ]
    np.testing.assert_allclose(*(page["transform_matrix"] for page in pages), atol=0.02)


@pytest.fixture(scope="module")
def on_the_ground(cli, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ground")
    write_scene(folder / "capture", "unbounded", size=48, views=24, test_views=1)
    assert cli("train", folder / "capture", "--out", folder / "run", "--max-steps", 400)[0] == 0
    return folder / "run"


@pytest.mark.parametrize("part", [("--subject",), ("--upright-box", -0.5, -0.5, -0.5, 0.5, 0.5, 0.5, "--up", 0, 1, 1)])
def test_a_part_is_scored_on_its_own_pixels_and_a_hole_in_it_counts(cli, on_the_ground, tmp_path, part):
    fit, file = ("--max-steps", 300, "--count", 2000, *part), tmp_path / "a.spz"
    page = as_json(cli, "export", "page", on_the_ground, "--out", tmp_path / "a.html", *fit)
    report = as_json(cli, "export", "splat", on_the_ground, "--out", file, *fit)
    scores = as_json(cli, "eval", on_the_ground, "--splat", file)
    assert (scores["psnr"], scores["protocol"]["pixels"]) == (pytest.approx(report["psnr"], abs=1e-6), "part")
    assert page["psnr"] == pytest.approx(report["psnr"], abs=0.2)

    splats, notes = read_with_notes(file)
    write_splats(file, splats)
    assert as_json(cli, "eval", on_the_ground, "--splat", file)["psnr"] < report["psnr"] - 8
    write_splats(file, splats[splats.means[:, 0] > 0], notes=notes[2:])
    assert as_json(cli, "eval", on_the_ground, "--splat", file)["psnr"] < report["psnr"] - 5


def test_the_subject_is_cut_from_its_ground_and_stands_at_its_real_height(cli, on_the_ground, tmp_path):
    as_json(cli, "export", "splat", on_the_ground, "--out", tmp_path / "a.ply", *SHORT, "--subject", "--height", 110)
    captured = read_splats(tmp_path / "a.ply").means.numpy()  # a ball and a box, from z = -0.6 to 0.5
    assert len(captured) > 20 and np.abs(captured[:, :2]).max() < 1.3 and captured[:, 2].min() > -0.6
    with (tmp_path / "a.ply").open("rb") as file:
        np.testing.assert_allclose(-ply.read(file)[0].means[:, 1], 100 * (captured[:, 2] + 0.6), atol=10)


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (("--out", "a.obj"), ".ply, .spz, .sog or .glb"),
        (("--out", "a.ply", "--count", 0), "--count"),
        (("--out", "a.ply", "--count", 10**9), "--count"),
        (("--out", "a.ply", "--max-seconds", "nan"), "--max-seconds"),
        (("--out", "a.ply", "--max-steps", -1), "--max-steps"),
        (("--out", "a.ply", "--data", "nowhere"), "nowhere"),
        (("--out", "a.ply", "--upright-box", 5, 5, 5, 6, 6, 6), "No surface lies in the box"),
    ],
)
def test_mistakes_are_refused_before_the_fit(cli, trained_run, tmp_path, monkeypatch, words, complaint):
    monkeypatch.chdir(tmp_path)
    status, _, errors = cli("export", "splat", trained_run, *words)
    assert status == 2 and complaint in errors and "step 1" not in errors
    assert not list(tmp_path.iterdir())


def test_one_splat_and_a_budget_that_seeding_uses_up_still_give_a_file(cli, trained_run, tmp_path):
    for words in (("--count", 1, "--max-steps", 50), ("--max-seconds", 0.1)):
        assert as_json(cli, "export", "splat", trained_run, "--out", tmp_path / "a.ply", *words)["splats"] >= 1


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot send this signal")
def test_ctrl_c_writes_what_there_is(trained_run, tmp_path):
    words = ["export", "splat", trained_run, "--out", tmp_path / "a.ply", "--max-seconds", "1000", "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-m", "nerfcli", *words], **pipes) as process:
        try:
            assert any("%  step" in line for line in process.stderr)
            process.send_signal(signal.SIGINT)
            report = json.loads(process.communicate(timeout=120)[0])
        finally:
            process.kill()
    assert process.returncode == 130 and not report["finished"]
    assert len(read_splats(tmp_path / "a.ply")) == report["splats"] > 100


@pytest.mark.parametrize("name", ["splat.ply", "splat.spz", "page.html"])
def test_an_interrupted_fit_is_written_beside_an_earlier_file(cli, trained_run, tmp_path, monkeypatch, name):
    out, step = tmp_path / name, Fit.step
    words = "export", out.stem, trained_run, "--out", out, *SHORT, "--json"
    assert cli(*words)[0] == 0
    finished = out.read_bytes()
    monkeypatch.setattr(Fit, "step", lambda *arguments: (step(*arguments), signal.raise_signal(signal.SIGINT)))
    for ending in (".unfinished", ".unfinished-2"):
        status, report, errors = cli(*words)
        beside = out.with_stem(out.stem + ending)
        assert (status, json.loads(report)["out"], beside.name in errors) == (130, str(beside), True)
        assert out.read_bytes() == finished != beside.read_bytes()


def test_eval_draws_a_crop_exactly_and_the_splats_own_depth(cli, trained_run, fitted, tmp_path):
    words = "eval", trained_run, "--views", 1, "--resolution", "90x70", "--depth", "--out"
    as_json(cli, *words, tmp_path / "field")
    as_json(cli, *words, tmp_path / "whole", "--splat", fitted[0])
    as_json(cli, *words, tmp_path / "part", "--splat", fitted[0], "--crop", 33, 20, 40, 30)
    whole, part = (np.asarray(Image.open(tmp_path / name / "test/r_000.png")) for name in ("whole", "part"))
    assert np.array_equal(whole[20:50, 33:73], part)
    field, splats = (np.load(tmp_path / name / "test/r_000.depth.npy") for name in ("field", "whole"))
    both = (field > 0) & (splats > 0)
    assert both.sum() > 0.8 * (field > 0).sum() and 0 < np.median(np.abs(splats[both] / field[both] - 1)) < 0.05


@pytest.mark.parametrize("words", [(), ("--upright-box", 0, -1, -1, 1, 1, 1)])
def test_a_video_of_the_splats_shows_what_the_fields_does(cli, trained_run, fitted, tmp_path, words):
    frames = []
    for name, drawn in (("field", ()), ("splats", ("--splat", fitted[0]))):
        as_json(cli, "export", "video", trained_run, "--out", tmp_path / name, "--frames", 1, *words, *drawn)
        frames.append(torch.tensor(np.array(Image.open(next((tmp_path / name).glob("*.png"))))) / 255)
    assert 0 < (frames[0] - frames[1]).abs().mean() < 0.25 * (frames[0] - frames[0][0, 0]).abs().mean()


def test_a_file_that_holds_no_splats_is_refused(cli, trained_run, tmp_path):
    (tmp_path / "a.ply").write_text("hello")
    for command in (("eval",), ("export", "video")):
        status, _, errors = cli(*command, trained_run, "--splat", tmp_path / "a.ply", "--out", tmp_path / "out")
        assert status == 2 and "a.ply" in errors

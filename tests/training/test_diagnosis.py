import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageFilter
from scipy.spatial.transform import Rotation

import nerfcli
from nerfcli.data.synthetic import write_scene
from nerfcli.inspection.misfit import measure
from nerfcli.training.housekeeping.diagnosis import diagnose

SPOILED = {"train/r_003.png": ["pose"], "train/r_010.png": ["blur"], "train/r_017.png": ["moving"]}


def blur(path):
    Image.open(path).filter(ImageFilter.GaussianBlur(2.5)).save(path)


def spoil(folder):
    content = json.loads((folder / "transforms_train.json").read_text())
    pose = np.array(content["frames"][3]["transform_matrix"])
    pose[:3, :3] = pose[:3, :3] @ Rotation.from_rotvec((5, 4, 0), degrees=True).as_matrix()
    content["frames"][3]["transform_matrix"] = pose.tolist()
    (folder / "transforms_train.json").write_text(json.dumps(content))
    blur(folder / "train/r_010.png")
    image = Image.open(folder / "train/r_017.png")
    ImageDraw.Draw(image).ellipse((4, 10, 18, 50), "magenta")
    image.save(folder / "train/r_017.png")
    return folder


def findings_of(run, capture):
    capture = nerfcli.read_capture(capture)
    return diagnose(nerfcli.load(run), capture, nerfcli.Dataset(capture), 600)


def test_a_sound_run_gets_no_warning(trained_run):
    findings = json.loads((trained_run / "findings.json").read_text())
    assert (findings["suspects"], findings["warnings"]) == ({}, [])
    assert findings["held_out_psnr"] == pytest.approx(nerfcli.evaluate(nerfcli.load(trained_run))["psnr"], abs=2)


def test_training_names_the_frames_that_it_could_not_fit(cli, demo_capture, tmp_path):
    arguments = ("train", spoil(shutil.copytree(demo_capture, tmp_path / "data")), "--out", tmp_path / "run")
    status, out, errors = cli(*arguments, "--max-steps", 300, "--json")
    assert (status, json.loads(out)["suspects"]) == (0, SPOILED)
    assert all(name in errors for name in SPOILED)
    assert json.loads(cli(*arguments, "--resume", "--json")[1])["suspects"] == SPOILED
    assert "--data.skip" in cli(*arguments, "--resume")[1]


def test_python_hears_of_suspects_even_from_a_very_short_run(demo_capture, tiny_config, tmp_path, caplog):
    data = shutil.copytree(demo_capture, tmp_path / "data")
    blur(data / "test/r_001.png")
    nerfcli.train(data, tiny_config, out=tmp_path / "run")
    assert "(blur): test/r_001.png" in caplog.text


def test_held_out_views_far_below_the_training_views_are_told(trained_run, demo_capture, tmp_path):
    data = shutil.copytree(demo_capture, tmp_path / "data")
    for path in (data / "test").iterdir():
        Image.open(path).transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(path)
    (warning,) = findings_of(trained_run, data).warnings
    assert "far below" in warning and "24 training photographs" in warning


def test_a_damaged_held_out_image_does_not_fail_a_finished_run(cli, demo_capture, tiny_config, tmp_path):
    image = shutil.copytree(demo_capture, tmp_path / "data") / "test/r_000.png"
    image.write_bytes(image.read_bytes()[:200])
    status, _, errors = cli("train", tmp_path / "data", "--out", tmp_path / "run", "--config", tiny_config)
    assert (status, "r_000.png" in errors) == (0, True)


def test_judging_leaves_the_pipeline_and_the_random_numbers_as_they_were(trained_run, demo_capture):
    pipeline, capture = nerfcli.load(trained_run).train(), nerfcli.read_capture(demo_capture)
    before, state = {name: value.clone() for name, value in pipeline.state_dict().items()}, torch.get_rng_state()
    assert diagnose(pipeline, capture, nerfcli.Dataset(capture), 600).held_out_psnr
    torch.testing.assert_close(dict(pipeline.state_dict()), before, rtol=0, atol=0)
    assert pipeline.training and torch.equal(state, torch.get_rng_state())


def test_a_photograph_that_is_the_render_but_for_its_exposure_fits(tiny_config, tmp_path):
    write_scene(tmp_path / "data", "unbounded", size=24, views=8, test_views=1)
    pipeline = nerfcli.train(tmp_path / "data", tiny_config, out=tmp_path / "run")
    capture = nerfcli.read_capture(tmp_path / "data")
    darker = pipeline.render(2).color * 2 ** (-1 / 2.2)
    Image.fromarray((255 * darker).round().byte().numpy()).save(capture.image_paths[2])
    misfit = measure(pipeline, nerfcli.Dataset(capture, [2]), torch.tensor([0]), 300)[2]
    assert misfit.psnr > 50
    assert misfit.stops == pytest.approx(-1, abs=0.02)


def test_eval_names_its_worst_view(cli, trained_run, tmp_path):
    status, out, _ = cli("eval", trained_run, "--resolution", 24, "--out", tmp_path)
    report = json.loads((tmp_path / "metrics.json").read_text())
    worst = min(report["frames"], key=lambda frame: frame["psnr"])
    assert (status, report["worst"]) == (0, {"name": worst["name"], "psnr": worst["psnr"]})
    assert worst["name"] in out

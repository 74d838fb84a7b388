import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

import nerfcli
from nerfcli import checkpoint
from nerfcli.checkpoint.header import FILE_NAME
from nerfcli.data.synthetic import write_scene
from nerfcli.geometry.similarity import Similarity


@pytest.fixture(scope="module")
def score(cli):
    def run(*arguments):
        status, out, errors = cli("eval", *arguments, "--json", "--device", "cpu")
        assert status == 0, errors
        return json.loads(out)

    return run


def pixels(path):
    return np.asarray(Image.open(path))


def on_white(path, factor=1):
    rgba = pixels(path) / 255
    color = rgba[..., :3] * rgba[..., 3:] + 1 - rgba[..., 3:]
    side = len(color) // factor
    return np.round(255 * color.reshape(side, factor, side, factor, 3).mean((1, 3))).astype(np.uint8)


@pytest.mark.parametrize("factor", [1, 2])
def test_the_scores_are_those_of_the_written_renders_on_white(score, tiny_run, demo_capture, tmp_path, factor):
    side = 64 // factor
    summary = score(tiny_run, "--out", tmp_path, "--resolution", side)
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    options = {"gaussian_weights": True, "use_sample_covariance": False, "channel_axis": 2, "data_range": 255}
    pairs = [(on_white(demo_capture / f["name"], factor), pixels(tmp_path / f["name"])) for f in metrics["frames"]]
    psnrs = [peak_signal_noise_ratio(*pair) for pair in pairs]
    assert [frame["psnr"] for frame in metrics["frames"]] == pytest.approx(psnrs, abs=0.01)
    assert summary["psnr"] == metrics["psnr"] == pytest.approx(np.mean(psnrs), abs=0.01)
    assert summary["ssim"] == pytest.approx(np.mean([structural_similarity(*p, **options) for p in pairs]), abs=1e-3)
    assert (summary["views"], summary["split"]) == (4, "test")
    assert {"split": "test", "background": "white", "size": [side, side]}.items() <= metrics["protocol"].items()


def test_the_contact_sheet_starts_with_photograph_and_render(score, tiny_run, demo_capture, tmp_path):
    score(tiny_run, "--out", tmp_path, "--views", 1)
    sheet = Image.open(tmp_path / "contact_sheet.jpg")
    side = sheet.width // 4
    for column, shown in enumerate([on_white(demo_capture / "test/r_000.png"), pixels(tmp_path / "test/r_000.png")]):
        tile = sheet.crop((column * side, sheet.height - side, (column + 1) * side, sheet.height))
        assert peak_signal_noise_ratio(shown, np.asarray(tile.resize((64, 64), Image.Resampling.BOX))) > 35


def test_a_crop_is_that_part_of_the_whole_picture(score, tiny_run, tmp_path):
    common = (tiny_run, "--views", 1, "--resolution", "40x30", "--depth")
    score(*common, "--out", tmp_path / "whole")
    score(*common, "--out", tmp_path / "part", "--crop", 13, 9, 17, 12)
    for name, read in (("test/r_000.png", pixels), ("test/r_000.depth.npy", np.load)):
        whole, part = read(tmp_path / "whole" / name), read(tmp_path / "part" / name)
        assert whole.shape[:2] == (30, 40)
        np.testing.assert_allclose(part, whole[9:21, 13:30], rtol=1e-5)


def test_depth_is_the_distance_along_each_ray_in_the_captures_units(cli, score, tiny_config, tmp_path):
    far_and_large = Similarity(turn=(20, 30, 0), scale=9, shift=(4e5, -5e6, 300))
    truth = write_scene(tmp_path / "data", "spheres", size=32, views=24, test_views=1, similarity=far_and_large)
    assert (
        cli("train", tmp_path / "data", "--out", tmp_path / "run", "--config", tiny_config, "--max-steps", 150)[0] == 0
    )
    score(tmp_path / "run", "--out", tmp_path / "out", "--depth")
    depth, true = np.load(tmp_path / "out/test/r_000.depth.npy"), truth.depths["test/r_000.png"]
    assert depth.dtype == np.float32
    assert ((depth > 0) == (true > 0)).mean() > 0.95
    assert np.median(np.abs(depth - true)[true > 0]) < 0.1 * 9


def test_views_are_evenly_spaced_from_the_first(score, tiny_run, tmp_path):
    score(tiny_run, "--split", "train", "--views", 5, "--crop", 0, 0, 2, 2, "--out", tmp_path)
    assert sorted(path.name for path in (tmp_path / "train").iterdir()) == [f"r_{i:03}.png" for i in (0, 4, 9, 14, 19)]


def test_what_a_mask_excludes_does_not_count(score, tiny_run, demo_capture, tmp_path):
    data = shutil.copytree(demo_capture, tmp_path / "data")
    clean = on_white(data / "test/r_000.png")
    spoiled, mask = pixels(data / "test/r_000.png").copy(), np.full((64, 64), 255, np.uint8)
    spoiled[:, :24], mask[:, :24] = (255, 0, 255, 255), 0
    Image.fromarray(spoiled).save(data / "test/r_000.png")
    Image.fromarray(mask).save(data / "mask.png")
    poses = json.loads((data / "transforms_test.json").read_text())
    poses["frames"][0]["mask_path"] = "mask.png"
    (data / "transforms_test.json").write_text(json.dumps(poses))
    summary = score(tiny_run, "--data", data, "--views", 1, "--out", tmp_path / "out")
    render = pixels(tmp_path / "out/test/r_000.png")
    assert summary["psnr"] == pytest.approx(peak_signal_noise_ratio(clean[:, 24:], render[:, 24:]), abs=0.01)


def test_scoring_says_how_it_treated_the_cameras(cli, demo_capture, tiny_config, tmp_path):
    learned = ("--train.appearance", "--train.refine-poses")
    assert cli("train", demo_capture, "--out", tmp_path / "run", "--config", tiny_config, *learned)[0] == 0
    few = ("eval", tmp_path / "run", "--views", 1, "--crop", 0, 0, 2, 2)
    assert "the capture's poses and a neutral exposure; nothing is fitted" in cli(*few)[1]
    assert "their refined poses and a neutral exposure" in cli(*few, "--split", "train")[1]


def resaved(run, folder, source=None, finished=True):
    pipeline = checkpoint.load(run)
    pipeline.catalog = replace(pipeline.catalog, source=str(source or pipeline.catalog.source))
    numbers = {"step": 3, "seconds": 1.0, "finished": finished}
    checkpoint.save(folder / FILE_NAME, pipeline, checkpoint.TrainingState({}, numbers))
    return folder


def test_an_unfinished_run_is_scored_with_a_warning(cli, tiny_run, tmp_path):
    status, out, errors = cli("eval", resaved(tiny_run, tmp_path, finished=False), "--views", 1)
    assert (status, "PSNR" in out, "unfinished" in errors) == (0, True, True)


def test_a_capture_that_has_moved_is_asked_for_unless_it_is_in_the_run(cli, score, tiny_run, demo_capture, tmp_path):
    run = resaved(tiny_run, tmp_path, source=tmp_path / "gone.json")
    status, _, errors = cli("eval", run)
    assert (status, "gone.json" in errors, "--data" in errors) == (2, True, True)
    expected = score(tiny_run, "--views", 1)["psnr"]
    assert score(run, "--views", 1, "--data", demo_capture)["psnr"] == expected
    shutil.copytree(demo_capture, run / "capture")
    assert score(run, "--views", 1)["psnr"] == expected


def test_another_capture_with_the_same_names_is_noticed(cli, tiny_run, tmp_path):
    write_scene(tmp_path / "other", size=16, views=2, test_views=4, similarity=Similarity(scale=2))
    assert "another capture" in cli("eval", tiny_run, "--data", tmp_path / "other", "--crop", 0, 0, 1, 1)[2]


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["--resolution", "0"], "--resolution"),
        (["--resolution", "30000"], "--resolution"),
        (["--crop", 60, 0, 5, 5], "--crop 60 0 5 5"),
        (["--crop", 0, 0, 0, 5], "--crop"),
        (["--views", 0], "--views"),
        (["--split", "val"], "--split test"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(cli, tiny_run, tmp_path, arguments, named):
    status, out, errors = cli("eval", tiny_run, "--out", tmp_path / "out", *arguments)
    assert (status, out, named in errors) == (2, "", True)
    assert not (tmp_path / "out").exists()


def test_depth_needs_a_folder(cli, tiny_run):
    status, _, errors = cli("eval", tiny_run, "--depth")
    assert (status, "--out" in errors) == (2, True)


def test_renders_never_replace_the_photographs(cli, tiny_run, demo_capture, tmp_path):
    data = shutil.copytree(demo_capture, tmp_path / "data")
    status, _, errors = cli("eval", tiny_run, "--data", data, "--out", data)
    assert (status, "photographs" in errors) == (2, True)
    assert (data / "test/r_000.png").read_bytes() == (demo_capture / "test/r_000.png").read_bytes()


def test_scoring_says_when_the_test_cameras_followed_their_neighbours(tiny_run):
    pipeline = checkpoint.load(tiny_run)
    pipeline.config = replace(pipeline.config, train=replace(pipeline.config.train, refine_poses=True))
    pipeline.cameras.poses[:, :, 3] += 0.001
    assert "follow the training cameras" in nerfcli.evaluate(pipeline, views=1)["protocol"]["cameras"]

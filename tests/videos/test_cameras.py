import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from nerfcli.data.reading import read_capture
from nerfcli.geometry.cameras import Cameras
from nerfcli.geometry.distortion import Distortion
from nerfcli.geometry.lenses import WHOLE_SPHERE, Lens
from nerfcli.videos.cameras import export_cameras
from tests.solids import ORIGIN, ball, cameras_around, pipeline_of, to_capture

LENSES = {
    "OPENCV": (Lens.PERSPECTIVE, Distortion(k1=0.1, k2=-0.03, p1=0.01, p2=-0.02), "k1 k2 p1 p2"),
    "FULL_OPENCV": (Lens.PERSPECTIVE, Distortion(0.1, 0.02, 0.3, d1=0.2, d2=0.1, d3=0.05), "k1 k2 p1 p2 k3 k4 k5 k6"),
    "OPENCV_FISHEYE": (Lens.FISHEYE, Distortion(0.05, -0.01, 0.02, 0.03), "k1 k2 k3 k4"),
}
POSES = cameras_around(3, 3, (0.1, 0.5)).poses
SIZES = torch.tensor([[40, 20], [40, 20], [60, 30]])


@pytest.fixture(scope="module")
def pipeline():
    return pipeline_of(ball, cameras=cameras_around(3, 3, (0.1, 0.5)), splits=["test", "train", "train"])


def exported(pipeline, folder, lens, distortion, intrinsics=(1.1, 2.3, 0.52, 0.47)):
    rows = (torch.tensor(row).expand(3, -1) for row in (intrinsics, distortion))
    pipeline.cameras = Cameras(POSES.float(), next(rows), SIZES, next(rows), torch.full((3,), lens))
    pipeline.catalog = replace(pipeline.catalog, source=str(folder / "gone.json"))
    export_cameras(pipeline, folder / "transforms.json")
    return json.loads((folder / "transforms.json").read_text())


@pytest.mark.parametrize("model", LENSES)
def test_colmap_projects_a_point_through_the_file_as_the_run_does(pipeline, tmp_path, model):
    pycolmap = pytest.importorskip("pycolmap")
    lens, distortion, terms = LENSES[model]
    content, point = exported(pipeline, tmp_path, lens, distortion), np.array([0.5, -0.6, 0.3])
    assert content["camera_model"] == model
    for index, frame in enumerate(content["frames"]):
        assert not frame.keys() & content.keys()
        parameters = [frame[key] for key in f"fl_x fl_y cx cy {terms}".split()]
        camera = pycolmap.Camera(model=model, width=frame["w"], height=frame["h"], params=parameters)
        matrix = np.array(frame["transform_matrix"])
        local = (to_capture(point) - matrix[:3, 3]) @ matrix[:3, :3] * [1, -1, -1]
        expected = pipeline.cameras.project(index, torch.tensor(point))[0] * SIZES[index]
        np.testing.assert_allclose(camera.img_from_cam(local[None])[0], expected, atol=1e-3)


@pytest.mark.parametrize(
    "optics",
    [
        *(lens[:2] for lens in LENSES.values()),
        (Lens.FISHEYE, Distortion(k1=0.02, p1=0.01, p2=-0.02)),
        (Lens.EQUIRECTANGULAR, Distortion(), WHOLE_SPHERE),
        (Lens.EQUAL_AREA, Distortion(), WHOLE_SPHERE),
    ],
)
def test_nerfcli_reads_back_the_same_rays_and_split(pipeline, tmp_path, optics):
    exported(pipeline, tmp_path, *optics)
    for name, size in zip(pipeline.catalog.names, SIZES.tolist(), strict=True):
        Image.new("RGB", size).save(tmp_path / name)
    capture, index, uv = read_capture(tmp_path), torch.arange(3), torch.tensor([0.1, 0.8])
    read = pipeline.frame.cameras_to_field(capture.cameras)
    torch.testing.assert_close(read.float().rays(index, uv), pipeline.cameras.rays(index, uv))
    assert (capture.names, capture.splits) == (pipeline.catalog.names, pipeline.catalog.splits)


def test_the_file_has_what_the_other_programs_ask_for(pipeline, tmp_path):
    content = exported(pipeline, tmp_path, Lens.FISHEYE, Distortion())
    assert content["val_filenames"] == content["test_filenames"] == ["0.png"]
    assert all(frame["is_fisheye"] and frame["k4"] and "p1" not in frame for frame in content["frames"])
    np.testing.assert_allclose(ORIGIN * content["scale"] + content["offset"], 0.5, atol=1e-6)
    corners = to_capture(np.mgrid[-1:2:2, -1:2:2, -1:2:2].reshape(3, -1).T) * content["scale"] + content["offset"]
    assert (corners.min(), corners.max()) == pytest.approx((0, 1), abs=1e-6)


def test_the_file_finds_the_images_from_anywhere_and_has_the_captures_poses(cli, tiny_run, demo_capture, tmp_path):
    assert cli("export", "cameras", tiny_run, "--out", tmp_path / "deep/cameras.json")[0] == 0
    content = json.loads((tmp_path / "deep/cameras.json").read_text())
    original = [json.loads((demo_capture / f"transforms_{split}.json").read_text()) for split in ("test", "train")]
    for frame, own in zip(content["frames"], original[0]["frames"] + original[1]["frames"], strict=True):
        assert (tmp_path / "deep" / frame["file_path"]).samefile((demo_capture / own["file_path"]).with_suffix(".png"))
        np.testing.assert_allclose(frame["transform_matrix"], own["transform_matrix"], atol=1e-5)
    assert len(read_capture(tmp_path / "deep/cameras.json")) == 28


def test_as_a_path_the_file_gives_the_renders_of_eval(cli, tiny_run, tmp_path):
    cameras, small = tmp_path / "cameras.json", ("--resolution", 32)
    cli("export", "cameras", tiny_run, "--out", cameras)
    cli("export", "video", tiny_run, "--out", tmp_path / "video", "--path", cameras, "--frames", 4, *small)
    cli("eval", tiny_run, "--out", tmp_path / "eval", "--split", "train", *small)
    # The second of four frames is the tenth of 28 cameras, which follows the four test cameras.
    frame, render = (
        np.asarray(Image.open(tmp_path / name)) for name in ("video/render_00001.png", "eval/train/r_005.png")
    )
    np.testing.assert_allclose(frame.astype(int), render, atol=1)


def test_refined_poses_are_the_ones_written(cli, demo_capture, tiny_config, tmp_path):
    options = ("--config", tiny_config, "--max-steps", 400, "--train.batch-samples", 256, "--train.refine-poses")
    assert cli("train", demo_capture, "--out", tmp_path / "run", *options)[0] == 0
    assert "refined" in cli("export", "cameras", tmp_path / "run", "--out", tmp_path / "cameras.json")[1]
    moved = read_capture(tmp_path / "cameras.json").cameras.poses - read_capture(demo_capture).cameras.poses
    assert moved[:4].abs().max() < 1e-5 < moved[4:].abs().amax((1, 2)).min()


@pytest.mark.parametrize(("name", "named"), [("transforms_test.json", "own pose file"), ("cameras.txt", ".json")])
def test_a_wrong_name_is_refused(cli, tiny_run, demo_capture, name, named):
    before = {path: path.read_bytes() for path in demo_capture.glob("*.*")}
    status, _, errors = cli("export", "cameras", tiny_run, "--out", demo_capture / name)
    assert (status, named in errors) == (2, True)
    assert {path: path.read_bytes() for path in demo_capture.glob("*.*")} == before

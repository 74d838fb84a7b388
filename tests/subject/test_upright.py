"""Photographs that are stored on their side, and --up."""

import json
from dataclasses import fields

import numpy as np
import pytest
import torch
import trimesh
from PIL import Image, ImageOps
from scipy.spatial.transform import Rotation

import nerfcli
from nerfcli.cli import main
from nerfcli.data.reading import read_capture
from nerfcli.geometry.cameras import Cameras, rolled
from nerfcli.meshes.export import export_mesh
from nerfcli.meshes.settings import MeshSettings
from nerfcli.scene.layout import find_up, poses_as_held
from nerfcli.videos.export import VideoSettings, export_video
from nerfcli.videos.paths.choosing import GENERATED, generate, usual_picture
from tests.data.formats.captures import default_frames, ring, save_json
from tests.solids import AXES, SCALE, ball, cameras_around, can, pipeline_of

LOOKING_UP = ring(16) * [[1], [1], [-1]] * [1, -1, 1, 1]


def top_of(orientation):
    """Which stored edge Pillow shows on top, as a direction in the stored camera's x and y."""
    edges = Image.fromarray(np.uint8([[0, 1, 0], [2, 0, 3], [0, 4, 0]]))
    edges.getexif()[274] = orientation
    return {1: (0, -1), 2: (-1, 0), 3: (1, 0), 4: (0, 1)}[ImageOps.exif_transpose(edges).getpixel((1, 0))]


def up_found(folder, tags, stored_as):
    poses = LOOKING_UP.copy()
    (folder / "images").mkdir()
    for index, pose in enumerate(poses):
        x, y = top_of(stored_as[index % len(stored_as)])
        pose[:, :2] = pose[:, :2] @ [[-y, x], [-x, -y]]
        exif = Image.Exif()
        exif[274] = tags[index % len(tags)]
        Image.new("RGB", (40, 30)).save(folder / f"images/{index:02}.png", exif=exif)
    return find_up(poses_as_held(read_capture(save_json(folder, default_frames(poses))), list(range(len(poses)))))


@pytest.mark.parametrize("tags", [*([tag] for tag in range(1, 9)), [1, 6, 8]], ids=str)
def test_up_follows_the_exif_orientation(tmp_path, tags):
    np.testing.assert_allclose(up_found(tmp_path, tags, tags), [0, 0, 1], atol=0.01)


def test_a_tag_that_was_left_on_upright_pixels_is_not_believed(tmp_path):
    np.testing.assert_allclose(up_found(tmp_path, [6], [1]), [0, 0, 1], atol=0.01)


def portraits(turns):
    """Cameras whose upright pictures are 20x40, and are stored after some quarter turns."""
    poses = rolled(cameras_around(16, 3, (0.0, 0.5)).poses, torch.full((16,), turns))
    size = torch.tensor([[40, 20] if turns % 2 else [20, 40]] * 16)
    return Cameras(poses, torch.cat([70 / size, torch.full((16, 2), 0.5)], 1), size)


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_video_is_the_same_however_the_photographs_are_stored(turns):
    upright, turned = (pipeline_of(can, cameras=portraits(each)) for each in (0, turns))
    assert usual_picture(turned)[0] == (20, 40)
    for name in GENERATED:
        paths = [generate(pipeline, name, 5, (20, 40)).keyframes for pipeline in (upright, turned)]
        torch.testing.assert_close(paths[0].state_dict(), paths[1].state_dict())


def first_frame(pipeline, folder, **settings):
    export_video(pipeline, VideoSettings(out=folder, frames=1, **settings))
    return np.asarray(Image.open(folder / "render_00000.png")).astype(int)


def test_a_wide_video_of_a_tall_subject_shows_all_of_it(tmp_path):
    pipeline = pipeline_of(can, cameras=portraits(1))
    covered = (first_frame(pipeline, tmp_path, resolution=(60, 40)) < 250).any(-1)
    assert covered.any(1).sum() == (first_frame(pipeline, tmp_path) < 250).any(-1).any(1).sum() > 15
    assert not covered[[0, -1]].any()


def test_fog_in_front_of_a_generated_path_is_not_drawn(tmp_path):
    cameras = cameras_around(16, 1.8, (0.1, 0.6))
    clear = pipeline_of(ball, "unbounded", cameras)
    cloud = 0.8 * generate(clear, "orbit", 1, (40, 40)).keyframes.poses[0, :, 3]
    foggy = pipeline_of(lambda at: torch.minimum(ball(at), ball(at, 0.12, cloud.tolist())), "unbounded", cameras)
    view = generate(foggy, "orbit", 1, (40, 40)).keyframes
    assert (foggy.render(view).color - clear.render(view).color).abs().mean() > 0.03
    assert np.abs(first_frame(foggy, tmp_path) - first_frame(clear, tmp_path)).mean() < 1


@pytest.mark.parametrize("up", [AXES[2], -AXES[2], AXES[0], (3, -2, 0.5)], ids=["same", "opposite", "level", "any"])
def test_generated_paths_are_level_about_a_given_up(up):
    pipeline = pipeline_of(ball)
    pipeline.frame.up = up
    poses = pipeline.frame.to_capture.pose(generate(pipeline, "orbit", 9, (8, 8)).keyframes.poses.numpy())
    np.testing.assert_allclose(poses[:, :, 0] @ up, 0, atol=1e-9)
    assert (poses[:, :, 1] @ up < 0).all()


def test_an_upright_mesh_and_its_box_follow_a_given_up(tmp_path):
    turn = Rotation.from_euler("y", 40, degrees=True).as_matrix()
    pipeline = pipeline_of(lambda points: can(points @ points.new_tensor(turn)))
    pipeline.frame.up = turn[:, 2] @ AXES
    lower_part = {"upright": True, "upright_box": (-1, -1, -1, 1, 1, 0), "resolution": 32}
    export_mesh(pipeline, MeshSettings(out=tmp_path / "can.ply", **lower_part))
    np.testing.assert_allclose(trimesh.load(tmp_path / "can.ply").extents / SCALE, [0.6, 0.6, 0.5], atol=0.05)


@pytest.mark.parametrize("command", [name for name in main.COMMANDS if name.startswith(("export", "view"))])
def test_the_viewer_and_every_export_take_up(command):
    options = main.command(command)[0]
    assert "up" in [option.name for option in fields(options)]


def test_exported_cameras_state_the_given_up_and_do_not_move(cli, tiny_run, tmp_path):
    for name, options in ("own", []), ("given", ["--up", 0, -2, 0]):
        assert cli("export", "cameras", tiny_run, "--out", tmp_path / f"{name}.json", *options)[0] == 0
    own, given = (json.loads((tmp_path / f"{name}.json").read_text()) for name in ("own", "given"))
    assert given == own | {"up": [0, -1, 0]} != own


def test_an_exported_model_keeps_the_given_up_and_its_pictures(cli, tiny_run, tmp_path):
    assert cli("export", "model", tiny_run, "--out", tmp_path / "model.safetensors", "--up", 3, 0, -4)[0] == 0
    model = nerfcli.load(tmp_path / "model.safetensors")
    assert model.frame.up == pytest.approx((0.6, 0, -0.8))
    torch.testing.assert_close(model.render(0, 8).color, nerfcli.load(tiny_run).render(0, 8).color, atol=0.02, rtol=0)


@pytest.mark.parametrize("up", [(0, 0, 0), (0, "nan", 1), ("inf", 0, 0), (0, 1)])
def test_an_up_that_is_no_direction_is_refused(cli, tiny_run, tmp_path, up):
    status, _, errors = cli("export", "cameras", tiny_run, "--out", tmp_path / "cameras.json", "--up", *up)
    assert (status, "--up" in errors) == (2, True)

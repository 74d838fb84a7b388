import json

import numpy as np
import pytest
import torch

from nerfcli.config import DataConfig
from nerfcli.data.dataset import Dataset
from nerfcli.data.images import read_photograph
from nerfcli.data.reading import read_capture
from tests.data.formats.captures import SIZE, default_frames, json_capture, ring, save_json, save_pictures

POSES = ring(24, target=(0, 0, 0))


def walls(pose):
    """The depth of a cube from -4 to 4, seen from inside."""
    y, x = np.mgrid[:30, :40] + 0.5
    directions = np.stack([(x - 18) / 50, (y - 16.5) / 54, np.ones_like(x)], -1) @ pose[:, :3].T
    return ((4 * np.sign(directions) - pose[:, 3]) / directions).min(-1)


def with_depth(folder, unit, poses=POSES, **keys):
    save_pictures(folder / "images", [f"{index:02}.png" for index in range(24)])
    for index, pose in enumerate(POSES):
        np.save(folder / f"{index}.npy", walls(pose) / unit)
    frames = [frame | {"depth_file_path": f"{index}.npy"} for index, frame in enumerate(default_frames(poses))]
    return save_json(folder, frames, **keys)


@pytest.mark.parametrize("unit", [0.001, 1, 0.01, 1 / 5000, 0.37, 0.0025, 40])
def test_depth_in_a_unit_that_nothing_states_is_fitted_to_the_cameras(tmp_path, unit):
    capture = read_capture(with_depth(tmp_path, unit))
    assert capture.depth_scale == pytest.approx(unit, rel=0.01)
    assert not capture.doubts


def test_a_pose_files_unit_that_does_not_fit_gives_way_to_the_one_that_does(tmp_path):
    capture = read_capture(with_depth(tmp_path, 1, integer_depth_scale=0.001))
    assert (capture.depth_scale, capture.doubts) == (1, ())
    assert capture.depth_agreement > 0.9


def test_the_options_unit_is_kept_with_a_warning_that_names_the_one_that_fits(tmp_path, caplog):
    assert read_capture(with_depth(tmp_path, 1), DataConfig(depth_scale=0.001)).depth_scale == 0.001
    assert "would with --data.depth-scale 1." in caplog.text


@pytest.mark.parametrize(
    "wrong", [POSES * [-1, -1, 1, 1], POSES * [1, -1, -1, 1], np.random.default_rng(0).permutation(POSES)]
)
def test_depth_that_fits_the_poses_at_no_scale_is_left_out_with_a_warning(cli, tmp_path, wrong):
    report = json.loads(cli("inspect", with_depth(tmp_path, 0.001, wrong), "--json")[1])
    assert any("do not fit the cameras in steps of 0.001" in warning for warning in report["warnings"])
    assert not Dataset(capture := read_capture(tmp_path)).has_depth
    assert tmp_path / "3.npy" in capture.all_paths
    assert Dataset(read_capture(tmp_path, DataConfig(depth_scale=0.001))).has_depth


def test_held_out_depth_has_no_say_in_the_unit(tmp_path):
    with_depth(tmp_path, 1)
    for index in 0, 8, 16:
        (tmp_path / f"{index}.npy").write_text("unreadable")
    assert read_capture(tmp_path).depth_scale == 1


@pytest.mark.parametrize("lens", [{"k1": -0.9}, {"k2": -9}, {"is_fisheye": True, "k1": -0.9}])
def test_pixels_on_which_no_ray_lands_are_left_out_with_a_warning(tmp_path, caplog, lens):
    capture = read_capture(json_capture(tmp_path, **lens))
    uv = (torch.cartesian_prod(torch.arange(30), torch.arange(40)).flip(1).double() + 0.5) / torch.tensor(SIZE)
    origin, directions = capture.cameras.rays(0, uv)
    returns = (capture.cameras.project(0, origin + directions)[0] - uv).norm(dim=1) < 1e-5
    assert 0.5 < returns.double().mean() < 0.99
    assert (read_photograph(capture, 0, SIZE, DataConfig()).used.flatten() != returns).sum() <= 2
    assert Dataset(capture).has_ignored
    assert "cannot be undone" in caplog.text


def test_a_lens_that_folds_only_outside_the_picture_gets_no_warning(tmp_path):
    capture = read_capture(json_capture(tmp_path, k1=-0.3))
    assert not capture.doubts
    assert not Dataset(capture).has_ignored

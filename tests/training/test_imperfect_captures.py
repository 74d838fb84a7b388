"""Captures with a known fault, trained with the option that mends it."""

import numpy as np
import pytest
from imageio.v3 import imread
from scipy.spatial.transform import Rotation

import nerfcli
from tests.training.scored import train_scene

SCENE = "room"
VIEWS = 48


@pytest.fixture(scope="module")
def faultless(tmp_path_factory):
    return train_scene(tmp_path_factory.mktemp("faultless"), SCENE, views=VIEWS)


def magenta(pictures):
    """Of the pixel most like the intruder, how far both red and blue exceed green."""
    colors = np.stack(list(pictures))
    return (np.minimum(colors[..., 0], colors[..., 2]) - colors[..., 1]).max()


def test_a_masked_intruder_leaves_no_trace(tmp_path, faultless):
    masked = train_scene(tmp_path, SCENE, views=VIEWS, intruder=True)
    pictures, clean = masked.pictures("train"), faultless.pictures("train")
    assert magenta(imread(masked.capture / name) / 255 for name in pictures) > 0.5
    assert magenta(it.color for it in pictures.values()) < magenta(it.color for it in clean.values()) + 0.05
    assert masked.psnr() > faultless.psnr() - 1


def test_depth_images_halve_the_depth_error_of_four_views(tmp_path):
    without = train_scene(tmp_path / "without", "forward", views=4).depth_error()
    supervised = train_scene(tmp_path / "with", "forward", views=4, depth=True).depth_error()
    assert supervised < without / 2


def test_exposures_that_vary_by_30_percent_cost_under_1_db(tmp_path, faultless):
    varied = train_scene(tmp_path, SCENE, "--train.appearance", views=VIEWS, exposure=0.3)
    assert varied.psnr() > faultless.psnr() - 1


def test_early_fog_does_not_harden_into_floaters_under_a_sky_of_varying_exposure(tmp_path):
    assert train_scene(tmp_path, "unbounded", "--train.appearance", views=40, exposure=0.3).psnr() > 27


def mean_degrees_off(found, true):
    """Between poses [N, 3, 4], after the similarity that best aligns their positions."""
    centred = [poses[..., 3] - poses[..., 3].mean(0) for poses in (true, found)]
    aligned = Rotation.align_vectors(*centred)[0] * Rotation.from_matrix(found[..., :3])
    return np.degrees((aligned * Rotation.from_matrix(true[..., :3]).inv()).magnitude().mean())


def test_poses_disturbed_by_half_a_degree_come_back_to_a_tenth(tmp_path):
    scene = {"size": 160, "views": 48, "test_views": 1, "pose_error": 0.5}
    trained = train_scene(tmp_path, "demo", "--train.refine-poses", steps=1200, **scene)
    pipeline, capture = nerfcli.load(trained.run, device="cpu"), nerfcli.read_capture(trained.capture)
    views = capture.indices("train")
    true = np.stack([trained.truth.poses[capture.names[view]] for view in views])
    assert mean_degrees_off(capture.cameras.poses[views].numpy(), true) == pytest.approx(0.5, abs=1e-3)
    assert mean_degrees_off(pipeline.frame.cameras_to_capture(pipeline.cameras).poses[views].numpy(), true) < 0.1

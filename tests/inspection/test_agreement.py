from dataclasses import replace

import pytest
import torch

from nerfcli.config import DataConfig
from nerfcli.data.capture import SparsePoints
from nerfcli.data.reading import read_capture
from nerfcli.data.synthetic import write_scene
from nerfcli.inspection.agreement import measure_agreement


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    folder = tmp_path_factory.mktemp("agreement")
    write_scene(folder, "aerial", size=48, views=16, test_views=1, depth=True, points=1500)
    return read_capture(folder)


def test_true_poses_agree_with_points_and_depth(capture):
    agreement = measure_agreement(capture, DataConfig())
    assert agreement.depth > 0.8
    assert agreement.point_colors > 0.6
    assert not list(agreement.warnings())


@pytest.mark.parametrize("signs", [(-1, -1, 1, 1), (1, -1, 1, 1)])
def test_turned_or_mirrored_cameras_show_unrelated_colours_at_the_points(capture, signs):
    wrong = capture.cameras.with_poses(capture.cameras.poses * torch.tensor(signs))
    (warning,) = measure_agreement(replace(capture, cameras=wrong), DataConfig()).warnings()
    assert "unrelated colours" in warning


def test_sightings_outside_their_pictures_are_counted(capture):
    positions, frames = capture.points.positions, torch.arange(len(capture))[:, None]
    seen = capture.cameras.project(frames, positions.expand(len(capture), -1, -1))[1].T.nonzero()
    tracked = replace(capture, points=SparsePoints(positions, seen))
    assert measure_agreement(tracked, DataConfig()).points_in_view == 1
    zoomed = capture.cameras[:]
    zoomed.intrinsics[:, :2] *= 2
    (warning,) = measure_agreement(replace(tracked, cameras=zoomed), DataConfig()).warnings()
    assert "outside the pictures that saw them" in warning

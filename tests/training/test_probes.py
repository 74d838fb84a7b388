from dataclasses import replace

import numpy as np
import pytest
import torch

from nerfcli.config import SceneConfig
from nerfcli.data.dataset import Dataset
from nerfcli.data.reading import read_capture
from nerfcli.data.synthetic import write_scene
from nerfcli.geometry.frame import SceneFrame
from nerfcli.scene.matching import match_corners
from nerfcli.training.probes import sight_lines

FRAME = SceneFrame(SceneConfig(kind="unbounded", up=(0, 1, 1), heading=(1, 0, 0), center=(1, 2, 3), radius=3))


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    folder = tmp_path_factory.mktemp("capture")
    return write_scene(folder, "unbounded", size=32, points=4000), read_capture(folder)


def draw(capture, points):
    """Where 500 empty rays start and end, in the capture's coordinates."""
    cameras = FRAME.cameras_to_field(capture.cameras).float()
    lines = sight_lines(replace(capture, points=points), match_corners(capture, Dataset(capture), 0), FRAME, cameras)
    rays = lines[torch.randint(len(lines), (500,), generator=torch.Generator().manual_seed(0))]
    ends = rays.origins + rays.near[:, None] * rays.directions
    return FRAME.points_to_capture(rays.origins), FRAME.points_to_capture(ends)


def test_a_ray_runs_from_a_training_camera_to_just_short_of_a_point_that_it_saw(scene):
    capture = scene[1]
    trained, held_out = capture.indices("train")[3], capture.indices("test")[0]
    points = replace(capture.points, observations=torch.tensor([[7, trained], [9, held_out]]))
    starts, ends = draw(capture, points)
    camera = capture.cameras.poses[trained, :, 3]
    np.testing.assert_allclose(starts, camera.expand_as(starts), atol=1e-4)
    np.testing.assert_allclose(ends, camera.lerp(points.positions[7], 0.95).expand_as(ends), atol=1e-4)


def test_points_without_tracks_rarely_send_a_ray_through_a_solid(scene):
    truth, capture = scene
    starts, ends = draw(capture, capture.points)
    inside = [truth.distance(starts.lerp(ends, share)) < 0 for share in np.linspace(0, 1, 50)]
    assert np.any(inside, axis=0).mean() < 0.02

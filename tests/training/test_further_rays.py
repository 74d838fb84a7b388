from dataclasses import replace

import numpy as np
import pytest
import torch

from nerfcli.config import SceneConfig
from nerfcli.config.files import read_config
from nerfcli.data.dataset import Dataset
from nerfcli.data.reading import read_capture
from nerfcli.data.synthetic import write_scene
from nerfcli.geometry.frame import SceneFrame
from nerfcli.pipeline import Catalog, Pipeline
from nerfcli.sampling.dice import Dice
from nerfcli.scene.matching import match_corners
from nerfcli.training.further_rays import FurtherRays, sight_lines
from tests.data.photographs import capture_of_arrays, noise

SCENE = SceneConfig(kind="unbounded", up=(0, 1, 1), heading=(1, 0, 0), center=(1, 2, 3), radius=3)
FRAME = SceneFrame(SCENE)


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


def further_rays(capture, tiny_config, **weights):
    """Of 40 rounds of 4 steps, each kind's as [N, 8]; and the cameras."""
    config = replace(read_config(tiny_config, {f"train.{name}": it for name, it in weights.items()}), scene=SCENE)
    pipeline = Pipeline(config, FRAME.cameras_to_field(capture.cameras), Catalog(capture.names, capture.splits, ""))
    dataset, dice = Dataset(capture), Dice(torch.Generator().manual_seed(0), "cpu")
    further = FurtherRays(pipeline, capture, dataset, match_corners(capture, dataset, 0), dice)
    rounds = [further.draw(200, 4) for _ in range(40)]
    return {name: torch.cat([it[name].flatten(0, 1) for it in rounds]) for name in rounds[0]}, pipeline.cameras


def test_a_plain_line_never_crosses_an_edge_or_a_texture(tmp_path, tiny_config):
    image = noise(120, 120, 3, seed=0)
    image[:, :40], image[:, 40:80] = 90, 160
    rays, cameras = further_rays(capture_of_arrays(tmp_path, [image]), tiny_config, flatness_weight=1)
    thirds = (cameras.project(0, rays["flatness"][:, :3] + rays["flatness"][:, 3:6])[0][:, 0] * 3).long().view(-1, 3)
    assert len(thirds) > 1000 and (thirds == thirds[:, :1]).all() and thirds.max() == 1


def test_the_rays_around_the_cameras_leave_them_all_evenly_in_all_directions(scene, tiny_config):
    rays, _ = further_rays(scene[1], tiny_config, clearance_weight=1)
    origins, around = rays["clearance"][:, :3], rays["clearance"][:, 3:6]
    assert len(around) == 160 * 13 and len(origins.unique(dim=0)) == len(scene[1].indices("train"))
    assert around.mean(0).abs().max() < 0.04
    torch.testing.assert_close(around.T @ around / len(around), torch.eye(3) / 3, rtol=0, atol=0.02)

import numpy as np
import pytest

from nerfcli import checkpoint
from nerfcli.viewer.sketch import Draft
from nerfcli.viewer.stage import Stage
from nerfcli.viewer.viewpoint import Sight
from tests.solids import ball, cameras_around, pipeline_of


@pytest.fixture(scope="module")
def stages(trained_run):
    """The same run as it was trained, and with another up."""
    plain, leaning = checkpoint.load(trained_run), checkpoint.load(trained_run)
    leaning.frame.up = (0.0, 0.6, 0.8)
    return Stage(plain), Stage(leaning)


def test_the_starting_box_holds_the_subject_from_its_foot_to_the_tip_of_an_aerial():
    def scene(points):
        aerial = (points[:, :2].norm(dim=-1) - 0.006).maximum((points[:, 2] - 0.1).abs() - 0.2)
        return ball(points, 0.3, (0, 0, -0.2)).minimum(aerial).minimum(points[:, 2] + 0.5)

    box = Stage(pipeline_of(scene, "unbounded", cameras_around(16, 2, (0.15, 0.7), fov=45))).subject_box()
    assert -0.56 < box[2] < -0.5 and 0.3 < box[5] < 0.45


def test_another_up_levels_the_first_view_and_the_crop_box_with_it(stages):
    stage = stages[1]
    right = stage.to_capture.pose(stage.home(1.5).pose)[:, 0]
    box = stage.look("color", (0, 0, 0, 1, 1, 1)).box.moved(stage.pipeline.frame.to_capture)
    assert right @ (0, 0.6, 0.8) == pytest.approx(0, abs=1e-6)
    np.testing.assert_allclose(box.pose[:, 2], (0, 0.6, 0.8), atol=1e-6)


def test_another_up_moves_no_clicked_point_and_no_saved_camera(stages, tmp_path):
    points = []
    for stage in stages:
        sight = Sight(stage.through(8, 1), (64, 64), stage.lens(8))
        points.append(stage.to_capture.points(stage.surface_under(sight, stage.look("color", None), (0.5, 0.55))))
    np.testing.assert_allclose(*points, atol=1e-3)

    plain, leaning = (Draft(stage, tmp_path) for stage in stages)
    leaning.splice(0, 0, stages[1].through(8, 1))
    plain.open(leaning.rescue())
    np.testing.assert_allclose(plain.sketch.keyframes[0].pose, stages[0].through(8, 1).pose, atol=1e-5)

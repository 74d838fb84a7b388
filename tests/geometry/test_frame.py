import pytest
import torch

from nerfcli.config import SceneConfig
from nerfcli.errors import UserError
from nerfcli.geometry.cameras import Cameras
from nerfcli.geometry.frame import SceneFrame

# y is up, and the place is as far from the origin as a map's coordinates are.
SCENE = SceneConfig(kind="room", up=(0, 3, 0), heading=(0, 1, 1), center=(4e6, 10, -5e5), radius=2)


def double(values):
    return torch.tensor(values, dtype=torch.float64)


def test_the_box_becomes_the_unit_cube_with_z_up_and_x_along_the_level_heading():
    points = double(SCENE.center) + double([[0, 0, 0], [0, 0, 2], [2, 0, 0], [0, 2, 0]])
    expected = double([[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1]])
    torch.testing.assert_close(SceneFrame(SCENE).points_to_field(points), expected)


def test_a_frame_cast_to_half_precision_still_returns_points_to_a_micron():
    frame = SceneFrame(SCENE).half()
    points = double(SCENE.center) + torch.rand(50, 3, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(
        frame.points_to_capture(frame.points_to_field(points).float()), points, rtol=0, atol=1e-6
    )


def test_cameras_in_the_field_see_its_points_where_the_captures_cameras_see_theirs():
    frame, center = SceneFrame(SCENE), double(SCENE.center)
    pose = torch.cat([torch.eye(3), (center - double([0.3, 0.1, 4]))[:, None]], 1)
    cameras, points = Cameras.pinhole(pose[None], 60, (40, 30)), center + double([[0, 0, 0], [0.5, -0.4, 1]])
    moved = frame.cameras_to_field(cameras)
    torch.testing.assert_close(moved.project(0, frame.points_to_field(points)), cameras.project(0, points))
    torch.testing.assert_close(frame.cameras_to_capture(moved).poses, cameras.poses, rtol=0, atol=1e-8)


def test_a_heading_along_up_is_refused():
    with pytest.raises(UserError, match=r"scene\.heading is parallel"):
        SceneFrame(SceneConfig(kind="room", up=(0, 0, 1), heading=(0, 0, -2), center=(0, 0, 0), radius=1))


def test_a_scene_that_is_not_fitted_yet_is_refused():
    with pytest.raises(UserError, match="fit_scene"):
        SceneFrame(SceneConfig(kind="room"))

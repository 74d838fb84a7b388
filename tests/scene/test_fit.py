import json
from dataclasses import asdict, replace

import numpy as np
import pytest
import torch
from PIL import Image

from nerfcli.config import SceneConfig
from nerfcli.errors import UserError
from nerfcli.geometry.cameras import Cameras
from nerfcli.geometry.frame import SceneFrame
from nerfcli.geometry.similarity import Similarity
from nerfcli.scene.fit import describe_scene, fit_scene

KINDS = {"demo": "object", "unbounded": "unbounded", "room": "room", "forward": "forward", "aerial": "aerial"}
ELSEWHERE = Similarity(turn=(70, -110, 35), scale=37.5, shift=(4e5, -2e6, 900))


def in_box(scene, points):
    """The max norm of each point in the field's space, where the box ends at 1."""
    return SceneFrame(scene).points_to_field(torch.as_tensor(points)).abs().amax(-1)


def degrees_between(first, second):
    return np.degrees(np.arccos(min(1, np.dot(first, second) / np.linalg.norm(first) / np.linalg.norm(second))))


@pytest.mark.parametrize("points", [0, 500])
@pytest.mark.parametrize("name", KINDS)
def test_the_kind_and_up_are_found(shoot, name, points):
    scene = shoot(name, points=points).fit()
    assert scene.kind == KINDS[name]
    assert degrees_between(scene.up, (0, 0, 1)) < 1


@pytest.mark.parametrize("points", [0, 500])
@pytest.mark.parametrize("name", KINDS)
def test_a_moved_turned_and_scaled_capture_has_the_same_cameras_in_the_field(shoot, name, points):
    here, there = shoot(name, points=points), shoot(name, points=points, similarity=ELSEWHERE)
    poses = [SceneFrame(shot.fit()).cameras_to_field(shot.capture.cameras).poses for shot in (here, there)]
    torch.testing.assert_close(*poses, rtol=0, atol=1e-4)


@pytest.mark.parametrize("name", ["demo", "spheres"])
def test_an_objects_cube_holds_all_of_it_and_little_more(shoot, name):
    shot = shoot(name, size=128)
    assert 0.85 < in_box(shot.fit(), shot.truth.seen_points()).max() < 1


@pytest.mark.parametrize("evidence", [{}, {"points": 500}, {"depth": True}], ids=["photographs", "points", "depth"])
@pytest.mark.parametrize("name", ["room", "aerial"])
def test_the_box_fits_a_room_or_a_terrain_whatever_shows_its_depth(shoot, name, evidence):
    shot = shoot(name, **evidence)
    assert 0.6 < in_box(shot.fit(), shot.truth.seen_points()).quantile(0.9) < 1.1


@pytest.mark.parametrize("lens", ["fisheye", "equirectangular"])
def test_a_room_is_found_through_a_wide_lens(shoot, lens):
    shot = shoot("room", lens=lens)
    assert (scene := shot.fit()).kind == "room"
    assert 0.6 < in_box(scene, shot.truth.seen_points()).quantile(0.9) < 1.1


@pytest.mark.parametrize("name", ["forward", "unbounded"])
def test_the_subject_of_photographs_is_in_the_box(shoot, name):
    shot = shoot(name)
    assert in_box(shot.fit(), shot.truth.spheres[0, :3]) < 0.8


def test_a_long_lens_gets_a_box_of_about_what_it_shows(shoot):
    shot = shoot("unbounded")
    cameras = shot.capture.cameras
    zoomed = replace(shot.capture, cameras=Cameras.pinhole(cameras.poses, 8, cameras.size(0)))
    half_view = 3 * np.tan(np.radians(4))  # the cameras stand 3 from the subject
    assert half_view < fit_scene(zoomed, shot.dataset, SceneConfig()).radius < 4 * half_view


def test_stray_points_do_not_move_a_rooms_box(shoot):
    shot = shoot("room", points=500)
    positions = shot.capture.points.positions.clone()
    positions[::50] *= 1000
    strayed = replace(shot.capture, points=replace(shot.capture.points, positions=positions))
    assert fit_scene(strayed, shot.dataset, SceneConfig()).radius == pytest.approx(shot.fit().radius, rel=0.15)


def test_test_views_have_no_say(shoot):
    shot = shoot("unbounded")
    poses = shot.capture.cameras.poses.clone()
    poses[shot.capture.indices("test"), :, 3] += 100
    moved = replace(shot.capture, cameras=shot.capture.cameras.with_poses(poses))
    assert fit_scene(moved, shot.dataset, SceneConfig()) == shot.fit()


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize(
    "given", [{"up": (0, 1, 1)}, {"heading": (1, 1, 0)}, {"center": (0.1, 0.2, 0.3)}, {"radius": 2.5}], ids=str
)
def test_a_given_key_is_kept_and_the_rest_are_found(shoot, name, given):
    found = asdict(shoot(name, points=500).fit(**given))
    assert None not in found.values()
    assert found | given == found
    assert found["kind"] == KINDS[name]


@pytest.mark.parametrize("kind", KINDS.values())
@pytest.mark.parametrize("name", KINDS)
def test_any_kind_can_be_asked_of_any_capture(shoot, name, kind):
    shot = shoot(name, points=500)
    assert (scene := shot.fit(kind=kind)).kind == kind
    assert in_box(scene, shot.truth.seen_points()).min() < 1


def test_a_cube_about_a_given_centre_still_holds_the_object(shoot):
    shot = shoot("spheres")
    assert in_box(shot.fit(center=(0.5, 0.5, 0.5)), shot.truth.seen_points()).max() < 1


def test_a_fitted_scene_is_left_as_it_is(shoot):
    shot = shoot("demo")
    assert shot.fit(**asdict(shot.fit())) == shot.fit()


def stored_on_their_side(folder):
    for path in folder.glob("*/*.png"):
        Image.fromarray(np.rot90(np.asarray(Image.open(path)))).save(path)
    for path in folder.glob("*.json"):
        content = json.loads(path.read_text())
        for frame in content["frames"]:
            frame["transform_matrix"] = (np.array(frame["transform_matrix"])[:, [1, 0, 2, 3]] * [-1, 1, 1, 1]).tolist()
        path.write_text(json.dumps(content))


def test_up_is_found_from_portraits_that_a_phone_stored_on_their_side(shoot):
    assert degrees_between(shoot("unbounded", stored_on_their_side).fit().up, (0, 0, 1)) < 1


def with_a_transparent_sky(folder):
    for path in folder.glob("*/*.png"):
        pixels = np.array(Image.open(path).convert("RGBA"))
        pixels[:3, :, 3] = 0
        Image.fromarray(pixels).save(path)


def test_photographs_with_some_transparent_pixels_are_not_an_object(shoot):
    assert shoot("unbounded", with_a_transparent_sky).fit().kind == "unbounded"


def with_no_texture(folder):
    for path in folder.glob("*/*.png"):
        Image.new("RGB", Image.open(path).size, "grey").save(path)


def test_a_size_that_nothing_shows_is_called_a_guess(shoot, caplog):
    assert shoot("forward", with_no_texture).fit().kind == "forward"
    assert "--scene.radius" in caplog.text


def test_the_pose_files_box_guides_the_guess(shoot):
    shot = shoot("forward", with_no_texture)
    hinted = replace(shot.capture, box_hint=torch.tensor([[-90, -70, -90], [90, 110, 90]], dtype=torch.float64))
    assert in_box(fit_scene(hinted, shot.dataset, SceneConfig()), [0, 20, 0]) < 1 < in_box(shot.fit(), [0, 20, 0])


def test_the_pose_files_up_beats_the_cameras_and_yields_to_the_users(shoot):
    shot = shoot("unbounded")
    hinted = replace(shot.capture, up_hint=torch.tensor([0, 1, 0], dtype=torch.float64))
    assert fit_scene(hinted, shot.dataset, SceneConfig()).up == (0, 1, 0)
    assert fit_scene(hinted, shot.dataset, SceneConfig(up=(1, 0, 0))).up == (1, 0, 0)


def test_cameras_that_never_move_are_refused(shoot):
    shot = shoot("room")
    poses = shot.capture.cameras.poses.clone()
    poses[..., 3] = 7
    with pytest.raises(UserError, match="one position"):
        fit_scene(replace(shot.capture, cameras=shot.capture.cameras.with_poses(poses)), shot.dataset, SceneConfig())


def test_the_description_has_digits_enough_for_a_small_scene_far_away():
    scene = SceneConfig(kind="aerial", up=(0, 0, 1), heading=(1, 0, 0), center=(4e6 + 0.0123, -1e-9, 2), radius=0.05)
    assert "(kind aerial)" in describe_scene(scene)
    assert "center 4000000.0123 0.0000 2.0000, radius 0.0500" in describe_scene(scene)

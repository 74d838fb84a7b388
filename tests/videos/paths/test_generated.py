import numpy as np
import pytest
from scipy.spatial.distance import cdist

from nerfcli.videos.paths import generated
from tests.solids import cameras_around

AROUND = cameras_around(30, 3, (0.1, 0.7)).poses.numpy()
ROOM = cameras_around(30, 0.3, (-0.2, 0.2), outward=True).poses.numpy()


def grid(axes, first, second):
    steps = np.linspace(-0.5, 0.5, 4)
    return np.array([np.column_stack([axes, a * first + b * second - 2 * axes[:, 2]]) for a in steps for b in steps])


X, Y, Z = np.eye(3)
FORWARD, AERIAL = grid(np.column_stack([X, -Z, Y]), X, Z), grid(np.column_stack([X, -Y, -Z]), X, Y)
MAKERS = [generated.orbit, generated.spiral, generated.tour]


@pytest.mark.parametrize("make", MAKERS)
@pytest.mark.parametrize("cameras", [AROUND, ROOM, FORWARD, AERIAL, AROUND[:2], AROUND[:1]])
@pytest.mark.parametrize("frames", [1, 40])
def test_any_cameras_give_true_rotations(make, cameras, frames):
    rotations = make(cameras, frames)[:, :, :3]
    np.testing.assert_allclose(rotations @ rotations.swapaxes(1, 2), np.tile(np.eye(3), (frames, 1, 1)), atol=1e-9)
    assert (np.linalg.det(rotations) > 0).all()


@pytest.mark.parametrize("make", MAKERS)
@pytest.mark.parametrize("cameras", [AROUND, ROOM, FORWARD])
def test_paths_stay_upright_and_move_smoothly(make, cameras):
    poses = make(cameras, 300)
    assert np.abs(poses[:, 2, 0]).max() < 1e-6
    assert (poses[:, 2, 1] < 0).all()
    assert np.abs(np.diff(poses[:, :, :3], axis=0)).max() < np.radians(5)


def test_an_orbit_goes_once_round_the_subject_at_the_cameras_distance():
    poses = generated.orbit(AROUND, 60)
    np.testing.assert_allclose(poses[:, :, 3] + 3 * poses[:, :, 2], 0, atol=0.01)
    turns = np.diff(np.unwrap(np.arctan2(poses[:, 1, 3], poses[:, 0, 3])))
    np.testing.assert_allclose(turns, 2 * np.pi / 60, atol=1e-3)


def test_an_orbit_does_not_go_behind_what_was_seen_from_one_side():
    poses = generated.orbit(AROUND[AROUND[:, 0, 3] > 0], 60)
    assert poses[:, 0, 3].min() > 0
    assert np.ptp(poses[:, 1, 3]) > 3


def test_an_orbit_in_a_room_looks_outward():
    poses = generated.orbit(ROOM, 20)
    assert ((poses[:, :, 2] * poses[:, :, 3]).sum(1) > 0.25).all()


def test_a_spiral_stays_among_forward_facing_cameras():
    poses = generated.spiral(FORWARD, 60)
    assert np.abs(poses[:, :, 3] - [0, -2, 0]).max() <= 0.5 + 1e-9
    assert np.ptp(poses[:, 0, 3]) > 0.5
    assert poses[:, 1, 2].min() > 0.9


def test_a_walk_looks_level_and_takes_its_time_however_the_photographs_were_taken():
    along = np.linspace(0, 1, 60)
    places, headings = np.outer(along, [12, 0, 0]), 2 * np.pi * np.clip(3 * along - 1, 0, 1)
    cameras = generated.facing(places, headings, np.radians(-20 + 25 * np.sin(40 * along)))
    poses = generated.walk(cameras, 1.7, 30)
    speeds = 30 * np.linalg.norm(np.diff(poses[:, :, 3], axis=0), axis=1)
    assert 0.8 < speeds.max() < 0.9 and speeds.sum() / 30 > 11
    assert 30 * np.abs(np.diff(np.unwrap(generated.headings(poses)))).max() < np.radians(36)
    np.testing.assert_allclose(poses[:, 2, [0, 2]], 0, atol=1e-9)


def test_a_tour_of_shuffled_cameras_passes_them_all_by_a_short_way():
    ring = cameras_around(40, 3, (0.3, 0.3)).poses.numpy()
    positions = generated.tour(ring, 200)[:, :, 3]
    assert cdist(ring[:, :, 3], positions).min(1).max() < 0.4
    assert np.linalg.norm(np.diff(positions, axis=0), axis=1).sum() < 2 * np.pi * 3

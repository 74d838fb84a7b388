import numpy as np
import torch
from scipy.spatial.transform import Rotation

from nerfcli.geometry.cameras import Cameras
from nerfcli.geometry.rays import Rays
from nerfcli.training.corrections import Corrections

TRAINED = torch.tensor([0, 1, 2, 4, 5])
UV = torch.tensor([[[0.2, 0.7], [0.9, 0.1]]])


def cameras():
    positions = np.random.default_rng(0).normal(size=(6, 3, 1))
    poses = np.concatenate([Rotation.random(6, random_state=0).as_matrix(), positions], 2)
    return Cameras.pinhole(torch.from_numpy(poses).float(), 50, (8, 8))


def rays_of(cameras):
    origins, directions = cameras.rays(TRAINED[:, None], UV)
    return Rays(origins.expand_as(directions).flatten(0, 1), directions.flatten(0, 1))


def test_a_turn_is_a_rotation_vector_in_the_fields_axes():
    corrections, rays, turn = Corrections(6, TRAINED), rays_of(cameras()), [1e-3, -2e-3, 3e-3]
    corrections.turn.detach()[:] = torch.tensor(turn)
    expected = Rotation.from_rotvec(turn).apply(rays.directions.numpy())
    np.testing.assert_allclose(
        corrections.moved(rays, TRAINED.repeat_interleave(2)).directions.detach(), expected, atol=1e-5
    )


def test_settled_cameras_cast_the_rays_that_were_trained_on():
    corrections, posed = Corrections(6, TRAINED), cameras()
    corrections.turn.detach()[:2] = torch.tensor([[1e-3, -2e-3, 3e-3], [-1e-3, 2e-3, -3e-3]])
    trained_on = corrections.moved(rays_of(posed), TRAINED.repeat_interleave(2))
    corrections.settle(posed, poses_changed=True)
    settled = corrections.moved(rays_of(posed), TRAINED.repeat_interleave(2))
    torch.testing.assert_close(settled.directions, trained_on.directions, rtol=0, atol=1e-5)
    assert torch.equal(posed.poses[3], cameras().poses[3])


def test_cameras_cannot_drift_together_away_from_the_test_views():
    corrections, posed, turn = Corrections(6, TRAINED), cameras(), torch.tensor([[1e-3, -2e-3, 3e-3]])
    positions = posed.poses[..., 3]
    corrections.turn.detach()[:] = turn
    corrections.move.detach()[:] = torch.linalg.cross(turn, positions) + 0.01 * positions + 0.02
    corrections.settle(posed, poses_changed=True)
    torch.testing.assert_close(posed.poses, cameras().poses)


def test_turns_that_happen_to_agree_hardly_move_the_cameras():
    corrections, posed = Corrections(6, TRAINED), cameras()
    corrections.turn.detach()[:] = torch.tensor([1e-2, 0, 0])
    corrections.settle(posed, poses_changed=True)
    assert (posed.poses - cameras().poses)[..., 3].abs().max() < 2e-3


def test_cameras_on_a_line_cannot_roll_about_it_together():
    corrections, posed = Corrections(6, TRAINED), cameras()
    posed.poses[:, 1:, 3] = 0
    before = posed.poses.clone()
    corrections.turn.detach()[:] = torch.tensor([1e-2, 0, 0])
    corrections.settle(posed, poses_changed=True)
    torch.testing.assert_close(posed.poses, before)


def test_highlights_clip_as_in_a_photograph_but_can_still_darken():
    corrections, color = Corrections(6, TRAINED), torch.tensor([[0.2, 0.6, 0.9]], requires_grad=True)
    corrections.log_gain.detach()[0] = np.log(2)
    exposed = corrections.exposed(color, torch.tensor([0]))
    torch.testing.assert_close(exposed, torch.tensor([[0.4, 1, 1]]))
    torch.testing.assert_close(torch.autograd.grad(exposed.sum(), color)[0], torch.full((1, 3), 2.0))


def test_gains_keep_their_ratios_and_lose_what_they_share():
    corrections = Corrections(6, TRAINED)
    corrections.log_gain.detach()[TRAINED] = torch.tensor([1.0, 1, 2, 2, 9])[:, None].log()
    corrections.settle(cameras(), poses_changed=False)
    exposed = corrections.exposed(torch.full((4, 3), 0.3), torch.tensor([0, 0, 5, 5]))
    torch.testing.assert_close(exposed[:, 0], torch.tensor([0.1, 0.1, 0.9, 0.9]))

import torch

from nerfcli.training.corrections import cross_matrices, with_held_out_following

COUNT = 81
ALONG = torch.linspace(0, 1, COUNT, dtype=torch.float64)[:, None]
WALK = torch.cat([torch.eye(3).expand(COUNT, 3, 3), (ALONG * torch.tensor([2.0, 0, 0]) - 1)[..., None]], -1)
HELD_OUT = torch.arange(COUNT) % 8 == 4
TRAINED = (~HELD_OUT).nonzero()[:, 0]


def refined_by(errors):
    turned = torch.linalg.matrix_exp(cross_matrices(errors[:, :3])) @ WALK[..., :3]
    true = torch.cat([turned, WALK[..., 3:] + errors[:, 3:, None]], -1)
    return true, torch.where(HELD_OUT[:, None, None], WALK, true)


def test_held_out_cameras_follow_a_drift_and_doing_it_again_changes_nothing():
    true, refined = refined_by(0.01 * torch.sin(ALONG * torch.arange(3, 9)))
    poses = with_held_out_following(WALK, refined, TRAINED)
    assert torch.equal(poses[TRAINED], refined[TRAINED])
    assert (poses - true).abs().max() < 0.05 * (refined - true).abs().max()
    assert torch.equal(with_held_out_following(WALK, poses, TRAINED), poses)


def test_they_stay_where_errors_are_independent_or_absent():
    noise = torch.randn(COUNT, 6, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    for size in (0.01, 0):
        _, refined = refined_by(size * noise)
        assert torch.equal(with_held_out_following(WALK, refined, TRAINED), refined)


def test_a_few_cameras_say_nothing():
    _, refined = refined_by(0.01 * torch.ones(COUNT, 6, dtype=torch.float64))
    assert torch.equal(with_held_out_following(WALK, refined, TRAINED[:3]), refined)

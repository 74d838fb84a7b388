import pytest
import torch

from nerfcli.sampling.urns import TICKETS, Urns


@pytest.mark.parametrize("choices", [1, 7, 256, 257, 4096])
def test_draws_follow_the_needs_and_weights_make_every_choice_count_the_same(choices):
    need = (10 * torch.randn(1, choices, generator=torch.Generator().manual_seed(0))).exp()
    urns, count = Urns(3, choices, "cpu"), TICKETS * choices
    urns.fill(need, torch.tensor([1]))
    choice, weight = urns.draw(torch.tensor([[0], [1]]), ((torch.arange(count) + 0.5) / count).expand(2, -1))
    assert choice[0].bincount().tolist() == [TICKETS] * choices
    assert (choice[1].bincount() - (1 + (count - choices) * need[0] / need.sum())).abs().max() < 1.01
    assert choice[1].bincount(weight[1].double()).tolist() == pytest.approx([TICKETS] * choices, rel=1e-5)

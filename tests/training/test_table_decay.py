import math

import pytest
import torch

from nerfcli.data.synthetic import write_scene
from nerfcli.training import schedule


def kept(decay, steps):
    return math.prod(1 - schedule.table_shrink(decay, step, step / steps) for step in range(steps))


@pytest.mark.parametrize("steps", [4_000, 40_000])
def test_a_long_run_decays_by_as_much_whatever_its_length(steps):
    mean_rate = sum(schedule.rate_factor(step, step / steps) for step in range(steps)) / steps
    assert math.log(kept(3.5, steps)) == pytest.approx(-3.5 * mean_rate, rel=0.02)


def test_a_short_run_decays_less_and_none_decays_without_the_setting():
    assert kept(3.5, 100) > 0.85 and kept(0, 4_000) == 1


@pytest.mark.parametrize("backend", ["native", "reference"])
def test_the_whole_table_shrinks_and_nothing_else(train, tmp_path, backend):
    steps = schedule.STEPS_BETWEEN_SHRINKS
    rates = {"train.learning_rate": 0, "train.network_learning_rate": 0, "max_steps": steps}
    plain, decayed = (
        train(rates | {"train.table_decay": decay}, out=tmp_path / str(decay), backend=backend).field
        for decay in (0, 3.5)
    )
    assert kept(3.5, steps) < 0.999
    torch.testing.assert_close(
        decayed.encoder.embeddings, kept(3.5, steps) * plain.encoder.embeddings, atol=0, rtol=1e-5
    )
    assert torch.equal(decayed.density_network.weights, plain.density_network.weights)


@pytest.mark.parametrize(
    ("scene", "views", "decay"), [("room", 8, 14), ("room", 32, 7), ("room", 80, 3.5), ("demo", 8, 3.5)]
)
def test_few_photographs_get_more_decay_unless_they_have_silhouettes(train, tmp_path, scene, views, decay):
    write_scene(tmp_path / "capture", scene, size=32, views=views, test_views=1)
    assert train({"max_steps": 1}, data=tmp_path / "capture").config.train.table_decay == decay

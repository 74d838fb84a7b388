from dataclasses import replace

import pytest
from torch import nn

from nerfcli.config import Config, SceneConfig, TrainConfig
from nerfcli.data.dataset import Dataset
from nerfcli.data.reading import read_capture
from nerfcli.ops.cards import Tuning
from nerfcli.training import plan


@pytest.fixture(scope="module")
def planned(demo_capture):
    capture = read_capture(demo_capture)
    dataset = Dataset(capture, capture.indices("train"), Config().data, 4)

    def resolve(kind, seconds, field=None, **sections):
        config = replace(Config(max_seconds=seconds, scene=SceneConfig(kind=kind)), **sections)
        return plan.resolve(config, dataset, Tuning(samples_per_second=2e6), field)

    return resolve


def test_only_the_standard_field_in_a_short_run_on_many_sides_gets_faster_networks(planned):
    runs = [("object", 15), ("object", 1e5), ("forward", 15), ("object", 15, nn.Linear), ("object", 15, lambda: None)]
    assert [planned(*run).train.network_learning_rate for run in runs] == [0.015, 0.005, 0.005, 0.005, 0.005]
    assert planned("room", 15).train.network_learning_rate == 0.015
    assert planned("object", 15, train=TrainConfig(network_learning_rate=0)).train.network_learning_rate == 0


def test_a_photographs_rays_end_sooner_than_an_objects(planned):
    assert [planned(kind, 60).render.stop_transmittance for kind in ("room", "object")] == [0.02, 0.002]


def test_only_photographs_from_many_directions_get_the_shortest_steps_and_the_finest_grid(planned):
    plans = [planned(kind, 60) for kind in ("object", "forward", "room")]
    assert [each.render.steps for each in plans] == [384, 384, 576]
    assert [each.field.finest_resolution for each in plans] == [640, 1024, 2048]


@pytest.mark.parametrize(("given", "trained"), [(0.02, 0.002), (1e-4, 1e-4)])
def test_training_follows_a_ray_at_least_as_far_as_an_objects(train, given, trained):
    stops = []

    def note(step):
        stops.append(step.marching.stop_transmittance)
        return 0 * step.rendered.depth.sum()

    pipeline = train({"max_steps": 2, "render.stop_transmittance": given}, losses={"note": note})
    assert stops == [trained] * 2 and pipeline.renderer.marching.stop_transmittance == given

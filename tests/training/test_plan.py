from dataclasses import replace

import pytest
from torch import nn

from nerfcli.config import Config, RenderConfig, SceneConfig, TrainConfig
from nerfcli.data.dataset import Dataset
from nerfcli.data.discovery import read_capture
from nerfcli.ops.protocols import Tuning
from nerfcli.training import plan, schedule


@pytest.fixture(scope="module")
def planned(demo_capture):
    capture = read_capture(demo_capture)
    dataset = Dataset(capture, capture.indices("train"), Config().data, 4)

    def resolve(kind, seconds, field=None, **sections):
        config = replace(Config(max_seconds=seconds, scene=SceneConfig(kind=kind)), **sections)
        return plan.resolve(config, dataset, Tuning(samples_per_second=2e6), field)

    return resolve


def test_only_the_standard_field_on_an_object_in_a_short_run_gets_faster_networks(planned):
    runs = [("object", 15), ("object", 1e5), ("room", 15), ("object", 15, nn.Linear), ("object", 15, lambda: None)]
    assert [planned(*run).train.network_learning_rate for run in runs] == [0.015, 0.005, 0.005, 0.005, 0.005]
    assert planned("object", 15, train=TrainConfig(network_learning_rate=0)).train.network_learning_rate == 0


def test_a_photographs_rays_end_early_only_late_in_training_and_a_finer_setting_holds_throughout(planned):
    def stops(*run, **sections):
        final = planned(*run, **sections).render.stop_transmittance
        return [schedule.stop_transmittance(final, fraction) for fraction in (0.5, 0.95)]

    assert stops("room", 60) == [0.002, 0.02]
    assert stops("object", 60) == [0.002, 0.002]
    assert stops("room", 60, render=RenderConfig(stop_transmittance=1e-4)) == [1e-4, 1e-4]

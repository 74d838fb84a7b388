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

    def resolve(kind, seconds, field=None, pixels=0, **sections):
        config = replace(Config(max_seconds=seconds, scene=SceneConfig(kind=kind)), **sections)
        return plan.resolve(config, dataset, Tuning(samples_per_second=2e6), field, pixels)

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


def test_the_finest_level_follows_the_subjects_pixels_within_what_the_budget_can_learn(planned):
    finest = [planned("room", 60, pixels=pixels).field.finest_resolution for pixels in (500, 5120, 20_000)]
    assert finest == [2048, 2560, 3072]


def test_the_cube_spans_more_pixels_in_larger_pictures_and_with_a_larger_box(demo_capture):
    capture = read_capture(demo_capture)

    def pixels(downscale, radius, kind="unbounded"):
        scene = SceneConfig(kind=kind, up=(0, 0, 1), heading=(1, 0, 0), center=(0, 0, 0), radius=radius)
        return plan.pixels_in_cube(Config(scene=scene), capture, Dataset(capture, downscale=downscale))

    focal = capture.cameras.intrinsics[0, 0] * capture.cameras.size(0)[0]
    halfway = capture.cameras.poses[capture.indices("train"), :, 3].norm(dim=1).median() / 2
    assert pixels(1, 1.0) == pytest.approx(float(4 * focal / halfway), 1e-3)
    assert [pixels(2, 1.0), pixels(1, 3.0)] == pytest.approx([pixels(1, 1.0) / 2, 3 * pixels(1, 1.0)], 1e-3)
    assert pixels(1, 1.0, "forward") == 0  # so its grid stays as the budget has it


@pytest.mark.parametrize(("given", "trained"), [(0.02, 0.002), (1e-4, 1e-4)])
def test_training_follows_a_ray_at_least_as_far_as_an_objects(train, given, trained):
    stops = []

    def note(step):
        stops.append(step.marching.stop_transmittance)
        return 0 * step.rendered.depth.sum()

    pipeline = train({"max_steps": 2, "render.stop_transmittance": given}, losses={"note": note})
    assert stops == [trained] * 2 and pipeline.renderer.marching.stop_transmittance == given

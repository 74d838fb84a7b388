"""Each kind of scene and each lens, trained with no option but a number of steps, and scored on held-out views."""

import pytest
import torch

import nerfcli
from nerfcli.geometry.similarity import Similarity
from tests.analytic import along_the_wire
from tests.training.scored import train_scene

ELSEWHERE = Similarity(turn=(70, -110, 35), scale=250, shift=(4e5, -2e6, 900))


@pytest.mark.parametrize(
    ("kind", "lens", "views"),
    [
        ("room", "pinhole", 48),
        ("room", "fisheye", 32),
        ("room", "equirectangular", 16),
        ("aerial", "pinhole", 24),
        ("forward", "pinhole", 16),
        ("unbounded", "pinhole", 40),
    ],
)
def test_held_out_views_reach_25_db(tmp_path, kind, lens, views):
    assert train_scene(tmp_path, kind, lens=lens, views=views).psnr() > 25


def test_moving_turning_and_scaling_a_capture_changes_its_score_by_under_half_a_db(tmp_path):
    here = train_scene(tmp_path / "here", "room", views=48, points=1000).psnr()
    there = train_scene(tmp_path / "there", "room", views=48, points=1000, similarity=ELSEWHERE).psnr()
    assert here > 25
    assert there == pytest.approx(here, abs=0.5)


def test_the_demos_wire_is_there_after_saving_and_loading(tmp_path):
    trained = train_scene(tmp_path, "demo", size=200, test_views=1, steps=1000)
    pipeline = nerfcli.load(trained.run, device="cpu")
    wire = pipeline.frame.points_to_field(torch.from_numpy(along_the_wire(200))).float()
    # Short rays that cross the wire and nothing else, from above and from outside its ring.
    up = pipeline.frame.directions_to_field(torch.tensor([0.0, 0, 1])).float().expand_as(wire)
    reach = 0.08 / pipeline.frame.scale
    rays = nerfcli.Rays(wire + reach * up, -up, far=torch.full((len(wire),), 2 * reach))
    assert pipeline.render_rays(rays).opacity.min() > 0.3

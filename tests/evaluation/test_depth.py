import math

import pytest
import torch

from nerfcli.evaluation import depth
from nerfcli.evaluation.depth import SKIN_OPACITY, skin_depth, skin_distance
from nerfcli.evaluation.selection import View
from nerfcli.geometry.rays import Crop, Rays
from tests.solids import ball, paint, pipeline_of

DOWN_FROM_ABOVE = Rays(torch.tensor([[0.0, 0, 2], [3, 0, 2]]), torch.tensor([[0.0, 0, -1]] * 2))


def distances(density_at_height, kind="object"):
    """Where a ray from z = 2 turns half opaque, and where it meets the skin."""
    pipeline = pipeline_of(ball, kind)
    pipeline.field.forward = lambda points, _: (density_at_height(points[:, 2]), paint(points))
    pipeline.rebuild_occupancy()
    half_opaque = pipeline.render_rays(DOWN_FROM_ABOVE).surface
    return half_opaque, skin_distance(pipeline, DOWN_FROM_ABOVE, half_opaque)


def test_a_soft_object_is_met_at_its_skin_and_a_miss_stays_a_miss():
    half_opaque, skin = distances(lambda z: 5.0 * (z < 0.5))
    assert half_opaque[0] == pytest.approx(1.5 + math.log(2) / 5, abs=0.01)
    assert skin.tolist() == pytest.approx([1.5 - math.log(1 - SKIN_OPACITY) / 5, 0], abs=0.005)


def test_haze_far_in_front_is_no_skin():
    _, skin = distances(lambda z: 2.0 * (z > 0.9) + 1000.0 * (z < 0))
    assert skin[0] == pytest.approx(2, abs=0.01)


def test_a_photographed_scene_keeps_its_half_opaque_depth():
    half_opaque, skin = distances(lambda z: 20.0 * (z < 0.25), "unbounded")
    assert half_opaque[0] > 1.5 and torch.equal(skin, half_opaque)


def test_a_crop_in_bands_equals_that_part_of_the_whole(monkeypatch):
    pipeline, crop = pipeline_of(ball), Crop(5, 9, 20, 14)
    plain = pipeline.render(0, (40, 40)).depth
    whole = skin_depth(pipeline, View("", 0, 0, (40, 40), None), plain)
    monkeypatch.setattr(depth, "RAYS_IN_A_TILE", 100)
    part = skin_depth(pipeline, View("", 0, 0, (40, 40), crop), plain[9:23, 5:25])
    assert (whole < plain).any()
    torch.testing.assert_close(part, whole[9:23, 5:25])

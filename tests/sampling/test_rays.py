import math

import pytest
import torch
from torch.testing import assert_close

from nerfcli import Crop, RaySampler
from nerfcli.ops.examples import uniform
from tests.analytic import DISTANCE, FOV_DEGREES, cameras


@pytest.mark.parametrize("resolution", [(8, 4), (5, 7), (1, 1)])
def test_a_grid_goes_through_pixel_centres_row_after_row_and_keeps_both_fields_of_view(resolution):
    (width, height), across = resolution, math.tan(math.radians(FOV_DEGREES / 2))
    rays = RaySampler().grid(cameras((40, 20)), 0, resolution)
    places = [((2 * x + 1) / width - 1, (2 * y + 1) / height - 1) for y in range(height) for x in range(width)]
    expected = torch.tensor([[x * across, y * across / 2, 1] for x, y in places])
    assert_close(rays.directions, expected / expected.norm(dim=-1, keepdim=True))
    assert_close(rays.origins, torch.tensor([0, 0, -DISTANCE]).expand(width * height, 3))


def test_a_crops_rays_are_bit_for_bit_those_of_the_whole_picture():
    whole, part = (RaySampler().grid(cameras(), 1, (37, 21), crop) for crop in (None, Crop(5, 9, 16, 8)))
    assert torch.equal(part.directions.view(8, 16, 3), whole.directions.view(21, 37, 3)[9:17, 5:21])


def test_groups_of_pixels_get_the_rays_of_their_own_cameras_in_order():
    index, uv = torch.tensor([[1], [0], [1]]), uniform(3, 5, 2)
    together = RaySampler()(cameras(), index, uv)
    for group in range(3):
        alone = RaySampler()(cameras(), int(index[group]), uv[group])
        assert_close(vars(together[5 * group : 5 * group + 5]), vars(alone))


@pytest.mark.parametrize("target", ["meta", torch.float64])
def test_rays_follow_the_cameras_device_and_precision_wherever_the_pixels_are(target):
    moved = cameras().to(target)
    for rays in (RaySampler()(moved, torch.tensor([[1]]), uniform(1, 5, 2)), RaySampler().grid(moved, 0, (3, 2))):
        placed = {(it.device, it.dtype) for it in (rays.origins, rays.directions)}
        assert placed == {(moved.poses.device, moved.poses.dtype)}

import pytest
import torch

from nerfcli.geometry.rays import Crop
from nerfcli.rendering.antialiasing import ray_pattern

CROP = Crop(3, 5, 40, 30)


def seen(picture, crop, places):
    """[H, W, n]: a function of x and y, at the same places of each pixel."""
    y, x = torch.meshgrid(torch.arange(crop.height) + crop.y, torch.arange(crop.width) + crop.x, indexing="ij")
    return picture(x[..., None] + places[:, 0], y[..., None] + places[:, 1])


def drawn(picture, pattern):
    return pattern.mean(seen(picture, pattern.needed_for(CROP), pattern.places).view(-1, 1), CROP)[..., 0]


@pytest.mark.parametrize("subpixels", [(1, 1), (2, 2), (2, 1), (4, 4), (6, 6), (8, 8)])
def test_a_ramp_is_neither_shifted_nor_dimmed(subpixels):
    def ramp(x, y):
        return 0.01 * x + 0.005 * y

    centres = seen(ramp, CROP, torch.full((1, 2), 0.5))[..., 0]
    torch.testing.assert_close(drawn(ramp, ray_pattern(subpixels, (500, 500))), centres)


@pytest.mark.parametrize("subpixels", [(4, 4), (6, 6), (8, 8)])
def test_the_neighbours_rays_bring_edges_closer_to_the_truth_than_a_pixels_own(subpixels):
    def rings(x, y):
        return (((x - 20.3).hypot(y - 17.1) / 1.3).sin() > 0).float()

    pattern, fine = ray_pattern(subpixels, (500, 500)), (torch.arange(32) + 0.5) / 32
    truth = seen(rings, CROP, torch.cartesian_prod(fine, fine)).mean(2)
    own, filtered = seen(rings, CROP, pattern.places).mean(2), drawn(rings, pattern)
    assert (filtered - truth).square().mean() < 0.9 * (own - truth).square().mean()
    assert filtered.min() >= 0 and filtered.max() <= 1

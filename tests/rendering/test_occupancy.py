import itertools

import numpy as np
import pytest
import torch
from scipy import ndimage

from nerfcli import VolumeRenderer
from nerfcli.config import RenderConfig
from nerfcli.ops.structures import MAX_GAP
from tests.analytic import Formula, ball, fog, rays_along_x


def renderer_of(resolution=64, **settings):
    return VolumeRenderer(RenderConfig(steps=128, occupancy_resolution=resolution, **settings))


def cells(renderer):
    """The occupancy grid as booleans, indexed x, y, z."""
    bits = renderer.occupancy.bits.numpy()
    unpacked = np.unpackbits(bits[..., None].view(np.uint8), -1, bitorder="little").reshape(*bits.shape, 4, 4, 4)
    return unpacked.transpose(0, 3, 1, 4, 2, 5).reshape((4 * len(bits),) * 3).astype(bool)


def dense_at_a_corner(density, side):
    along = torch.arange(side + 1) * (2 / side) - 1
    corners = (density(torch.cartesian_prod(along, along, along)) > 0).view((side + 1,) * 3).numpy()
    shifts = itertools.product((0, 1), repeat=3)
    return np.any([corners[x : x + side, y : y + side, z : z + side] for x, y, z in shifts], axis=0)


@pytest.mark.parametrize("resolution", [64, 128])
def test_a_cell_is_occupied_if_it_is_in_the_support_and_dense_at_a_corner(resolution):
    density, renderer = ball(0.41, (0.3, -0.2, 0.1)), renderer_of(resolution)
    support = torch.rand(64, 64, 64, generator=torch.Generator().manual_seed(0)) < 0.02
    renderer.set_support(support)
    assert np.array_equal(cells(renderer), support)
    renderer.probe(Formula(density))
    allowed = np.kron(support, np.ones((resolution // 64,) * 3, bool))
    assert np.array_equal(cells(renderer), dense_at_a_corner(density, resolution) & allowed)


@pytest.mark.parametrize("corner", [(3, 7, 11), (4, 8, 12), (5, 8, 63), (0, 0, 0)])
def test_one_dense_corner_occupies_the_cells_around_it_across_bricks(corner):
    renderer = renderer_of()
    renderer.probe(Formula(ball(0.01, [it / 32 - 1 for it in corner])))
    around = itertools.product(*(range(max(it - 1, 0), it + 1) for it in corner))
    assert np.argwhere(cells(renderer)).tolist() == [list(cell) for cell in around]


@pytest.mark.parametrize(("optical_depth", "occupied"), [(0.049, False), (0.051, True)])
def test_the_threshold_is_the_optical_depth_of_one_step(optical_depth, occupied):
    renderer = renderer_of(occupancy_threshold=0.05)
    renderer.probe(Formula(fog(optical_depth * 64)))
    assert (cells(renderer) == occupied).all()


def test_a_gap_is_the_distance_to_the_nearest_occupied_brick_and_the_bounds_are_tight():
    renderer = renderer_of(128)
    renderer.probe(Formula(ball(0.2, (0.5, -0.6, 0.1))))
    bits, gaps, bounds = (tensor.numpy() for tensor in renderer.occupancy.bricks)
    assert np.array_equal(gaps, ndimage.distance_transform_cdt(bits == 0).clip(max=MAX_GAP))
    filled = np.argwhere(bits)
    assert np.array_equal(bounds, np.stack([filled.min(0), filled.max(0) + 1]) / 16 - 1)


def test_a_full_update_depends_on_the_field_alone_and_a_partial_one_looks_only_near_what_is_occupied():
    first, grown, far = ball(0.2, (-0.5, 0, 0)), ball(0.26, (-0.5, 0, 0)), ball(0.2, (0.6, 0, 0))
    both, renderer = Formula(lambda points: grown(points) + far(points)), renderer_of()
    renderer.probe(Formula(first))
    assert renderer.probe(both, everywhere=False) < 64**3 / 8
    assert np.array_equal(cells(renderer), dense_at_a_corner(grown, 64))
    assert renderer.probe(both) == 64**3
    assert np.array_equal(cells(renderer), dense_at_a_corner(both.formulas[0], 64))


def test_nothing_outside_the_support_is_rendered_however_dense_the_field_is_there():
    renderer, field, support = renderer_of(), Formula(fog(1e3)), torch.zeros(64, 64, 64, dtype=torch.bool)
    support[48:, :32] = True
    renderer.set_support(support)
    renderer.probe(field)
    result = renderer(field, rays_along_x([-3, -0.5, 0], [-3, 0.5, 0]))
    assert result.opacity.tolist() == pytest.approx([1, 0], abs=1e-5)
    assert float(result.surface[0]) == pytest.approx(3.5, abs=1 / 64)


def test_an_empty_support_is_legal():
    renderer = renderer_of()
    renderer.set_support(torch.zeros(64, 64, 64, dtype=torch.bool))
    assert renderer.probe(Formula(fog(1e3))) == 0
    assert renderer(Formula(fog(1e3)), rays_along_x([-3, 0, 0])).evaluated == 0


def test_skipping_empty_space_changes_the_cost_and_not_the_picture():
    renderer, field = renderer_of(), Formula(ball(0.3, (0.2, 0.1, 0), density=9))
    rays = rays_along_x(*([-3, y, 0.05] for y in np.linspace(-0.4, 0.6, 41)))
    full = renderer(field, rays)
    renderer.probe(field)
    skipped = renderer(field, rays)
    torch.testing.assert_close(skipped[:5], full[:5])
    assert full.opacity.max() > 0.9 and skipped.evaluated < full.evaluated / 4

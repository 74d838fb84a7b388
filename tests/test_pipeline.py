"""Pictures of fields that are known by formula."""

import math

import pytest
import torch
from torch.testing import assert_close

from nerfcli import Crop, Rays, UserError, limits
from nerfcli.rendering import antialiasing, image
from tests.analytic import DISTANCE, FOV_DEGREES, Formula, ball, cameras, fog, pipeline_of

ACROSS = math.tan(math.radians(FOV_DEGREES / 2))
OFF_CENTRE = Formula(ball(0.5, (0.3, -0.1, 0)))


def rays_cast(pipeline, *arguments, **options):
    counts = []
    with pipeline.renderer.register_forward_pre_hook(lambda _, inputs: counts.append(len(inputs[1]))):
        pipeline.render(*arguments, **options)
    return counts


def ball_by_hand(size, radius=0.5):
    """Where the first camera's rays meet a ball at the origin, how far away, and by how much they hit or miss."""
    along = (2 * torch.arange(size) + 1) / size - 1
    y, x = torch.meshgrid(along * ACROSS, along * ACROSS, indexing="ij")
    directions = torch.nn.functional.normalize(torch.stack([x, y, torch.ones_like(x)], -1), dim=-1)
    closest = DISTANCE * directions[..., 2]
    aside = (DISTANCE**2 - closest**2).sqrt()
    distance = closest - (radius**2 - aside**2).sqrt()
    return directions * distance[..., None] - torch.tensor([0, 0, DISTANCE]), distance, radius - aside


@pytest.mark.parametrize("backend", ["native", "reference"])
def test_a_ball_has_its_outline_colour_and_depth_in_the_captures_units_over_the_background(backend):
    pipeline = pipeline_of(Formula(ball()), scene={"radius": 10}, render={"background": 0.25}, backend=backend)
    picture, (points, distance, margin) = pipeline.render(0), ball_by_hand(32)
    hit, missed = margin > 0.01, margin < 0
    assert hit.sum() > 100 and (picture.opacity[hit] > 0.999).all()
    assert_close(picture.color[hit], (points[hit] + 1) / 2, rtol=0, atol=1 / 64)
    assert_close(picture.depth[hit], 10 * distance[hit], rtol=0, atol=10 / 64)
    assert (picture.color[missed] == 0.25).all() and not picture.depth[missed].any()


def test_normals_point_out_of_a_ball_in_the_captures_axes():
    soft = Formula(lambda points: 50 * torch.exp((0.5 - points.norm(dim=-1)).clamp(max=0.3) * 60))
    picture = pipeline_of(soft, scene={"up": [1, 0, 0], "heading": [0, 1, 0]}).render(0, normals=True)
    points, _, margin = ball_by_hand(32)
    outwards = (points / 0.5)[..., [2, 0, 1]]  # the field's z is the capture's x
    assert (picture.normals * outwards).sum(-1)[margin > 0.1].min() > 0.99
    assert not picture.normals[picture.depth == 0].any()


@pytest.mark.parametrize(("resolution", "shape"), [(None, (20, 30)), (10, (7, 10)), (1, (1, 1)), ((9, 40), (40, 9))])
def test_a_lone_width_keeps_the_aspect_ratio(resolution, shape):
    assert pipeline_of(OFF_CENTRE, size=(30, 20)).render(0, resolution).color.shape == (*shape, 3)


@pytest.mark.parametrize(("across", "down"), [(4, 4), (2, 8)])
def test_a_small_render_is_the_mean_of_the_trained_size_and_its_depth_is_the_centre_rays(across, down):
    pipeline, resolution = pipeline_of(OFF_CENTRE), (32 // across, 32 // down)
    full, small, aliased = (
        pipeline.render(0),
        pipeline.render(0, resolution),
        pipeline.render(0, resolution, antialias=False),
    )
    assert_close(small.color, full.color.view(-1, down, resolution[0], across, 3).mean((1, 3)))
    assert torch.equal(small.depth, aliased.depth) and (small.color - aliased.color).abs().max() > 0.1


def test_stripes_finer_than_a_pixel_blend_to_grey():
    def stripes(points, directions):
        column = (directions[:, :1] / directions[:, 2:] / ACROSS + 1) * 16
        return (column.floor() % 2).expand(-1, 3)

    pipeline = pipeline_of(Formula(fog(1e4), stripes))
    assert pipeline.render(0).color[0, :4, 0].tolist() == pytest.approx([0, 1, 0, 1], abs=1e-5)
    assert_close(pipeline.render(0, 8).color, torch.full((8, 8, 3), 0.5))


@pytest.mark.parametrize(
    ("resolution", "downscale", "rays_for_a_pixel"),
    [(64, 1, 1), (100, 1, 1), (32, 1, 1 + 4), (32, 2, 1), (2, 1, 1 + 64)],
)
def test_only_a_render_smaller_than_training_takes_more_rays_and_at_most_8_by_8(
    resolution, downscale, rays_for_a_pixel
):
    pipeline = pipeline_of(OFF_CENTRE, size=(64, 64), downscale=downscale)
    assert sum(rays_cast(pipeline, 0, resolution)) == resolution**2 * rays_for_a_pixel


@pytest.mark.parametrize(
    ("resolution", "rays_for_a_pixel", "margin"), [(32, 1 + 4, 0), (16, 5, 1), (13, 13, 1), (11, 13, 1), (8, 21, 1)]
)
def test_a_costly_small_render_takes_a_third_of_the_rays_and_stays_near_their_mean(
    monkeypatch, resolution, rays_for_a_pixel, margin
):
    pipeline = pipeline_of(OFF_CENTRE, size=(64, 64))
    mean, aliased = pipeline.render(0, resolution), pipeline.render(0, resolution, antialias=False)
    monkeypatch.setattr(antialiasing, "CHEAP_PICTURE", 0)
    assert sum(rays_cast(pipeline, 0, resolution)) == (resolution + 2 * margin) ** 2 * rays_for_a_pixel
    whole, part = (pipeline.render(0, resolution, crop) for crop in (None, Crop(2, 3, 5, 4)))
    at_random = (aliased.color - mean.color).square().mean() / rays_for_a_pixel
    assert (whole.color - mean.color).square().mean() < at_random
    assert torch.equal(whole.depth, aliased.depth)
    assert_close(part.color, whole.color[3:7, 2:7])


def test_a_new_camera_is_antialiased_by_its_own_field_of_view():
    pipeline = pipeline_of(OFF_CENTRE)
    assert torch.equal(pipeline.render(cameras()[1], 8).color, pipeline.render(1, 8).color)
    assert sum(rays_cast(pipeline, cameras(fov_degrees=5)[0], 8)) == 8 * 8


@pytest.mark.parametrize("resolution", [(12, 9), (50, 40)], ids=["antialiased", "enlarged"])
def test_a_crop_is_that_part_of_the_whole_picture_for_that_parts_cost(resolution):
    pipeline, crop = pipeline_of(OFF_CENTRE), Crop(5, 3, 7, 6)
    whole, part = (pipeline.render(1, resolution, it, normals=True) for it in (None, crop))
    assert_close(vars(part), {name: values[3:9, 5:12] for name, values in vars(whole).items()})
    cost, whole_cost = sum(rays_cast(pipeline, 1, resolution, crop)), sum(rays_cast(pipeline, 1, resolution))
    assert cost * math.prod(resolution) == whole_cost * 7 * 6


@pytest.mark.parametrize("resolution", [(13, 11), (41, 37)], ids=["antialiased", "enlarged"])
def test_a_large_render_goes_in_tiles_that_leave_no_seam(monkeypatch, resolution):
    pipeline = pipeline_of(OFF_CENTRE)
    whole = pipeline.render(0, resolution, normals=True)
    monkeypatch.setattr(image, "RAYS_IN_A_TILE", 300)
    assert max(rays_cast(pipeline, 0, resolution)) <= 300
    assert_close(vars(pipeline.render(0, resolution, normals=True)), vars(whole))


def test_a_crop_of_the_largest_picture_is_rendered_although_the_whole_is_too_large():
    side = limits.RENDER_SIDE
    picture = pipeline_of(Formula(ball())).render(0, side, Crop(side // 2, side // 2, 2, 2))
    assert_close(picture.depth, torch.full((2, 2), DISTANCE - 0.5), rtol=0, atol=1 / 64)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((2,), "no camera 2"),
        ((0, 0), "each side must be from 1"),
        ((0, (8, -1)), "each side must be from 1"),
        ((0, 10**9), "each side must be from 1"),
        ((0, limits.RENDER_SIDE), "Render it in crops"),
        ((0, 16, Crop(9, 0, 8, 8)), "not inside 16x16"),
        ((0, 16, Crop(0, -1, 8, 8)), "not inside 16x16"),
        ((0, 16, Crop(0, 0, 8, 0)), "not inside 16x16"),
    ],
)
def test_a_picture_that_cannot_be_made_is_refused_with_the_cause(arguments, cause):
    with pytest.raises(UserError, match=cause):
        pipeline_of(OFF_CENTRE).render(*arguments)


def test_a_camera_may_be_named_by_any_kind_of_integer():
    pipeline = pipeline_of(OFF_CENTRE)
    for index in (-1, torch.tensor(1), torch.arange(2).numpy()[1]):
        assert torch.equal(pipeline.render(index, 8).color, pipeline.render(1, 8).color)


def test_clip_cuts_away_the_front_of_the_scene():
    def from_the_middle(rays):
        return Rays(rays.origins, rays.directions, near=torch.full((len(rays),), DISTANCE))

    depth = pipeline_of(Formula(ball())).render(0, clip=from_the_middle).depth
    assert_close(depth[14:18, 14:18], torch.full((4, 4), DISTANCE), rtol=0, atol=1 / 64)


@pytest.mark.parametrize("kind", ["object", "unbounded"])
def test_density_is_for_a_unit_of_the_fields_space_as_rays_find_it(kind):
    pipeline = pipeline_of(Formula(fog(3)), scene={"kind": kind}, render={"occupancy_threshold": 0})
    unit_ray = Rays(torch.tensor([[-0.5, 0, 0]]), torch.tensor([[1.0, 0, 0]]), far=torch.ones(1))
    absorbed = -math.log(1 - float(pipeline.render_rays(unit_ray).opacity))
    assert float(pipeline.density(torch.zeros(1, 3))) == pytest.approx(absorbed, rel=0.01)


def test_density_is_zero_wherever_nothing_is_rendered():
    pipeline, support = pipeline_of(Formula(fog(100))), torch.ones(64, 64, 64, dtype=torch.bool)
    support[:32] = False
    pipeline.renderer.set_support(support)
    assert pipeline.density(torch.tensor([[0.5, 0, 0], [-0.5, 0, 0], [1.5, 0, 0]])).tolist() == [100, 0, 0]

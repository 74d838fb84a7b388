"""VolumeRenderer alone, against integrals that have a closed form."""

import math

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from nerfcli import GridEncoder, GridField, Rays, UserError, VolumeRenderer
from nerfcli.config import FieldConfig, RenderConfig
from nerfcli.fields.grid_field import MLP
from nerfcli.ops.examples import uniform
from tests.analytic import Formula, ball, fog, rays_along_x

STEP = 2 / 256
THROUGH = rays_along_x([-3, 0.1, 0.2])


@pytest.fixture(params=["native", "reference"])
def renderer_of(request):
    def make(contracted=False, **settings):
        settings = {"steps": 256, "shaded_samples": 0, "stop_transmittance": 1e-6} | settings
        return VolumeRenderer(RenderConfig(**settings), contracted, request.param)

    return make


def test_fog_absorbs_by_beers_law_over_the_length_inside_the_cube(renderer_of):
    origins = torch.tensor([[-3, 0, 0], [0.5, 0, 0], [-2, -2, -2], [-3, 2, 0], [3, 0, 0]])
    directions = nn.functional.normalize(torch.tensor([[1.0, 0, 0]] * 2 + [[1, 1, 1]] + [[1, 0, 0]] * 2), dim=-1)
    result = renderer_of()(Formula(fog(0.7)), Rays(origins, directions))
    lengths = torch.tensor([2, 0.5, 2 * math.sqrt(3), 0, 0])
    assert_close(result.opacity, 1 - torch.exp(-0.7 * lengths), rtol=0, atol=5e-4)


def test_colour_depth_surface_and_distortion_of_fog_are_their_integrals(renderer_of):
    density = 1.5
    result, through = renderer_of()(Formula(fog(density)), THROUGH), math.exp(-2 * density)
    mean_path = (1 - through) / density - 2 * through  # the integral of t x density x exp(-density x t), up to 2
    assert result.color[0].tolist() == pytest.approx([mean_path / 2, 0.55 * (1 - through), 0.6 * (1 - through)], 1e-4)
    assert float(result.depth) == pytest.approx(2 * (1 - through) + mean_path, 1e-4)
    assert float(result.surface) == pytest.approx(2 + math.log(2) / density, 1e-5)
    assert float(result.distortion) == pytest.approx((1 - through**2) / density - 4 * through, 1e-4)


def test_a_ray_that_stays_under_half_opacity_has_no_surface(renderer_of):
    assert renderer_of()(Formula(fog(0.3)), THROUGH).surface == 0


def test_the_nearer_of_two_solids_hides_the_other_from_either_side(renderer_of):
    left, right = ball(0.2, (-0.5, 0, 0)), ball(0.2, (0.5, 0, 0))
    field = Formula(lambda points: left(points) + right(points))
    directions = torch.tensor([[1.0, 0, 0], [-1, 0, 0]])
    result = renderer_of()(field, Rays(-3 * directions, directions))
    assert_close(result.color, torch.tensor([[0.15, 0.5, 0.5], [0.85, 0.5, 0.5]]), rtol=0, atol=STEP)
    assert_close(result.surface, torch.tensor([2.3, 2.3]), rtol=0, atol=STEP)


def test_the_field_sees_each_rays_own_direction(renderer_of):
    directions = nn.functional.normalize(uniform(9, 3), dim=-1)
    field = Formula(ball(), lambda points, directions: directions)
    assert_close(renderer_of()(field, Rays(-3 * directions, directions)).color, directions)


def test_a_ray_starts_at_near_and_ends_at_far(renderer_of):
    rays = rays_along_x(*[[-3, 0, 0]] * 3)
    rays.near, rays.far = torch.tensor([2.5, 0, 3.5]), torch.tensor([9, 2.25, 3])
    assert_close(renderer_of()(Formula(fog(1)), rays).opacity, 1 - torch.exp(-torch.tensor([1.5, 0.25, 0])))


def test_a_ray_ends_once_less_than_stop_transmittance_gets_through(renderer_of):
    result = renderer_of(stop_transmittance=0.1)(Formula(fog(10)), THROUGH)
    assert result.shaded == math.ceil(math.log(10) / (10 * STEP))


@pytest.mark.parametrize("density", [0.2, 3])
def test_shading_few_samples_keeps_the_opacity_and_nearly_the_colour(renderer_of, density):
    field, rays = Formula(fog(density)), rays_along_x(*[[-3, 0, 0]] * 50)
    jitter = uniform(50, 2)
    every, few = (renderer_of(shaded_samples=count)(field, rays, jitter) for count in (0, 32))
    assert few.shaded == 50 * math.ceil(32 * float(every.opacity[0]))
    assert_close(few.opacity, every.opacity)
    assert_close(few.color.mean(0), every.color.mean(0), rtol=0, atol=0.02)


def test_jittered_steps_meet_a_sheet_thinner_than_a_step_as_often_as_its_thickness_says(renderer_of):
    sheet = Formula(lambda points: 1e5 * ((points[:, 0] - 0.3).abs() < STEP / 8).float())
    jitter = ((torch.arange(200) + 0.5) / 200)[:, None].expand(-1, 2)
    opacity = renderer_of()(sheet, rays_along_x(*[[-3, 0, 0]] * 200), jitter).opacity
    assert float(opacity.mean()) == pytest.approx(1 / 4, abs=0.01)


@pytest.mark.parametrize("wall", [0.6, 3, 20])
def test_a_contracted_scene_finds_a_wall_at_its_true_distance(renderer_of, wall):
    in_cube = wall / 2 if wall < 1 else 1 - 0.5 / wall
    field = Formula(lambda points: 1e4 * (points[:, 0] > in_cube).float())
    result = renderer_of(contracted=True)(field, rays_along_x([-0.5, 0, 0]))
    assert float(result.surface) == pytest.approx(wall + 0.5, abs=2.1 * STEP * max(wall, 1) ** 2)


def test_the_gradient_of_opacity_against_density_is_beers_law(renderer_of):
    density = torch.tensor(0.7, requires_grad=True)
    renderer_of()(Formula(fog(density)), THROUGH).opacity.sum().backward()
    assert float(density.grad) == pytest.approx(2 * math.exp(-1.4), 1e-4)


def test_gradients_reach_the_rays(renderer_of):
    origins, directions = (torch.tensor([it], requires_grad=True) for it in ([-3.0, 0, 0], [1.0, 0, 0]))
    result = renderer_of()(Formula(ball()), Rays(origins, directions))
    result.color[0, 1].backward()  # green is (y + 1) / 2 where the ray meets the ball
    assert_close(origins.grad, torch.tensor([[0, 0.5, 0]]))
    assert_close(directions.grad, torch.tensor([[0, 0.5 * 2.5, 0]]), rtol=0, atol=STEP)


def test_damping_fades_gradients_with_the_square_of_nearness_and_leaves_values_alone(renderer_of):
    renderer, paint = renderer_of(), torch.ones(3, requires_grad=True)
    field = Formula(ball(), lambda points, _: paint.expand_as(points))
    result = renderer(field, rays_along_x([-1, 0, 0]), marching=renderer.marching._replace(damping_distance=2))
    result.color.sum().backward()
    assert_close(result.color, torch.ones(1, 3))
    assert paint.grad.tolist() == pytest.approx([(0.5 / 2) ** 2] * 3, 0.02)


def test_no_rays_are_legal(renderer_of):
    assert renderer_of()(Formula(fog(1)), rays_along_x()).color.shape == (0, 3)


def test_a_density_may_have_a_last_axis_of_one(renderer_of):
    column = Formula(lambda points: fog(0.7)(points)[:, None])
    assert_close(renderer_of()(column, THROUGH)[:5], renderer_of()(Formula(fog(0.7)), THROUGH)[:5])


@pytest.mark.parametrize(
    "field",
    [
        Formula(lambda points: points.abs()),
        Formula(lambda points: points.new_ones(())),
        Formula(fog(1), lambda points, _: points[:, :2]),
    ],
    ids=["three densities", "one density for all", "two colours"],
)
def test_a_field_that_returns_the_wrong_shape_is_told_the_right_one(renderer_of, field):
    with pytest.raises(UserError, match=r"must return density \[S\]"):
        renderer_of()(field, THROUGH)


SMALL = FieldConfig(num_levels=2, finest_resolution=32, log2_hashmap_size=10, density_width=16, color_width=16)


class Cleared(GridField):
    def forward(self, points, directions):
        density, color = super().forward(points, directions)
        return density * 0, color


class Blank(GridEncoder):
    def forward(self, *arguments, **options):
        return super().forward(*arguments, **options) * 0


class Faint(MLP):
    def forward(self, values):
        return super().forward(values) - 100


def with_part(name, kind):
    def change(field):
        getattr(field, name).__class__ = kind

    return change


def doubled(_module, _inputs, output):
    return output * 2


def mirrored(_module, inputs):
    return -inputs[0], *inputs[1:]


def as_subclass(field):
    field.__class__ = Cleared


def with_own_forward(field):
    field.forward = lambda points, directions: (ball()(points), directions.abs())


def with_parametrized_table(field):
    nn.utils.parametrize.register_parametrization(field.encoder, "embeddings", nn.Tanh())


def with_wrapped_network(field):
    field.color_network = nn.Sequential(field.color_network, nn.Softplus())


CHANGES = {
    "subclass": as_subclass,
    "own forward": with_own_forward,
    "encoder subclass": with_part("encoder", Blank),
    "network subclass": with_part("density_network", Faint),
    "wrapped network": with_wrapped_network,
    "parametrized table": with_parametrized_table,
    "hook on the field": lambda field: field.register_forward_hook(lambda _, __, out: (out[0] * 0.1, out[1])),
    "pre-hook on the field": lambda field: field.register_forward_pre_hook(mirrored),
    "hook on the encoder": lambda field: field.encoder.register_forward_hook(doubled),
    "pre-hook on the encoder": lambda field: field.encoder.register_forward_pre_hook(mirrored),
    "hook on a network": lambda field: field.color_network.register_forward_hook(doubled),
}


@pytest.mark.parametrize("change", CHANGES)
def test_whatever_a_user_does_to_the_standard_field_is_never_bypassed(change):
    def outcome(field):
        renderer = VolumeRenderer(RenderConfig(steps=64, occupancy_resolution=64, shaded_samples=8), backend="native")
        renderer.threshold.fill_(math.e / 32)  # about the median density's
        renderer.probe(field)
        rays = rays_along_x(*([-3, *place] for place in uniform(20, 2, low=-0.5, high=0.5).tolist()))
        return renderer.is_fused(field), renderer.occupancy.bits, renderer(field, rays).color

    torch.manual_seed(0)
    field = GridField(SMALL)
    field.encoder.embeddings.detach().uniform_(-3, 3)
    fused, _, before = outcome(field)
    CHANGES[change](field)
    _, bits, color = outcome(field)
    called = Formula(lambda points: field(points, points)[0], lambda *arguments: field(*arguments)[1])
    assert fused and (color - before).abs().max() > 0.01
    assert_close((bits, color), outcome(called)[1:])

"""The fused ops against the stages that they stand for: at every instruction set, and CUDA's on the host."""

import copy
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from nerfcli.config import RenderConfig
from nerfcli.geometry.rays import Rays
from nerfcli.ops import cpu
from nerfcli.ops.cpu import modules
from nerfcli.rendering.renderer import VolumeRenderer
from tests.ops import example_fields
from tests.ops.cuda.host import on_the_host

SHAPES = {
    "standard": {},
    "lattice": {"gridtype": "lattice"},
    "paper": {"num_levels": 16, "level_dim": 2, "color_layers": 2},
    "narrow": {"num_levels": 3, "level_dim": 1, "density_width": 16, "color_width": 48},
    "wide": {"num_levels": 5, "level_dim": 8, "density_width": 256, "color_width": 32, "color_layers": 4},
}
OUTPUTS = ("color", "opacity", "depth", "distortion")


@pytest.fixture(params=[*cpu.modules.instruction_sets(), *["cuda-host"] * (sys.platform == "linux")])
def tolerance(request):
    """The relative error to allow. It holds for bfloat16 too, whose twin rounds as it does."""
    with on_the_host() if request.param == "cuda-host" else cpu.modules.using(request.param):
        yield example_fields.TOLERANCE


def field_of(shape="standard"):
    return example_fields.example_field(replace(example_fields.SMALL, **SHAPES[shape]))


def twin_of(field):
    return example_fields.twin_of(field, VolumeRenderer(backend="native").ops.tuning.bfloat16)


def render(field, backend, contracted=False, shaded_samples=0, ended=False, damping=0.0, part=slice(None)):
    renderer = VolumeRenderer(RenderConfig(steps=96, shaded_samples=shaded_samples), contracted, backend)
    marching = renderer.marching._replace(damping_distance=damping)
    rays, bricks, jitter = example_fields.example_rays(twin_of(field), marching, ended)
    field = twin_of(field) if backend == "reference" else copy.deepcopy(field)
    renderer.occupancy.bits, renderer.occupancy.gaps, renderer.occupancy.bounds = bricks
    rays, jitter = rays[part], jitter[part]
    assert len(rays) > 50
    rays.origins.requires_grad_(), rays.directions.requires_grad_()
    assert renderer.is_fused(field) == (backend == "native")
    return renderer(field, rays, jitter, marching), [*field.parameters(), rays.origins, rays.directions]


def assert_near(actual, expected, tolerance):
    assert expected.norm() > 0
    assert (actual - expected).norm() <= tolerance * expected.norm()


def compare(field, tolerance, outputs=slice(4), **options):
    results = []
    for backend in ("native", "reference"):
        result, inputs = render(field, backend, **options)
        results.append((result, example_fields.values_and_gradients(result, inputs, outputs)))
    (native, actual), (twin, expected) = results
    for found, wanted in zip(actual, expected, strict=True):
        if not wanted.any():
            assert not found.any()
        else:
            assert_near(found, wanted, tolerance)
    assert abs(native.shaded - twin.shaded) <= tolerance * twin.shaded
    assert native.shaded <= native.evaluated <= twin.evaluated
    assert (twin.surface > 0).sum() > 10
    assert torch.isclose(native.surface, twin.surface, rtol=tolerance / 4).float().mean() > 0.98


@pytest.mark.parametrize("shape", SHAPES)
def test_values_and_gradients_equal_the_stages_for_any_shape_of_field(shape, tolerance):
    compare(field_of(shape), tolerance)


@pytest.mark.parametrize(
    "options", [{"contracted": True}, {"contracted": True, "ended": True}, {"ended": True}, {"damping": 3.0}], ids=str
)
def test_values_and_gradients_equal_the_stages_for_any_marching(options, tolerance):
    compare(field_of(), tolerance, **options)


def test_resampling_keeps_the_samples_that_the_stages_keep(tolerance):
    compare(field_of(), tolerance, shaded_samples=8)
    assert render(field_of(), "native", shaded_samples=8)[0].shaded < render(field_of(), "native")[0].shaded / 2


@pytest.mark.parametrize("output", OUTPUTS)
def test_each_output_alone_has_the_stages_gradient(output, tolerance):
    compare(field_of(), tolerance, outputs=slice(OUTPUTS.index(output), OUTPUTS.index(output) + 1))


@pytest.mark.parametrize("ended", [False, True])
def test_values_and_gradients_equal_the_stages_with_all_that_real_captures_turn_on(ended, tolerance):
    compare(field_of(), tolerance, contracted=True, shaded_samples=8, damping=3.0, ended=ended)


def test_inactive_levels_are_left_out(tolerance):
    field = field_of()
    field.active_levels = 5
    compare(field, tolerance)


def test_a_ray_gets_the_same_values_in_any_batch_with_or_without_gradients(tolerance):
    whole, _ = render(field_of(), "native", shaded_samples=8)
    with torch.no_grad():
        part, _ = render(field_of(), "native", shaded_samples=8, part=slice(3, None, 7))
    for name in (*OUTPUTS, "surface"):
        torch.testing.assert_close(getattr(part, name), getattr(whole, name)[3::7])


def test_no_rays_and_rays_that_miss_are_legal(tolerance):
    field, renderer = field_of(), VolumeRenderer(backend="native")
    for count in (0, 5):
        result = renderer(field, Rays(torch.full((count, 3), 5.0), torch.tensor([0.0, 0, 1]).expand(count, 3)))
        result.color.sum().backward()
        assert result.color.shape == (count, 3) and result.evaluated == 0 and not result.opacity.any()
        assert not any(parameter.grad.any() for parameter in field.parameters())


@pytest.mark.parametrize("contracted", [False, True])
def test_rays_that_are_not_finite_spoil_no_other_ray(contracted, tolerance):
    field, renderer = field_of(), VolumeRenderer(RenderConfig(steps=32), contracted, "native")
    wild = torch.tensor([0.0, 0.6, torch.nan, torch.inf, -3e38])
    values = torch.cat([torch.tensor([[0, 0, 0, 0, 0, 1.0]]), torch.cartesian_prod(*[wild] * 6)[::7]])
    rays = Rays(values[:, :3], values[:, 3:])
    torch.testing.assert_close(renderer(field, rays).color[:1], renderer(field, rays[:1]).color)


def test_backward_adds_into_the_tables_own_gradient_and_can_be_repeated(tolerance):
    result, (table, *_) = render(field_of(), "native")
    result.color.sum().backward(retain_graph=True)
    buffer, once = table.grad, table.grad.clone()
    result.color.sum().backward()
    assert table.grad is buffer
    assert_near(table.grad, 2 * once, 1e-5)


@pytest.mark.parametrize("count", [2, 8])
def test_many_threads_give_the_gradients_of_one_and_repeat_them_bit_for_bit(count):
    def gradients(threads):
        before = torch.get_num_threads()
        torch.set_num_threads(threads)
        try:
            result, inputs = render(field_of(), "native")
            return example_fields.values_and_gradients(result, inputs, slice(4))
        finally:
            torch.set_num_threads(before)

    for alone, first, second in zip(gradients(1), gradients(count), gradients(count), strict=True):
        assert_near(first, alone, 1e-4)
        assert torch.equal(first, second)


def test_the_stopwatch_notes_each_task_and_the_end_of_a_timed_region_alone():
    module = modules.kernels()
    pool = module.Threads(modules._parallel_for(), 3)
    pool.idle(1)
    pool.timed().idle(2)
    _, tasks, times = zip(*module.take_laps(), strict=True)
    assert tasks == (0, 1, 2, -1) * 2
    assert list(times) == sorted(times)
    assert not module.take_laps()


@pytest.mark.parametrize("count", [1, 2, 5])
def test_a_crew_does_every_task_once_and_passes_on_what_its_leader_raises(count):
    module, values = modules.kernels(), np.zeros((6, 1 << 15), np.float32)
    pool = module.Threads(modules._parallel_for(), count)

    def lead():
        for _ in range(50):  # each moves every value by 1
            module.adam_step(
                pool, values, -np.ones_like(values), None, np.ones(values.size // 4, np.float32), 1, 0, 1, 1, 0, 0, None
            )
        raise KeyError("from the leader")

    with pytest.raises(KeyError, match="from the leader"):
        pool.with_crew(lead)
    assert (values == 50).all()
    pool.idle(3)


def test_second_order_gradients_are_refused():
    result, inputs = render(field_of(), "native")
    with pytest.raises(RuntimeError, match="second-order"):
        torch.autograd.grad(result.color.sum(), inputs[-1], create_graph=True)


def test_a_diverged_table_shows_in_the_colours(tolerance):
    field = field_of()
    field.encoder.embeddings.detach().fill_(torch.nan)
    assert render(field, "native", shaded_samples=8)[0].color.isnan().any()


def test_occupancy_equals_the_stages(tolerance):
    field, cells = field_of(), []
    for backend in ("native", "reference"):
        renderer = VolumeRenderer(
            RenderConfig(steps=96, occupancy_resolution=64, occupancy_threshold=0.5), backend=backend
        )
        renderer.probe(twin_of(field) if backend == "reference" else field)
        cells.append((renderer.occupancy.bits[..., None] >> torch.arange(64)) & 1)
    assert 0.02 < cells[1].float().mean() < 0.98
    assert (cells[0] != cells[1]).float().mean() < tolerance / 10

"""Every native back end against the twins in ops/reference.py, which run on the CPU."""

import itertools
import math
import sys
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from torch.testing import assert_close

from nerfcli.geometry.rays import Rays
from nerfcli.ops import comparison, cpu, cuda, examples
from nerfcli.ops.comparison import with_gradients
from nerfcli.ops.examples import moved, uniform, with_each_tensor
from nerfcli.ops.grid_layout import GRID_TYPES, lay_out
from nerfcli.ops.staged import Backend
from nerfcli.ops.structures import AdamSlot, Bricks, Marching, Samples
from tests.ops.cuda.host import on_the_host

CPU = torch.device("cpu")
TWINS = SimpleNamespace(ops=Backend(CPU), device=CPU)
CUDA_BACKENDS = [
    pytest.param("cuda-host", marks=pytest.mark.skipif(sys.platform != "linux", reason="NVRTC is installed on Linux")),
    pytest.param("cuda-card", marks=pytest.mark.gpu),
]
only_cuda = pytest.mark.parametrize("backend", CUDA_BACKENDS, indirect=True)
# Around a vector's width and a block's size, and not a multiple of either.
RAGGED = [0, 1, 7, 17, 128, 129, 2051]


@pytest.fixture(params=[*CUDA_BACKENDS, *(f"cpu-{name}" for name in cpu.modules.instruction_sets())])
def backend(request):
    kind, _, name = request.param.partition("-")
    if name == "card":
        yield SimpleNamespace(ops=cuda.CudaBackend(torch.device("cuda", 0)), device=torch.device("cuda", 0))
        return
    with on_the_host() if kind == "cuda" else cpu.modules.using(name):
        yield SimpleNamespace(ops=(cuda.CudaBackend if kind == "cuda" else cpu.CpuBackend)(CPU), device=CPU)


def strided(tensor):
    """The same values, with gaps between them, from an odd place in memory."""
    return torch.stack([torch.zeros_like(tensor), tensor], -1)[..., 1]


def offset_by_one(tensor):
    return torch.cat([tensor.new_zeros(1), tensor.flatten()])[1:].view(tensor.shape)


def placed(backend, arguments, arrange=torch.clone):
    return with_each_tensor(arguments, lambda tensor: arrange(tensor.to(backend.device)))


def assert_same(found, expected, tolerance=1e-5):
    """Floats agree within a share of the largest of them, and integers exactly."""
    for place, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        scale = float(theirs.detach().abs().max()) if theirs.numel() and theirs.is_floating_point() else 0
        assert_close(ours.cpu(), theirs, rtol=0, atol=tolerance * scale, msg=lambda text: f"output {place}: {text}")  # noqa: B023


def assert_conforms(backend, run, *arguments, tolerance=1e-5, **options):
    assert_same(run(backend, *arguments, **options), run(TWINS, *arguments), tolerance)


def encoded(backend, points, table, layout, arrange=torch.clone, half=False):
    inputs = [tensor.requires_grad_() for tensor in placed(backend, (points, table), arrange)]
    with torch.autocast(backend.device.type, torch.float16, enabled=half):
        features = backend.ops.encode(*inputs, layout)
    return with_gradients([features.float()], inputs)


def marched(backend, *arguments, arrange=torch.clone):
    return backend.ops.march(*placed(backend, arguments, arrange))


def resampled(backend, *arguments, arrange=torch.clone):
    survivors, boost = backend.ops.resample(*placed(backend, arguments, arrange))
    return [*survivors, boost.log1p()]


def stepped(backend, *arguments, arrange=torch.clone, step=examples.ADAM):
    tensors = placed(backend, arguments, arrange)
    backend.ops.optimize([AdamSlot(*tensors, rate=1.0, shrink=1.0)], step, None)
    return [tensor for tensor in tensors if tensor is not None]


def test_the_quick_comparison_of_doctor_passes(backend):
    assert [result for result in comparison.everything(backend.ops, backend.device, 4) if not result.agrees] == []


@pytest.mark.parametrize(("input_dim", "level_dim"), list(itertools.product((2, 3, 4, 5), (1, 2, 4, 8))))
def test_encode_agrees_in_every_shape_and_with_every_option(backend, input_dim, level_dim):
    for gridtype, align_corners, smooth in itertools.product(GRID_TYPES, (True, False), (True, False)):
        layout = examples.layout(input_dim, level_dim, gridtype=gridtype, align_corners=align_corners, smooth=smooth)
        assert_conforms(backend, encoded, *examples.points_and_table(layout, 67), layout, tolerance=5e-5)


@pytest.mark.parametrize("count", RAGGED)
def test_encode_takes_any_number_of_points(backend, count):
    layout = examples.layout(3, 4)
    assert_conforms(backend, encoded, *examples.points_and_table(layout, count), layout, tolerance=5e-5)


@pytest.mark.parametrize("arrange", [strided, offset_by_one])
def test_encode_takes_tensors_that_are_not_contiguous_or_not_aligned(backend, arrange):
    layout = examples.layout(3, 4)
    assert_conforms(backend, encoded, *examples.points_and_table(layout), layout, arrange=arrange, tolerance=5e-5)


def test_encode_takes_a_gradient_that_is_one_value_repeated(backend):
    def table_gradient(backend, points, table, layout):
        points, table = placed(backend, (points, table))
        return torch.autograd.grad(backend.ops.encode(points, table.requires_grad_(), layout).sum(), table)

    layout = examples.layout(3, 2)
    assert_conforms(backend, table_gradient, *examples.points_and_table(layout), layout)


def test_encode_gives_the_points_a_gradient_when_the_table_is_frozen(backend):
    def point_gradient(backend, points, table, layout):
        points, table = placed(backend, (points, table))
        return with_gradients([backend.ops.encode(points.requires_grad_(), table, layout)], [points])

    layout = examples.layout(3, 2)
    assert_conforms(backend, point_gradient, *examples.points_and_table(layout), layout, tolerance=5e-5)


@pytest.mark.parametrize("align_corners", [False, True])
def test_encode_counts_the_faces_as_inside_and_nan_as_outside(backend, align_corners):
    layout = examples.layout(3, 2, align_corners=align_corners)
    inside = torch.cartesian_prod(*[torch.tensor([0.0, 1.0])] * 3)
    outside = torch.tensor([[0.5, 0.5, it] for it in (-1e-7, 1 + 2e-7, math.nan, math.inf, -math.inf, 3e38)])
    arguments = (torch.cat([inside, outside]), examples.points_and_table(layout)[1], layout)
    assert_conforms(backend, encoded, *arguments, tolerance=5e-5)
    features, grad_points, _ = encoded(backend, *arguments)
    assert features[:8].all() and not features[8:].any() and not grad_points[8:].any()


@pytest.mark.parametrize("gridtype", GRID_TYPES)
def test_encode_finds_the_rows_of_levels_whose_strides_pass_32_bits(backend, gridtype):
    layout = lay_out(3, 2, [1 << 16, 1 << 17, 1 << 19], 1 << 10, gridtype=gridtype)
    points = (uniform(50, 3) * 16).round() / 16  # so that scaling them is exact
    assert_conforms(backend, encoded, points, examples.points_and_table(layout)[1], layout)


@pytest.mark.parametrize("level_dim", [1, 2, 4, 8])
def test_encode_agrees_where_a_lattice_keeps_lines_whole_and_where_it_wraps_one(backend, level_dim):
    layout = lay_out(3, level_dim, [40, 90], 1 << 12, "lattice")
    assert_conforms(backend, encoded, *examples.points_and_table(layout, 2000), layout, tolerance=5e-5)


def test_encode_reads_only_the_coarse_levels_when_asked_to(backend):
    layout = examples.layout(3, 2)
    assert_conforms(backend, encoded, *examples.points_and_table(layout), layout.coarsest(2), tolerance=5e-5)


def test_encode_refuses_second_order_gradients(backend):
    layout = examples.layout(3, 2)
    points, table = (tensor.requires_grad_() for tensor in placed(backend, examples.points_and_table(layout)))
    (grad_points,) = torch.autograd.grad(backend.ops.encode(points, table, layout).sum(), points, create_graph=True)
    with pytest.raises(RuntimeError, match="second-order"):
        grad_points.square().sum().backward()


@only_cuda
@pytest.mark.parametrize(("input_dim", "level_dim"), [(2, 2), (3, 2), (3, 4), (3, 8), (4, 4), (5, 2)])
def test_encode_under_autocast_is_half_precision_with_float_gradients(backend, input_dim, level_dim):
    layout = examples.layout(input_dim, level_dim)
    arguments = examples.points_and_table(layout, 67)
    assert_conforms(backend, encoded, *arguments, layout, half=True, tolerance=5e-3)
    with torch.autocast(backend.device.type, torch.float16):
        assert backend.ops.encode(*placed(backend, arguments), layout).dtype == torch.float16


@only_cuda
def test_encode_with_one_value_in_a_row_stays_in_full_precision_under_autocast(backend):
    layout = examples.layout(3, 1)
    assert_conforms(backend, encoded, *examples.points_and_table(layout), layout, half=True, tolerance=5e-5)


@only_cuda
def test_the_gradient_of_points_under_autocast_can_pass_the_largest_half(backend):
    layout = lay_out(3, 2, [1 << 19], 1 << 10)
    arguments = ((uniform(50, 3) * 16).round() / 16, examples.points_and_table(layout)[1], layout)
    assert encoded(TWINS, *arguments)[1].abs().max() > 65504
    assert_conforms(backend, encoded, *arguments, half=True, tolerance=5e-3)


@pytest.mark.parametrize("contracted", [False, True])
@pytest.mark.parametrize("ended", [False, True])
@pytest.mark.parametrize("steps", [16, 100, 512])
def test_march_finds_exactly_the_samples_of_its_twin(backend, contracted, ended, steps):
    arguments = examples.to_march(Marching(2 / steps, contracted, 1e-2, 0), ended)
    assert len(marched(TWINS, *arguments).ray) > steps
    assert_conforms(backend, marched, *arguments, tolerance=2e-4)


@pytest.mark.parametrize("wall", [20, 23, 26, 30])
def test_a_leap_through_empty_space_never_passes_a_wall_in_the_box_or_beyond_it(backend, wall):
    away = (torch.arange(32) - wall).abs()[:, None, None].expand(32, 32, 32)
    grid = Bricks(
        -(away == 0).long().contiguous(), away.to(torch.uint8).contiguous(), torch.tensor([[-1.0] * 3, [1.0] * 3])
    )
    aims = examples.uniform(200, 3, low=-0.8, high=0.8, seed=1) + torch.tensor([1.0, 0, 0])
    rays = Rays(examples.uniform(200, 3, low=-1.5, high=0.4), torch.nn.functional.normalize(aims))
    arguments = rays, grid, Marching(1 / 512, True, 1e-2, 0), torch.full((200,), 0.3)
    expected = marched(TWINS, *arguments).offsets.diff()
    found = marched(backend, *(moved(it, backend.device) for it in arguments)).offsets.diff().cpu()
    assert (expected > 0).sum() > 100 and (found - expected).abs().max() <= 1  # a step may lie on the wall's face


@pytest.mark.parametrize("count", RAGGED)
def test_march_takes_any_number_of_rays(backend, count):
    assert_conforms(backend, marched, *examples.to_march(Marching(1 / 16, False, 1e-2, 0), True, count))


def test_march_takes_tensors_that_are_not_contiguous(backend):
    assert_conforms(backend, marched, *examples.to_march(Marching(1 / 32, False, 1e-2, 0), True), arrange=strided)


@pytest.mark.parametrize("contracted", [False, True])
def test_march_through_an_empty_grid_finds_nothing(backend, contracted):
    rays, grid, marching, jitter = examples.to_march(Marching(1 / 32, contracted, 1e-2, 0), False)
    empty = Bricks(grid.bits * 0, torch.full_like(grid.gaps, 12), torch.tensor([[1.0] * 3, [-1.0] * 3]))
    samples = marched(backend, rays, empty, marching, jitter)
    assert samples.offsets.tolist() == [0] * (len(rays) + 1) and samples.points.shape == (0, 3)


@pytest.mark.parametrize("contracted", [False, True])
def test_march_through_a_full_grid_takes_every_step_even_along_an_axis(backend, contracted):
    grid = examples.bricks()
    full = Bricks(torch.full_like(grid.bits, -1), grid.gaps * 0, torch.tensor([[-1.0] * 3, [1.0] * 3]))
    directions = torch.cat([torch.eye(3), -torch.eye(3)]).repeat(2, 1)
    rays = Rays(torch.tensor([0.11, 0.23, 0.37]) - directions * torch.arange(12)[:, None] / 4, directions)
    arguments = (rays, full, Marching(1 / 32, contracted, 1e-2, 0), torch.full((12,), 0.3))
    assert marched(TWINS, *arguments).offsets.diff().min() > 10
    assert_conforms(backend, marched, *arguments, tolerance=2e-4)


@pytest.mark.parametrize("contracted", [False, True])
@pytest.mark.parametrize("bad", [math.nan, math.inf, 0.0, 1e30])
def test_march_survives_broken_rays_and_leaves_the_others_alone(backend, contracted, bad):
    rays, *rest = examples.to_march(Marching(1 / 32, contracted, 1e-2, 0), False)
    expected = marched(TWINS, rays, *rest)
    rays.origins[0], rays.directions[1], rays.directions[2, 0] = bad, bad, bad
    found = moved(marched(backend, rays, *rest), CPU)
    assert found.offsets[3] <= 3 * 16 * 32
    assert torch.equal(found.travel[found.ray > 2], expected.travel[expected.ray > 2])


@pytest.mark.parametrize("shaded", [0, 1, 8, 32])
@pytest.mark.parametrize("stop", [1e-6, 2e-3, 0.5])
def test_resample_keeps_exactly_the_samples_of_its_twin(backend, shaded, stop):
    arguments = examples.to_resample(Marching(1 / 32, False, stop, shaded))
    assert 100 < len(resampled(TWINS, *arguments)[1]) < len(arguments[1])
    assert_conforms(backend, resampled, *arguments)


@pytest.mark.parametrize("count", RAGGED)
def test_resample_takes_any_number_of_rays(backend, count):
    assert_conforms(backend, resampled, *examples.to_resample(Marching(1 / 32, False, 1e-2, 8), count))


def test_resample_takes_tensors_that_are_not_contiguous(backend):
    assert_conforms(backend, resampled, *examples.to_resample(Marching(1 / 32, False, 1e-2, 8)), arrange=strided)


@pytest.mark.parametrize("value", [0.0, 1e30, math.inf])
def test_resample_takes_clear_and_solid_space(backend, value):
    samples, optical_depth, *rest = examples.to_resample(Marching(1 / 32, False, 1e-2, 8))
    assert_conforms(backend, resampled, samples, torch.full_like(optical_depth, value), *rest)


def test_rays_without_any_samples_are_resampled_to_nothing(backend):
    samples, optical_depth, *rest = examples.to_resample(Marching(1 / 32, False, 1e-2, 8))
    nothing = Samples(samples.offsets * 0, *(values[:0] for values in samples[1:]))
    assert_conforms(backend, resampled, nothing, optical_depth[:0], *rest)


@only_cuda
def test_a_sample_whose_thickness_is_nan_is_kept_for_the_loss_to_see(backend):
    samples, optical_depth, marching, phase = placed(backend, examples.to_resample(Marching(1 / 32, False, 1e-2, 8)))
    optical_depth[0] = math.nan
    survivors, boost = backend.ops.resample(samples, optical_depth, marching, phase)
    assert survivors.distance[0] == samples.distance[0] and boost.isfinite().all()


def updated(backend, corners, support):
    """The grid, and the bricks that a full update and a partial one would probe next."""
    corners, support = placed(backend, (corners, support), strided)
    bricks = backend.ops.occupy(corners, support)
    return [*bricks, *(backend.ops.wanted_bricks(support, len(corners), it) for it in (None, bricks.gaps))]


@pytest.mark.parametrize("side", [16, 17, 48])
@pytest.mark.parametrize("dense", ["nothing", "clumps", "the last corner", "everything"])
def test_an_update_of_the_occupancy_agrees_bit_for_bit(backend, side, dense):
    corners, support = examples.to_occupy(16)
    corners = torch.nn.functional.pad(corners, (side - 16, 0, 0, side - 16, 0, side - 16))
    if dense != "clumps":
        corners.fill_(-1 if dense == "everything" else 0)
    if dense == "the last corner":
        corners[-1, -1, -1], support[-1, -1, -1] = -(2**63), True
    assert_conforms(backend, updated, corners, support, tolerance=0)


@pytest.mark.parametrize("count", RAGGED)
def test_adam_step_agrees_for_any_number_of_entries(backend, count):
    assert_conforms(backend, stepped, *examples.to_step(count))


@pytest.mark.parametrize("arrange", [strided, offset_by_one])
def test_adam_step_writes_into_tensors_that_are_not_contiguous_or_not_aligned(backend, arrange):
    assert_conforms(backend, stepped, *examples.to_step(67, 4), arrange=arrange)


def test_adam_step_leaves_untouched_entries_bit_for_bit_and_clears_the_gradient(backend):
    before = examples.to_step(301, 2)
    after, untouched = moved(stepped(backend, *before), CPU), before[1] == 0
    assert not after[1].any() and (after[0] != before[0])[~untouched].all()
    assert all(torch.equal(old[untouched], new[untouched]) for old, new in zip(before, after, strict=True))


@pytest.mark.parametrize("count", [5, 301, 40_001])
def test_a_shrinking_step_takes_its_share_of_every_entry_but_leaves_the_moments_to_the_gradient(backend, count):
    before = examples.to_step(count)
    before[1][count // 2 :] = 0
    plain, shrunk = (
        moved(stepped(backend, *before), CPU),
        stepped(backend, *before, step=examples.ADAM._replace(shrink=0.25)),
    )
    torch.testing.assert_close(list(moved(shrunk, CPU)), [plain[0] - 0.25 * before[0], *plain[1:]], check_dtype=False)


@pytest.mark.parametrize("rows", [*RAGGED, 8200])
@pytest.mark.parametrize("shrink", [0.0, 0.25])
def test_a_step_without_a_mean_agrees_for_any_number_of_quads(backend, rows, shrink):
    step = partial(stepped, step=examples.ADAM._replace(shrink=shrink))
    assert_conforms(backend, step, *examples.to_step_in_quads(rows, 4))


@pytest.mark.parametrize("arrange", [torch.clone, strided, offset_by_one])
def test_a_quad_moves_against_its_gradient_by_the_root_of_its_mean_square(backend, arrange):
    gradient = torch.tensor([[2.0, -2.0, 2.0, -2.0], [0, 0, 0, 0], [0, 6, 0, 0]]).repeat(3, 1)
    step = examples.ADAM._replace(rate=0.1, square_decay=0.75, square_scale=1.0)
    square = torch.tensor([4.0, 5.0, 0.0]).repeat(3)
    after = stepped(backend, torch.zeros(9, 4), gradient, None, square, arrange=arrange, step=step)
    expected = torch.tensor([[-0.1, 0.1, -0.1, 0.1], [0, 0, 0, 0], [0, -0.4, 0, 0]]).repeat(3, 1)
    torch.testing.assert_close(after[0].cpu(), expected)
    assert after[2].tolist() == pytest.approx([4, 5, 2.25] * 3) and not after[1].any()


@pytest.mark.parametrize(("values", "squares"), [(8, 1), (8, 8), (9, 2)])
def test_squares_that_do_not_match_the_quads_are_refused(backend, values, squares):
    with pytest.raises(ValueError, match=r"size|shape|multiple"):
        stepped(backend, torch.zeros(values), torch.ones(values), None, torch.zeros(squares))


def test_adam_step_moves_an_entry_whose_gradient_is_tiny(backend):
    values, gradient, mean, square = examples.to_step(301)
    arguments = (values, gradient * 1e-12, mean * 0, square * 0)
    assert (stepped(TWINS, *arguments)[0] - values).abs().max() > 0.05
    assert_conforms(backend, stepped, *arguments)

"""GridEncoder against a calculation by hand. Tests named for torch-ngp hold it to the right answer where that errs."""

import copy
import itertools
import math
import pickle

import numpy as np
import pytest
import torch
from torch.func import functional_call
from torch.testing import assert_close

from nerfcli import GridEncoder, UserError
from nerfcli.ops.examples import uniform
from tests.fields.by_hand import Grid

# In every dimension the first level fits in the table, and the last does not.
SMALL = {"num_levels": 3, "base_resolution": 2, "per_level_scale": 3.3, "log2_hashmap_size": 8}
OPTIONS = [
    {"gridtype": gridtype, "align_corners": aligned, "interpolation": interpolation}
    for gridtype, aligned, interpolation in itertools.product(
        ("hash", "tiled"), (False, True), ("linear", "smoothstep")
    )
]
each_option = pytest.mark.parametrize("options", OPTIONS, ids=lambda options: "-".join(map(str, options.values())))


@pytest.fixture(params=["native", "reference"])
def backend(request):
    return request.param


def filled(**arguments):
    encoder = GridEncoder(**arguments)
    encoder.embeddings.detach().copy_(uniform(*encoder.embeddings.shape, low=-1, seed=9))
    return encoder


def points(count=12, input_dim=3):
    return uniform(count, input_dim, low=-1)


def gradients(encoder, inputs, by_features=None):
    inputs = inputs.clone().requires_grad_()
    features = encoder(inputs)
    by_features = torch.ones_like(features) if by_features is None else by_features
    return torch.autograd.grad(features, (inputs, encoder.embeddings), by_features)


@pytest.mark.parametrize("input_dim", [2, 3])
def test_the_table_has_torch_ngps_rows_even_where_a_resolution_is_a_rounding_error_past_whole(input_dim):
    for levels, finest, aligned in itertools.product((4, 8, 12, 16), (64, 128, 512, 2048, 16384), (False, True)):
        arguments = {"num_levels": levels, "desired_resolution": finest, "align_corners": aligned}
        with torch.device("meta"):
            encoder = GridEncoder(input_dim, **arguments)
        assert [level.rows for level in encoder.layout.levels] == Grid(input_dim, **arguments).rows


def test_a_new_table_is_uniform_within_a_ten_thousandth():
    encoder = GridEncoder(num_levels=2, level_dim=4)
    table = encoder.embeddings.detach()
    assert table.shape == (encoder.offsets[-1], 4) and encoder.offsets.dtype == torch.int32
    assert table.abs().max() <= 1e-4 and table.std() == pytest.approx(1e-4 / math.sqrt(3), rel=0.02)


@each_option
@pytest.mark.parametrize(("input_dim", "level_dim"), [(2, 8), (3, 2), (4, 1), (5, 4)])
def test_features_and_the_tables_gradient_are_those_worked_out_by_hand(backend, options, input_dim, level_dim):
    arguments = SMALL | options | {"input_dim": input_dim, "level_dim": level_dim}
    encoder, grid, inputs = filled(**arguments, backend=backend), Grid(**arguments), points(input_dim=input_dim)
    np.testing.assert_allclose(encoder(inputs).detach(), grid.features(encoder.embeddings, inputs), atol=2e-5)
    by_features = uniform(len(inputs), encoder.output_dim, low=-1, seed=1)
    by_table = gradients(encoder, inputs, by_features)[1]
    np.testing.assert_allclose(by_table, grid.table_gradient(inputs, by_features), atol=2e-5)


@each_option
def test_the_gradient_along_every_axis_is_the_slope_of_the_features_worked_out_by_hand(backend, options):
    encoder, grid, inputs = filled(**SMALL, **options, backend=backend), Grid(**SMALL, **options), points()
    ahead, behind = (
        np.stack([grid.features(encoder.embeddings, inputs.double() + move).sum(1) for move in sign * torch.eye(3)], 1)
        for sign in (2**-24, -(2**-24))
    )
    np.testing.assert_allclose(gradients(encoder, inputs)[0], (ahead - behind) * 2**23, atol=1e-3)


def test_any_leading_shape_and_any_bound_give_the_same_features(backend):
    encoder, inputs = filled(**SMALL, backend=backend), points(24)
    expected = encoder(inputs)
    assert torch.equal(encoder(inputs.view(2, 3, 4, 3)), expected.view(2, 3, 4, 6))
    assert torch.equal(encoder(inputs[5]), expected[5])
    assert torch.equal(encoder(inputs * 4, bound=4), expected)
    assert_close(encoder(inputs.double()), expected)


@pytest.mark.parametrize("bound", [1, 0.3, 1.7])
def test_the_faces_of_the_box_are_inside(backend, bound):
    encoder, corners = filled(**SMALL, backend=backend), torch.cartesian_prod(*[torch.tensor([-1.0, 1.0])] * 3)
    expected = Grid(**SMALL).features(encoder.embeddings, corners)
    np.testing.assert_allclose(encoder(corners * bound, bound).detach(), expected, atol=2e-5)


@pytest.mark.parametrize("outside", [1.001, -1.001, math.inf, math.nan])
def test_a_point_outside_or_nan_gives_zeros_and_no_gradient(backend, outside):
    encoder, inputs = filled(**SMALL, backend=backend), points(3)
    inputs.diagonal().fill_(outside)
    assert not any(result.any() for result in (encoder(inputs), *gradients(encoder, inputs)))


def test_an_empty_batch_is_legal(backend):
    encoder = filled(**SMALL, backend=backend)
    assert encoder(torch.empty(4, 0, 3)).shape == (4, 0, 6)
    assert not gradients(encoder, torch.empty(0, 3))[1].any()


@pytest.mark.parametrize("max_level", range(5))
def test_levels_from_max_level_on_give_zeros_and_get_no_gradient(backend, max_level):
    encoder = filled(**SMALL, backend=backend)
    expected = encoder(points()).detach() * (torch.arange(6) < 2 * max_level)
    features = encoder(points(), max_level=max_level)
    assert_close(features, expected)
    features.sum().backward()
    assert not encoder.embeddings.grad[encoder.offsets[min(max_level, 3)] :].any()


@pytest.mark.parametrize("gridtype", ["hash", "tiled"])
def test_levels_where_torch_ngps_stride_overflows_or_drops_the_last_axis_use_every_axis(backend, gridtype):
    arguments = {"gridtype": gridtype, "log2_hashmap_size": 12}  # the default levels, up to 2^19 cells across
    encoder = filled(**arguments, backend=backend)
    inputs = (points() * 8).round() / 8  # so that scaling them in float32 is exact
    features = encoder(inputs).detach()
    np.testing.assert_allclose(features, Grid(**arguments).features(encoder.embeddings, inputs), atol=1e-6)
    beside = encoder(torch.tensor([[0.1, 0.2, 0.3], [0.1, 0.2, 0.4]]))
    assert (beside[0] != beside[1]).all()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_half_table_with_one_feature_gets_the_gradient_that_torch_ngp_loses(backend, dtype):
    encoder = filled(**SMALL, level_dim=1, backend=backend).to(dtype)
    assert encoder(points()).dtype == dtype
    expected = Grid(**SMALL, level_dim=1).table_gradient(points(), torch.ones(12, 3))
    np.testing.assert_allclose(gradients(encoder, points())[1].float(), expected, rtol=2**-8, atol=1e-5)


def test_the_native_kernels_refuse_a_loss_on_normals_where_torch_ngp_gets_it_wrong():
    encoder, inputs = filled(**SMALL, backend="native"), points().requires_grad_()
    (normals,) = torch.autograd.grad(encoder(inputs).sum(), inputs, create_graph=True)
    with pytest.raises(RuntimeError, match=r"second-order.*backend='reference'"):
        normals.square().sum().backward()


@pytest.mark.parametrize("interpolation", ["linear", "smoothstep"])
def test_the_reference_back_end_has_true_second_order_gradients(interpolation):
    encoder = filled(**SMALL, interpolation=interpolation, backend="reference").double()
    inputs = (points(4).double().requires_grad_(), encoder.embeddings)
    assert torch.autograd.gradgradcheck(
        lambda inputs, table: functional_call(encoder, {"embeddings": table}, inputs), inputs, fast_mode=True
    )


def ramp(encoder, grid, level):
    """Make one level's first feature count the vertices along x. The rows past the box's face get nonsense."""
    table = encoder.embeddings.detach().zero_()
    for vertex in itertools.product(range(grid.strides[level]), repeat=2):
        table[grid.row(level, vertex), 0] = vertex[0] if vertex[0] < round(grid.sides[level]) else -1000


@pytest.mark.parametrize("level", [0, 3], ids=["whole", "a rounding error past whole"])
def test_aligned_corners_keep_their_slope_at_the_face_where_torch_ngp_reads_past_it(backend, level):
    arguments = {"input_dim": 2, "desired_resolution": 512, "align_corners": True}
    encoder, grid = GridEncoder(**arguments, backend=backend), Grid(**arguments)
    ramp(encoder, grid, level)
    inputs, cells = torch.tensor([[-1.0, 0.3], [0.1, 0.3], [1.0, 0.3], [1.0, 1.0]]), round(grid.sides[level]) - 1
    assert_close(encoder(inputs)[:, 2 * level], (inputs[:, 0] + 1) / 2 * cells)
    by_features = torch.eye(32)[2 * level].expand(4, -1)
    assert_close(gradients(encoder, inputs, by_features)[0], torch.tensor([cells / 2, 0]).expand(4, 2))


def test_a_single_level_with_a_desired_resolution_needs_no_division_by_zero():
    assert GridEncoder(num_levels=1, desired_resolution=2048).offsets.tolist() == [0, 4920]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("level_dim", [1, 2, 4])
def test_autocast_rounds_even_rows_once_after_summing_in_full_precision(backend, dtype, level_dim):
    encoder = filled(**SMALL, level_dim=level_dim, backend=backend)
    with torch.autocast("cpu", dtype):
        features, by_table = encoder(points()), gradients(encoder, points())[1]
    expected = encoder(points()).to(dtype if level_dim % 2 == 0 else torch.float32)
    assert_close(features, expected, rtol=0, atol=0)
    assert_close(by_table, gradients(encoder, points())[1])


def test_under_autocast_a_slope_can_pass_the_largest_half_where_torch_ngps_overflows(backend):
    encoder = filled(log2_hashmap_size=8, backend=backend)
    expected = gradients(encoder, points())[0]
    with torch.autocast("cpu", torch.float16):
        assert_close(gradients(encoder, points())[0], expected)
    assert expected.abs().max() > torch.finfo(torch.float16).max


@each_option
def test_total_variation_adds_the_term_worked_out_by_hand_and_skips_points_outside(options):
    encoder, inside = filled(**SMALL, **options), torch.cat([points(), -torch.ones(1, 3)])
    encoder.embeddings.grad = torch.ones_like(encoder.embeddings)
    encoder.grad_total_variation(0.3, torch.cat([inside, torch.tensor([[0, 0, 1.1], [math.nan, 0, 0]])]) * 2, bound=2)
    expected = Grid(**SMALL, **options).total_variation(encoder.embeddings, inside, 0.3)
    np.testing.assert_allclose(encoder.embeddings.grad - 1, expected, atol=1e-5)


def test_total_variation_at_random_points_smooths_a_table():
    encoder = filled(input_dim=2, num_levels=1, level_dim=1, base_resolution=15)
    picture = encoder.embeddings.detach().view(16, 16)
    before = picture.diff().abs().mean()
    for _ in range(10):
        encoder.embeddings.grad = torch.zeros_like(encoder.embeddings)
        encoder.grad_total_variation(0.02, bound=3, B=2000)
        encoder.embeddings.detach().sub_(encoder.embeddings.grad)
    assert picture.diff().abs().mean() < before / 2


def test_total_variation_keeps_its_strength_under_a_loss_scale():
    encoder, added = filled(**SMALL), []
    for scale in (1, 1024):
        encoder.embeddings.grad = torch.zeros_like(encoder.embeddings)
        encoder.grad_total_variation(0.3, points(), grad_scale=scale)
        added.append(encoder.embeddings.grad / scale)
    assert added[0].any() and torch.equal(*added)


def test_total_variation_before_backward_is_refused():
    with pytest.raises(UserError, match="after backward"):
        GridEncoder(**SMALL).grad_total_variation()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"input_dim": 6}, "input_dim is 6"),
        ({"level_dim": 3}, "level_dim is 3"),
        ({"level_dim": 2.0}, "level_dim is 2.0"),
        ({"num_levels": 0}, "num_levels is 0"),
        ({"log2_hashmap_size": 40}, "log2_hashmap_size is 40"),
        ({"gridtype": "dense"}, "gridtype is 'dense'"),
        ({"interpolation": "cubic"}, "interpolation is 'cubic'"),
        ({"backend": "fast"}, "backend is 'fast'"),
        ({"base_resolution": 1}, "base_resolution"),
        ({"base_resolution": 2**40, "per_level_scale": 0.25}, "base_resolution"),
        ({"desired_resolution": math.nan}, "desired_resolution"),
        ({"per_level_scale": -2}, "per_level_scale"),
        ({"per_level_scale": 8}, r"resolution is 2\^49"),
        ({"desired_resolution": 1.5}, "last level's resolution"),
        ({"log2_hashmap_size": 30}, "the limit is.*Lower log2_hashmap_size"),  # past 32-bit offsets
    ],
)
def test_a_bad_argument_is_refused_by_its_own_name(arguments, cause):
    with pytest.raises(UserError, match=cause):
        GridEncoder(**arguments)


def test_bad_inputs_are_refused():
    with pytest.raises(UserError, match="must end in 3"):
        GridEncoder(**SMALL)(torch.zeros(6, 2))
    for bound in (0, -1, math.nan):
        with pytest.raises(UserError, match="bound is"):
            GridEncoder(**SMALL)(points(), bound)


def test_asking_for_native_kernels_in_float64_is_an_error_and_auto_falls_to_the_reference():
    with pytest.raises(UserError, match=r"native back end cannot run.*float64"):
        filled(**SMALL, backend="native").double()(points())
    encoder = filled(**SMALL).double()
    np.testing.assert_allclose(encoder(points()).detach(), Grid(**SMALL).features(encoder.embeddings, points()))


def test_a_copy_a_pickle_and_a_state_dict_of_torch_ngp_all_give_the_same_features():
    encoder, loaded = filled(**SMALL), GridEncoder(**SMALL)
    loaded.load_state_dict({"embeddings": encoder.embeddings, "offsets": torch.tensor(Grid(**SMALL).offsets)})
    for other in (loaded, copy.deepcopy(encoder), pickle.loads(pickle.dumps(encoder))):
        assert torch.equal(other(points()), encoder(points()))


def test_the_tables_gradient_is_an_ordinary_one_that_torchs_optimisers_can_fit_a_picture_with(backend):
    encoder = GridEncoder(input_dim=2, num_levels=2, level_dim=1, base_resolution=4, backend=backend)
    inputs, optimizer = points(500, 2), torch.optim.Adam(encoder.parameters(), 0.05)
    for _ in range(80):
        optimizer.zero_grad()
        loss = (encoder(inputs).sum(1) - inputs.prod(1)).square().mean()
        loss.backward()
        optimizer.step()
    assert loss < 1e-4

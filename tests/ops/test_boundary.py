"""Native code trusts its arguments, so whatever would send it outside an array must be refused on the way in."""

import itertools
import math
import sys
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from nerfcli.config import FieldConfig
from nerfcli.fields.grid_field import GridField, fusable_weights
from nerfcli.ops import cpu, cuda, examples
from nerfcli.ops.cpu.fused import Call
from nerfcli.ops.cpu.modules import kernels, threads
from nerfcli.ops.cpu.stages import native_grid, native_marching
from nerfcli.ops.examples import uniform, with_each_tensor
from nerfcli.ops.grid_layout import WORD
from nerfcli.ops.structures import AdamSlot, Marching
from tests.ops.cuda.host import on_the_host

LAYOUT, MARCHING = examples.layout(3, 2), Marching(1 / 32, False, 1e-2, 8)
RAYS = 9


def weights():
    config = FieldConfig(num_levels=2, finest_resolution=32, log2_hashmap_size=8, density_width=16, color_width=16)
    return fusable_weights(GridField(config))


def to_trace():
    return weights(), *examples.to_march(MARCHING, True, RAYS)[:3], uniform(RAYS, 2)


ARGUMENTS = {
    "encode": lambda: (*examples.points_and_table(LAYOUT), LAYOUT),
    "march": lambda: examples.to_march(MARCHING, True, RAYS),
    "adam_step": lambda: (*examples.to_step(RAYS, 2), examples.ADAM),
    "trace": to_trace,
    "resample": lambda: examples.to_resample(MARCHING, RAYS),
    "wanted_bricks": lambda: (examples.to_occupy(4)[1], 12, examples.bricks(12).gaps),
    "occupy": lambda: examples.to_occupy(12),
}
NATIVE = {
    "cpu": ("encode", "march", "adam_step", "trace", "wanted_bricks", "occupy"),
    "cuda": ("encode", "march", "adam_step", "resample", "wanted_bricks", "occupy"),
}
# Changes that leave the arguments sound, as (op, the tensor's place among its tensors, damage).
HARMLESS = {
    ("encode", 0, "a row short"),
    ("resample", 1, "another type"),  # never read
}
DAMAGE = {
    "a row short": lambda tensor: tensor[:-1].clone(),
    "a column short": lambda tensor: (tensor[..., :-1] if tensor.ndim > 1 else tensor[:, None][:, :0]).clone(),
    "another type": lambda tensor: tensor.double() if tensor.is_floating_point() else tensor.short(),
}


def one_slot(op):
    return lambda *arguments: op([AdamSlot(*arguments[:4], 1.0)], arguments[4])


@pytest.fixture
def ops(request):
    if request.param == "cpu":
        yield SimpleNamespace(**vars(cpu.stages), trace=cpu.fused.trace, adam_step=one_slot(cpu.stages.adam_steps))
        return
    if sys.platform != "linux":
        pytest.skip("NVRTC is installed on Linux")
    with on_the_host():
        yield SimpleNamespace(**vars(cuda.stages), adam_step=one_slot(partial(cuda.stages.optimize, scaling=None)))


def each_damaged(arguments, damage):
    """The arguments again and again, with another of their tensors damaged each time."""
    tensors = []
    with_each_tensor(arguments, tensors.append)
    for chosen in tensors:
        yield with_each_tensor(arguments, lambda tensor, chosen=chosen: damage(tensor) if tensor is chosen else tensor)


def is_refused(op, *arguments):
    try:
        op(*arguments)
    except (TypeError, ValueError, RuntimeError):
        return True
    return False


@pytest.mark.parametrize(("ops", "name"), [(kind, name) for kind in NATIVE for name in NATIVE[kind]], indirect=["ops"])
def test_each_tensor_of_the_wrong_shape_or_type_is_refused(ops, name):
    op, arguments = getattr(ops, name), ARGUMENTS[name]()
    op(*arguments)
    accepted = {
        (name, place, kind)
        for kind, damage in DAMAGE.items()
        for place, damaged in enumerate(each_damaged(arguments, damage))
        if not is_refused(op, *damaged)
    }
    assert accepted == {case for case in HARMLESS if case[0] == name}


@pytest.mark.parametrize("ops", NATIVE, indirect=True)
@pytest.mark.parametrize("step", [0, -1, 1e-9, math.nan, math.inf])
def test_a_step_that_would_never_end_is_refused(ops, step):
    rays, bricks, marching, jitter = ARGUMENTS["march"]()
    with pytest.raises(ValueError, match="step"):
        ops.march(rays, bricks, marching._replace(step=step), jitter)


@pytest.mark.parametrize("ops", NATIVE, indirect=True)
def test_an_occupancy_grid_of_no_bricks_is_refused(ops):
    rays, bricks, *rest = ARGUMENTS["march"]()
    with pytest.raises(ValueError, match="1 to 256 bricks"):
        ops.march(rays, bricks._replace(bits=bricks.bits[:0, :0, :0], gaps=bricks.gaps[:0, :0, :0]), *rest)


@pytest.mark.parametrize(
    ("level", "change"),
    [(2, {"mask": WORD}), (2, {"first": LAYOUT.rows}), (0, {"last_cell": 999}), (0, {"multipliers": (1, 4, WORD)})],
)
def test_a_level_that_reaches_past_the_table_is_refused(level, change):
    levels = tuple(replace(it, **change) if number == level else it for number, it in enumerate(LAYOUT.levels))
    with pytest.raises(ValueError, match="fewer rows"):
        cpu.stages.encode(*examples.points_and_table(LAYOUT), replace(LAYOUT, levels=levels))


@pytest.mark.parametrize("shape", [(0, 0, 0), (4, 4, 5), (257, 257, 257)])
def test_bricks_that_are_no_grid_are_refused(shape):
    with pytest.raises(ValueError, match="grid"):
        cpu.fused.dense_corners(weights(), 1.0, torch.zeros(shape, dtype=torch.bool))


@pytest.mark.parametrize(
    ("network", "widths"),
    [
        ("density", (16, 24, 16)),
        ("density", (16, 512, 16)),
        ("density", (16, 16, 32)),
        ("color", (16, 16, 16)),
        ("color", (32,)),
    ],
)
def test_networks_that_the_fused_kernel_has_no_room_for_are_refused(network, widths):
    field, *rest = to_trace()
    values = torch.zeros(sum(map(math.prod, itertools.pairwise(widths))))
    with pytest.raises(ValueError, match=r"network|layer"):
        cpu.fused.trace(replace(field, **{f"{network}_network": values, f"{network}_widths": widths}), *rest)


def test_weights_that_do_not_fill_their_layers_are_refused():
    field, *rest = to_trace()
    with pytest.raises(ValueError, match="length"):
        cpu.fused.trace(replace(field, color_network=field.color_network[:-1]), *rest)


def test_a_backward_pass_with_the_tape_of_other_rays_is_refused():
    field, rays, bricks, marching, jitter = to_trace()
    whole, part = Call(field, rays, bricks, marching, jitter), Call(field, rays[:2], bricks, marching, jitter[:2])
    whole.forward(recording=True)
    part.tape = whole.tape
    teacher = part.module.given_gradients(2, torch.ones(2, 3).numpy(), None, None, None)
    networks = [torch.zeros_like(it).numpy() for it in (field.density_network, field.color_network)]
    with pytest.raises(ValueError, match="another call"):
        part.backward(teacher, [None, *networks, None, None])


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "spoil", [np.asfortranarray, np.float64, read_only, lambda it: it[1:], lambda it: it[:, 1:].copy()]
)
def test_an_output_that_cannot_be_written_in_place_is_refused_rather_than_copied(spoil):
    module, (points, table) = kernels(), examples.points_and_table(LAYOUT)
    inputs = threads(module), native_grid(module, table, LAYOUT), points.numpy()
    features = np.zeros((len(points), LAYOUT.features), np.float32)
    assert not is_refused(module.encode, *inputs, features)
    assert is_refused(module.encode, *inputs, spoil(features))


def written_between_guards(offsets):
    """The samples' distances, with one more value on each side that the kernel is not given."""
    module, (rays, bricks, marching, jitter) = kernels(), examples.to_march(MARCHING, False)
    native = native_marching(module, rays, bricks, marching, jitter[:, None].expand(-1, 2))
    offsets = offsets(cpu.stages.march(rays, bricks, marching, jitter).offsets).numpy()
    count = offsets[-1]
    distance, others = np.full(count + 2, -7, np.float32), np.zeros((2, count), np.float32)
    rows = np.zeros(count, np.int64), np.zeros((count, 3), np.float32)
    module.write_samples(threads(module), native, offsets, *rows, distance[1:-1], *others)
    return distance


@pytest.mark.parametrize("offsets", [lambda it: it - 1, lambda it: it.flip(0), lambda it: it[:-1]])
def test_offsets_that_do_not_rise_from_zero_for_each_ray_are_refused(offsets):
    with pytest.raises(ValueError, match=r"offsets|length"):
        written_between_guards(offsets)


def test_offsets_that_leave_too_little_room_are_never_written_past():
    distance = written_between_guards(lambda offsets: offsets // 2)
    assert distance[0] == distance[-1] == -7 and (distance[1:-1] >= 0).all()

"""On a CPU, training reads an fp16 copy of the table, which Adam keeps up to date."""

from dataclasses import replace

import pytest
import torch

from nerfcli.config import FieldConfig
from nerfcli.fields.grid_field import GridField, fusable_weights
from nerfcli.ops import cpu, examples
from nerfcli.ops.examples import uniform
from nerfcli.ops.structures import AdamSlot, Marching


@pytest.fixture(params=cpu.modules.instruction_sets())
def ops(request):
    with cpu.modules.using(request.param):
        yield cpu.CpuBackend(torch.device("cpu"))


@pytest.mark.parametrize("rows", [2, 6, 8200])
@pytest.mark.parametrize("example", [examples.to_step, examples.to_step_in_quads])
def test_adam_leaves_the_copy_equal_to_the_rounded_table(ops, rows, example):
    values, gradient, mean, square = example(rows, 4)
    values *= 10 ** uniform(rows, 4, low=-3, high=3, seed=9)
    gradient[rows // 2 :] = 0
    before, half = values.clone(), ops.half_copy(values)
    ops.optimize([AdamSlot(values, gradient, mean, square, 1.0, half)], examples.ADAM, None)
    assert not torch.equal(values.half(), before.half())
    normal = values.abs() >= torch.finfo(torch.half).smallest_normal
    assert torch.equal(half[normal], values.half()[normal]) and (half[~normal].abs() < 1e-4).all()


@pytest.mark.parametrize("gridtype", ["hash", "lattice"])
@pytest.mark.parametrize("level_dim", [1, 2, 4, 8])
@torch.no_grad()
def test_the_copy_renders_as_the_rounded_table_does(ops, level_dim, gridtype):
    config = FieldConfig(
        num_levels=3, level_dim=level_dim, finest_resolution=64, log2_hashmap_size=13, gridtype=gridtype
    )
    field = GridField(config)
    table = field.encoder.embeddings.copy_(uniform(*field.encoder.embeddings.shape, low=-3, high=3).half())
    rest = *examples.to_march(Marching(1 / 32, False, 1e-2, 0), False)[:3], uniform(201, 2)
    weights = fusable_weights(field)
    expected = ops.trace(field, weights, *rest)
    found = ops.trace(field, replace(weights, table=table * 0, half_table=ops.half_copy(table)), *rest)
    assert expected.color.std() > 0.01
    torch.testing.assert_close(found[:4], expected[:4], atol=1e-4, rtol=1e-4)


def test_a_copy_of_another_size_is_refused(ops):
    tensors = examples.to_step(8, 4)
    with pytest.raises(ValueError, match="half copy"):
        ops.optimize([AdamSlot(*tensors, 1.0, ops.half_copy(tensors[0][:4]))], examples.ADAM, None)

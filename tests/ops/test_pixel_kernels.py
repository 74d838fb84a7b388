"""The random numbers of a round's pixels, and what only the CPU's kernels promise."""

import pytest
import torch
from torch.testing import assert_close

from nerfcli.ops import cpu
from nerfcli.ops import pixel_examples as examples
from nerfcli.ops.reference.dice import Dice

CPU = torch.device("cpu")


def test_random_numbers_are_even_and_unrelated_between_items_rolls_and_seeds():
    items = torch.arange(100_000)
    dice = Dice(1, items)
    others = Dice(2, items).share(1), Dice(1, items + 1).share(1)
    shares = torch.stack([dice.share(1), dice.share(2), *dice.pair(0).T, *others])
    assert (shares.corrcoef() - torch.eye(6)).abs().max() < 0.015
    assert (torch.stack([it.histc(10, 0, 1) for it in shares]) / 10_000 - 1).abs().max() < 0.04


@pytest.mark.parametrize("name", examples.OUTPUTS)
def test_no_result_depends_on_the_number_of_threads(name):
    before, results = torch.get_num_threads(), []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            results.append(examples.OUTPUTS[name](getattr(cpu.CpuBackend(CPU), name), CPU))
    finally:
        torch.set_num_threads(before)
    assert_close(*results, rtol=0, atol=0)


@pytest.mark.parametrize(("column", "value"), [(0, -1), (0, 10**6), (1, 0), (2, 10**4), (3, 7), (3, -1)])
def test_an_image_outside_the_store_or_without_a_camera_is_refused(column, value):
    images, rays = examples.images(False), examples.rows(CPU, examples.PIXELS, 0)
    images.table[2, column] = value
    with pytest.raises(ValueError, match="outside the store"):
        cpu.CpuBackend.cast_pixels(images, examples.cameras(False), rays, examples.behinds()[0], examples.drawn(), 1.0)


def test_a_group_from_no_image_is_refused():
    drawn = examples.drawn()
    drawn.slot[-1] = examples.SLOTS
    with pytest.raises(ValueError, match="out of range"):
        cpu.CpuBackend.update_errors(examples.needs(False).errors, drawn, drawn.weight, drawn.weight, 4.0)

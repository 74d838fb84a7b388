"""The native kernels against their twins, in every instruction set that this processor runs."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from nerfcli.geometry.rays import Crop
from nerfcli.ops.cpu.modules import instruction_sets, using
from nerfcli.splats.fitting.loop import RATES
from nerfcli.splats.gaussians import Splats
from nerfcli.splats.kernels import native, reference
from nerfcli.splats.kernels.structures import (
    ERROR_SUM,
    LOG_SCALE,
    OPACITY,
    ROTATION,
    STATE_ROWS,
    VARIABLES,
    Pinhole,
    View,
    as_table,
    grouped,
    ungrouped,
)

SIZE, BEHIND = (75, 50), (0.2, 0.9, 0.5)
WHOLE = Crop(0, 0, *SIZE)
TURN = Rotation.from_euler("xyz", [10, -20, 30], degrees=True).as_matrix()
CAMERA = Pinhole.of(np.column_stack([TURN, -3 * TURN[:, 2]]), np.array([70.0, 60]), np.array([36.0, 27]), SIZE)
STEP = RATES._replace(pixel=1 / 70)


@pytest.fixture(params=instruction_sets())
def instruction_set(request):
    with using(request.param):
        yield


def cloud(count=700, degree=2):
    """Of all sizes and shapes; some are behind the camera or far aside, some capped and some clipped at black."""
    torch.manual_seed(degree)
    means = torch.randn(count, 3) * torch.where(torch.rand(count, 1) < 0.2, 2.0, 0.6)
    harmonics = torch.randn(count, (degree + 1) ** 2, 3) * 0.3
    harmonics[:, 0] *= 3
    return as_table(
        Splats(means, torch.randn(count, 3) - 3.2, torch.randn(count, 4), 3 * torch.randn(count), harmonics)
    )


def photograph():
    random = np.random.default_rng(0)
    rgba = random.integers(0, 300, (*SIZE[::-1], 4)).clip(max=255).astype(np.uint8)
    weight = random.integers(-60, 256, SIZE[::-1]).clip(min=0).astype(np.uint8)
    return View(replace(CAMERA, stop=0.01), rgba, weight)


def stepped(kernels, degree, stride, dtype=torch.float32, count=700):
    table = cloud(count, degree).to(dtype)
    state = grouped(torch.zeros(count, STATE_ROWS, dtype=dtype))
    kernels.fit(table, state, photograph().strided(stride, stride - 1, 0), BEHIND, STEP)
    return ungrouped(table), ungrouped(state)


@cache
def expected_step(degree, stride):
    return stepped(reference, degree, stride, torch.float64)


def share_apart(found, expected, tolerance):
    """A value on the edge of a cut-off may fall on either side of it."""
    return float(((found - expected).abs() > tolerance).float().mean())


@pytest.mark.parametrize("degree", range(4))
def test_a_picture_is_its_twins(instruction_set, degree):
    camera = CAMERA.filtered(np.array([90, 50]), CAMERA.pose[:, 3] + [1, 0, -1]) if degree % 2 else CAMERA
    found, expected = (kernels.draw(cloud(degree=degree), camera, WHOLE, BEHIND) for kernels in (native, reference))
    assert 0.2 < (expected.depth > 0).float().mean() < 0.98
    for name in ("color", "opacity", "depth"):
        assert share_apart(getattr(found, name), getattr(expected, name), 3e-4) < 0.002, name
    assert (found.color - expected.color).abs().max() < 0.006


@pytest.mark.parametrize(("degree", "stride"), [(0, 1), (1, 2), (2, 1), (3, 3)])
def test_a_step_has_the_gradients_of_autograd_and_ends_where_its_twins_does(instruction_set, degree, stride):
    (table, state), (expected_table, expected_state) = stepped(native, degree, stride), expected_step(degree, stride)
    assert 100 < (expected_state[:, ERROR_SUM] > 0).sum() < 650
    for row in range(STATE_ROWS):
        tolerance = 2e-3 * expected_state[:, row].abs() + 1e-4 * expected_state[:, row].abs().mean()
        assert share_apart(state[:, row], expected_state[:, row], tolerance) < 0.03, row
    assert (state - expected_state)[:, :VARIABLES].norm() < 2e-3 * expected_state[:, :VARIABLES].norm()
    for row in range(table.shape[1]):
        assert share_apart(table[:, row], expected_table[:, row], 2e-5) < 0.01, row


def test_one_splat_is_the_gaussian_that_viewers_draw(instruction_set):
    lone = Splats(torch.zeros(1, 3), torch.full((1, 3), -2.0), torch.ones(1, 4), torch.zeros(1), torch.zeros(1, 1, 3))
    picture = native.draw(as_table(lone), CAMERA, WHOLE, (0, 0, 0))
    variances = (CAMERA.focal * np.exp(-2) / 3) ** 2 + 0.3
    alpha = 0.5 * np.exp(-0.5 * (np.array([2.5, -1.5]) ** 2 / variances).sum())
    assert picture.color[25, 38].tolist() == pytest.approx([0.5 * alpha] * 3, rel=1e-3)


def test_a_crop_is_exactly_a_part_of_the_picture(instruction_set):
    whole, part = (native.draw(cloud(), CAMERA, window, BEHIND) for window in (WHOLE, Crop(31, 7, 35, 30)))
    assert torch.equal(part.color, whole.color[7:37, 31:66]) and torch.equal(part.depth, whole.depth[7:37, 31:66])


def test_splats_that_fill_the_picture_are_drawn_in_parts_to_the_same_effect(instruction_set, monkeypatch):
    table, window, windows, draw = cloud(2000), Crop(3, 5, 400, 300), [], native.draw
    table[:, LOG_SCALE:ROTATION] = 2
    table[:, OPACITY] -= 5
    whole = draw(table, CAMERA, window, BEHIND)
    monkeypatch.setattr(native, "MIN_PAIRS", 0)
    monkeypatch.setattr(native, "draw", lambda *arguments: (windows.append(arguments[2]), draw(*arguments))[1])
    parts = draw(table, CAMERA, window, BEHIND)
    assert len(windows) > 4 and torch.equal(parts.color, whole.color) and torch.equal(parts.depth, whole.depth)


def test_a_stride_is_a_part_of_the_picture(instruction_set):
    whole = native.draw(cloud(), CAMERA, WHOLE, BEHIND).color[1::3, 2::3]
    sparse = native.draw(cloud(), CAMERA.strided(3, 2, 1), Crop(0, 0, 25, 17), BEHIND).color
    assert share_apart(sparse, whole, 3e-4) < 0.002


def test_a_step_is_the_same_to_the_bit_on_any_number_of_threads(instruction_set):
    before, results = torch.get_num_threads(), []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            results.append(torch.cat(stepped(native, 2, 1, count=9000), 1))
    finally:
        torch.set_num_threads(before)
    assert torch.equal(*results)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e30, -1e30, 80, 0])
def test_no_value_in_a_table_leads_a_kernel_out_of_its_arrays(instruction_set, value):
    table = cloud()
    for row in range(OPACITY + 1):
        table[2 * row, row] = value
    assert native.draw(table, CAMERA, WHOLE, BEHIND).color.isfinite().all()
    native.fit(table, grouped(torch.zeros(700, STATE_ROWS)), photograph(), BEHIND, STEP)


def test_no_splats_leave_the_background(instruction_set):
    assert torch.equal(native.draw(cloud(0), CAMERA, WHOLE, BEHIND).color, torch.tensor(BEHIND).expand(50, 75, 3))


@pytest.mark.skipif(not instruction_sets(), reason="needs the native kernels")
def test_arguments_that_do_not_fit_are_refused():
    table, state, view = cloud(), grouped(torch.zeros(700, STATE_ROWS)), photograph()
    for arguments, complaint in [
        ((table[:, :-1].contiguous(), state, view), "harmonics"),
        ((table, state[:-1], view), "length"),
        ((table, state, replace(view, weight=view.weight[1:])), "differ in size"),
        ((table, state, replace(view, camera=replace(CAMERA, near=0))), "near plane"),
    ]:
        with pytest.raises(ValueError, match=complaint):
            native.fit(*arguments, BEHIND, STEP)
    with pytest.raises(ValueError, match="32,768"):
        native.draw(table, CAMERA, Crop(-1, 0, 5, 5), BEHIND)
    with pytest.raises(TypeError):
        native.draw(table.double(), CAMERA, WHOLE, BEHIND)

"""The fused field's buffers of a fixed size, and its checks of what it is given."""

import pytest
import torch

from nerfcli.ops import examples, field_check
from nerfcli.ops.cuda import fused
from nerfcli.ops.structures import Lesson, Marching

SHAPE = 4, (16, 16, 16), (32, 16, 16)  # that of the tiny config, whose program the other tests build too
MARCHING = Marching(1 / 64, False, 2e-3, 0)
DEVICES = [pytest.param("cpu", id="host"), pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.fixture(params=DEVICES)
def device(request):
    if request.param == "cpu":
        request.getfixturevalue("host")
        # Torch then fills new memory with NaN, so that a read of what no kernel has written shows.
        torch.use_deterministic_algorithms(True)
        request.addfinalizer(lambda: torch.use_deterministic_algorithms(False))
    return torch.empty(0, device=request.param).device


def lesson_on(device, line_rays=0):
    rays, bricks, _, offset = examples.to_march(MARCHING, False, 300)
    pixels, jitter = 300 - line_rays, torch.stack([offset] * 2, 1)
    terms = examples.terms(pixels, line_rays=line_rays, line_weight=1.0)._replace(alpha=examples.uniform(pixels))
    terms = terms._replace(opacity_weight=torch.zeros(300))
    return examples.moved((bricks, Lesson(rays, jitter, terms, torch.arange(pixels), None, None, 1.0, (0, 0))), device)


def stepped(device, bricks, lesson):
    weights = field_check.example_weights(*SHAPE, device)
    return *fused.backpropagate(weights, bricks, MARCHING, lesson), weights.table.grad


@pytest.mark.parametrize("short_of", ["march", "resample"])
def test_a_batch_that_overflows_drops_whole_rays_and_learns_nothing_from_them(device, monkeypatch, short_of):
    bricks, lesson = lesson_on(device)
    whole, whole_error, _ = stepped(device, bricks, lesson)
    stage, room = getattr(fused.Call, short_of), int(whole.shaded) // (2 * fused.TEAM if short_of == "march" else 2)
    with monkeypatch.context() as patch:
        patch.setattr(fused.Call, short_of, lambda call, _: stage(call, room))
        part, error, gradient = stepped(device, bricks, lesson)
    dropped = (part.opacity == 0) & (whole.opacity > 0)
    assert 10 < dropped.sum() < (whole.opacity > 0).sum() - 10
    for found, expected in zip((*part[:5], error), (*whole[:5], whole_error), strict=True):
        assert torch.equal(found[~dropped], expected[~dropped]) and not found[dropped].any()
    # The counts say what was asked for, so that the next round makes room or casts fewer rays.
    assert part.evaluated == whole.evaluated and (part.shaded == whole.shaded or short_of == "march")
    lesson.terms.weight[dropped] = 0
    torch.testing.assert_close(gradient, stepped(device, bricks, lesson)[2])


def test_a_step_with_nothing_to_go_by_has_room_for_rays_that_cross_the_whole_cube(device, monkeypatch):
    monkeypatch.setattr(fused, "MIN_ROOM", 1)
    (bricks, lesson), weights = lesson_on(device), field_check.example_weights(*SHAPE, device)
    full = bricks._replace(bits=torch.full_like(bricks.bits, -1), bounds=bricks.bounds.new_tensor([[-1] * 3, [1] * 3]))
    marching = MARCHING._replace(stop_transmittance=1e-30, shaded_samples=1)
    found, _ = fused.backpropagate(weights, full, marching, lesson._replace(expected=(300, 0)))
    assert found.evaluated > 300 * 2 * fused.HEADROOM * fused.EVALUATED_FOR_EACH_SHADED
    assert torch.equal(found.opacity, fused.trace(weights, lesson.rays, full, marching, lesson.jitter).opacity)


def test_whole_warps_keep_in_step_and_drop_whole_rays_while_many_are_in_flight(host, monkeypatch):
    bricks, lesson = lesson_on("cpu")
    alone, _, gradient = stepped("cpu", bricks, lesson)
    program, march = fused.program_for(*SHAPE, False), fused.Call.march
    program = program._replace(macros=(*program.macros, ("WHOLE_WARPS", "1")))
    monkeypatch.setattr(fused, "program_for", lambda *_: program)
    together, _, found = stepped("cpu", bricks, lesson)
    torch.testing.assert_close((*together, found), (*alone, gradient))
    monkeypatch.setattr(fused.Call, "march", lambda call, _: march(call, int(alone.evaluated) // (2 * fused.TEAM)))
    part = stepped("cpu", bricks, lesson)[0]
    dropped = (part.opacity == 0) & (alone.opacity > 0)
    assert 10 < dropped.sum() < (alone.opacity > 0).sum() - 10
    assert torch.equal(part.color[~dropped], together.color[~dropped]) and part.evaluated == alone.evaluated


def test_rendering_makes_room_for_every_ray(device, monkeypatch):
    (bricks, lesson), weights = lesson_on(device), field_check.example_weights(*SHAPE, device)
    roomy = fused.trace(weights, lesson.rays, bricks, MARCHING, lesson.jitter)
    monkeypatch.setattr(fused, "MAX_FIRST_WAVES", 5)
    torch.testing.assert_close(
        fused.trace(weights, lesson.rays, bricks, MARCHING, lesson.jitter), roomy, rtol=0, atol=0
    )


def test_a_ray_stops_within_one_wave_of_where_it_turns_opaque(device):
    (bricks, lesson), weights = lesson_on(device), field_check.example_weights(*SHAPE, device)
    ends = [MARCHING._replace(stop_transmittance=it) for it in (0.9, 1e-30)]
    early, late = (fused.trace(weights, lesson.rays, bricks, it, lesson.jitter) for it in ends)
    assert early.evaluated - early.shaded < fused.TEAM * (early.opacity >= 0.1).sum()
    assert early.evaluated < 0.7 * late.evaluated


def test_a_step_refuses_each_tensor_that_is_a_row_short(host):
    arguments, tensors = lesson_on("cpu", line_rays=30), []
    stepped("cpu", *arguments)
    examples.with_each_tensor(arguments, tensors.append)
    for chosen in tensors:
        with pytest.raises(ValueError, match="must be"):
            stepped("cpu", *examples.with_each_tensor(arguments, lambda it: it[:-1] if it is chosen else it))  # noqa: B023


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("shape", "half"),
    [
        (SHAPE, False),
        (SHAPE, True),
        ((2, (32, 64, 16), (32, 64, 64, 16)), True),
        ((1, (16, 16), (32, 48, 16)), True),
        ((8, (48, 256, 16), (32, 32, 16)), False),
    ],
)
def test_on_a_card_every_shape_of_field_agrees_with_its_twin(shape, half):
    assert fused.check(torch.device("cuda", 0), *shape, half).agrees

import copy
import sys
from contextlib import nullcontext
from dataclasses import replace

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import nerfcli
from nerfcli.data.synthetic import write_scene
from nerfcli.ops.examples import uniform
from nerfcli.training import objective
from nerfcli.training.step import Stepper
from tests.ops.cuda.host import on_the_host

FUSED_STEP = Stepper.fused


@pytest.fixture(scope="module")
def outdoors(tmp_path_factory):
    folder = tmp_path_factory.mktemp("captures") / "outdoors"
    write_scene(folder, "unbounded", size=64, views=12, test_views=2, depth=True, points=200)
    return folder


@pytest.fixture(params=["cpu", *["cuda-host"] * (sys.platform == "linux")])
def kernels(request):
    with on_the_host() if request.param == "cuda-host" else nullcontext():
        yield


def faint(step):
    return step.rendered.opacity.mean()


def last_step(train, changes, **options):
    steps = []
    train(changes, losses={"spy": lambda step: steps.append(step) or torch.zeros(())}, **options)
    return steps[-1]


def taken_gradients(stepper):
    found = {name: slot.parameter.grad.clone() for name, slot in stepper.optimizer.slots.items()}
    for gradient in stepper.optimizer.gradients():
        gradient.zero_()
    return found


@pytest.mark.usefixtures("kernels")
def test_the_fused_op_is_the_plain_step_term_by_term(train, outdoors, demo_capture, tmp_path, monkeypatch):
    monkeypatch.setattr(objective.schedule, "distortion_share", lambda _: 1.0)
    monkeypatch.setattr("nerfcli.training.step.STEPS_BEFORE_REFINING_POSES", 0)
    wrong, seen = set(), set()

    def compared(stepper, batch, _, setting, logged):
        if stepper.number == 2:
            stepper.ops.flush()
            corrections, config = stepper.corrections, stepper.pipeline.config
            corrections.log_gain.detach().copy_(
                uniform(*corrections.log_gain.shape, low=-1, high=2)
            )  # so that some clip
            corrections.turn.detach().copy_(uniform(*corrections.turn.shape, low=-0.01, high=0.01))
            corrections.move.detach().copy_(corrections.turn.flip(0))
            table = stepper.pipeline.field.encoder.embeddings.detach()
            table.copy_(table.half())  # so that its half copy is the same
            for name, term in stepper.objective.terms(batch, config.train).items():
                # A term is outweighed by the others unless its weight is raised, so each gets its turn.
                with monkeypatch.context() as patch:
                    raise_weight(name, stepper.pipeline, patch)
                    opacity_weight = objective.opacity_weights(batch, stepper.pipeline.config.train)
                    ours = FUSED_STEP(stepper, batch, opacity_weight, setting, True), taken_gradients(stepper)
                    theirs = stepper.plain(batch, setting), taken_gradients(stepper)
                torch.testing.assert_close(ours[0].losses, theirs[0].losses, rtol=2e-2, atol=1e-7)
                slack = 1e-2 if stepper.ops.tuning.bfloat16 else 1e-3
                pairs = [(ours[0].error, theirs[0].error), *zip(ours[1].values(), theirs[1].values(), strict=True)]
                wrong.update(name for found, wanted in pairs if not (found - wanted).norm() < slack * wanted.norm())
                seen.update([term] if theirs[0].losses[name] > 0 else [])
        return FUSED_STEP(stepper, batch, _, setting, logged)

    monkeypatch.setattr(Stepper, "fused", compared)
    for data in (outdoors, demo_capture):
        changes = {"max_steps": 3, "train.appearance": True, "train.refine_poses": True}
        train(changes, data=data, out=tmp_path / data.name)
    assert not wrong, (
        f"The fused op does not compute {sorted(wrong)} as nerfcli/training/objective.py does. If you have edited a "
        "term, take it out of FUSED there, or edit fused_terms, opacity_weights or csrc/core/objective.h to match."
    )
    assert seen == objective.FUSED or not objective.FUSED.issuperset(objective.BUILT_IN)


def raise_weight(name, pipeline, patch):
    if hasattr(objective, constant := f"{name.upper()}_WEIGHT"):
        patch.setattr(objective, constant, 2.0)
    elif name != "color":
        key = "points_weight" if name == "free_space" else f"{name}_weight"
        patch.setattr(pipeline, "config", replace(pipeline.config, train=replace(pipeline.config.train, **{key: 2.0})))


def test_a_new_built_in_term_changes_training_with_no_other_change(train, tmp_path, monkeypatch):
    plain = train({"max_steps": 40}, out=tmp_path / "plain")
    monkeypatch.setitem(objective.BUILT_IN, faint, lambda batch, config: True)
    assert train({"max_steps": 40}).render(0).opacity.mean() < 0.7 * plain.render(0).opacity.mean()


def test_a_built_in_term_is_replaced_or_removed_by_its_name(train):
    def red(step):
        return (step.rendered.color - step.pixels.alpha[:, None] * torch.tensor([1.0, 0, 0])).square().mean()

    reports = []
    pipeline = train(
        {"max_steps": 40},
        losses={"color": red, "distortion": None},
        on_progress=lambda _, progress: reports.append(progress),
    )
    picture = pipeline.render(0)
    assert set(reports[-1].losses) == {"color", "silhouette"}
    solid = picture.opacity > 0.3
    shown = (picture.color[solid] - 1) / picture.opacity[solid, None] + 1
    assert (shown.mean(0) - torch.tensor([1, 0, 0])).abs().max() < 0.15


@pytest.mark.parametrize("backend", ["native", "reference"])
def test_a_users_loss_moves_the_weights_and_is_logged_beside_the_built_in_ones(train, tmp_path, backend):
    reports = []
    plain = train({"max_steps": 40}, out=tmp_path / "plain", backend=backend)
    own = train(
        {"max_steps": 40},
        losses={"faint": faint},
        backend=backend,
        on_progress=lambda _, progress: reports.append(progress),
    )
    assert own.render(0).opacity.mean() < 0.7 * plain.render(0).opacity.mean()
    assert own.renderer.is_fused(own.field) == (backend == "native")
    assert set(reports[-1].losses) == {"color", "silhouette", "faint"}
    logs = EventAccumulator(str(tmp_path / "run/logs")).Reload()
    for name, value in reports[-1].losses.items():
        assert logs.Scalars(f"loss/{name}")[-1].value == pytest.approx(value) and value > 0


def test_a_loss_that_adds_nothing_changes_no_weight(train, tmp_path):
    def nothing(step):
        return 0 * step.render(step.rays[:9]).color.sum() + 0 * step.rendered.depth.sum()

    plain = train(out=tmp_path / "plain", losses={"color": objective.color})  # which goes through autograd too
    own = train(losses={"nothing": nothing})
    torch.testing.assert_close(own.state_dict(), plain.state_dict(), rtol=0, atol=0)


def test_a_step_names_the_camera_place_and_colour_of_each_ray(train, demo_capture):
    step = last_step(train, {"max_steps": 2})
    pixels, capture = step.pixels, nerfcli.read_capture(demo_capture)
    assert (step.number, step.fraction) == (1, 0.5)
    torch.testing.assert_close(step.pipeline.cameras.rays(pixels.camera, pixels.uv)[1], step.rays.directions)
    dataset = nerfcli.Dataset(capture, range(len(capture)))
    torch.testing.assert_close(dataset.read(pixels.camera, *(pixels.uv * 64).long().T).color, pixels.color)


@pytest.mark.parametrize(
    ("losses", "cause"),
    [
        ({"colour": None}, "None to remove one of color"),
        ({"color": None, "silhouette": None}, "nothing to train"),
        ({"mine": 0.1}, "must be a function"),
        ({"mine": lambda step: step.rendered.opacity}, "'mine' must return a tensor of one number"),
        ({"mine": lambda step: 0.5}, "returned a float"),
    ],
)
def test_a_loss_that_cannot_be_used_is_refused_by_name(train, losses, cause):
    with pytest.raises(nerfcli.UserError, match=cause):
        train(losses=losses)


def test_an_empty_subclass_trains_as_the_plain_field_does(train, tiny_config, tmp_path):
    class Subclass(nerfcli.GridField):
        pass

    plain = nerfcli.GridField(nerfcli.read_config(tiny_config).field)
    own = copy.deepcopy(plain)
    own.__class__, histories = Subclass, {}
    for name, field in {"plain": plain, "own": own}.items():
        history = histories[name] = []
        note = lambda it, progress: history.append((progress.step, it.field.active_levels, progress.loss))  # noqa: B023, E731
        train({"max_steps": 40, "train.batch_samples": 16384}, out=tmp_path / name, field=field, on_progress=note)
    assert [entry[:2] for entry in histories["own"]] == [entry[:2] for entry in histories["plain"]]
    assert histories["own"][0][1] < 4
    assert histories["own"][-1][2] == pytest.approx(histories["plain"][-1][2], rel=0.05)

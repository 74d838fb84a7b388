import copy
import sys
from contextlib import nullcontext

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import nerfcli
from nerfcli.data.synthetic import write_scene
from nerfcli.ops.examples import uniform
from nerfcli.ops.structures import Composite
from nerfcli.training import objective
from nerfcli.training.step import Stepper
from tests.ops.cuda.host import on_the_host

STEP = Stepper.step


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


def gradients_of_a_step(stepper, *arguments, **options):
    """Of every parameter, and the step's outcome. Nothing is moved."""
    stepper, found = copy.copy(stepper), []

    def keep(*_):
        found.extend(gradient.clone() for gradient in stepper.optimizer.gradients())
        for gradient in stepper.optimizer.gradients():
            gradient.zero_()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stepper.optimizer, "step", keep)
        (outcome,) = STEP(stepper, *arguments, **options)
    return [*found, *outcome.pixel_loss], outcome.losses


@pytest.mark.parametrize("own", [{}, {"nothing": lambda step: 0 * step.color.sum()}], ids=["one op", "a graph"])
@pytest.mark.usefixtures("kernels")
def test_the_kernels_gradients_are_autograds_of_the_terms(train, outdoors, demo_capture, tmp_path, monkeypatch, own):
    monkeypatch.setattr(objective.schedule, "distortion_share", lambda _: 1.0)
    monkeypatch.setattr("nerfcli.training.step.STEPS_BEFORE_REFINING_POSES", 0)
    seen = set()

    def compared(stepper, *arguments, **options):
        if stepper.number == 2:
            options["measure"], corrections = True, stepper.corrections
            corrections.log_gain.detach().copy_(uniform(*corrections.log_gain.shape, low=-1))  # so that some clip
            corrections.turn.detach().copy_(uniform(*corrections.turn.shape, low=-0.01, high=0.01))
            corrections.move.detach().copy_(corrections.turn.flip(0))
            table = stepper.pipeline.field.encoder.embeddings.detach()
            table.copy_(table.half())  # so that its half copy is the same
            found, values = gradients_of_a_step(stepper, *arguments, **options)
            with monkeypatch.context() as patch:
                patch.setattr("nerfcli.training.step.fusing", lambda _: False)
                expected, expected_values = gradients_of_a_step(stepper, *arguments, **options)
            for ours, theirs in zip(found, expected, strict=True):
                assert (ours - theirs).norm() < (1e-2 if stepper.ops.tuning.bfloat16 else 1e-3) * theirs.norm()
            torch.testing.assert_close(values, expected_values)
            seen.update(name for name, value in values.items() if value > 0)
        return STEP(stepper, *arguments, **options)

    monkeypatch.setattr(Stepper, "step", compared)
    for data in (outdoors, demo_capture):
        changes = {"max_steps": 3, "train.appearance": True, "train.refine_poses": True}
        train(changes, data=data, out=tmp_path / data.name, losses=own)
    assert seen == set(objective.BUILT_IN)


@pytest.mark.usefixtures("kernels")
def test_the_kernel_gives_each_ray_the_gradient_of_every_term(train, outdoors, demo_capture, tmp_path, monkeypatch):
    monkeypatch.setattr(objective.schedule, "distortion_share", lambda _: 1.0)
    checked = []

    def compared(stepper, parts, marching, fraction, **options):
        (batch,) = parts
        count, terms = len(batch.rays), stepper._lesson(batch, 1.0, options["expected"]).terms
        rows = enumerate([(3,), (), (), ()])
        leaves = [uniform(count, *row, low=0.05, high=1.2, seed=seed).requires_grad_() for seed, row in rows]
        traced = Composite(*leaves, leaves[2], 0, 0)
        values = stepper.objective.built_in_values(stepper._seen_by_terms(batch, batch.rays, traced, marching, 0))
        expected = torch.autograd.grad(3 * sum(values.values()), leaves, materialize_grads=True)
        found, _ = stepper.ops.score(traced, batch.rays.directions, terms, 3.0)
        torch.testing.assert_close(found, list(expected), rtol=1e-3, atol=1e-8)
        checked.extend(values)
        return STEP(stepper, parts, marching, fraction, **options)

    monkeypatch.setattr(Stepper, "step", compared)
    for data in (outdoors, demo_capture):
        train({"max_steps": 1, "train.appearance": data is outdoors}, data=data, out=tmp_path / data.name)
    assert set(checked) == set(objective.BUILT_IN)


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

    plain, own = train(out=tmp_path / "plain"), train(losses={"nothing": nothing})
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
        ({"color": faint}, "a name other than"),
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

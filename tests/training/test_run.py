from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from torch import nn

import nerfcli
from nerfcli.checkpoint.header import read_header
from nerfcli.config import FieldConfig
from nerfcli.ops import staged
from nerfcli.ops.backends import backend_for
from nerfcli.training import step
from nerfcli.training.optimizer import SparseAdam


class VoxelField(nn.Module):
    """Shares nothing with the standard field."""

    def __init__(self, side=16):
        super().__init__()
        self.voxels = nn.Parameter(torch.zeros(1, 4, side, side, side))

    def forward(self, points, directions):
        values = nn.functional.grid_sample(self.voxels, points.view(1, 1, 1, -1, 3), align_corners=True)[0, :, 0, 0]
        return (8 * values[0]).clamp(max=8).exp(), (8 * values[1:].T).sigmoid()


class RedField(nerfcli.GridField):
    def forward(self, points, directions):
        density, color = super().forward(points, directions)
        return density, color * color.new_tensor([1, 0, 0])


def test_every_public_name_exists():
    assert all(getattr(nerfcli, name).__name__ == name for name in nerfcli.__all__)
    assert set(nerfcli.__all__) <= set(dir(nerfcli))
    assert not hasattr(nerfcli, "trian")


def test_python_trains_what_the_command_trains_and_returns_what_loading_finds(train, tiny_run, tmp_path):
    trained = train()
    for loaded in (nerfcli.load(tiny_run), nerfcli.load(tmp_path / "run")):
        torch.testing.assert_close(loaded.state_dict(), trained.state_dict(), rtol=0, atol=0)
        assert torch.equal(loaded.render(0).color, trained.render(0).color)
        assert not loaded.training and not trained.training


def test_training_and_loading_leave_the_callers_random_numbers_alone(train, tmp_path):
    before = torch.get_rng_state()
    train({"max_steps": 1})
    nerfcli.load(tmp_path / "run")
    assert torch.equal(torch.get_rng_state(), before)


def test_a_second_call_without_a_folder_gets_its_own(train, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for steps in (1, 2):
        train({"max_steps": steps}, out=None)
    assert [read_header(tmp_path / "runs" / name).numbers["step"] for name in ("demo", "demo-2")] == [1, 2]


def test_a_users_own_field_is_trained_saved_and_restored(train, tmp_path, cli):
    field, scores = VoxelField(), []
    changes = {"max_steps": 80, "train.network_learning_rate": 0.03}
    trained = train(changes, field=field, on_progress=lambda _, progress: scores.append(progress.psnr))
    assert trained.field is field
    assert scores[-1] > scores[0] + 4

    restored = nerfcli.load(tmp_path / "run", field=VoxelField())
    assert torch.equal(restored.field.voxels, field.voxels)
    assert torch.equal(restored.render(1).color, trained.render(1).color)

    with pytest.raises(nerfcli.UserError, match=r"voxels has the shape.*VoxelField"):
        nerfcli.load(tmp_path / "run", field=VoxelField(side=8))
    status, _, err = cli("eval", tmp_path / "run")
    assert status == 2 and "VoxelField" in err and "field=" in err


def test_a_run_of_a_users_own_field_resumes(interrupt, train, tmp_path):
    interrupt(1, field=VoxelField())
    stopped = nerfcli.load(tmp_path / "run", field=VoxelField()).field.voxels
    steps = []
    resumed = train(field=VoxelField(), resume=True, on_progress=lambda _, progress: steps.append(progress.step))
    assert (steps[0], steps[-1]) == (4, 12)
    assert stopped.any() and not torch.equal(resumed.field.voxels, stopped)


def test_a_subclass_is_never_bypassed(train, tmp_path):
    config = FieldConfig(num_levels=2, finest_resolution=32)
    for pipeline in (train(field=RedField(config)), nerfcli.load(tmp_path / "run", field=RedField(config))):
        picture = pipeline.render(0)
        assert picture.opacity.max() > 0.05
        torch.testing.assert_close(picture.color[..., 1], 1 - picture.opacity)  # only the white behind is green


def test_a_grid_field_that_the_config_does_not_describe_counts_as_the_users_own(train, tiny_config, tmp_path):
    # Only the resolution of its hashed levels differs, which no tensor's shape would show.
    config = nerfcli.read_config(tiny_config, {"field.finest_resolution": 100}).field
    trained = train(field=nerfcli.GridField(config))
    with pytest.raises(nerfcli.UserError, match="field of its own"):
        nerfcli.load(tmp_path / "run")
    restored = nerfcli.load(tmp_path / "run", field=nerfcli.GridField(config))
    assert torch.equal(restored.render(0).color, trained.render(0).color)


def test_a_field_that_cannot_be_saved_is_refused_before_training(train, tmp_path):
    class WithNotes(VoxelField):
        def get_extra_state(self):
            return "notes"

    with pytest.raises(nerfcli.UserError, match="cannot be saved"):
        train(field=WithNotes(), on_progress=lambda *_: pytest.fail("it trained"))
    assert not (tmp_path / "run").exists()


def spoil_colours(pipeline):
    pipeline.field.color_network.weights.fill_(torch.nan)


def spoil_an_unused_weight(pipeline):
    pipeline.field.encoder.embeddings[0] = torch.inf  # at a corner of the cube, outside the hull


def empty_the_field(pipeline):
    pipeline.field.encoder.embeddings.fill_(1)
    first, last = pipeline.field.density_network.matrices()
    first.fill_(10), last.fill_(-10)


@pytest.mark.parametrize(
    ("spoil", "words"), [(spoil_colours, "diverged"), (spoil_an_unused_weight, "diverged"), (empty_the_field, "empty")]
)
def test_divergence_is_explained_and_never_saved_over_a_good_checkpoint(train, tmp_path, spoil, words):
    checkpoint, good = tmp_path / "run/checkpoint.safetensors", []

    def spoil_once(pipeline, progress):
        if progress.step >= 3 and not good:
            good.append(checkpoint.read_bytes())
            with torch.no_grad():
                spoil(pipeline)

    with pytest.raises(nerfcli.NerfError, match=f"{words}.*learning-rate") as failure:
        train({"max_steps": 40, "checkpoint.every_seconds": 0}, on_progress=spoil_once)
    assert failure.value.exit_status == 1
    assert checkpoint.read_bytes() == good[0]


def test_a_full_disk_is_explained_and_keeps_the_previous_checkpoint(train, tmp_path):
    resource = pytest.importorskip("resource")
    checkpoint, good = tmp_path / "run/checkpoint.safetensors", []
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)

    def leave_room_for_half(pipeline, progress):
        good.append(checkpoint.read_bytes())
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(good[0]) // 2, usual[1]))

    try:
        with pytest.raises(nerfcli.NerfError, match=r"Could not write .*checkpoint.*earlier file is kept"):
            train({"checkpoint.every_seconds": 0}, on_progress=leave_room_for_half)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert [checkpoint.read_bytes()] == good
    assert not list(checkpoint.parent.glob("*partial*"))
    train(resume=True)
    assert read_header(checkpoint).finished


def test_a_save_waits_for_a_reader_that_holds_the_checkpoint_as_on_windows(train, tmp_path, monkeypatch):
    replace, refusals = Path.replace, []

    def refuse_twice(partial, path):
        if path.suffix == ".safetensors" and len(refusals) < 2:
            refusals.append(path)
            raise PermissionError
        return replace(partial, path)

    monkeypatch.setattr(Path, "replace", refuse_twice)
    train({"max_steps": 1})
    assert len(refusals) == 2 and read_header(tmp_path / "run").finished


def test_logs_that_cannot_be_written_do_not_end_the_run(train, tmp_path, caplog):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/logs").touch()
    train()
    assert caplog.text.count("without TensorBoard") == 1
    assert read_header(tmp_path / "run").finished


def test_a_large_batch_goes_through_in_parts_whose_gradients_add_up_to_the_whole(train, tmp_path, monkeypatch):
    batch, rays, gradients = 1 << 22, [], []
    count = {"count": lambda step: rays.append(len(step.rays)) or torch.zeros(())}
    monkeypatch.setattr(SparseAdam, "step", lambda self, *_, **__: gradients.append(self.gradients()[-1].clone()))
    settings = {"batch_samples": batch, "coarse_to_fine": False}
    for parts in (1, 4):
        at_once = -(-batch // (parts * backend_for(torch.empty(0), "auto").tuning.fused_parts))
        monkeypatch.setattr(staged, "CPU_THREAD", replace(staged.CPU_THREAD, samples_in_a_part=at_once))
        train(
            {"max_steps": 1, "train": settings, "checkpoint": {"previews": 0}}, out=tmp_path / str(parts), losses=count
        )
    whole, summed = gradients
    assert rays[1:] == pytest.approx([rays[0] / 4] * 4, rel=0.02)
    assert (summed - whole).norm() < 0.1 * whole.norm()  # the two draw different pixels


@pytest.mark.parametrize(("given", "middle"), [(None, 1.0), (0.0, 0.0)])
def test_the_noise_behind_an_object_is_centred_on_the_background_of_its_pictures(train, given, middle):
    seen = []

    def note(step):
        seen.append(step.pixels.background)
        return 0 * step.rendered.opacity.mean()

    train({"max_steps": 20, "render": {"background": given}}, losses={"note": note})
    assert (torch.cat(seen).mean(), torch.cat(seen).std()) == pytest.approx((middle, 12**-0.5), abs=0.03)


def test_steps_that_wait_in_a_queue_give_the_weights_of_steps_that_do_not(train, tmp_path, monkeypatch):
    monkeypatch.setattr(step, "STEPS_BEFORE_REFINING_POSES", 4)
    changes = {"max_steps": 24, "train": {"appearance": True, "refine_poses": True}, "checkpoint": {"previews": 0}}
    losses = []
    queued = train(changes, on_progress=lambda _, progress: losses.append(progress.losses)).state_dict()
    monkeypatch.setattr("nerfcli.ops.cpu.CpuBackend.queued", lambda _: nullcontext())
    plain = train(changes, out=tmp_path / "plain", on_progress=lambda _, progress: losses.append(progress.losses))
    assert all(torch.equal(value, queued[name]) for name, value in plain.state_dict().items())
    assert losses[: len(losses) // 2] == losses[len(losses) // 2 :]

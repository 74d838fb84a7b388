import json
import shutil

import pytest
import torch
from safetensors.torch import load_file

import nerfcli
from nerfcli.checkpoint import load_training
from nerfcli.checkpoint.header import read_header


def test_resuming_carries_on_with_the_optimiser_the_schedule_and_the_random_numbers(train, interrupt, tmp_path):
    # Both runs then take rounds of 1, 2 and 1 steps, so they can differ only in what was restored.
    changes = {"max_steps": 4, "train.error_sampling": False, "train.appearance": True}
    train(changes, out=tmp_path / "straight")
    interrupt(1, changes)
    assert (read_header(tmp_path / "run").numbers["step"], read_header(tmp_path / "run").finished) == (3, False)

    straight, resumed = (tmp_path / name / "checkpoint.safetensors" for name in ("straight", "run"))
    train(changes, resume=True)
    torch.testing.assert_close(load_file(resumed), load_file(straight), rtol=0, atol=0)


def test_a_new_budget_is_the_total_and_the_model_keeps_its_size(cli, demo_capture, tmp_path):
    run = tmp_path / "run"
    cli("train", demo_capture, "--out", run, "--max-steps", 2)
    before = read_header(run)
    status, out, err = cli(
        "train", demo_capture, "--out", run, "--resume", "--max-steps", 4, "--max-seconds", 1e6, "--json"
    )
    after = nerfcli.read_config(run / "config.yaml")
    assert (status, json.loads(out)["steps"], "from step 2" in err) == (0, 4, True)
    assert json.loads(out)["seconds"] > before.numbers["seconds"]
    assert after == nerfcli.read_config(before.config, {"max_steps": 4, "max_seconds": 1e6}) == read_header(run).config


def test_a_moved_run_resumes_on_a_moved_capture_and_remembers_where_that_is(cli, interrupt, demo_capture, tmp_path):
    interrupt(3, data=shutil.copytree(demo_capture, tmp_path / "capture"))
    run, capture = (tmp_path / "run").rename(tmp_path / "new run"), (tmp_path / "capture").rename(tmp_path / "é [1]")
    assert cli("train", capture, "--out", run, "--resume")[0] == 0
    assert read_header(run).numbers["step"] == 12
    assert cli("eval", run, "--views", 1)[0] == 0


def drop_a_frame(frames):
    frames.pop()


def move_a_camera(frames):
    frames[0]["transform_matrix"][0][3] += 1


@pytest.mark.parametrize(("change", "words"), [(drop_a_frame, "it lacks train/"), (move_a_camera, "other places")])
def test_another_capture_is_refused(train, tiny_run, demo_capture, tmp_path, change, words):
    run, capture = shutil.copytree(tiny_run, tmp_path / "run"), shutil.copytree(demo_capture, tmp_path / "capture")
    poses = json.loads((capture / "transforms_train.json").read_text())
    change(poses["frames"])
    (capture / "transforms_train.json").write_text(json.dumps(poses))
    with pytest.raises(nerfcli.UserError, match=words):
        train({"max_steps": 20}, data=capture, resume=True)
    for name in ("checkpoint.safetensors", "config.yaml"):
        assert (run / name).read_bytes() == (tiny_run / name).read_bytes()


def test_a_run_killed_before_its_first_checkpoint_starts_afresh_with_its_own_settings(
    cli, demo_capture, tiny_run, tmp_path
):
    (tmp_path / "run").mkdir()
    shutil.copy(tiny_run / "config.yaml", tmp_path / "run")
    assert cli("train", demo_capture, "--out", tmp_path / "run", "--resume", "--device", "cpu")[0] == 0
    torch.testing.assert_close(load_training(tmp_path / "run").tensors, load_training(tiny_run).tensors, rtol=0, atol=0)


def test_settings_of_the_machine_may_change_and_then_stay(train, interrupt, tmp_path):
    interrupt(1)
    interrupt(2, {"data.memory_gb": 3, "checkpoint.every_seconds": 7}, resume=True)
    config = train(resume=True).config
    assert (config.data.memory_gb, config.checkpoint.every_seconds) == (3, 7)


def test_a_damaged_checkpoint_is_refused_rather_than_replaced(train, tiny_run, tmp_path):
    checkpoint = shutil.copytree(tiny_run, tmp_path / "run") / "checkpoint.safetensors"
    checkpoint.write_bytes(half := checkpoint.read_bytes()[:100_000])
    with pytest.raises(nerfcli.UserError, match="damaged"):
        train(resume=True)
    assert checkpoint.read_bytes() == half

import io
import json
import shlex
import shutil
import sys
from contextlib import redirect_stderr

import pytest
import torch
import yaml
from PIL import Image
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import nerfcli
from nerfcli.cli.main import COMMANDS, main


@pytest.fixture
def train(cli, demo_capture, tiny_config, tmp_path):
    def train_tiny(*flags, data=demo_capture, out=tmp_path / "run", config=tiny_config):
        return cli("train", data, "--out", out, "--config", config, "--device", "cpu", *flags)

    return train_tiny


def same_tensors(run, other):
    first, second = (load_file(folder / "checkpoint.safetensors") for folder in (run, other))
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)


def contents(folder):
    return {
        path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in [folder, *folder.rglob("*")]
    }


def test_it_says_what_it_chose_shows_plain_progress_and_suggests_commands(
    cli, demo_capture, tiny_config, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    status, out, err = cli("train", demo_capture, "--config", tiny_config, "--device", "cpu", "--backend", "reference")
    assert status == 0
    assert (tmp_path / "runs/demo/checkpoint.safetensors").is_file()
    for words in (
        "cpu",
        "reference back end",
        "24 train",
        "kind object",
        "radius",
        "100%",
        "left",
        "PSNR",
        "samples/s",
    ):
        assert words in err
    assert not {"\x1b", "\r"} & set(err)
    suggested = [shlex.split(line) for line in out.splitlines() if line.startswith("  nerfcli")]
    assert all(words[1] in COMMANDS or " ".join(words[1:3]) in COMMANDS for words in suggested)
    (scoring,) = [words for words in suggested if words[1] == "eval"]
    assert cli(*scoring[1:], "--views", 1)[0] == 0


def test_a_terminal_gets_a_live_bar_in_place_of_lines(demo_capture, tiny_config, tmp_path, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setenv("TERM", "xterm")
    with redirect_stderr(Terminal()) as terminal:
        assert main(["train", str(demo_capture), "--config", str(tiny_config), "--out", str(tmp_path / "run")]) == 0
        assert sys.stderr is terminal
    drawn = terminal.getvalue().split("\r\x1b[2K")
    assert len(drawn) > 3
    assert all(words in drawn[-1] for words in ("100%", "left", "PSNR", "samples/s"))


def test_json_is_all_that_standard_output_holds(train, tmp_path):
    status, out, _ = train("--json", "--max-steps", 5)
    report = json.loads(out)
    assert (status, report["run"], report["steps"], report["finished"]) == (0, str(tmp_path / "run"), 5, True)
    assert report["psnr"] > 0 and report["scene"]["kind"] == "object"


def test_tensorboard_reads_the_scalars_and_the_previews(tiny_run):
    events = EventAccumulator(str(tiny_run / "logs"), {"images": 0, "scalars": 0}).Reload()
    assert {"train/loss", "train/psnr", "train/samples_per_second"} <= set(events.Tags()["scalars"])
    assert events.Scalars("train/psnr")[-1].step == 12
    previews = events.Images("preview")
    assert 2 <= len(previews) <= 4 and previews[-1].step == 12
    picture = Image.open(io.BytesIO(previews[-1].encoded_image_string))
    assert picture.size == (previews[-1].width, previews[-1].height) and picture.convert("L").getextrema()[0] < 250


def test_a_seed_gives_the_same_weights_bit_for_bit_whatever_else_is_written_meanwhile(train, tiny_run, tmp_path):
    train("--checkpoint.every-seconds", 0, "--checkpoint.previews", 0)
    assert same_tensors(tmp_path / "run", tiny_run)
    train("--seed", 1, out=tmp_path / "other")
    assert not same_tensors(tmp_path / "other", tiny_run)


def test_a_runs_config_holds_the_automatic_choices_and_repeats_the_experiment(cli, demo_capture, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    cli("train", demo_capture, "--out", first, "--max-steps", 3, "--seed", 5, "--scene.up", 1, 2, 3, "--device", "cpu")
    written = yaml.safe_load((first / "config.yaml").read_text())
    assert (written["max_steps"], written["seed"], written["downscale"]) == (3, 5, 1)
    assert all(None not in written[section].values() for section in ("scene", "field", "render", "train"))
    cli("train", demo_capture, "--out", second, "--config", first / "config.yaml", "--device", "cpu")
    assert same_tensors(first, second)
    assert (second / "config.yaml").read_text() == (first / "config.yaml").read_text()


def test_the_config_records_the_memory_only_if_the_images_took_turns_in_it(train, tiny_run, tmp_path, monkeypatch):
    monkeypatch.setattr("nerfcli.training.preparing.default_budget", lambda: 2**18)
    assert "take turns" in train()[2]
    assert nerfcli.read_config(tmp_path / "run/config.yaml").data.memory_gb == 2**-12
    assert nerfcli.read_config(tiny_run / "config.yaml").data.memory_gb is None


def test_the_first_budget_reached_ends_the_run(train, tmp_path):
    assert json.loads(train("--json", "--max-steps", 4, "--max-seconds", 1e6)[1])["steps"] == 4
    report = json.loads(train("--json", "--max-steps", 1e6, "--max-seconds", 0.001, out=tmp_path / "short")[1])
    assert (report["steps"], report["finished"]) == (1, True)


def test_a_folder_that_holds_a_run_is_refused_and_left_untouched(train, tiny_run, tmp_path):
    run = shutil.copytree(tiny_run, tmp_path / "run")
    before = contents(run)
    status, _, err = train()
    assert (status, contents(run)) == (2, before)
    assert "--resume" in err


def test_resuming_a_finished_run_succeeds_and_touches_nothing(train, tiny_run, tmp_path):
    run = shutil.copytree(tiny_run, tmp_path / "run")
    before = contents(run)
    for flags in ((), ("--max-steps", 5), ("--checkpoint.previews", 1)):
        status, out, _ = train("--resume", "--json", *flags)
        assert (status, json.loads(out)["steps"], contents(run)) == (0, 12, before)


def test_a_conflicting_setting_is_refused_by_name(train, tiny_run, tmp_path):
    run = shutil.copytree(tiny_run, tmp_path / "run")
    before = contents(run)
    status, _, err = train("--resume", "--max-steps", 20, "--field.log2-hashmap-size", 13, "--seed", 0)
    assert (status, contents(run)) == (2, before)
    assert "--field.log2-hashmap-size is 13" in err and "seed" not in err


def test_the_same_command_with_resume_starts_a_run_and_then_leaves_it(train):
    flags = ("--resume", "--scene.up", 0, 0, 7, "--max-steps", 2)
    assert train(*flags)[1].startswith("Trained 2 steps")
    assert train(*flags)[1].startswith("Finished already")


def break_json(capture):
    (capture / "transforms_train.json").write_text('{"frames": [')


def cut_images_short(capture):
    for image in (capture / "train").glob("*.png"):
        image.write_bytes(image.read_bytes()[:200])


@pytest.mark.parametrize(
    ("damage", "named"), [(shutil.rmtree, "capture"), (break_json, "transforms_train.json"), (cut_images_short, ".png")]
)
def test_a_bad_capture_is_refused_by_name_and_leaves_no_folder_behind(train, demo_capture, tmp_path, damage, named):
    capture = shutil.copytree(demo_capture, tmp_path / "capture")
    if damage is break_json:
        (capture / "transforms.json").unlink(missing_ok=True)
    damage(capture)
    status, out, err = train(data=capture, out=tmp_path / "runs/new")
    assert (status, out) == (2, "")
    assert named in err.splitlines()[-1]
    assert not (tmp_path / "runs").exists()


def test_a_file_in_the_way_of_the_run_is_refused_and_kept(train, tmp_path):
    (tmp_path / "notes").write_text("mine")
    for out in (tmp_path / "notes", tmp_path / "notes/run"):
        status, _, err = train(out=out)
        assert (status, (tmp_path / "notes").read_text()) == (2, "mine")
        assert "--out" in err


def test_a_table_past_the_limit_is_refused(train):
    sizes = ("--field.num-levels", 32, "--field.level-dim", 8, "--field.base-resolution", 512)
    status, _, err = train(*sizes, "--field.finest-resolution", 4096, "--field.log2-hashmap-size", 24)
    assert status == 2 and "limit" in err

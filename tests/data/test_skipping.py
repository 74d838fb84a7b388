import json

import pytest

import nerfcli
from nerfcli.config import DataConfig
from nerfcli.config.files import read_config, to_yaml
from nerfcli.data.assembly import frames_to_skip
from nerfcli.data.reading import read_capture
from nerfcli.errors import UserError
from tests.data.formats.captures import assert_paired, json_capture, save_colmap, save_pictures

NAMES = ["a/left/1.png", "left/1.png", "left/2.png", "right/1.png", "right/IMG[1].JPG", "right/caf\u00e9 1.png"]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("left/1.png", {1}),
        ("left/1.png,", {1}),
        (r".\left\2.png", {2}),
        ("/home/me/capture/left/2.png", {2}),
        ("2.png", {2}),
        ("2", {2}),
        ("1.png", {0, 1, 3}),
        ("img[1].jpg", {4}),
        ("cafe\u0301 1.png", {5}),
        ("right/*", {3, 4, 5}),
        ("right/", {3, 4, 5}),
        ("data/capture/right/*.png", {3, 5}),
        ("left/[2-9].png", {2}),
        ("rihgt/*", set()),
        ("rihgt/1.png", set()),
        ("", set()),
    ],
)
def test_a_frame_is_found_however_its_name_is_typed(pattern, expected, caplog):
    assert frames_to_skip(NAMES, ["train"] * len(NAMES), (pattern,)) == expected
    assert ("no frame matches" in caplog.text) == (not expected)


def test_the_other_frames_keep_their_split_and_a_damaged_image_is_never_opened(tmp_path):
    whole = read_capture(json_capture(tmp_path))
    (tmp_path / "images/03.png").write_bytes(b"damaged")
    rest = read_capture(tmp_path, DataConfig(skip=("00.png", "03")))
    assert rest.splits == [split for index, split in enumerate(whole.splits) if index not in (0, 3)]
    assert_paired(rest, [1, 2, 4, 5, 6, 7, 8, 9])
    assert rest.all_paths == whole.all_paths


def test_sparse_points_keep_their_own_cameras(tmp_path):
    save_pictures(tmp_path / "images")
    save_colmap(tmp_path / "sparse/0", points=[((0, 0, 0), [1, 2, 5])])
    capture = read_capture(tmp_path, DataConfig(skip=("02.png",)))
    assert [capture.names[frame] for frame in capture.points.observations[:, 1]] == ["images/01.png", "images/05.png"]


def test_skipping_every_training_frame_is_refused(tmp_path):
    with pytest.raises(UserError, match="leaves no frame to train on"):
        read_capture(json_capture(tmp_path), DataConfig(skip=("*.png",)))


@pytest.mark.parametrize("text", ["data: {skip: ['null', 010, a b]}", "data.skip:\n- a b\n- 010\n- null\n- a b"])
def test_yaml_keeps_names_as_they_are_written(tmp_path, text):
    (tmp_path / "a.yaml").write_text(text)
    config = read_config(tmp_path / "a.yaml")
    assert config.data.skip == ("010", "a b", "null")
    (tmp_path / "b.yaml").write_text(to_yaml(config))
    assert read_config(tmp_path / "b.yaml") == config


@pytest.mark.parametrize(("value", "words"), [([1], "list of names"), ([f"{n:020}" for n in range(9000)], "limit")])
def test_a_list_that_a_run_could_not_keep_is_refused(value, words):
    with pytest.raises(UserError, match=words):
        read_config({"data.skip": value})


def test_a_run_remembers_what_it_skipped(cli, demo_capture, tiny_config, tmp_path):
    run, skip = tmp_path / "run", ["--data.skip", "train/r_00[12].png", "--data.skip", "test/r_000.png"]
    assert cli("train", demo_capture, "--out", run, "--config", tiny_config, *skip)[0] == 0
    assert len(nerfcli.load(run).cameras) == len(json.loads(cli("inspect", demo_capture, *skip, "--json")[1])["frames"])
    assert json.loads(cli("eval", run, "--resolution", 12, "--json")[1])["views"] == 3
    assert cli("train", demo_capture, "--out", run, "--resume", "--max-steps", 14)[0] == 0
    assert cli("train", demo_capture, "--out", run, "--resume", *skip[2:], *skip[:2])[0] == 0
    status, _, errors = cli("train", demo_capture, "--out", run, "--resume", *skip[:2])
    assert (status, "--data.skip" in errors) == (2, True)

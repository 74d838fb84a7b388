import json
from dataclasses import replace

import numpy as np
import pytest

from nerfcli.errors import UserError
from nerfcli.files import guarded
from nerfcli.geometry.similarity import Similarity
from nerfcli.guard import Guard
from nerfcli.videos.paths.files import write_keyframes
from nerfcli.videos.paths.path import CropBox
from nerfcli.viewer.sketch import MAX_KEYFRAMES, Draft, PathFolder
from nerfcli.viewer.stage import Stage


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("", "empty"),
        (" .json", "empty"),
        ("..", "hidden"),
        ("../up", "cannot hold /"),
        ("a\\b", r"cannot hold \\"),
        ("C:a", "cannot hold :"),
        ("a\0", r"U\+0000"),
        ("a\u202eb", r"U\+202E"),
        ("-a", "an option"),
        ("a" * 61, "too long"),
        ("\U00020000" * 60, "too long"),
        ("NUL", "a device"),
    ],
)
def test_a_refused_name_is_told_why(tmp_path, name, cause):
    with pytest.raises(UserError, match=cause):
        PathFolder(tmp_path).file_for(name)


@pytest.mark.parametrize("name", ["रास्ता", "เส้นทาง", "می\u200cروم", "路" * 60, "take 2.1 (Zoë's)"])
def test_letters_of_any_script_make_a_name(tmp_path, name):
    PathFolder(tmp_path).file_for(f" {name}.JSON").touch()
    assert PathFolder(tmp_path).files() == [tmp_path / f"paths/{name}.json"]


def test_a_link_out_of_the_run_is_not_followed(tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/paths").symlink_to(tmp_path)
    with pytest.raises(UserError, match="link"):
        PathFolder(tmp_path / "run").file_for("path")


def test_a_models_paths_go_beside_it(tmp_path):
    (tmp_path / "model.safetensors").touch()
    assert PathFolder(tmp_path / "model.safetensors").file_for("e\u0301te\u0301") == tmp_path / "paths/été.json"


@pytest.fixture(scope="module")
def stage(pipeline):
    return Stage(pipeline, weights_change=True)


@pytest.fixture
def draft(stage, tmp_path):
    draft = Draft(stage, tmp_path)
    draft.splice(0, 0, stage.through(0, 1), stage.through(6, 1), stage.home(2))
    return draft


def test_only_unsaved_keyframes_are_rescued_and_no_file_is_replaced(draft, tmp_path):
    assert draft.rescue() == tmp_path / "paths/unsaved.json"
    assert draft.rescue() is None
    draft.change(loop=True)
    assert draft.rescue() == tmp_path / "paths/unsaved-2.json"
    assert json.loads((tmp_path / "paths/unsaved.json").read_text())["loop"] is False


def test_keyframes_are_rescued_elsewhere_if_the_run_cannot_take_them(draft, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    (tmp_path / "paths").touch()
    assert len(json.loads(draft.rescue().read_text())["keyframes"]) == 3


def test_the_guard_lets_the_viewer_replace_a_runs_path_but_no_pose_file(draft, run):
    folder = PathFolder(run)
    for name, text in {"earlier": '{"keyframes": []}', "transforms": '{"frames": []}'}.items():
        folder.file_for(name).write_text(text)
    with guarded(Guard([run]).check):
        draft.save(folder.file_for("earlier"))
        with pytest.raises(UserError, match="would be lost"):
            folder.file_for("transforms")
    assert len(json.loads((run / "paths/earlier.json").read_text())["keyframes"]) == 3


def test_a_path_opens_as_it_was_saved(draft, tmp_path):
    draft.change(seconds_apart=1.5, loop=True, size=(333, 200), fps=24.0, box=(-0.5, -0.25, 0.0, 0.1, 0.2, 0.3))
    saved = draft.sketch
    draft.save(tmp_path / "path.json")
    draft.start_anew()
    draft.open(tmp_path / "path.json")
    assert (replace(draft.sketch, keyframes=saved.keyframes), draft.unsaved) == (saved, False)
    for before, after in zip(saved.keyframes, draft.sketch.keyframes, strict=True):
        np.testing.assert_allclose([*after.pose.flat, after.fov], [*before.pose.flat, before.fov], atol=1e-6)


def test_a_turned_box_opens_as_the_upright_one_round_it_which_is_a_change(draft, stage, tmp_path):
    box = CropBox.between(-np.ones(3), np.ones(3)).moved(Similarity((0, 0, 45)))
    write_keyframes(tmp_path / "path.json", replace(draft.sketch.path, box=box).moved(stage.to_capture))
    draft.open(tmp_path / "path.json")
    assert (draft.sketch.box[3:], draft.unsaved) == (pytest.approx((2**0.5, 2**0.5, 1)), True)


def test_a_file_that_cannot_be_opened_leaves_the_keyframes(draft, tmp_path):
    before = draft.sketch
    draft.save(file := tmp_path / "path.json")
    content = json.loads(file.read_text())
    far = {"transform_matrix": [[1, 0, 0, 1e14], [0, 1, 0, 0], [0, 0, 1, 0]], "fov": 40}
    unfit = (json.dumps({"keyframes": keyframes}) for keyframes in (content["keyframes"] * MAX_KEYFRAMES, [far]))
    for text in ("{", "[]", "{}", *unfit):
        file.write_text(text)
        with pytest.raises(UserError, match=r"path\.json"):
            draft.open(file)
    with pytest.raises(UserError, match="Cannot read"):
        draft.open(tmp_path / "gone.json")
    assert draft.sketch == before

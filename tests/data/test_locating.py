import shutil

import pytest

from nerfcli.data.reading import read_capture
from nerfcli.errors import UserError
from tests.data.formats.captures import assert_paired, json_capture, save_colmap, save_json, save_llff


@pytest.fixture
def crowded(tmp_path):
    save_json(json_capture(tmp_path), name="transforms_train.json")
    save_colmap(tmp_path / "sparse/0")
    save_llff(tmp_path)
    (tmp_path / "camera_path.json").write_text('{"camera_path": []}')
    return tmp_path


def test_pose_files_are_taken_in_order_with_a_notice_of_the_others(crowded, caplog):
    caplog.set_level("INFO", "nerfcli")
    order = ["transforms_train.json", "transforms.json", "sparse/0/images.bin", "poses_bounds.npy"]
    for place, name in enumerate(order):
        caplog.clear()
        capture = read_capture(crowded)
        assert_paired(capture)
        assert capture.source == crowded / name
        assert all(later in caplog.text for later in order[place + 1 :])
        shutil.rmtree(crowded / "sparse") if "sparse" in name else (crowded / name).unlink()


def test_a_named_pose_file_is_taken(crowded):
    assert read_capture(str(crowded / "poses_bounds.npy")).format == "LLFF"


def test_an_unusable_pose_file_is_passed_over_with_its_cause(crowded, caplog):
    (crowded / "transforms_train.json").write_text("{")
    assert read_capture(crowded).source.name == "transforms.json"
    assert "transforms_train.json is not valid JSON" in caplog.text


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("nowhere", "no capture at"),
        (".", "Did you mean .*scan"),
        ("scan/images", "Did you mean .*scan"),
        ("other/scan.tar.gz", "Unpack it"),
        ("failed", r"cameras\.sfm is empty"),
        ("other", "`nerfcli poses`"),
        ("renamed", r"poses are in cameras\.json, name that file"),
        ("scan/info.json", "not a pose file.*Did you mean .*scan"),
        ("other/path.json", "camera path"),
        ("scan/images/00.png", "not a pose file"),
    ],
)
def test_what_is_no_capture_gets_advice(tmp_path, path, words):
    json_capture(tmp_path / "scan")
    save_json(tmp_path / "renamed", name="cameras.json")
    (tmp_path / "scan/info.json").write_text("{}")
    for name in "other/scan.tar.gz", "failed/cameras.sfm":
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).touch()
    (tmp_path / "other/path.json").write_text('{"camera_path": []}')
    with pytest.raises(UserError, match=words):
        read_capture(tmp_path / path)

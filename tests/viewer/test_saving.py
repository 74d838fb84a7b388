import pytest

from nerfcli.errors import UserError
from nerfcli.viewer.saving import PathFolder


@pytest.mark.parametrize("name", ["", "..", "../up", "a/b", "a\\b", "/a", "C:a", "a\0", "-a", "a" * 61])
def test_only_a_plain_name_is_taken(tmp_path, name):
    with pytest.raises(UserError, match="letters"):
        PathFolder(tmp_path).file_for(name)


def test_a_link_out_of_the_run_is_not_followed(tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/paths").symlink_to(tmp_path)
    with pytest.raises(UserError, match="link"):
        PathFolder(tmp_path / "run").file_for("path")


def test_an_earlier_path_is_kept_and_the_viewers_own_is_replaced(tmp_path):
    PathFolder(tmp_path).file_for("fly by").touch()
    folder = PathFolder(tmp_path)
    folder.file_for("fly by.json").touch()
    assert folder.file_for(" fly by") == tmp_path / "paths/fly by-2.json"


def test_a_models_paths_go_beside_it(tmp_path):
    (tmp_path / "model.safetensors").touch()
    assert PathFolder(tmp_path / "model.safetensors").file_for("été") == tmp_path / "paths/été.json"

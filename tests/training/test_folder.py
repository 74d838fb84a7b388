from pathlib import Path

import pytest

from nerfcli.errors import UserError
from nerfcli.training.housekeeping.folder import RunFolder, default_folder


@pytest.mark.parametrize(
    "data",
    [".", "../garden/", "transforms.json", "sparse/0", "sparse/0/images.bin", "colmap/sparse/0", "../garden.MP4"],
)
def test_a_run_is_named_after_its_capture_however_that_is_given(tmp_path, monkeypatch, data):
    for name in (
        "garden/transforms.json",
        "garden/sparse/0/images.bin",
        "garden/colmap/sparse/0/images.bin",
        "garden.MP4",
    ):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    monkeypatch.chdir(tmp_path / "garden")
    assert default_folder(Path(data)) == Path("runs/garden")


def test_a_second_trainer_is_kept_out_and_disturbs_nothing(train, tmp_path):
    refusals = []

    def intrude(pipeline, progress):
        with pytest.raises(UserError, match="Another trainer") as refusal:
            train(resume=True)
        refusals.append(refusal)

    train({"max_steps": 2}, on_progress=lambda pipeline, progress: progress.finished or intrude(pipeline, progress))
    assert len(refusals) == 1
    assert (tmp_path / "run/config.yaml").is_file()


def test_a_failed_start_keeps_what_the_folder_held_before(tmp_path):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(KeyboardInterrupt), RunFolder(tmp_path).claimed():
        raise KeyboardInterrupt
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]

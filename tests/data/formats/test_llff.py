import numpy as np
import pytest

from nerfcli.config import DataConfig
from nerfcli.data.reading import read_capture
from nerfcli.errors import UserError
from tests.data.formats.captures import NAMES, POSES, assert_paired, save_llff, save_pictures


def test_rows_follow_the_sorted_pictures_and_hidden_files_do_not_count(tmp_path):
    save_pictures(tmp_path / "images", [*NAMES, "._00.png"])
    (tmp_path / "images/Thumbs.db").touch()
    poses = POSES.copy()
    poses[2] = np.nan
    save_llff(tmp_path, poses)
    capture = read_capture(tmp_path)
    assert_paired(capture, [0, 1, *range(3, 10)])
    np.testing.assert_allclose(capture.depth_bounds[1:3], [[1.1, 5.1], [1.3, 5.3]])
    np.testing.assert_allclose(capture.cameras.intrinsics[0], [50 / 40, 50 / 30, 0.5, 0.5])


def test_the_largest_pictures_are_taken_unless_a_folder_is_chosen(tmp_path):
    (tmp_path / "images").mkdir()
    save_pictures(tmp_path / "images_16", size=(20, 15))
    save_pictures(tmp_path / "images_8")
    save_llff(tmp_path, size=(320, 240))
    assert read_capture(tmp_path).names[0] == "images_8/00.png"
    assert read_capture(tmp_path, DataConfig(images="images_16")).cameras.size(0) == (20, 15)
    with pytest.raises(UserError, match=r"--data\.images is images_4.*images_16, images_8"):
        read_capture(tmp_path, DataConfig(images="images_4"))


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        (np.ones((9, 17)), "9 poses, but images/ has 10"),
        (np.ones((11, 17)), "11 poses, but images/ has 10"),
        (np.ones((10, 15)), "rows of 17"),
        (np.full((10, 17), None), "array of numbers"),
    ],
)
def test_rows_that_cannot_be_paired_are_refused(tmp_path, rows, words):
    save_pictures(tmp_path / "images")
    np.save(tmp_path / "poses_bounds.npy", rows)
    with pytest.raises(UserError, match=rf"poses_bounds\.npy.*{words}"):
        read_capture(tmp_path)


def test_a_shape_that_the_file_cannot_hold_is_refused(tmp_path):
    with (tmp_path / "poses_bounds.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": (10**12, 17)})
    with pytest.raises(UserError, match="not a whole"):
        read_capture(tmp_path)

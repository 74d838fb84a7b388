import itertools

import numpy as np
import pillow_heif
import pytest
from PIL import Image

from nerfcli.config import DataConfig
from nerfcli.data.images import read_photograph
from nerfcli.data.reading import read_capture
from nerfcli.errors import UserError
from tests.data.formats.captures import (
    FRACTIONS,
    PATHS,
    POSES,
    assert_paired,
    default_frames,
    frames_of,
    json_capture,
    save_json,
    save_pictures,
)


def test_unusable_frames_are_dropped_by_name_before_the_split(tmp_path, caplog):
    poses = POSES.copy()
    poses[1, 0, 3], poses[2, :, :3] = np.inf, 0
    frames = default_frames(poses)
    del frames[3]["transform_matrix"]
    (json_capture(tmp_path, frames) / "images/00.png").unlink()
    capture = read_capture(tmp_path, DataConfig(test_every=4))
    assert_paired(capture, range(4, 10))
    assert [capture.names[index] for index in capture.indices("test")] == ["images/04.png", "images/08.png"]
    assert "1 of 10 frames, with no image: images/00.png" in caplog.text
    assert "images/01.png, images/02.png, images/03.png" in caplog.text


def test_every_eighth_name_by_code_point_is_held_out(tmp_path):
    names = ["b.png", "10.png", "9.png", "Z.png", "a.png", "é.png", "_.png", "A.png", "z.png", "1.png"]
    save_pictures(tmp_path, names)
    capture = read_capture(save_json(tmp_path, frames_of(names)))
    assert [capture.names[index] for index in capture.indices("test")] == ["1.png", "z.png"]
    assert read_capture(tmp_path, DataConfig(test_every=0)).splits == ["train"] * 10


def test_a_test_frame_never_trains(tmp_path, caplog):
    capture = read_capture(json_capture(tmp_path, train_filenames=PATHS, test_filenames=PATHS[4:6]))
    assert (len(capture), capture.indices("test")) == (10, [4, 5])
    assert "not trained on: images/04.png, images/05.png" in caplog.text


@pytest.mark.parametrize("files", [["train"], ["train", "test"]])
def test_a_split_that_separates_nothing_is_replaced(tmp_path, files):
    save_pictures(tmp_path / "images")
    for split in files:
        save_json(tmp_path, name=f"transforms_{split}.json")
    assert read_capture(tmp_path).indices("test") == [0, 8]


def test_a_missing_image_of_the_captures_own_test_split_is_an_error(tmp_path):
    (json_capture(tmp_path, test_filenames=PATHS[8:]) / PATHS[9]).unlink()
    with pytest.raises(UserError, match=r"Test images.*images/09\.png"):
        read_capture(tmp_path)


def test_a_frame_listed_twice_keeps_its_first_pose(tmp_path, caplog):
    assert_paired(read_capture(json_capture(tmp_path, default_frames() + frames_of(["./images/05.png"]))))
    assert "more than once" in caplog.text


def test_a_scale_in_the_rotations_is_removed(tmp_path):
    assert_paired(read_capture(json_capture(tmp_path, default_frames(POSES * [0.01, 0.01, 0.01, 1]))))


def test_positions_keep_their_precision_far_from_the_origin_and_one_may_be_on_it(tmp_path):
    for shift in [4e5, 5e6, 300], -POSES[0, :, 3]:
        poses = POSES.copy()
        poses[..., 3] += shift
        capture = read_capture(json_capture(tmp_path, default_frames(poses)))
        assert capture.cameras.poses[..., 3].tolist() == poses[..., 3].tolist()


@pytest.mark.parametrize(
    ("factor", "words"), [([1, 1, 1, 0], "all have one position"), ([1, 1, 1, np.nan], r"Every pose.*00\.png")]
)
def test_poses_that_show_nothing_are_refused(tmp_path, factor, words):
    with pytest.raises(UserError, match=words):
        read_capture(json_capture(tmp_path, default_frames(POSES * factor)))


@pytest.mark.parametrize(("size", "warned"), [((21, 15), False), ((800, 600), False), ((800, 590), True)])
def test_a_picture_of_another_size_keeps_the_field_of_view(tmp_path, caplog, size, warned):
    save_pictures(tmp_path / "images", size=size)
    save_json(tmp_path, lens={"fl_x": 5000, "fl_y": 5400, "cx": 1800, "cy": 1650, "w": 4000, "h": 3000})
    cameras = read_capture(tmp_path).cameras
    assert cameras.size(0) == size
    np.testing.assert_allclose(cameras.intrinsics[0], FRACTIONS)
    assert ("different shape" in caplog.text) == warned


@pytest.mark.parametrize(("size", "words"), [((40, 22), "40x22.*40x30.*shapes differ"), ((30, 40), "no EXIF tag")])
def test_a_picture_of_another_shape_is_never_stretched(tmp_path, size, words):
    save_pictures(json_capture(tmp_path) / "images", ["05.png"], size)
    with pytest.raises(UserError, match=rf"05\.png is .*{words}"):
        read_capture(tmp_path)


@pytest.mark.parametrize(("stored", "applied"), [((40, 30), False), ((30, 40), True), ((60, 80), True)])
def test_a_rotation_tag_counts_only_where_it_reconciles_the_sizes(tmp_path, stored, applied):
    exif = Image.Exif()
    exif[274] = 8
    names = [name.replace("png", "jpg") for name in PATHS]
    save_pictures(tmp_path, names, stored, exif=exif)
    capture = read_capture(save_json(tmp_path, frames_of(names)))
    assert (capture.files[0].apply_exif, capture.cameras.size(0)) == (applied, (max(stored), min(stored)))


def test_a_folder_of_masks_is_matched_by_name_or_stem(tmp_path, caplog):
    save_pictures(json_capture(tmp_path) / "people", ["00.png", "01.jpg", "02.png.png", "images/03.png"])
    files = read_capture(tmp_path, DataConfig(ignore_masks="people")).files
    masks = [each.ignore_mask and each.ignore_mask.name for each in files[:5]]
    assert masks == ["00.png", "01.jpg", "02.png.png", "03.png", None]
    assert "no mask for 6 of 10" in caplog.text
    (tmp_path / "sky").mkdir()
    with pytest.raises(UserError, match=r"--data\.empty-masks is sky.*00\.png"):
        read_capture(tmp_path, DataConfig(empty_masks="sky"))


@pytest.mark.parametrize("suffix", ["heic", "tif", "jpg"])
@pytest.mark.parametrize("posed_upright", [False, True])
def test_a_portrait_is_read_the_way_up_that_it_was_posed_and_half_turns_follow(tmp_path, suffix, posed_upright):
    pillow_heif.register_heif_opener()
    posed = np.zeros((30, 40), np.uint8)
    posed[:15, :20] = 255
    names = [name.replace("png", suffix) for name in PATHS]
    (tmp_path / "images").mkdir()
    for name, (tag, turns) in zip(names, itertools.cycle([(6, 1), (8, 3), (3, 2), (1, 0)])):
        exif = Image.Exif()
        exif[274] = tag
        Image.fromarray(np.rot90(posed, turns * posed_upright)).save(tmp_path / name, exif=exif.tobytes())
    capture = read_capture(save_json(tmp_path, frames_of(names)))
    for index in range(4):
        np.testing.assert_allclose(
            read_photograph(capture, index, (2, 2), DataConfig()).color[..., 0], [[1, 0], [0, 0]], atol=0.05
        )

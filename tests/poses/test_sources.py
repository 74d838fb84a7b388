import pytest

from nerfcli import limits
from nerfcli.errors import UserError
from nerfcli.poses.sources import find_source, needs_poses

THREE = ["a.jpg", "b.JPG", "c.heic"]


def holding(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return folder


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (THREE, True),
        (["images/a.png"], True),
        (["clip.MOV"], True),
        ([*THREE, "runs/a/capture/posing.json", "runs/a/capture/sparse/0/cameras.bin"], True),
        ([*THREE, "transforms_train.json"], False),
        ([*THREE, "poses_bounds.npy"], False),
        ([*THREE, "colmap/sparse/0/images.txt"], False),
        (["images/a.jpg", "posing.json", "sparse/0/cameras.bin"], False),
        (["notes.txt", "._a.jpg"], False),
    ],
)
def test_only_pictures_without_a_pose_file_need_poses(tmp_path, names, expected):
    assert needs_poses(holding(tmp_path, names)) is expected


def test_photographs_come_in_the_order_of_their_numbers_without_the_clutter(tmp_path):
    wanted = ["IMG_9.jpg", "img_10.HEIC", "IMG_100.jpg", "more/1.png"]
    clutter = ["._IMG_9.jpg", "IMG_9.MOV", "masks/IMG_9.png", "images_4/IMG_9.jpg", ".thumbnails/1.jpg"]
    assert find_source(holding(tmp_path, wanted + clutter)).files == [tmp_path / name for name in wanted]


def test_clips_come_with_the_stills_unless_they_belong_to_live_photographs(tmp_path):
    source = find_source(holding(tmp_path, [*THREE, "B.mov", "clip 10.mp4", "clip 9.mp4"]))
    assert [file.name for file in source.files] == ["clip 9.mp4", "clip 10.mp4", *THREE]


@pytest.mark.parametrize("name", ["a.insv", "a.360", "a.OSV"])
def test_a_360_camera_s_own_file_is_refused_by_name(tmp_path, name):
    assert needs_poses(holding(tmp_path, [name]) / name)
    with pytest.raises(UserError, match="not stitched"):
        find_source(tmp_path / name)


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (THREE[:2], "at least 3"),
        (["a.insv", "a.lrv"], "not stitched"),
        (["a.dng"], "raw files"),
        ([*THREE, "d.png"], "limit"),
    ],
)
def test_a_folder_that_cannot_be_posed_is_refused_with_the_cause(tmp_path, monkeypatch, names, cause):
    monkeypatch.setattr(limits, "POSED_IMAGES", 3)
    with pytest.raises(UserError, match=cause):
        find_source(holding(tmp_path, names))


def test_masks_and_depth_beside_the_photographs_are_no_photographs(tmp_path):
    wanted = [*THREE, "mask_of_zorro.jpg"]
    beside = ["dynamic_mask_a.png", "a_mask.png", "b.JPG.mask.png", "b.jpg.png", "c.depth.png", "c.heic.alpha.png"]
    source = find_source(holding(tmp_path, wanted + beside))
    assert ([file.name for file in source.files], {file.name for file in source.side_files}) == (wanted, set(beside))

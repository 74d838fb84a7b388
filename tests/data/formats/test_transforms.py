import math

import numpy as np
import pytest
import torch

from nerfcli.config import DataConfig
from nerfcli.data.reading import read_capture
from nerfcli.errors import UserError
from tests.data.formats.captures import (
    FRACTIONS,
    LENS,
    NAMES,
    POSES,
    assert_paired,
    default_frames,
    frames_of,
    json_capture,
    ray_in_camera,
    save_json,
    save_pictures,
)

ANGLE_X, ANGLE_Y = 2 * math.atan(20 / 50), 2 * math.atan(15 / 50)
PATHS = [f"images/{name}" for name in NAMES]


def test_poses_come_in_opencv_axes_and_intrinsics_as_fractions(tmp_path):
    capture = read_capture(json_capture(tmp_path, default_frames()[::-1], w=40.0, h="30"))
    assert_paired(capture)
    assert capture.names == PATHS
    np.testing.assert_allclose(capture.cameras.intrinsics, [FRACTIONS] * 10)


@pytest.mark.parametrize(
    "lens",
    [
        {"camera_angle_x": ANGLE_X},
        {"camera_angle_y": ANGLE_Y},
        {"fl_y": 50},
        {"fl_x": 100, "w": 80},
        {"fl_x": 50, "camera_angle_x": 1.0, "fl_y": None},
        {"x_fov": math.degrees(ANGLE_X), "fl_x": 999},
    ],
    ids=str,
)
def test_one_focal_length_in_any_form_gives_square_centred_pixels(tmp_path, lens):
    capture = read_capture(json_capture(tmp_path, lens=lens))
    np.testing.assert_allclose(capture.cameras.intrinsics[0], [50 / 40, 50 / 30, 0.5, 0.5])


def test_a_null_in_the_calibration_is_not_passed_over_in_silence(tmp_path, caplog):
    assert read_capture(json_capture(tmp_path, cx=None)).cameras.intrinsics[0, 2] == 0.5
    assert "null, and count as left out: cx" in caplog.text


def test_a_frames_keys_win_one_by_one(tmp_path):
    frames = default_frames()
    frames[1] |= {"fl_x": 60, "k1": 0.0, "is_fisheye": False}
    frames[2] |= {"camera_angle_x": math.pi / 2, "camera_model": "OPENCV"}
    cameras = read_capture(json_capture(tmp_path, frames, k1=0.1, k2=0.02, is_fisheye=True)).cameras
    np.testing.assert_allclose(cameras.intrinsics[:3], [FRACTIONS, [1.5, *FRACTIONS[1:]], [0.5, *FRACTIONS[1:]]])
    assert cameras.distortion[:2, :2].tolist() == [[0.1, 0.02], [0, 0.02]]
    assert cameras.lens[:3].tolist() == [1, 0, 0]


@pytest.mark.parametrize(
    ("keys", "bend"),
    [
        ({"k4": 2.0}, lambda r: r * (1 + 2 * r**8)),
        ({"distortion_params": [0, 0, 0, 2.0, 0, 0], "k1": 9}, lambda r: r * (1 + 2 * r**8)),
        ({"k4": 0.5, "camera_model": "FULL_OPENCV"}, lambda r: r / (1 + 0.5 * r**2)),
        ({"k4": 2.0, "camera_model": "OPENCV_FISHEYE"}, lambda r: math.atan(r) * (1 + 2 * math.atan(r) ** 8)),
        ({"k4": 2.0, "p1": 0, "is_fisheye": True}, lambda r: math.atan(r) * (1 + 2 * math.atan(r) ** 8)),
    ],
)
def test_k4_means_what_the_camera_model_says(tmp_path, keys, bend):
    x, _, z = ray_in_camera(read_capture(json_capture(tmp_path, **keys)), 18 + 50 * bend(0.4), 16.5)
    assert x / z == pytest.approx(0.4, abs=1e-7)


@pytest.mark.parametrize("lens", [{"camera_model": "EQUIRECTANGULAR"}, {"latlong": True}])
def test_a_panorama_needs_no_focal_length(tmp_path, lens):
    np.testing.assert_allclose(
        ray_in_camera(read_capture(json_capture(tmp_path, lens=lens)), 30, 15), [1, 0, 0], 0, 1e-9
    )


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"camera_model": "FISHEYE624"}, "FISHEYE624 is not supported"),
        ({"ftheta_p0": 0}, "ftheta is not supported"),
        ({"orthographic": True}, "orthographic is not supported"),
        ({"is_fisheye": True, "k5": 100}, "fisheye's `k5`, which is not supported"),
        ({"model": "fisheye624"}, "FISHEYE624 is not supported"),
        ({"lens": {}}, "fl_x"),
        ({"lens": {"camera_angle_x": 40}}, "radians, not degrees"),
        ({"fl_x": -3}, "`fl_x` is -3"),
        ({"cx": "18,5"}, '`cx` is "18,5"'),
        ({"w": 0}, "impossible size"),
        ({"frames": []}, "no frames"),
        ({"frames": [3]}, "frame 1 is 3"),
        ({"frames": [{"file_path": "images/00.png"}]}, "transform_matrix"),
        ({"frames": [{"file_path": "images/00.png", "transform_matrix": np.eye(3).tolist()}]}, "rows of four"),
        ({"frames": [{"file_path": "a", "transform_matrix": (np.eye(4) + np.eye(4, k=-3)).tolist()}]}, "Transpose"),
    ],
)
def test_a_bad_key_is_refused_by_name(tmp_path, keys, words):
    with pytest.raises(UserError, match=rf"transforms\.json.*{words}"):
        read_capture(json_capture(tmp_path, **keys))


def test_matrices_may_be_flat_or_short_or_mitsubas(tmp_path):
    frames = default_frames()
    frames[0]["transform_matrix"] = np.ravel(frames[0]["transform_matrix"]).tolist()
    frames[1]["transform_matrix"].pop()
    frames[2]["transform_matrix_start"] = frames[2].pop("transform_matrix")
    assert_paired(read_capture(json_capture(tmp_path, frames)))
    left_up_forward = POSES * [-1, -1, 1, 1]
    frames = [{"file_path": p, "transform_matrix": m.tolist()} for p, m in zip(PATHS, left_up_forward, strict=True)]
    assert_paired(read_capture(json_capture(tmp_path, frames, from_mitsuba=True)))


def test_naming_one_split_file_loads_its_siblings_each_with_its_own_lens(tmp_path):
    save_pictures(tmp_path / "images")
    frames = frames_of([f"./images/{index:02}" for index in range(10)])
    save_json(tmp_path, frames[:6], "transforms_train.json", {"camera_angle_x": ANGLE_X})
    save_json(tmp_path, frames[6:8], "transforms_val.json", {"camera_angle_x": ANGLE_X})
    capture = read_capture(save_json(tmp_path, frames[8:], "transforms_test.json"))
    assert_paired(capture)
    assert (capture.source.name, capture.format) == ("transforms_train.json", "Blender")
    assert capture.splits == ["train"] * 6 + ["val"] * 2 + ["test"] * 2
    np.testing.assert_allclose(capture.cameras.intrinsics[[0, 9], 2], [0.5, FRACTIONS[2]])


def test_named_splits_choose_the_frames(tmp_path):
    held_out = ["./images/07.png", "images\\08.png"]
    json_capture(tmp_path, train_filenames=PATHS[:6], val_filenames=[PATHS[6], *held_out], test_filenames=held_out)
    assert read_capture(tmp_path).splits == ["train"] * 6 + ["val", "test", "test"]
    json_capture(tmp_path, test_filenames=held_out)
    assert read_capture(tmp_path).splits == ["train"] * 7 + ["test", "test", "train"]


def test_n_frames_counts_in_natural_order(tmp_path):
    names = [f"{8 + index}.png" for index in range(10)]
    save_pictures(tmp_path, names)
    assert_paired(read_capture(save_json(tmp_path, frames_of(names)[::-1], n_frames=4)), range(4))


def test_the_sharpness_threshold_drops_a_blurred_frame(tmp_path):
    frames = [frame | {"sharpness": 10 if index == 4 else 100} for index, frame in enumerate(default_frames())]
    capture = read_capture(json_capture(tmp_path, frames, sharpness_discard_threshold=0.5))
    assert_paired(capture, [0, 1, 2, 3, 5, 6, 7, 8, 9])


def test_placement_keys_give_a_box_and_extras_but_move_no_pose(tmp_path):
    turn = [[1, 0, 0, 0], [0, 0, 1, 0], [0, -1, 0, 0]]
    keys = {"scale": 0.25, "offset": [0.5, 0, 1], "applied_transform": turn, "applied_scale": 2}
    capture = read_capture(json_capture(tmp_path, aabb_scale=2.0, up=[0, 1, 0], **keys))
    assert_paired(capture)
    assert (capture.box_hint * 0.25 + capture.box_hint.new_tensor([0.5, 0, 1])).tolist() == [[-0.5] * 3, [1.5] * 3]
    assert (capture.extras, capture.up_hint.tolist()) == (keys, [0, 1, 0])


def test_masks_depths_and_side_files_stay_with_their_frames(tmp_path, caplog):
    save_pictures(tmp_path, ["masks/a.png", "depths/a.png", "images/dynamic_mask_03.png", "images/04.png.alpha.png"])
    frames = default_frames()
    frames[1] |= {"mask_path": "masks\\a.png"}
    frames[2] |= {"depth_file_path": "C:/scan/depths/a.png"}
    frames[5] |= {"depth_file_path": "depths/gone.png"}
    files = read_capture(json_capture(tmp_path, frames[1:])).files
    found = [(index, key) for index, each in enumerate(files, 1) for key, path in vars(each).items() if path]
    assert [pair for pair in found if pair[1] != "image"] == [
        (1, "ignore_mask"),
        (2, "depth"),
        (3, "dynamic_mask"),
        (4, "alpha"),
    ]
    assert "depth image is missing for images/05.png" in caplog.text


def test_a_missing_mask_is_refused_and_never_mistaken_for_the_image(tmp_path):
    save_pictures(tmp_path)
    save_json(tmp_path, [frame | {"mask_path": f"/gone/masks/{frame['file_path']}"} for frame in frames_of(NAMES)])
    with pytest.raises(UserError, match=r"mask /gone/masks/00\.png is missing"):
        read_capture(tmp_path)


def test_instant_ngps_depth_counts_only_with_a_unit(tmp_path):
    frames = [frame | {"depth_path": frame["file_path"]} for frame in default_frames()]
    assert read_capture(json_capture(tmp_path, frames)).files[0].depth is None
    capture = read_capture(json_capture(tmp_path, frames, integer_depth_scale=0.25))
    assert (capture.files[0].depth.name, capture.depth_scale) == ("00.png", 0.25)
    assert read_capture(tmp_path, DataConfig(depth_scale=2.0)).depth_scale == 2


@pytest.mark.parametrize("lens", [LENS, {key: LENS[key] for key in ("fl_x", "fl_y", "cx", "cy")}])
def test_another_folder_of_images_keeps_the_field_of_view(tmp_path, lens):
    save_pictures(tmp_path / "images_2", [name.replace("png", "jpg") for name in NAMES], (20, 15))
    capture = read_capture(json_capture(tmp_path, lens=lens), DataConfig(images="images_2/"))
    assert_paired(capture)
    assert (capture.names[0], capture.cameras.size(0)) == ("images_2/00.jpg", (20, 15))
    np.testing.assert_allclose(capture.cameras.intrinsics[0], FRACTIONS)


def test_instant_ngps_equirectangular_lens_is_equal_area(tmp_path):
    capture = read_capture(json_capture(tmp_path, lens={"equirectangular": True}))
    ray = [np.sin(np.pi / 4) * 0.8, -0.6, np.cos(np.pi / 4) * 0.8]
    np.testing.assert_allclose(ray_in_camera(capture, 25, 6), ray)
    point = torch.from_numpy(POSES[0] @ [*ray, 1])
    np.testing.assert_allclose(capture.cameras.project(0, point)[0], [25 / 40, 6 / 30])


@pytest.mark.parametrize(
    ("keys", "angle"),
    [
        ({"model": "OPENCV_FISHEYE"}, 0.4),
        ({"camera_type": "fisheye"}, 0.4),
        ({"model": "pinhole", "distortion_model": "equidistant"}, 0.4),
        ({"model": "Pixel 8"}, np.arctan(0.4)),
        ({"model": "OPENCV_FISHEYE", "camera_model": "OPENCV"}, np.arctan(0.4)),
    ],
)
def test_other_keys_may_name_the_lens(tmp_path, keys, angle):
    assert ray_in_camera(read_capture(json_capture(tmp_path, **keys)), 38, 16.5)[0] == pytest.approx(np.sin(angle))


def test_a_fisheye_may_have_tangential_terms(tmp_path):
    capture = read_capture(json_capture(tmp_path, is_fisheye=True, p1=0.02, p2=0.01))
    ray = ray_in_camera(capture, 18 + 50 * (0.4 + 0.01 * 3 * 0.16), 16.5 + 54 * 0.02 * 0.16)
    np.testing.assert_allclose(ray, [np.sin(0.4), 0, np.cos(0.4)], atol=1e-9)


def test_mitsubas_scenes_have_their_own_cube(tmp_path):
    capture = read_capture(json_capture(tmp_path, from_mitsuba=True, up=[0, 0, 1]))
    np.testing.assert_allclose(capture.box_hint * 0.66 + 0.165, [[0] * 3, [1] * 3], atol=1e-9)
    assert capture.extras == {"scale": 0.66, "offset": [0.165] * 3, "from_mitsuba": True}
    assert capture.up_hint.tolist() == [0, 1, 0]


def test_reduced_copies_stand_in_for_missing_images_masks_and_depth(tmp_path, caplog):
    caplog.set_level("INFO", "nerfcli")
    for folder, size in ("images_8", (10, 8)), ("images_4", (20, 15)), ("masks_4", (20, 15)), ("depths_4", (20, 15)):
        save_pictures(tmp_path / folder, size=size)
    sides = [{"mask_path": f"masks/{name}", "depth_file_path": f"depth/{name}"} for name in NAMES]
    capture = read_capture(save_json(tmp_path, [a | b for a, b in zip(default_frames(), sides, strict=True)]))
    assert_paired(capture)
    np.testing.assert_allclose(capture.cameras.intrinsics[3], FRACTIONS)
    files = capture.files[3]
    folders = [path.parent.name for path in (files.image, files.ignore_mask, files.depth)]
    assert folders == ["images_4", "masks_4", "depths_4"]
    assert "reduced copies in images_4/" in caplog.text


def test_a_test_split_with_no_images_at_all_is_left_out(tmp_path, caplog):
    save_json(json_capture(tmp_path), name="transforms_train.json")
    save_json(tmp_path, frames_of([f"test/{name}" for name in NAMES[:4]]), "transforms_test.json")
    assert_paired(read_capture(tmp_path))
    assert "no images at all" in caplog.text


def test_depth_without_a_unit_gets_a_notice_and_is_not_taken_for_photographs(cli, tmp_path):
    save_pictures(tmp_path / "images", [name.replace(".", "-z.") for name in NAMES])
    frames = [frame | {"depth_path": frame["file_path"].replace(".", "-z.")} for frame in default_frames()]
    errors = cli("inspect", json_capture(tmp_path, frames))[2]
    assert "`depth_path` is unused" in errors
    assert "usable pose" not in errors

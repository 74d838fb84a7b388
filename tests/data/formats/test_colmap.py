import shutil
import struct

import numpy as np
import pytest

from nerfcli.config import DataConfig
from nerfcli.data.formats.colmap.records import LENSES, MODELS
from nerfcli.data.reading import read_capture
from nerfcli.errors import UserError
from tests.data.formats.captures import NAMES, SIZE, assert_paired, ray_in_camera, save_colmap, save_pictures

both_encodings = pytest.mark.parametrize("suffix", [".bin", ".txt"])
POINTS = [((1.0, 2.0, 3.0), [0, 3, 9]), ((np.nan, 0.0, 0.0), [1]), ((4.0, 5.0, 6.0), [3, 4, 20]), ((7.0, 8.0, 9.0), [])]


def colmap_capture(folder, names=NAMES, **options):
    save_pictures(folder / "images", names)
    save_colmap(folder / "sparse/0", names, **options)
    return folder


@both_encodings
def test_names_keep_their_spaces_accents_and_folders(tmp_path, suffix):
    names = [f"cam {index % 2}/Über #{index // 2} 写.png" for index in range(10)]
    capture = read_capture(colmap_capture(tmp_path, names, suffix=suffix))
    assert_paired(capture)
    assert capture.names == sorted(f"images/{name}" for name in names)
    assert capture.points is None


@both_encodings
def test_tracks_name_the_frames_that_remain(tmp_path, suffix):
    colmap_capture(tmp_path, NAMES[::-1], suffix=suffix, points=POINTS)
    (tmp_path / "images" / NAMES[9]).unlink()
    points = read_capture(tmp_path).points
    assert points.positions.tolist() == [[1, 2, 3], [4, 5, 6], [7, 8, 9]]
    assert points.observations.tolist() == [[0, 6], [0, 0], [1, 6], [1, 5]]


@pytest.mark.parametrize("write", ["write_binary", "write_text"])
def test_a_model_that_colmap_wrote_projects_its_points_onto_its_keypoints(tmp_path, write):
    pycolmap = pytest.importorskip("pycolmap")
    pycolmap.set_random_seed(0)
    options = pycolmap.SyntheticDatasetOptions(num_rigs=2, num_cameras_per_rig=2, num_frames_per_rig=2, num_points3D=30)
    model = pycolmap.synthesize_dataset(options)
    (tmp_path / "sparse").mkdir()
    getattr(model, write)(tmp_path / "sparse")
    save_pictures(tmp_path / "images", [image.name for image in model.images.values()], (64, 48))
    capture = read_capture(tmp_path)

    keypoints = {
        (f"images/{image.name}", *model.points3D[keypoint.point3D_id].xyz): keypoint.xy / [1024, 768]
        for image in model.images.values()
        for keypoint in image.get_observation_points2D()
    }
    point, frame = capture.points.observations.T
    positions = capture.points.positions[point]
    expected = [keypoints[capture.names[index], *xyz] for index, xyz in zip(frame, positions.tolist(), strict=True)]
    assert len(expected) == len(keypoints) > 100
    np.testing.assert_allclose(capture.cameras.project(frame, positions)[0], expected, atol=1e-8)


@pytest.mark.parametrize("model", MODELS)
def test_each_lens_model_agrees_with_colmap_or_is_refused_by_name(tmp_path, model):
    pycolmap = pytest.importorskip("pycolmap")
    number = getattr(pycolmap.CameraModelId, model)
    camera = pycolmap.Camera.create_from_model_id(1, number, 50.0, *SIZE)
    if model != "EQUIRECTANGULAR":
        camera.params = camera.params + np.random.default_rng(0).uniform(-0.05, 0.05, len(camera.params))
    colmap_capture(tmp_path, model=(number.value, model, camera.params.tolist()))
    if model not in LENSES:
        with pytest.raises(UserError, match=f"{model} is not supported"):
            read_capture(tmp_path)
        return
    ray = ray_in_camera(read_capture(tmp_path), 12.5, 26.5)
    np.testing.assert_allclose(camera.img_from_cam(ray[None])[0], [12.5, 26.5], atol=1e-6)


def test_a_text_model_survives_an_editor(tmp_path):
    colmap_capture(tmp_path, suffix=".txt")
    for path in (tmp_path / "sparse/0").iterdir():
        lines = [f"{line.replace(' ', '  ', 1)} " for line in path.read_text().splitlines() if line]
        path.write_text("\n".join(lines), "utf-8-sig", newline="\r\n")
    (tmp_path / "sparse/0/points3D.txt").unlink()
    assert_paired(read_capture(tmp_path))


def test_the_largest_model_is_taken_unless_another_is_named(tmp_path, caplog):
    caplog.set_level("INFO", "nerfcli")
    save_pictures(tmp_path / "images")
    save_colmap(tmp_path / "sparse/0", NAMES[:3])
    save_colmap(tmp_path / "sparse/1", suffix=".txt")
    assert_paired(read_capture(tmp_path))
    assert "Passed over: 0 (3)" in caplog.text
    assert_paired(read_capture(tmp_path / "sparse"))
    assert_paired(read_capture(tmp_path / "sparse/0"), range(3))
    assert_paired(read_capture(tmp_path / "sparse/0/cameras.bin"), range(3))


@pytest.mark.parametrize(
    ("model", "pictures", "prefix"),
    [
        ("sparse", "images", "images/"),
        ("colmap/sparse/0", "images", "images/"),
        ("colmap_text", "images", "images/"),
        ("dense/0/sparse", "dense/0/images", "images/"),
        ("distorted/sparse/0", "input", "input/"),
        ("sparse/0", "input", "input/"),
        (".", "images", "images/"),
        ("sparse/0", ".", ""),
        (".", ".", ""),
    ],
)
def test_each_layout_reads_the_same_from_its_folder_and_its_pose_file(tmp_path, model, pictures, prefix):
    folder = tmp_path / "2024"
    save_pictures(folder / pictures)
    save_colmap(folder / model)
    capture = read_capture(folder)
    assert_paired(capture)
    assert capture.names == read_capture(capture.source).names == [prefix + name for name in NAMES]


def test_a_distorted_and_an_undistorted_model_each_keep_their_own_pictures(tmp_path):
    colmap_capture(tmp_path, NAMES[:8])
    save_pictures(tmp_path / "input")
    save_colmap(tmp_path / "distorted/sparse/0")
    assert read_capture(tmp_path).names == [f"images/{name}" for name in NAMES[:8]]
    assert read_capture(tmp_path / "distorted/sparse/0").names == [f"input/{name}" for name in NAMES]
    shutil.rmtree(tmp_path / "images")
    assert read_capture(tmp_path).source == tmp_path / "distorted/sparse/0/images.bin"


def test_renamed_copies_are_paired_by_the_order_of_the_originals(tmp_path):
    save_pictures(tmp_path / "images")
    save_colmap(tmp_path / "sparse/0", NAMES[:7])
    save_pictures(tmp_path / "images_2", [f"image{index:03}.png" for index in range(10)], (20, 15))
    assert_paired(read_capture(tmp_path, DataConfig(images="images_2")), range(7))
    (tmp_path / "images_2/image000.png").unlink()
    with pytest.raises(UserError, match=r"images_2/00\.png"):
        read_capture(tmp_path, DataConfig(images="images_2"))


def test_colmaps_masks_are_ignored_pixels_unless_the_user_calls_them_empty(tmp_path):
    save_pictures(colmap_capture(tmp_path) / "masks", [f"{name}.png" for name in NAMES])
    files = read_capture(tmp_path).files[3]
    assert (files.ignore_mask.name, files.empty_mask) == ("03.png.png", None)
    files = read_capture(tmp_path, DataConfig(empty_masks="masks")).files[3]
    assert (files.ignore_mask, files.empty_mask.name) == (None, "03.png.png")


@pytest.mark.parametrize(
    ("file", "offset", "value", "words"),
    [
        ("cameras.bin", 0, 1 << 60, "at byte 8 "),
        ("cameras.bin", 12, 99, "unknown lens model 99"),
        ("images.bin", 0, 1 << 60, "at byte 8 "),
        ("images.bin", 0, 9, "goes on past"),
        ("images.bin", 79, 1 << 60, "at byte 87 .*keypoints"),
        ("points3D.bin", 0, 1 << 60, "at byte 8 "),
        ("points3D.bin", 51, 1 << 60, "at byte 8 .*track"),
    ],
)
def test_a_count_is_held_against_the_files_length(tmp_path, file, offset, value, words):
    path = colmap_capture(tmp_path, points=POINTS) / "sparse/0" / file
    content = bytearray(path.read_bytes())
    struct.pack_into("<Q", content, offset, value)
    path.write_bytes(content)
    with pytest.raises(UserError, match=f"{file}.*{words}"):
        read_capture(tmp_path)


@pytest.mark.parametrize(
    ("line", "words"),
    [("7 PINHOLE 40 30 50 54 18", r"cameras\.txt, line 2"), ("8 PINHOLE 40 30 50 54 18 16", "uses camera 7")],
)
def test_a_wrong_line_of_text_is_named(tmp_path, line, words):
    (colmap_capture(tmp_path, suffix=".txt") / "sparse/0/cameras.txt").write_text(f"# cameras\n{line}\n")
    with pytest.raises(UserError, match=words):
        read_capture(tmp_path)


@both_encodings
def test_half_a_model_is_refused_with_the_name_of_the_other_half(tmp_path, suffix):
    (colmap_capture(tmp_path, suffix=suffix) / f"sparse/0/cameras{suffix}").unlink()
    with pytest.raises(UserError, match=f"cameras{suffix} is missing"):
        read_capture(tmp_path)

"""Each format's file is made here from known cameras, by that format's own rules, and must give them back."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.interpolate import BSpline, CubicHermiteSpline
from scipy.spatial.transform import Rotation

from nerfcli.data.reading import read_capture
from nerfcli.errors import UserError
from nerfcli.geometry.lenses import Lens
from nerfcli.videos.paths.choosing import read_path
from nerfcli.videos.paths.files import write_keyframes
from tests.data.formats.captures import json_capture
from tests.solids import AXES, ORIGIN, SCALE, ball, cameras_around, pipeline_of, to_capture

FIELD = cameras_around(6, 3, (0.1, 0.7)).poses.numpy()
CAPTURE = np.tile(np.eye(4), (6, 1, 1))  # with OpenGL's axes, as a transforms.json has them
CAPTURE[:, :3, :3], CAPTURE[:, :3, 3] = AXES.T @ FIELD[:, :, :3] * [1, -1, -1], to_capture(FIELD[:, :, 3])
Y_UP_TO_Z_UP = np.array([[1, 0, 0, 0], [0, 0, 1, 0], [0, -1, 0, 0], [0, 0, 0, 1.0]])


@pytest.fixture(scope="module")
def pipeline():
    return pipeline_of(ball, cameras=cameras_around(6, 3, (0.1, 0.7)))


@pytest.fixture
def read(pipeline, tmp_path):
    def read(content, source="transforms.json", record=None, **extras):
        pipeline.catalog = replace(pipeline.catalog, source=source, extras=extras)
        (tmp_path / "path.json").write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
        return read_path(pipeline, tmp_path / "path.json", record)

    return read


def poses_of(path, frames=6):
    return path.cameras(frames, (40, 30)).poses.numpy()


def nerfstudio_path(matrices, **keys):
    cameras = [{"camera_to_world": matrix.flatten().tolist(), "fov": 50, "aspect": 1.5} for matrix in matrices]
    return {"render_width": 64, "render_height": 36, "seconds": 0.5, "camera_path": cameras, "keyframes": []} | keys


def nerfstudio_normalization(matrices):
    up = matrices[:, :3, 1].mean(0) / np.linalg.norm(matrices[:, :3, 1].mean(0))
    axis = np.cross(up, [0, 0, 1])
    transform = np.eye(4)
    transform[:3, :3] = Rotation.from_rotvec(axis / np.linalg.norm(axis) * np.arccos(up[2])).as_matrix()
    transform[:3, 3] = -transform[:3, :3] @ matrices[:, :3, 3].mean(0)
    return transform, 1 / np.abs((transform @ matrices)[:, :3, 3]).max()


def normalized(matrices, transform, scale):
    moved = transform @ matrices
    moved[:, :3, 3] *= scale
    return moved


@pytest.mark.parametrize(("source", "conversion"), [("transforms.json", np.eye(4)), ("sparse/0", Y_UP_TO_Z_UP)])
def test_nerfstudios_normalization_is_found_again_from_the_cameras(read, source, conversion):
    saved = conversion @ CAPTURE
    path = read(nerfstudio_path(normalized(saved, *nerfstudio_normalization(saved))), source)
    np.testing.assert_allclose(poses_of(path), FIELD, atol=1e-5)
    assert (path.frames, path.fps, path.keyframes.size(0)) == (6, 12, (64, 36))
    focal = 18 / np.tan(np.radians(25))
    np.testing.assert_allclose(path.cameras(6, (64, 36)).intrinsics[3], [focal / 64, focal / 36, 0.5, 0.5])


def test_nerfstudio_leaves_a_blender_scene_as_it_is(read):
    np.testing.assert_allclose(poses_of(read(nerfstudio_path(CAPTURE), "transforms_train.json")), FIELD, atol=1e-6)


@pytest.mark.parametrize("name", ["dataparser_transforms.json", "named.json"])
def test_nerfstudios_record_has_the_captures_own_conversion_folded_in(read, tmp_path, name):
    transform = np.eye(4)
    transform[:3, :3] = Rotation.from_euler("xyz", [10, 50, -70], degrees=True).as_matrix()
    transform[:3, 3] = -transform[:3, :3] @ (ORIGIN + 1)
    (tmp_path / name).write_text(json.dumps({"transform": (transform @ Y_UP_TO_Z_UP)[:3].tolist(), "scale": 0.04 * 2}))
    content, record = nerfstudio_path(normalized(CAPTURE, transform, 0.04)), tmp_path / name if name[0] == "n" else None
    path = read(content, record=record, applied_transform=Y_UP_TO_Z_UP[:3].tolist(), applied_scale=2)
    np.testing.assert_allclose(poses_of(path), FIELD, atol=1e-6)


def test_nerfstudios_crop_and_lens_come_along(read):
    color = {"r": 255, "g": 0, "b": 51}
    crop = {"crop_center": ORIGIN.tolist(), "crop_scale": [9, 18, 4.5], "crop_rot": [0, 0, np.pi / 2]}
    content = nerfstudio_path(CAPTURE, crop=crop | {"crop_bg_color": color}, camera_type="equirectangular")
    path = read(content, "transforms_train.json")
    np.testing.assert_allclose(np.ptp(to_capture(path.box.corners()), axis=0), [18, 9, 4.5], atol=1e-6)
    assert path.background == (1, 0, 0.2)
    assert (path.cameras(2, (40, 30)).lens == Lens.EQUIRECTANGULAR).all()


def ngp_path(scale, offset, **keys):
    inside = CAPTURE[:, :3] * [1, -1, -1, scale]
    inside[:, :, 3] += offset
    turns = [Rotation.from_matrix(pose[[1, 2, 0], :3]).as_quat() * (-1) ** i for i, pose in enumerate(inside)]
    pairs = zip(turns, inside, strict=True)
    return {"path": [{"R": q.tolist(), "T": pose[[1, 2, 0], 3].tolist(), "fov": 50} for q, pose in pairs]} | keys


@pytest.mark.parametrize(
    ("extras", "scale", "offset"),
    [
        ({}, 0.33, 0.5),
        ({"scale": 0.02, "offset": [1, 2, 3]}, 0.02, np.array([1, 2, 3])),
        ({"scale": 7, "aabb": [[0, 0, 0], [10, 20, 4]]}, 0.05, np.array([0.25, 0, 0.4])),
    ],
)
def test_instant_ngps_cube_is_undone(read, extras, scale, offset):
    path = read(ngp_path(scale, offset, spline_order=1, duration_seconds=3), **extras)
    np.testing.assert_allclose(poses_of(path), FIELD, atol=1e-6)
    assert path.frames == 90


def test_mitsubas_scenes_keep_their_axes_in_instant_ngp(read):
    inside = CAPTURE[:, :3] * [1, -1, -1, 0.66]
    keyframes = [
        {"R": Rotation.from_matrix(p[:, :3]).as_quat().tolist(), "T": p[:, 3].tolist(), "fov": 50} for p in inside
    ]
    path = read({"path": keyframes, "spline_order": 1}, scale=0.66, offset=[0, 0, 0], from_mitsuba=True)
    np.testing.assert_allclose(poses_of(path), FIELD, atol=1e-6)


def test_instant_ngps_default_is_a_cubic_b_spline(read):
    spline = BSpline(np.arange(-3, 10), FIELD[[5, 0, 1, 2, 3, 4, 5, 0, 1], :, 3], 3)
    positions = poses_of(read(ngp_path(0.33, 0.5, loop=True)), 24)[:, :, 3]
    np.testing.assert_allclose(positions, spline(np.arange(24) / 4), atol=1e-6)


def test_instant_ngps_timestamps_set_the_pace(read):
    content = ngp_path(0.33, 0.5, spline_order=1)
    for keyframe, timestamp in zip(content["path"], [3, 4, 5, 7, 8, 20], strict=True):
        keyframe["timestamp"] = timestamp
    np.testing.assert_allclose(poses_of(read(content), 9)[[0, 3, 4, 5, 7, 8]], FIELD, atol=1e-6)


def keyframes(**keys):
    return {"keyframes": [{"transform_matrix": matrix.tolist(), "fov": 40} for matrix in CAPTURE]} | keys


def test_our_path_is_a_catmull_rom_spline_through_its_keyframes(read):
    points = FIELD[:, :, 3]
    slopes = (np.roll(points, -1, 0) - np.roll(points, 1, 0)) / 2
    spline = CubicHermiteSpline(np.arange(7), np.vstack([points, points[0]]), np.vstack([slopes, slopes[0]]))
    poses = poses_of(read(keyframes(loop=True)), 24)
    np.testing.assert_allclose(poses[::4], FIELD, atol=1e-6)
    np.testing.assert_allclose(poses[:, :, 3], spline(np.arange(24) / 4), atol=1e-6)


def test_a_written_path_holds_what_was_read(read, pipeline, tmp_path):
    box = {"transform_matrix": CAPTURE[0].tolist(), "size": [1, 2, SCALE]}
    content = keyframes(w=64, h=48, seconds=2.5, fps=24, loop=True, box=box)
    write_keyframes(tmp_path / "out.json", read(content).moved(pipeline.frame.to_capture))
    assert json.loads(
        (tmp_path / "out.json").read_text(), parse_float=lambda text: round(float(text), 5)
    ) == json.loads(json.dumps(content), parse_float=lambda text: round(float(text), 5))


def test_a_file_as_an_editor_saves_it_reads_like_a_clean_one(read):
    messy = "\ufeff// a note\r\n" + json.dumps(keyframes(), indent=1).replace("\n", "\r\n").replace(": 40", ": 4e1")
    np.testing.assert_array_equal(poses_of(read(messy)), poses_of(read(keyframes())))


def test_a_picture_of_another_shape_keeps_its_pixels_square(read):
    frames = [{"transform_matrix": CAPTURE[0].tolist(), "w": 40, "h": 80, "fl_x": 50, "fl_y": 50, "cx": 24}]
    intrinsics = read({"frames": frames}).cameras(1, (160, 40)).intrinsics[0].numpy()
    np.testing.assert_allclose(intrinsics * [160, 40, 160, 40], [25, 25, 82, 20])


def test_a_path_of_another_capture_is_noticed(read, caplog):
    read({"keyframes": [{"transform_matrix": np.eye(4).tolist(), "fov": 40}]})
    assert "another capture" in caplog.text


@pytest.mark.parametrize(
    ("content", "named"),
    [
        ("{", "not valid JSON"),
        ([], "must be an object"),
        ({}, "not a camera path"),
        ({"keyframes": []}, "0 cameras"),
        ({"keyframes": [{"transform_matrix": CAPTURE[0].tolist()}]}, "camera 1: `fov`"),
        ({"keyframes": [{"transform_matrix": CAPTURE[0].T.tolist(), "fov": 40}]}, "last column"),
        ({"keyframes": [{"transform_matrix": np.zeros((4, 4)).tolist(), "fov": 40}]}, "rotation"),
        ({"keyframes": [{"transform_matrix": np.full((4, 4), np.nan).tolist(), "fov": 40}]}, "16 numbers"),
        (keyframes(w=0, h=10), "`w`"),
        (keyframes(seconds=-1), "`seconds`"),
        (keyframes(box={"transform_matrix": np.eye(4).tolist(), "size": [1, 0, 1]}), "`size`"),
        (nerfstudio_path(CAPTURE, camera_type="vr180"), "vr180"),
        (ngp_path(1, 0, spline_order=7), "spline_order"),
        ({"path": [{"R": [0, 0, 0, 0], "T": [0, 0, 0], "fov": 50}]}, "quaternion"),
        ({"frames": [{"transform_matrix": np.eye(4).tolist()}]}, "focal length"),
    ],
)
def test_a_bad_file_is_refused_by_its_name_and_its_fault(read, content, named):
    with pytest.raises(UserError, match=f"path.json.*{named}"):
        read(content)


@pytest.mark.parametrize("keys", [{}, {"duration_seconds": 0}, {"duration_seconds": 1.0}])
def test_an_instant_ngp_path_with_its_editors_duration_lasts_five_seconds(read, keys):
    path = read(ngp_path(0.33, 0.5, **keys))
    assert path.frames / path.fps == 5


def test_nerfstudios_record_of_an_older_capture_has_that_days_conversion_folded_in(read, tmp_path):
    (json_capture(tmp_path / "capture") / "colmap/sparse/0").mkdir(parents=True)
    transform, scale = nerfstudio_normalization(CAPTURE)
    swapped = np.array([[0, 1, 0, 0], [1, 0, 0, 0], [0, 0, -1, 0], [0, 0, 0, 1]])
    record = {"transform": (transform @ swapped)[:3].tolist(), "scale": scale}
    (tmp_path / "dataparser_transforms.json").write_text(json.dumps(record))
    content = nerfstudio_path(normalized(CAPTURE, transform, scale))
    without_extras = read(content, str(tmp_path / "capture/transforms.json"))
    without_the_capture = read(content, **read_capture(tmp_path / "capture").extras)
    for path in (without_extras, without_the_capture):
        np.testing.assert_allclose(poses_of(path), FIELD, atol=1e-5)

"""Whatever a pose file holds, reading it gives sound cameras or a UserError."""

import json
from contextlib import contextmanager

import pytest
import torch
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st

from nerfcli.data.reading import read_capture
from nerfcli.errors import UserError
from tests.data.formats import captures

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)
FILES = [f"sparse/0/{stem}{suffix}" for stem in ("cameras", "images", "points3D") for suffix in (".bin", ".txt")]
FILES += ["transforms.json", "poses_bounds.npy", "points.ply", "text.ply"]
KEYS = """fl_x fl_y cx cy w h x_fov camera_angle_y k1 k4 k6 p1 distortion_params camera_model is_fisheye latlong frames
n_frames scale offset aabb aabb_scale up applied_transform applied_scale orientation_override ply_file_path file_path
transform_matrix mask_path depth_path depth_file_path integer_depth_scale train_filenames test_filenames sharpness
sharpness_discard_threshold white_transparent enable_depth_loading from_mitsuba"""
WORDS = st.sampled_from(["", ".", "..", "images", "images/01.png", "a\0/b", "\ud800/a", "a" * 5000, "FISHEYE", "1e3"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | WORDS,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(WORDS, inner, max_size=1),
    max_leaves=6,
) | st.sampled_from([3, 6, 12]).flatmap(lambda count: st.lists(st.floats(), min_size=count, max_size=count))
NUMBERS = st.sampled_from([b"\xff" * 8, bytes(8), b"\xff\xef\x7f", b"-1", b"nan", b"9" * 30, b"e300", b"\n", b" "])
EDITS = st.lists(
    st.tuples(st.floats(0, 1), st.integers(0, 9) | st.just(10**6), st.binary(max_size=9) | NUMBERS),
    min_size=1,
    max_size=3,
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, names, poses = tmp_path_factory.mktemp("formats"), captures.NAMES[:3], captures.POSES[:3]
    captures.save_pictures(folder / "images", names)
    captures.save_llff(folder, poses)
    for suffix in ".bin", ".txt":
        lens = (4, "OPENCV", [50, 54, 18, 16, 0.1, 0.01, 0.001, 0.002])
        captures.save_colmap(folder / "sparse/0", names, suffix, [((1.0, 2.0, 3.0), [0, 2])] * 2, lens)
    for name, cloud, encoding in ("transforms.json", "points.ply", "binary"), ("text.json", "text.ply", "ascii"):
        trimesh.PointCloud(poses[..., 3]).export(folder / cloud, encoding=encoding)
        captures.save_json(folder, captures.default_frames(poses), name, ply_file_path=cloud)
    return folder


def assert_sound_or_refused(path):
    try:
        capture = read_capture(path)
    except UserError as error:
        assert len(str(error)) < 2000
        return
    assert capture.names == sorted(set(capture.names))
    assert len(capture.names) == len(capture.cameras) == len(capture.splits) == len(capture.files) > 0
    assert all(values.isfinite().all() for values in capture.cameras.state_dict().values())
    rotations = capture.cameras.poses[..., :3]
    torch.testing.assert_close(rotations @ rotations.mT, torch.eye(3).double().expand_as(rotations))
    json.dumps(capture.extras, allow_nan=False)
    if points := capture.points:
        assert points.positions.isfinite().all()
        assert (points.observations < torch.tensor([len(points.positions), len(capture)])).all()


@contextmanager
def damaged(path, edits, keep_length):
    clean = path.read_bytes()
    content = bytearray(clean)
    for share, removed, inserted in edits:
        start = int(share * len(content))
        content[start : start + (len(inserted) if keep_length else removed)] = inserted
    try:
        path.write_bytes(content)
        yield
    finally:
        path.write_bytes(clean)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("name", FILES)
@seeded
@given(EDITS, st.booleans())
def test_damaged_bytes(folder, name, edits, keep_length):
    with damaged(folder / name, edits, keep_length):
        assert_sound_or_refused(folder / {"points.ply": "transforms.json", "text.ply": "text.json"}.get(name, name))


@pytest.mark.filterwarnings("error::RuntimeWarning")
@settings(seeded, max_examples=400)
@given(st.lists(st.tuples(st.booleans(), st.sampled_from(KEYS.split()), VALUES), min_size=1, max_size=2))
def test_any_value_under_any_key(folder, changes):
    content = json.loads((folder / "transforms.json").read_text())
    first_frame = content["frames"][0]
    for in_frame, key, value in changes:
        (first_frame if in_frame else content)[key] = value
    (folder / "changed.json").write_text(json.dumps(content))
    assert_sound_or_refused(folder / "changed.json")

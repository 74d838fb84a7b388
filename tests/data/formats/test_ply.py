import numpy as np
import pytest
import trimesh

from nerfcli.data.formats.ply import read_ply_points
from nerfcli.data.reading import read_capture
from nerfcli.errors import UserError
from tests.data.formats.captures import json_capture

POINTS = np.random.default_rng(0).normal(size=(30, 3))
HEADER = "ply\nformat {} 1.0\nelement vertex {}\n" + "".join(f"property double {a}\n" for a in "zyx") + "end_header\n"


@pytest.mark.parametrize("encoding", ["ascii", "binary"])
def test_clouds_and_meshes_from_another_writer_give_their_positions(tmp_path, encoding):
    for shape in trimesh.PointCloud(POINTS, np.full((30, 4), 200, np.uint8)), trimesh.creation.box():
        shape.export(tmp_path / "a.ply", encoding=encoding)
        np.testing.assert_allclose(read_ply_points(tmp_path / "a.ply"), shape.vertices, atol=1e-6)


def test_doubles_keep_their_precision_in_any_order(tmp_path):
    far = POINTS + 5e6
    header = HEADER.format("binary_big_endian", 30).replace("\n", "\r\n")
    (tmp_path / "a.ply").write_bytes(header.encode() + far[:, ::-1].astype(">f8").tobytes())
    assert read_ply_points(tmp_path / "a.ply").tolist() == far.tolist()


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (HEADER.format("binary_little_endian", 99_000_000), "too short"),
        (HEADER.format("ascii", 3) + "1.0 2.0 3.0\n", "too short"),
        (HEADER.format("ascii", 10**12), "past the limit"),
        (HEADER.format("ascii", 1).replace(" x", " w"), "x, y and z"),
        ("v 1 2 3", "does not start"),
    ],
)
def test_a_damaged_cloud_is_refused(tmp_path, content, words):
    (tmp_path / "a.ply").write_text(content)
    with pytest.raises(UserError, match=rf"a\.ply.*{words}"):
        read_ply_points(tmp_path / "a.ply")


def test_points_come_only_from_the_named_file_and_are_not_moved(tmp_path, caplog):
    trimesh.PointCloud(POINTS).export(tmp_path / "points3d.ply")
    assert read_capture(json_capture(tmp_path)).points is None
    assert read_capture(json_capture(tmp_path, ply_file_path="gone.ply")).points is None
    assert "gone.ply" in caplog.text
    json_capture(tmp_path, ply_file_path="points3d.ply", applied_transform=np.eye(4)[[1, 0, 2]].tolist())
    np.testing.assert_allclose(read_capture(tmp_path).points.positions, POINTS, atol=1e-6)

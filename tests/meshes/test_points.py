import numpy as np
import pytest
import trimesh

from nerfcli.meshes.points import export_points
from nerfcli.meshes.settings import PointsSettings
from tests.solids import ORIGIN, RADIUS, SCALE, ball, paint, pipeline_of, to_field


@pytest.fixture(scope="module")
def ball_and_speck():
    return pipeline_of(lambda points: ball(points).minimum(ball(points, 0.04, (0.6, 0.6, 0))))


def export(pipeline, path, **options):
    export_points(pipeline, PointsSettings(out=path, resolution=32, **options))
    with path.open("rb") as file:
        return trimesh.exchange.ply.load_ply(file)


def test_points_cover_the_surface_evenly_with_colours_outward_normals_and_no_strays(ball_and_speck, tmp_path):
    cloud = export(ball_and_speck, tmp_path / "points.ply", count=20_001)
    assert len(cloud["vertices"]) == 20_001 and "faces" not in cloud
    outward = (cloud["vertices"] - ORIGIN) / (RADIUS * SCALE)
    np.testing.assert_allclose(np.linalg.norm(outward, axis=1), 1, atol=0.03)
    np.testing.assert_allclose(cloud["vertex_normals"], outward, atol=0.15)
    assert np.abs(cloud["vertex_colors"][:, :3] / 255 - paint(to_field(cloud["vertices"])).numpy()).mean() < 0.02
    # Slices of a sphere that are equally thick have equal areas.
    np.testing.assert_allclose(np.histogram(outward[:, 0], 5)[0], 4000, rtol=0.05)


def test_a_box_keeps_the_count_and_only_what_is_inside(ball_and_speck, tmp_path):
    low, high = ORIGIN + np.array([1, -2, -9]), ORIGIN + np.array([9, 3, 9])
    points = export(ball_and_speck, tmp_path / "points.ply", count=5000, box=(*low, *high))["vertices"]
    assert len(points) == 5000 and ((points > low) & (points < high)).all()
    assert np.ptp(points[:, 1]) > 4.2

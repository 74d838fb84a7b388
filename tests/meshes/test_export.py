import numpy as np
import pytest
import torch
import trimesh

from nerfcli.errors import UserError
from nerfcli.geometry.cameras import Cameras
from nerfcli.geometry.lenses import WHOLE_SPHERE, Lens
from nerfcli.meshes.export import export_mesh
from nerfcli.meshes.settings import MeshSettings
from nerfcli.subject import views
from tests import solids
from tests.solids import ORIGIN, RADIUS, SCALE, ball, cameras_around, paint, pipeline_of, to_field

BALL_VOLUME = 4 / 3 * np.pi * (RADIUS * SCALE) ** 3


@pytest.fixture(scope="module")
def ball_pipeline():
    return pipeline_of(ball)


@pytest.fixture(scope="module")
def floor_pipeline():
    return pipeline_of(solids.can_on_a_floor, "unbounded", cameras_around(16, 2, (0.15, 0.8), fov=60), tilted=False)


@pytest.fixture
def export(tmp_path):
    def exported(pipeline, name="mesh.ply", resolution=32, **options):
        report = export_mesh(pipeline, MeshSettings(out=tmp_path / name, resolution=resolution, **options))
        return trimesh.load_mesh(tmp_path / name, process=name.endswith(".stl")), report

    return exported


def volume(mesh):
    return mesh.copy().apply_translation(-mesh.centroid).volume


def off_the_ball(points):
    return np.abs(np.linalg.norm(to_field(points), axis=1) - RADIUS)


@pytest.mark.parametrize("method", ["fusion", "density"])
def test_a_ball_comes_out_closed_outward_coloured_and_in_the_captures_coordinates(export, ball_pipeline, method):
    mesh, report = export(ball_pipeline, method=method)
    assert mesh.is_watertight and report.watertight and mesh.body_count == 1
    assert off_the_ball(mesh.vertices).max() < 0.015
    assert volume(mesh) == pytest.approx(BALL_VOLUME, rel=0.04)
    assert report.volume == pytest.approx(volume(mesh), rel=1e-4)
    np.testing.assert_allclose(report.bounds, mesh.bounds.ravel(), rtol=0, atol=1e-6)
    colors = mesh.visual.vertex_colors[:, :3] / 255
    assert np.abs(colors - paint(to_field(mesh.vertices)).numpy()).mean() < 0.02


def test_a_threshold_is_a_density_for_each_unit_of_the_capture(export, ball_pipeline):
    inside = RADIUS - 0.027  # where the field has half of its full density
    mesh, _ = export(ball_pipeline, method="density", threshold=1000 / SCALE)
    assert np.linalg.norm(to_field(mesh.vertices), axis=1).mean() == pytest.approx(inside, abs=0.005)


def test_junk_inside_and_a_speck_outside_are_left_out(export):
    def littered(points):
        shell = (ball(points) + 0.08).abs() - 0.08
        return torch.stack([shell, ball(points, 0.2), ball(points, 0.04, (0.6, 0.6, 0))]).amin(0)

    mesh, _ = export(pipeline_of(littered))
    assert mesh.body_count == 1 and off_the_ball(mesh.vertices).max() < 0.02


def test_a_thin_rod_and_a_hole_survive(export):
    def ring_and_rod(points):
        ring = torch.hypot(points[:, :2].norm(dim=-1) - 0.55, points[:, 2]) - 0.2
        return ring.minimum(torch.maximum(points[:, :2].norm(dim=-1) - 0.04, points[:, 2].abs() - 0.7))

    mesh, _ = export(pipeline_of(ring_and_rod), resolution=48)
    assert mesh.is_watertight and mesh.body_count == 2 and mesh.euler_number == 2  # a torus has 0 and a rod 2
    assert np.ptp(to_field(mesh.vertices)[:, 2]) == pytest.approx(1.4, abs=0.1)


def test_held_out_cameras_are_not_looked_through(export):
    cameras = cameras_around(16, 3, (-0.9, 0.9))
    mesh, report = export(pipeline_of(ball, cameras=cameras, splits=["test"] * 13 + ["train"] * 3))
    assert report.views == 3 and to_field(mesh.vertices)[:, 2].min() > -0.8 * RADIUS


def test_a_box_cuts_along_the_captures_axes_and_solid_closes_the_cut(export, ball_pipeline):
    upper_half = (*(ORIGIN - [1e4, 1e4, 0]), *(ORIGIN + 1e4))
    bowl, report = export(ball_pipeline, box=upper_half)
    assert not bowl.is_watertight and not report.watertight and report.volume is None
    assert 0 <= bowl.bounds[0, 2] - ORIGIN[2] < report.cell_size
    assert off_the_ball(bowl.vertices).max() < 0.015
    closed, report = export(ball_pipeline, box=upper_half, solid=True)
    assert closed.is_watertight and report.watertight
    assert closed.bounds[0, 2] == pytest.approx(ORIGIN[2], abs=1e-4)
    assert volume(closed) == pytest.approx(BALL_VOLUME / 2, rel=0.04)


def test_an_upright_box_cuts_a_tilted_scene_level(export, ball_pipeline):
    dome, _ = export(ball_pipeline, upright_box=(-5, -5, 0, 5, 5, 5), solid=True)
    assert dome.is_watertight
    assert to_field(dome.vertices)[:, 2].min() == pytest.approx(0, abs=1e-4)
    assert volume(dome) == pytest.approx(BALL_VOLUME / 2, rel=0.04)
    with pytest.raises(UserError, match="inside --upright-box"):
        export(ball_pipeline, upright_box=(0.8, 0.8, 0.8, 1, 1, 1))


def test_what_few_cameras_frame_is_no_part_of_an_unbounded_scenes_subject(export):
    def two_balls(points):
        return ball(points, 0.2).minimum(ball(points, 0.15, (0.75, 0.75, 0)))

    pipeline = pipeline_of(two_balls, "unbounded", cameras_around(64, 2, (-0.5, 0.5), fov=36))
    subject, _ = export(pipeline)
    np.testing.assert_allclose(np.ptp(to_field(subject.vertices), axis=0), 0.4, atol=0.05)
    everything, _ = export(pipeline, upright_box=(-1, -1, -1, 1, 1, 1))
    assert to_field(everything.vertices)[:, 0].max() > 0.8


def test_an_unbounded_scene_gives_the_subject_and_no_guessed_underside(export, floor_pipeline):
    mesh, _ = export(floor_pipeline)
    points = (mesh.vertices - ORIGIN) / SCALE
    assert np.abs(points).max() <= 1 and points[:, 2].max() == pytest.approx(0.3, abs=0.03)
    assert np.percentile(solids.can_on_a_floor(torch.tensor(points)).abs(), 99) < 0.04


@pytest.mark.parametrize("method", ["fusion", "density"])
def test_solid_closes_a_can_cut_from_its_floor(export, floor_pipeline, method):
    box = (ORIGIN + SCALE * np.array([[-0.6, -0.6, -0.4], [0.6, 0.6, 0.6]])).ravel()
    mesh, _ = export(floor_pipeline, "can.stl", box=tuple(box), solid=True, method=method)
    assert mesh.is_watertight and mesh.body_count == 1
    assert volume(mesh) == pytest.approx(np.pi * 0.3**2 * 0.7 * SCALE**3, rel=0.08)


def test_a_room_faces_its_cameras(export):
    cameras = cameras_around(24, 0.1, (-0.95, 0.95), outward=True, fov=90)
    mesh, _ = export(pipeline_of(lambda points: -ball(points), "room", cameras))
    assert off_the_ball(mesh.vertices).max() < 0.02
    assert volume(mesh) == pytest.approx(-BALL_VOLUME, rel=0.04)


def test_one_panorama_gives_the_whole_room(export):
    pose, lens = torch.eye(4)[None, :3], torch.tensor([Lens.EQUIRECTANGULAR])
    cameras = Cameras(pose, torch.tensor([WHOLE_SPHERE]), torch.tensor([[128, 64]]), lens=lens)
    mesh, _ = export(pipeline_of(lambda points: -ball(points), "room", cameras))
    assert mesh.is_watertight and off_the_ball(mesh.vertices).max() < 0.02


def test_a_flight_of_many_narrow_views_leaves_no_gap_in_the_ground(export, monkeypatch):
    monkeypatch.setattr(views, "SURVEY_VIEWS", 8)
    poses = torch.diag(torch.tensor([1.0, -1, -1, 1]))[:3].repeat(64, 1, 1)
    poses[:, :, 3] = torch.cartesian_prod(*[torch.linspace(-0.9, 0.9, 8)] * 2, torch.tensor([0.5]))
    pipeline = pipeline_of(lambda points: points[:, 2], "aerial", Cameras.pinhole(poses, 45, (12, 12)))
    mesh, _ = export(pipeline)
    assert mesh.body_count == 1 and mesh.euler_number == 1 and mesh.area > 3.6 * SCALE**2
    assert np.abs(to_field(mesh.vertices)[:, 2]).max() < 0.02
    assert (mesh.face_normals @ solids.AXES[2]).min() > 0.9


def test_hills_at_the_edge_of_a_flight_where_few_cameras_looked_are_left_out(export):
    def ground(points):
        return points[:, 2] - 1.2 * (points[:, :2].abs().amax(1) - 0.7).clamp(min=0)

    poses = torch.diag(torch.tensor([1.0, -1, -1, 1]))[:3].repeat(64, 1, 1)
    poses[:, :, 3] = torch.cartesian_prod(*[torch.linspace(-0.5, 0.5, 8)] * 2, torch.tensor([0.9]))
    mesh, _ = export(pipeline_of(ground, "aerial", Cameras.pinhole(poses, 45, (16, 16))))
    points = to_field(mesh.vertices)
    assert points[:, 2].max() < 0.03 and np.abs(points[:, :2]).max(0).min() > 0.55


@pytest.mark.parametrize(("name", "up"), [("can.stl", 2), ("can.glb", 1)])
def test_upright_and_size_stand_a_tilted_can_on_the_formats_floor(export, name, up):
    mesh, report = export(pipeline_of(solids.can), name, upright=True, size=80)
    expected = np.array([[-30.0] * 3, [30] * 3])
    expected[:, up] = 0, 80
    np.testing.assert_allclose(mesh.bounds, expected, atol=1.5)
    np.testing.assert_allclose(mesh.bounds[:, up], [0, 80], atol=1e-4)
    assert mesh.volume == pytest.approx(report.volume, rel=1e-4)
    top = to_field(trimesh.transform_points(mesh.vertices[mesh.vertices[:, up] > 79], report.to_capture))
    np.testing.assert_allclose(top[:, 2], 0.3, atol=0.03)


def test_a_simplified_textured_obj_keeps_shape_and_colour_under_an_awkward_name(export, ball_pipeline):
    pytest.importorskip("xatlas")
    mesh, report = export(ball_pipeline, "my ball #2.OBJ", faces=600, texture=128)
    assert 500 < len(mesh.faces) <= 600 and report.watertight
    assert all(path.is_file() for path in report.files) and len(report.files) == 3
    assert off_the_ball(mesh.vertices).max() < 0.02
    colors = mesh.visual.to_color().vertex_colors[:, :3] / 255
    assert np.abs(colors - paint(to_field(mesh.vertices)).numpy()).mean() < 0.025


def test_an_empty_field_is_refused_and_an_earlier_file_is_kept(export, tmp_path):
    (tmp_path / "mesh.ply").write_text("earlier")
    with pytest.raises(UserError, match="no surface"):
        export(pipeline_of(lambda points: ball(points, -1)))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize("box", [(-1, -1, -1, 1, 1, 1), (*(ORIGIN - 1), *(ORIGIN + 1))], ids=["far away", "inside"])
def test_a_box_with_no_surface_is_refused_with_where_to_look(export, ball_pipeline, box):
    with pytest.raises(UserError, match=r"inside --box.* within 4199\d\d"):
        export(ball_pipeline, box=box)


def test_a_threshold_that_nothing_reaches_is_refused_by_name(export, ball_pipeline):
    with pytest.raises(UserError, match="--threshold"):
        export(ball_pipeline, method="density", threshold=1e6)

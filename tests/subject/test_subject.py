import numpy as np
import pytest
import torch
import trimesh
from PIL import Image

from nerfcli.geometry.similarity import rotation
from nerfcli.meshes.export import export_mesh
from nerfcli.meshes.points import export_points
from nerfcli.meshes.settings import MeshSettings, PointsSettings
from nerfcli.subject.finding import NoSubjectError, find_subject
from tests import solids
from tests.solids import SCALE, ball, cameras_around, can, pipeline_of, to_field

LEAN = torch.tensor(rotation((6, 0, 0)), dtype=torch.float32)  # the floor's axes, as rows


def block(points, half, middle):
    return ((points - points.new_tensor(middle)).abs() - points.new_tensor(half)).amax(-1)


def photographed(distance, count=16, heights=(0.15, 0.7)):
    return pipeline_of(distance, "unbounded", cameras_around(count, 2, heights, fov=45))


@pytest.fixture(scope="module")
def on_a_slope():
    """A can on a floor that is not quite level with the scene, with a crumb beside it and clutter further off."""

    def scene(points):
        points = points @ LEAN.T
        litter = ball(points, 0.06, (0.55, 0, -0.46)).minimum(ball(points, 0.2, (-0.8, 0.8, -0.35)))
        return solids.can_on_a_floor(points).minimum(litter)

    return photographed(scene)


@pytest.fixture(scope="module")
def printed(on_a_slope, tmp_path_factory):
    folder = tmp_path_factory.mktemp("can")
    options = {"subject": True, "solid": True, "width": 66, "resolution": 40, "preview": folder / "can.png"}
    report = export_mesh(on_a_slope, MeshSettings(out=folder / "can.ply", **options))
    return trimesh.load_mesh(folder / "can.ply", process=False), report


def test_a_can_comes_free_as_one_closed_piece_that_stands_level_at_its_size(printed):
    mesh, report = printed
    assert mesh.is_watertight and mesh.body_count == report.pieces == 1
    assert mesh.extents[:2].max() == pytest.approx(66) and mesh.bounds[0, 2] == pytest.approx(0, abs=1e-4)
    assert mesh.extents[2] == pytest.approx(66 * 0.8 / 0.6, rel=0.04)
    up = to_field(solids.ORIGIN + np.array(report.to_capture)[:3, 2])
    assert np.degrees(np.arccos(up @ LEAN[2].numpy() / np.linalg.norm(up))) < 0.5
    middle = mesh.vertices[np.abs(mesh.vertices[:, 2] - 44) < 22]
    assert np.hypot(*middle[:, :2].T).std() < 0.3


def test_a_closed_underside_is_plain(printed):
    mesh, _ = printed
    colors, underside = mesh.visual.vertex_colors[:, :3], mesh.vertices[:, 2] < 0.01
    assert underside.sum() > 200 and len(np.unique(colors[underside], axis=0)) == 1
    assert colors[~underside].std(0).min() > 20


def test_the_reported_box_is_in_the_captures_coordinates_though_the_file_is_not(printed):
    mesh, report = printed
    captured = trimesh.transform_points(mesh.vertices, report.to_capture)
    spare = np.r_[captured.min(0) - report.box[:3], report.box[3:] - captured.max(0)]
    assert ((spare > 0) & (spare < 0.04 * SCALE)).all()


def test_the_preview_shows_four_sides_in_colour_and_in_grey(printed):
    _, report = printed
    panels = np.asarray(Image.open(report.files[-1])).astype(int).reshape(2, 400, 4, 400, 3)[:, 20:]
    drawn, tinted = (panels < 255).any(-1), np.ptp(panels, axis=-1) > 20
    assert tinted[0].mean() > 0.2 and not tinted[1].any()
    front = drawn[1, :, 0]
    assert front.any(0).sum() / front.any(1).sum() == pytest.approx(0.6 / 0.8, rel=0.06)


def test_points_of_the_subject_leave_out_the_floor_and_the_litter(on_a_slope, tmp_path):
    export_points(on_a_slope, PointsSettings(out=tmp_path / "can.ply", subject=True, resolution=24, count=2000))
    points = torch.tensor(to_field(trimesh.load(tmp_path / "can.ply").vertices), dtype=torch.float32) @ LEAN.T
    assert can(points).abs().max() < 0.04 and points[:, 2].min() < -0.44 and points[:, 2].max() > 0.28


def test_a_coarse_look_gives_a_crop_box_and_tells_points_apart(on_a_slope):
    subject = find_subject(on_a_slope, coarse=True)
    low, high = np.reshape(subject.upright_box, (2, 3))
    foot = -0.5 * LEAN[2, 2] - 0.3 * LEAN[2, 1].abs()  # the lowest point of the leaning can
    assert (low[:2] < -0.3).all() and (high > 0.3).all() and foot - 0.08 < low[2] < foot
    inside, outside = [[0, 0, 0], [0.3, 0, -0.3], [0, 0, 0.3]], [[0.4, 0, -0.5], [0, 0, -0.6], [-0.8, 0.8, -0.2]]
    assert subject.contains(torch.tensor(inside + outside) @ LEAN).tolist() == [True] * 3 + [False] * 3


def test_a_pedestal_and_a_thin_rod_belong_to_the_subject():
    def monument(points):
        rod = torch.maximum(points[:, :2].norm(dim=-1) - 0.02, (points[:, 2] - 0.3).abs() - 0.3)
        parts = block(points, (0.4, 0.4, 0.15), (0, 0, -0.35)), ball(points, 0.2, (0, 0, -0.03)), rod
        return torch.stack([*parts, points[:, 2] + 0.5]).amin(0)

    subject = find_subject(photographed(monument))
    assert subject.floor.offset == pytest.approx(-0.5, abs=0.02)
    assert subject.contains(torch.tensor([[0.38, 0.38, -0.3], [0, 0, 0.57]])).all()


def test_a_table_that_the_pictures_cut_off_is_the_floor_and_not_the_ground_below():
    def laid(points):
        table = block(points, (0.7, 0.7, 0.4), (0, 0, -0.55))
        return torch.stack([table, ball(points, 0.25, (0, 0, 0.07)), points[:, 2] + 0.9]).amin(0)

    subject = find_subject(photographed(laid, heights=(0.3, 0.7)), coarse=True)
    assert subject.floor.offset == pytest.approx(-0.15, abs=0.02)


def test_what_hangs_on_a_wall_is_cut_from_the_wall():
    turn = torch.tensor(rotation((90, 0, 0)), dtype=torch.float32)
    cameras = cameras_around(16, 2, (0.5, 0.95), fov=45)
    cameras = cameras.with_poses(turn.T.double() @ cameras.poses)
    pipeline = pipeline_of(lambda points: solids.can_on_a_floor(points @ turn.T), "unbounded", cameras)
    np.testing.assert_allclose(find_subject(pipeline, coarse=True).up, turn[2], atol=0.02)


def test_a_photographed_thing_with_no_floor_is_kept_whole():
    subject = find_subject(photographed(lambda points: ball(points, 0.4), heights=(-0.6, 0.6)), coarse=True)
    assert subject.floor is None and subject.contains(0.39 * torch.cat([torch.eye(3), -torch.eye(3)])).all()


def test_an_object_keeps_a_loose_wire_and_loses_a_crumb(tmp_path):
    def wired(points):
        wire = torch.maximum((points[:, :2] - 0.55).norm(dim=-1) - 0.03, points[:, 2].abs() - 0.4)
        return torch.stack([ball(points), wire, block(points, (0.05, 0.05, 0.05), (-0.6, -0.6, 0))]).amin(0)

    pipeline = pipeline_of(wired)
    pieces = [
        export_mesh(pipeline, MeshSettings(out=tmp_path / "mesh.stl", resolution=48, subject=subject)).pieces
        for subject in (False, True)
    ]
    assert pieces == [3, 2]


@pytest.mark.parametrize(
    ("kind", "distance", "reason"),
    [
        ("unbounded", lambda points: points[:, 2] + 0.2, "stands apart"),
        ("unbounded", lambda points: ball(points, -1), "no surface"),
        ("room", solids.can_on_a_floor, "a room"),
        ("forward", solids.can_on_a_floor, "forward-facing"),
    ],
)
def test_no_clear_subject_is_refused_with_the_crop_box_as_the_remedy(kind, distance, reason):
    with pytest.raises(NoSubjectError, match=f"{reason}.*crop box"):
        find_subject(pipeline_of(distance, kind, cameras_around(8, 2, (0.3, 0.7))))


def test_a_box_says_where_to_search_in_a_room():
    pipeline = pipeline_of(solids.can_on_a_floor, "room", cameras_around(16, 2, (0.15, 0.7)))
    subject = find_subject(pipeline, upright_box=(-0.8, -0.8, -0.7, 0.8, 0.8, 0.1), coarse=True)
    assert subject.floor.offset == pytest.approx(-0.5, abs=0.02)
    assert subject.contains(torch.tensor([[0.3, 0, 0], [0.3, 0, 0.15]])).tolist() == [True, False]


def test_an_object_that_is_seen_from_above_is_closed_flat_at_its_bottom(tmp_path):
    pipeline = pipeline_of(
        lambda points: block(points, (0.6, 0.6, 0.1), (0, 0, 0)), cameras=cameras_around(16, 3, (0.3, 0.8))
    )
    export_mesh(pipeline, MeshSettings(out=tmp_path / "slab.stl", resolution=32, subject=True, solid=True, width=120))
    mesh = trimesh.load_mesh(tmp_path / "slab.stl")
    assert mesh.is_watertight and mesh.extents[2] == pytest.approx(20, rel=0.05)

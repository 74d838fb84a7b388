import json
import shutil

import numpy as np
import pytest
import trimesh
from PIL import Image

from nerfcli.cli import export
from tests.solids import RADIUS, ball, cameras_around, pipeline_of, to_field


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("mesh --out mesh.fbx", ".ply or .obj or .glb or .stl"),
        ("points --out points.obj", "must end in .ply"),
        ("mesh --out folder.ply", "is a folder"),
        ("points --out file/points.ply", "Cannot write"),
        ("mesh --out folder.obj --texture 64", "folder.mtl is a folder"),
        ("mesh --out mesh.ply --resolution 0", "--resolution"),
        ("mesh --out mesh.ply --resolution 100000", "2048"),
        ("mesh --out mesh.ply --box 0 0 0 1 -1 1", "along y"),
        ("mesh --out mesh.ply --box 0 0 0 1 nan 1", "--box"),
        ("points --out points.ply --upright-box 0 0 0 1 1 inf", "--upright-box"),
        ("mesh --out mesh.ply --box 0 0 0 1 1 1 --upright-box 0 0 0 1 1 1", "Keep one"),
        ("mesh --out mesh.stl --texture 512", "--texture needs"),
        ("mesh --out mesh.glb --texture 100000", "8192"),
        ("mesh --out mesh.glb --texture 512 --faces 2000000", "--faces"),
        ("mesh --out mesh.glb --texture 32", "at least 64"),
        ("mesh --out mesh.glb --max-seconds 0", "--max-seconds"),
        ("mesh --out mesh.ply --faces 0", "--faces"),
        ("mesh --out mesh.ply --size -1", "--size"),
        ("mesh --out mesh.ply --width 5 --height 9", "--width and --height"),
        ("points --out points.ply --size 5 --scale 2", "Keep one"),
        ("mesh --out mesh.ply --height nan", "--height"),
        ("points --out points.ply --scale 0", "--scale"),
        ("mesh --out mesh.ply --smooth -1", "--smooth"),
        ("mesh --out mesh.ply --preview mesh.jpg", "must end in .png"),
        ("mesh --out mesh.obj --texture 64 --preview mesh_texture.png", "texture"),
        ("mesh --out mesh.ply --preview file/mesh.png", "Cannot write"),
        ("mesh --out mesh.ply --threshold 5", "--method density"),
        ("points --out points.ply --count 0", "--count"),
    ],
)
def test_a_mistake_is_refused_before_the_run_is_opened(cli, tmp_path, monkeypatch, line, named):
    monkeypatch.chdir(tmp_path)
    for name in ("folder.ply", "folder.mtl"):
        (tmp_path / name).mkdir()
    (tmp_path / "file").touch()
    command, *options = line.split()
    status, out, errors = cli("export", command, "no-such-run", *options)
    assert (status, out) == (2, "") and named in errors and "no-such-run" not in errors


def test_the_printed_offset_puts_an_stl_back_in_place(cli, tiny_run, tmp_path, monkeypatch):
    monkeypatch.setattr(export, "open_run", lambda options: pipeline_of(ball))
    status, out, _ = cli("export", "mesh", tiny_run, "--out", tmp_path / "ball.stl", "--resolution", 32)
    assert status == 0 and "Watertight: yes" in out
    offset = np.array(out.partition("Offset:")[2].split()[:3], float)
    points = to_field(trimesh.load_mesh(tmp_path / "ball.stl").vertices + offset)
    np.testing.assert_allclose(np.linalg.norm(points, axis=1), RADIUS, atol=0.015)


def test_the_report_counts_pieces_and_its_bounds_go_back_into_box_after_upright(cli, tiny_run, tmp_path, monkeypatch):
    pair = pipeline_of(lambda points: ball(points, 0.3, (0, 0, 0.45)).minimum(ball(points, 0.3, (0, 0, -0.45))))
    monkeypatch.setattr(export, "open_run", lambda options: pair)
    command = "export", "mesh", tiny_run, "--out", tmp_path / "pair.glb", "--resolution", 32, "--height", 0.15
    status, out, _ = cli(*command)
    assert (
        status == 0 and "Pieces: 2" in out and "in 2 separate pieces" in out and "0.15 high" in out and "metre" in out
    )
    status, out, _ = cli(*command, "--json", "--box", *out.partition("Bounds:")[2].split()[:6])
    assert status == 0 and json.loads(out)["watertight"] and json.loads(out)["pieces"] == 2


def test_a_trained_run_gives_a_mesh_and_points_on_it(cli, trained_run, tmp_path):
    reports = {}
    for command in ("mesh", "points"):
        options = ("--out", tmp_path / "new" / f"{command}.ply", "--resolution", 48, "--json")
        status, out, errors = cli("export", command, trained_run, *options, *["--count", 3000] * (command == "points"))
        assert status == 0, errors
        reports[command] = json.loads(out)
    mesh, cloud = (trimesh.load(report["files"][0], process=False) for report in reports.values())
    assert len(mesh.faces) == reports["mesh"]["faces"] > 1000 and len(cloud.vertices) == 3000
    assert mesh.kdtree.query(cloud.vertices)[0].max() < reports["mesh"]["cell_size"]
    assert mesh.visual.vertex_colors[:, :3].std(0).min() > 15


def exported(cli, run, out, *options):
    status, report, errors = cli("export", "mesh", run, "--out", out, "--resolution", 40, "--json", *options)
    assert status == 0, errors
    return json.loads(report), errors


def test_a_glb_is_textured_and_scored_and_no_held_out_picture_reaches_it(cli, trained_run, demo_capture, tmp_path):
    pytest.importorskip("xatlas")
    report, _ = exported(cli, trained_run, tmp_path / "first.glb")
    assert (report["fitted_to"], report["texture"], report["scored_views"]) == ("photographs", 512, 4)
    assert report["psnr"] > 19 and trimesh.load_mesh(tmp_path / "first.glb").visual.kind == "texture"
    for path in shutil.copytree(demo_capture, tmp_path / "moved").glob("test/*.png"):
        Image.new("RGBA", (64, 64), "magenta").save(path)
    spoiled, _ = exported(cli, trained_run, tmp_path / "second.glb", "--data", tmp_path / "moved")
    assert spoiled["psnr"] < 8 and (tmp_path / "first.glb").read_bytes() == (tmp_path / "second.glb").read_bytes()


def test_texture_0_gives_vertex_colours_and_a_short_budget_a_closed_solid(cli, trained_run, tmp_path):
    report, _ = exported(cli, trained_run, tmp_path / "mesh.glb", "--texture", 0, "--max-seconds", 0.01, "--solid")
    assert report["texture"] is None and report["watertight"] and report["psnr"] > 17
    assert b"COLOR_0" in (tmp_path / "mesh.glb").read_bytes()


def test_without_the_capture_the_field_stands_in_and_that_is_said(cli, tiny_run, tmp_path, monkeypatch):
    monkeypatch.setattr(export, "open_run", lambda options: pipeline_of(ball))
    report, errors = exported(cli, tiny_run, tmp_path / "ball.ply")
    assert (report["fitted_to"], report["psnr"]) == ("field", None) and "is gone" in errors and "--data" in errors


@pytest.mark.parametrize(("name", "front"), [("nose.glb", [0, 0, 1]), ("nose.stl", [0, -1, 0])])
def test_the_side_that_a_frame_shows_is_the_front(cli, tiny_run, tmp_path, monkeypatch, name, front):
    def nosed(points):
        return ball(points, 0.4).minimum(ball(points, 0.25, (0.55, 0, 0)))

    # The first camera looks at the nose, and the fifth from 190 degrees round.
    pipeline = pipeline_of(nosed, cameras=cameras_around(16, 3, (-0.7, 0.7)))
    monkeypatch.setattr(export, "open_run", lambda options: pipeline)
    for options, sign in (["--upright"], 1), (["--front", "4"], -1):
        exported(cli, tiny_run, tmp_path / name, "--texture", 0, *options)
        vertices = trimesh.load_mesh(tmp_path / name).vertices
        nose = vertices[np.linalg.norm(vertices - vertices.mean(0), axis=1).argmax()] - vertices.mean(0)
        assert sign * nose @ front > 0.95 * np.linalg.norm(nose)
    status, _, errors = cli("export", "mesh", tiny_run, "--out", tmp_path / name, "--front", "absent")
    assert status == 2 and "--front is absent" in errors

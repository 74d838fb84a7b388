"""No command destroys its inputs. Every attempt must be refused with status 2, and leave every file as it was."""

import gzip
import json
import shutil
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
import trimesh
from PIL import Image
from PIL.PngImagePlugin import PngInfo

import nerfcli
from nerfcli.cli.main import COMMANDS, OUTPUT_OPTIONS
from nerfcli.cli.main import command as find_command
from nerfcli.poses.report import PoseReport
from nerfcli.poses.sources import find_source
from tests.data.formats.captures import frames_of, json_capture, save_colmap, save_json, save_llff, save_pictures

FRAMES = [f"render_{number:05}.png" for number in range(10)]
QUICK_VIDEO = ("--frames", 2, "--resolution", 16, "--draft")
QUICK_FIT = ("--max-steps", 1, "--count", 200)

# For each option that names an output: the rest of a quick command, the option's value, and a file that this writes.
WRITERS = {
    ("eval", "out"): (["RUN", "--views", 1, "--resolution", 16, "--depth"], "renders", "renders/test/r_000.png"),
    ("compare", "out"): (["RUN", "--views", 1, "--resolution", 16], "renders", "renders/demo/test/r_000.png"),
    ("export mesh", "out"): (["RUN", "--resolution", 16], "a.ply", "a.ply"),
    ("export mesh", "preview"): (["RUN", "--resolution", 16, "--out", "OTHER"], "a.png", "a.png"),
    ("export splat", "out"): (["RUN", *QUICK_FIT], "a.ply", "a.ply"),
    ("export page", "out"): (["RUN", *QUICK_FIT], "a.html", "a.html"),
    ("export points", "out"): (["RUN", "--resolution", 16, "--count", 10], "a.ply", "a.ply"),
    ("export video", "out"): (["RUN", *QUICK_VIDEO], "frames", "frames/render_00001.png"),
    ("export cameras", "out"): (["RUN"], "a.json", "a.json"),
    ("export model", "out"): (["RUN"], "a.safetensors", "a.safetensors"),
    ("inspect", "plot"): (["DATA"], "a.png", "a.png"),
}
# These write a whole folder, and have tests of their own below.
FOLDER_WRITERS = {("train", "out"), ("poses", "out")}
PATHS_THAT_ARE_READ = {
    "run",
    "runs",
    "capture",
    "data",
    "source",
    "reference",
    "dataparser_transforms",
    "splat",
    "path",
}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def refused(cli, tmp_path):
    def attempt(*words):
        before = contents(tmp_path)
        status, _, errors = cli(*words)
        assert status == 2, errors
        assert contents(tmp_path) == before
        assert "would be lost" in errors or "among the photographs" in errors or "replace it" in errors, errors
        return errors

    return attempt


def command(writer, run, capture, folder):
    (name, option), (words, value, _) = writer, WRITERS[writer]
    given = [{"RUN": run, "DATA": capture, "OTHER": folder / "other.ply"}.get(word, word) for word in words]
    return [*name.split(), *given, f"--{option}", folder / value]


def test_every_option_that_names_a_file_is_known_to_be_read_or_is_tested_as_an_output():
    named = {
        (name, option.name)
        for name in COMMANDS
        for option in fields(find_command(name)[0])
        if "Path" in str(option.type) and option.name not in PATHS_THAT_ARE_READ
    }
    assert named == WRITERS.keys() | FOLDER_WRITERS, "List a new output in WRITERS, and in main.py's OUTPUT_OPTIONS."
    assert {option for _, option in named} <= OUTPUT_OPTIONS


@pytest.mark.parametrize("writer", WRITERS, ids=" --".join)
def test_no_output_takes_the_place_of_a_runs_checkpoint(refused, trained_run, demo_capture, tmp_path, writer):
    other, written = shutil.copytree(trained_run, tmp_path / "other"), tmp_path / WRITERS[writer][2]
    written.parent.mkdir(parents=True, exist_ok=True)
    written.symlink_to(other / "checkpoint.safetensors")
    assert "part of the run" in refused(*command(writer, trained_run, demo_capture, tmp_path))


@pytest.mark.parametrize("writer", WRITERS, ids=" --".join)
def test_an_output_replaces_an_earlier_one_even_inside_a_capture(cli, trained_run, demo_capture, tmp_path, writer):
    written = json_capture(tmp_path) / WRITERS[writer][2]
    words = command(writer, trained_run, demo_capture, tmp_path)
    assert cli(*words)[0] == 0
    first = written.stat().st_ino
    status, _, errors = cli(*words)
    assert status == 0, errors
    assert written.stat().st_ino != first


@pytest.mark.parametrize("kind", ["json", "colmap", "llff", "a pose file of any name", "a pose file further down"])
def test_frames_never_replace_the_photographs_of_any_capture(cli, refused, tiny_run, tmp_path, kind):
    """The photographs are an earlier video's frames, so only the pose file shows what they have become."""
    video = ("export", "video", tiny_run, "--out", tmp_path / "images")
    assert cli(*video, "--frames", 10, "--resolution", "40x30", "--draft")[0] == 0
    if kind == "colmap":
        save_colmap(tmp_path / "sparse/0", FRAMES)
    elif kind == "llff":
        save_llff(tmp_path)
    elif kind == "a pose file further down":
        save_json(tmp_path / "poses", frames_of([f"../images/{name}" for name in FRAMES]))
    else:
        name = "transforms.json" if kind == "json" else "mine.json"
        save_json(tmp_path, frames_of([f"images/{name}" for name in FRAMES]), name)
    refused(*video, *QUICK_VIDEO)


def test_frames_past_the_end_of_a_video_are_not_deleted_if_they_are_photographs(refused, tiny_run, tmp_path):
    save_pictures(tmp_path, FRAMES[5:])
    save_json(tmp_path, frames_of(FRAMES[5:]))
    assert "render_00005.png" in refused("export", "video", tiny_run, "--out", tmp_path, *QUICK_VIDEO)


def test_frames_are_not_added_to_a_captures_photographs(refused, tiny_run, tmp_path):
    refused("export", "video", tiny_run, "--out", json_capture(tmp_path) / "images", *QUICK_VIDEO)


@pytest.mark.parametrize("way", ["moved/{}", "link/{}", "moved/new/../{}", "moved/test/../{}"])
@pytest.mark.parametrize("name", ["transforms_train.json", "transforms_test.json"])
def test_a_pose_file_is_known_wherever_it_is_and_however_it_is_reached(
    refused, tiny_run, demo_capture, tmp_path, way, name
):
    (tmp_path / "link").symlink_to(shutil.copytree(demo_capture, tmp_path / "moved"))
    refused("export", "cameras", tiny_run, "--out", tmp_path / way.format(name))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_pose_file_that_cannot_be_used_is_kept_too(refused, tiny_run, tmp_path, encoding):
    file = save_json(tmp_path, name="mine.json")
    file.write_text(file.read_text()[:-40], encoding)
    refused("export", "cameras", tiny_run, "--out", file)


def test_exported_cameras_are_kept_once_they_are_a_captures_only_poses(cli, refused, tiny_run, demo_capture, tmp_path):
    capture = shutil.copytree(demo_capture, tmp_path / "capture")
    words = ("export", "cameras", tiny_run, "--out", capture / "transforms.json")
    assert cli(*words)[0] == 0
    content = json.loads((capture / "transforms.json").read_text())
    for frame in content["frames"]:
        frame["file_path"] = "/".join(frame["file_path"].split("/")[-2:])
    (capture / "transforms.json").write_text(json.dumps({k: v for k, v in content.items() if "filenames" not in k}))
    spare = (capture / "transforms.json").read_bytes()
    assert cli(*words)[0] == 0

    (capture / "transforms.json").write_bytes(spare)
    for file in capture.glob("transforms_*.json"):
        file.unlink()
    refused(*words)


def test_a_captures_points_are_kept_whoever_wrote_them(cli, refused, trained_run, tmp_path):
    points = json_capture(tmp_path) / "sparse_pc.ply"
    words = ("export", "points", trained_run, "--out", points, "--resolution", 16, "--count", 10)
    assert cli(*words)[0] == 0
    save_json(tmp_path, ply_file_path="sparse_pc.ply")
    refused(*words)
    save_json(tmp_path)
    points.write_text("ply\nformat ascii 1.0\nelement vertex 0\nend_header\n")
    refused(*words)


@pytest.mark.parametrize("folder", ["m2", "images_4"])
def test_renders_never_replace_pictures_that_no_pose_file_names(refused, tiny_run, demo_capture, tmp_path, folder):
    capture = shutil.copytree(demo_capture, tmp_path / "moved")
    save_pictures(capture / folder, ["test/r_002.png"])
    refused("eval", tiny_run, "--out", capture / folder)
    with pytest.raises(nerfcli.UserError, match="would be lost"):
        nerfcli.evaluate(tiny_run, out=capture / folder)


def test_masks_and_depth_outside_the_capture_are_kept(cli, refused, demo_capture, tiny_config, tmp_path):
    capture, outside = shutil.copytree(demo_capture, tmp_path / "capture"), tmp_path / "outside"
    (outside / "masks/test").mkdir(parents=True)
    Image.new("L", (64, 64), 255).save(outside / "masks/test/r_000.png")
    (capture / "masks").symlink_to(outside / "masks")
    (outside / "depth/test").mkdir(parents=True)
    np.save(outside / "depth/test/r_000.depth.npy", np.ones((64, 64), np.float32))
    content = json.loads((capture / "transforms_test.json").read_text())
    content["frames"][0]["depth_file_path"] = "../outside/depth/test/r_000.depth.npy"
    (capture / "transforms_test.json").write_text(json.dumps(content))
    options = ("--config", tiny_config, "--max-steps", 1, "--data.ignore-masks", "masks")
    assert cli("train", capture, "--out", tmp_path / "run", *options)[0] == 0

    assert "r_000.png" in refused("eval", tmp_path / "run", "--out", outside / "masks")
    assert "r_000.depth.npy" in refused("eval", tmp_path / "run", "--out", outside / "depth", "--depth")
    refused("inspect", capture, "--data.ignore-masks", "masks", "--plot", outside / "masks/test/r_000.png")


def test_a_texture_never_replaces_a_photograph(refused, trained_run, tmp_path):
    save_pictures(json_capture(tmp_path), ["a_texture.png"])
    refused("export", "mesh", trained_run, "--out", tmp_path / "a.obj", "--texture", 64)


OBJ = ("export", "mesh", "RUN", "--out", "vase.obj", "--texture", 64, "--resolution", 16)
SCORES = ("RUN", "--views", 1, "--resolution", 16, "--depth", "--out", ".")
UNNAMED = [
    *((OBJ, name) for name in ("vase.mtl", "vase_texture.png")),
    *(
        (("eval", *SCORES), name)
        for name in ("test/r_000.png", "test/r_000.depth.npy", "metrics.json", "contact_sheet.jpg")
    ),
    (("compare", *SCORES), "demo/metrics.json"),
    (("export", "video", "RUN", "--out", ".", *QUICK_VIDEO), "render_00001.png"),
]


def save_as_another_program(file):
    """An edit of what is there, with its comments carried over."""
    if file.suffix == ".png":
        picture, notes = Image.open(file), PngInfo()
        notes.add_text("Comment", picture.text["Comment"])
        picture.save(file, pnginfo=notes)
    elif file.suffix == ".jpg":
        Image.new("RGB", (8, 8)).save(file)
    elif file.suffix == ".npy":
        np.save(file, 2 * np.load(file))
    else:
        file.write_text(file.read_text() + "Ns 90\n" if file.suffix == ".mtl" else '{"psnr": 31.2, "ssim": 0.9}')


@pytest.mark.parametrize(("words", "name"), UNNAMED, ids=[name for _, name in UNNAMED])
def test_a_file_that_was_not_named_is_replaced_only_if_nerfcli_wrote_it(
    cli, refused, trained_run, tmp_path, monkeypatch, words, name
):
    if words is OBJ:
        pytest.importorskip("xatlas")
    monkeypatch.chdir(tmp_path)
    words = [trained_run if word == "RUN" else word for word in words]
    assert cli(*words)[0] == cli(*words)[0] == 0
    save_as_another_program(tmp_path / name)
    assert Path(name).name in refused(*words)


def test_a_users_frame_past_the_end_of_a_video_is_not_deleted(refused, tiny_run, tmp_path):
    save_pictures(tmp_path, FRAMES[5:6])
    assert FRAMES[5] in refused("export", "video", tiny_run, "--out", tmp_path, *QUICK_VIDEO)


def test_scores_from_before_depth_and_contact_sheets_were_marked_are_replaced(cli, tiny_run, tmp_path):
    words = ("eval", tiny_run, "--views", 1, "--resolution", 16, "--depth", "--out", tmp_path)
    assert cli(*words)[0] == 0
    for name in ("test/r_000.depth.npy", "contact_sheet.jpg"):
        save_as_another_program(tmp_path / name)
    (tmp_path / "metrics.json").touch()
    assert cli(*words)[0] == 0


@pytest.mark.parametrize("name", ["findings.json", ".lock"])
def test_train_keeps_a_file_that_only_has_the_name_of_a_runs(refused, demo_capture, tmp_path, name):
    (tmp_path / name).write_text('{"mine": 1}')
    assert name in refused("train", demo_capture, "--out", tmp_path, "--max-steps", 1)


@pytest.mark.parametrize("name", ["splat.ply", "splat.spz", "mesh.ply", "mesh.obj", "mesh.glb", "mesh.stl"])
def test_splats_or_a_mesh_inside_a_capture_are_replaced_only_if_nerfcli_wrote_them(
    cli, refused, trained_run, tmp_path, name
):
    kind, out = name.partition(".")[0], json_capture(tmp_path) / "results" / name
    words = ("export", kind, trained_run, "--out", out, *(QUICK_FIT if kind == "splat" else ("--resolution", 16)))
    assert cli(*words)[0] == cli(*words)[0] == 0
    if kind == "mesh":
        trimesh.creation.box().export(out)
    elif name == "splat.spz":
        out.write_bytes(gzip.compress(gzip.decompress(out.read_bytes())))
    else:  # as PlayCanvas's programs save it: with our comments, and without normals
        out.write_bytes(out.read_bytes().replace(b"float n", b"float m", 3))
    refused(*words)
    (tmp_path / "transforms.json").unlink()
    assert cli(*words)[0] == 0


def test_a_pose_file_of_any_name_makes_a_capture_of_its_folder_for_its_own_run(
    cli, refused, demo_capture, tiny_config, tmp_path
):
    capture = shutil.copytree(demo_capture, tmp_path / "capture", ignore=shutil.ignore_patterns("*_test.json"))
    poses = (capture / "transforms_train.json").rename(capture / "mine.json")
    assert cli("train", poses, "--out", tmp_path / "run", "--config", tiny_config)[0] == 0
    trimesh.creation.box().export(capture / "scan.glb")
    refused("export", "mesh", tmp_path / "run", "--out", capture / "scan.glb")


def test_a_file_that_the_command_reads_is_kept_under_any_name(cli, refused, tiny_run, tmp_path):
    model = tmp_path / "model.safetensors"
    assert cli("export", "model", tiny_run, "--out", model)[0] == 0
    (tmp_path / "same.safetensors").hardlink_to(model)
    for out in (model, tmp_path / "same.safetensors"):
        assert "this command reads" in refused("export", "model", model, "--out", out, "--bits", 8)
    (tmp_path / "path.gif").write_text("{}")
    refused("export", "video", tiny_run, "--path", tmp_path / "path.gif", "--out", tmp_path / "path.gif")


def test_a_run_is_known_by_its_checkpoint_alone_but_a_model_is_no_run(cli, refused, tiny_run, tmp_path):
    words = ("export", "model", tiny_run, "--out", tmp_path / "checkpoint.safetensors")
    assert cli(*words)[0] == cli(*words)[0] == 0
    shutil.copy(tiny_run / "checkpoint.safetensors", tmp_path)
    refused(*words)


def test_a_path_that_the_viewer_saved_is_part_of_its_run(refused, tiny_run, tmp_path):
    run = shutil.copytree(tiny_run, tmp_path / "run")
    (run / "paths").mkdir()
    (run / "paths/a.json").write_text('{"keyframes": []}')
    refused("export", "cameras", run, "--out", run / "paths/a.json")


@pytest.mark.parametrize("name", ["walk.mp4", "photographs"])
def test_the_footage_that_a_run_was_posed_from_is_kept(refused, tiny_run, tmp_path, name):
    run = shutil.copytree(tiny_run, tmp_path / "run")
    (tmp_path / "walk.mp4").write_text("a video")
    save_pictures(tmp_path / "photographs", FRAMES)
    (run / "capture").mkdir()
    fingerprint = find_source(tmp_path / name).fingerprint()
    PoseReport(Path(), 3, 3, [], 9, 0.5, None, None, None, fingerprint).write(run / "capture")
    assert "footage" in refused("export", "video", run, "--out", tmp_path / name, *QUICK_VIDEO)


def test_a_video_inside_a_capture_is_replaced_only_if_nerfcli_wrote_it(cli, refused, tiny_run, tmp_path):
    words = ("export", "video", tiny_run, "--out", json_capture(tmp_path) / "a.mp4", *QUICK_VIDEO)
    assert cli(*words)[0] == cli(*words)[0] == 0
    (tmp_path / "a.mp4").write_bytes((tmp_path / "a.mp4").read_bytes().replace(b"nerfcli", b"a phone"))
    refused(*words)


@pytest.mark.parametrize("resume", [(), ("--resume",)])
@pytest.mark.parametrize("kind", ["short", "another tool's", "a run's, with a comment", "a run's, as --config"])
def test_train_never_rewrites_a_config_that_someone_wrote(refused, demo_capture, tiny_run, tmp_path, kind, resume):
    whole, config = (tiny_run / "config.yaml").read_text(), tmp_path / "config.yaml"
    texts = {"short": "max_steps: 2\n", "another tool's": "processes: 8\n", "a run's, with a comment": f"# a\n{whole}"}
    config.write_text(texts.get(kind, whole))
    given = ("--config", config) * (kind in ("short", "a run's, as --config"))
    assert "--resume" not in refused("train", demo_capture, "--out", tmp_path, *given, *resume)


def test_a_run_may_be_resumed_with_its_own_config(cli, demo_capture, tiny_run, tmp_path):
    run = shutil.copytree(tiny_run, tmp_path / "run")
    options = ("--config", run / "config.yaml", "--resume", "--max-steps", 13, "--json")
    assert json.loads(cli("train", demo_capture, "--out", run, *options)[1])["steps"] == 13


def test_poses_writes_only_where_nothing_is(cli, tmp_path):
    before = contents(json_capture(tmp_path))
    for out in (tmp_path, tmp_path / "images", tmp_path / "new/../images", tmp_path / "transforms.json"):
        status, _, errors = cli("poses", tmp_path / "images", "--out", out)
        assert (status, "exists already" in errors, "Reading" in errors) == (2, True, False)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["metadata.json", "keyframes/cameras/1.json", "opensfm/reconstruction.json"])
def test_the_json_of_another_format_is_kept_even_where_it_cannot_be_used(refused, tiny_run, tmp_path, name):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text(json.dumps(dict.fromkeys(["poses", "K", "t_00", "shots"])))
    refused("export", "cameras", tiny_run, "--out", tmp_path / name)

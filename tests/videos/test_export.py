"""Pillow reads ffmpeg's GIF, and ffmpeg reads Pillow's frames. Chromium plays the MP4, in tests/viewer."""

import errno
import json
import subprocess

import imageio_ffmpeg
import numpy as np
import pytest
from PIL import Image, ImageSequence

from nerfcli.videos import files as video_files
from nerfcli.videos.export import VideoSettings, export_video
from tests.solids import AXES, ORIGIN, RADIUS, ball, paint, pipeline_of, to_capture

ON_THE_X_AXIS = np.vstack([np.column_stack([AXES[1], AXES[2], AXES[0], to_capture([3, 0, 0])]), [0, 0, 0, 1]])


@pytest.fixture(scope="module")
def pipeline():
    return pipeline_of(ball)


def decoded(path):
    reader = imageio_ffmpeg.read_frames(str(path))
    facts = next(reader)
    return np.array([np.frombuffer(frame, np.uint8).reshape(*facts["size"][::-1], 3) for frame in reader]), facts


@pytest.fixture
def frame(pipeline, tmp_path):
    """One frame of the ball, seen along the field's x axis."""

    def render(**settings):
        path = tmp_path / "path.json"
        path.write_text(json.dumps({"keyframes": [{"transform_matrix": ON_THE_X_AXIS.tolist(), "fov": 30}]}))
        export_video(pipeline, VideoSettings(out=tmp_path / "frames", path=str(path), resolution=(45, 31), **settings))
        return decoded(tmp_path / "frames/render_%05d.png")[0][0]

    return render


def test_a_frame_shows_the_ball_at_its_true_size_and_colour(frame):
    picture = frame()
    radius = np.tan(np.arcsin(RADIUS / 3)) * 15.5 / np.tan(np.radians(15))
    covered = (picture < 250).any(-1)
    assert [covered[15].sum(), covered[:, 22].sum()] == pytest.approx([2 * radius] * 2, abs=1.5)
    np.testing.assert_allclose(picture[15, 22] / 255, paint(np.array([RADIUS, 0, 0])), atol=0.04)


def test_normals_are_in_the_captures_axes(frame):
    picture = frame(show="normals")
    np.testing.assert_allclose(picture[15, 22] / 127.5 - 1, AXES[0], atol=0.03)
    assert not picture[0, 0].any()


def test_depth_is_brighter_where_it_is_nearer(frame):
    brightness = frame(show="depth")[15].astype(int).sum(-1)
    assert brightness[22] > brightness[29] > brightness[33] > brightness[44] == 0


def test_a_box_leaves_out_what_is_outside_it(frame):
    picture = frame(box=(*(ORIGIN - 20), *(ORIGIN + np.array([20, 20, 0]))))
    y, x = np.mgrid[-15:16, -22:23]
    capture_z = (x[..., None] * AXES[1] - y[..., None] * AXES[2])[..., 2]
    assert (picture[capture_z > 3] == 255).all()
    assert (picture[(capture_z < -3) & (np.hypot(x, y) < 10)] < 250).any(-1).all()


def test_an_upright_box_cuts_level_with_the_scene(frame):
    covered = (frame(upright_box=(-1, -1, -1, 1, 1, 0)) < 250).any(-1)
    assert not covered[:15].any() and covered[16:24, 15:30].all()


def test_the_three_outputs_hold_the_same_frames(pipeline, tmp_path):
    for name in ("frames", "a:b.gif", "a:b.mp4"):
        export_video(pipeline, VideoSettings(out=tmp_path / name, frames=3, resolution=(48, 40), fps=10))
    frames = decoded(tmp_path / "frames/render_%05d.png")[0].astype(int)
    gif, (mp4, facts) = Image.open(tmp_path / "a:b.gif"), decoded(tmp_path / "a:b.mp4")
    assert np.abs(frames[0] - frames[1]).mean() > 5
    assert np.abs([np.asarray(page.convert("RGB")) for page in ImageSequence.Iterator(gif)] - frames).mean() < 2
    assert np.abs(mp4 - frames).mean() < 4
    assert (gif.info["duration"], gif.info["loop"], facts["fps"]) == (100, 0, 10)


@pytest.mark.parametrize(("name", "size"), [("odd.mp4", (34, 22)), ("odd.gif", (33, 21))])
def test_odd_sizes_work(cli, tiny_run, tmp_path, name, size):
    options = ("--frames", 2, "--resolution", "33x21", "--draft", "--json")
    status, out, errors = cli("export", "video", tiny_run, "--out", tmp_path / name, *options)
    assert status == 0, errors
    report = json.loads(out)
    assert decoded(tmp_path / name)[1]["size"] == (report["width"], report["height"]) == size
    assert (report["path"], report["frames"]) == ("orbit", 2)


def test_a_shorter_video_leaves_no_frames_of_a_longer_one(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for count in (3, 1):
        video_files.write_frames(tmp_path, "folder", np.zeros((count, 2, 2, 3), np.uint8), (2, 2), 30)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["notes.txt", "render_00000.png"]


@pytest.mark.parametrize(("kind", "name"), [("mp4", "a.mp4"), ("gif", "a.gif"), ("folder", "render_00000.png")])
def test_an_interruption_leaves_the_earlier_video_and_nothing_else(tmp_path, kind, name):
    def interrupted():
        yield np.zeros((2, 2, 3), np.uint8)
        raise KeyboardInterrupt

    (tmp_path / name).write_text("earlier")
    with pytest.raises(KeyboardInterrupt):
        video_files.write_frames(tmp_path if kind == "folder" else tmp_path / name, kind, interrupted(), (2, 2), 30)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize(
    ("out", "arguments", "named"),
    [
        ("a.avi", [], ".mp4 or .gif"),
        ("file/a.mp4", [], "Cannot write"),
        ("file", [], "Cannot write"),
        ("a.mp4", ["--path", "orbitt"], "orbit, spiral or tour"),
        ("a.mp4", ["--frames", 0], "--frames"),
        ("a.mp4", ["--frames", 10**9], "--frames"),
        ("a.mp4", ["--fps", "nan"], "--fps"),
        ("a.mp4", ["--resolution", 0], "--resolution"),
        ("a.mp4", ["--resolution", "9000x2"], "8,192"),
        ("a.gif", ["--resolution", 4000], "GIF"),
        ("a.mp4", ["--box", 0, 0, 0, 1, 0, 1], "--box"),
        ("a.mp4", ["--dataparser-transforms", "a.json"], "--path"),
    ],
)
def test_a_mistake_is_refused_before_the_first_frame(cli, tiny_run, tmp_path, out, arguments, named):
    (tmp_path / "file").touch()
    status, _, errors = cli("export", "video", tiny_run, "--out", tmp_path / out, *arguments)
    assert (status, named in errors, "Rendering" in errors) == (2, True, False)
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


def test_an_mp4_states_its_colours(tmp_path):
    video_files.write_frames(tmp_path / "a.mp4", "mp4", np.zeros((1, 16, 16, 3), np.uint8), (16, 16), 30)
    listing = subprocess.run([imageio_ffmpeg.get_ffmpeg_exe(), "-i", tmp_path / "a.mp4"], capture_output=True).stderr
    assert b"yuv420p(tv, bt709/bt709/iec61966-2-1" in listing
    assert b"colrnclx\0\x01\0\x0d\0\x01\0" in (tmp_path / "a.mp4").read_bytes()  # ITU-T H.273's numbers for the same


def test_a_frame_that_cannot_be_written_is_named(cli, tiny_run, tmp_path, monkeypatch):
    words = ("export", "video", tiny_run, "--out", tmp_path, "--frames", 2, "--resolution", 16)
    (tmp_path / "render_00001.png").mkdir()
    status, _, errors = cli(*words)
    assert (status, f"{tmp_path / 'render_00001.png'} is a folder" in errors, "Rendering" in errors) == (2, True, False)

    def full_disk(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "render_00001.png").rmdir()
    monkeypatch.setattr(Image.Image, "save", full_disk)
    status, _, errors = cli(*words)
    assert status == 1 and f"{tmp_path / 'render_00000.png'}: No space left" in errors
    assert not list(tmp_path.iterdir())

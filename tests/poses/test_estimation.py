import json
import os
import shutil
import signal
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image
from scipy.spatial import procrustes

from nerfcli.data.reading import read_capture
from nerfcli.errors import UserError
from nerfcli.poses import estimate_poses
from tests.poses.scenery import FOCAL, HEIGHT, WIDTH, mottle, orbit, photograph, write_video

pytestmark = pytest.mark.skipif(find_spec("pycolmap") is None, reason="pycolmap has no wheel for this platform")
pillow_heif.register_heif_opener()
ARC = orbit(8, 100)
CIRCLE = orbit(30, 360)
GPS_SCALE = 10


def gps_tags(east, north, up):
    """Metres from 45 S, 70 W, 100 m below the sea."""
    tag = ExifTags.GPS
    return {
        tag.GPSLatitudeRef: "S",
        tag.GPSLatitude: (44, 59, 60 - 3600 * north / 111_132),
        tag.GPSLongitudeRef: "W",
        tag.GPSLongitude: (69, 59, 60 - 3600 * east / 78_847),
        tag.GPSAltitudeRef: b"\x01",
        tag.GPSAltitude: 100 - up,
    }


def centres_of(capture):
    return read_capture(capture, None).cameras.poses[:, :, 3].numpy()


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """JPEG and HEIC, some stored on their side, with GPS tags; and one picture of something else."""
    folder = tmp_path_factory.mktemp("photos")
    for index, image in enumerate(photograph(ARC)):
        exif = Image.Exif()
        exif.get_ifd(ExifTags.IFD.GPSInfo).update(gps_tags(*map(float, GPS_SCALE * ARC[index])))
        exif[ExifTags.Base.Orientation] = 6 if index % 3 else 1
        stored = image.rotate(90, expand=True) if index % 3 else image
        stored.save(folder / f"IMG {index}.{'HEIC' if index % 4 == 1 else 'jpg'}", exif=exif.tobytes(), quality=90)
    Image.fromarray(mottle((WIDTH, HEIGHT), seed=5).astype(np.uint8)).save(folder / "stray.png")
    return folder


@pytest.fixture(scope="module")
def posed(photos, tmp_path_factory, cli):
    out = tmp_path_factory.mktemp("posed")
    before = contents(photos)
    status, output, errors = cli("poses", photos, "--out", out, "--json")
    assert status == 0, errors
    assert contents(photos) == before
    return out, json.loads(output)


@pytest.fixture(scope="module")
def video_run(tmp_path_factory, cli, tiny_config):
    folder = tmp_path_factory.mktemp("video")
    video = write_video(folder / "walk.mp4", photograph(CIRCLE, same_from_behind=True))
    status, _, errors = cli("train", video, "--out", folder / "run", "--config", tiny_config)
    assert status == 0, errors
    return video, folder / "run", errors


def test_photographs_with_gps_come_out_in_metres_east_north_and_up(posed):
    out, report = posed
    assert (report["posed"], report["images"], report["unposed"], report["alignment"]) == (8, 9, ["stray.png"], "gps")
    latitude, longitude, altitude = report["gps_origin"]
    origin = [(longitude + 70) * 78_847, (latitude + 45) * 111_132, altitude + 100]
    np.testing.assert_allclose(centres_of(out) + origin, GPS_SCALE * ARC, atol=0.3)


def test_the_capture_keeps_the_warnings_of_posing(posed, cli):
    out, report = posed
    (warning,) = report["warnings"]
    assert "stray.png" in warning and warning in cli("inspect", out)[2]


def test_the_lens_is_found_without_a_tag_for_it(posed):
    np.testing.assert_allclose(read_capture(posed[0], None).cameras.intrinsics[:, 0] * WIDTH, FOCAL, rtol=0.03)


def test_a_reference_wins_over_gps_and_places_the_images_that_it_omits(photos, tmp_path, cli):
    surveyed = 2 * ARC[:, [1, 2, 0]] + [500_000, 5_400_000, 30]
    lines = ["name;x;y;z", *(f"IMG {index};" + ";".join(map(str, surveyed[index])) for index in (0, 2, 5, 7))]
    (tmp_path / "places.csv").write_text("\n".join(lines).replace(".", ","), encoding="utf-8-sig")
    status, output, errors = cli("poses", photos, "--out", tmp_path / "out", "--reference", tmp_path / "places.csv")
    assert status == 0, errors
    assert "8 of 9 images posed" in output
    assert "arbitrary" not in errors
    np.testing.assert_allclose(centres_of(tmp_path / "out"), surveyed, atol=0.06, rtol=0)


def test_training_on_a_video_poses_it_first(video_run):
    _, run, errors = video_run
    assert (run / "checkpoint.safetensors").exists()
    assert "30 of 30 images posed" in errors
    assert "Scale and orientation are arbitrary" in errors


def test_an_orbit_of_something_that_looks_the_same_from_behind_is_not_folded(video_run):
    assert procrustes(CIRCLE, centres_of(video_run[1] / "capture"))[2] ** 0.5 < 0.01


def test_poses_are_reused_for_the_same_files_wherever_they_are_and_for_no_others(video_run, photos, tmp_path):
    video, run, _ = video_run
    before = contents(run)
    assert estimate_poses(shutil.copy(video, tmp_path / "moved.mp4"), run / "capture", reuse=True).posed == 30
    with pytest.raises(UserError, match="exists already"):
        estimate_poses(photos, run / "capture", reuse=True)
    assert contents(run) == before


def test_nothing_is_overwritten(photos, posed, cli):
    before = contents(photos) | contents(posed[0])
    for out in (photos, photos / "stray.png", posed[0]):
        status, _, errors = cli("poses", photos, "--out", out)
        assert (status, "nothing is overwritten" in errors) == (2, True)
    assert contents(photos) | contents(posed[0]) == before


def test_blank_photographs_get_advice_and_leave_nothing_behind(tmp_path, cli):
    for index in range(4):
        Image.new("RGB", (80, 60), "white").save(tmp_path / f"{index}.jpg")
    status, _, errors = cli("poses", tmp_path, "--out", tmp_path / "out", "--matching", "neighbors")
    assert status == 2
    assert "0 of 4 images posed" in errors
    assert len(list(tmp_path.iterdir())) == 4


def test_two_clips_and_a_still_become_one_capture(tmp_path, cli):
    centres = orbit(9, 100)
    views = photograph(centres)
    write_video(tmp_path / "first.mp4", views[:4])
    write_video(tmp_path / "second.mp4", views[4:8])
    views[8].save(tmp_path / "still.jpg", quality=95)
    (tmp_path / "cut short.mp4").touch()
    status, output, errors = cli("poses", tmp_path, "--out", tmp_path / "out")
    assert (status, "9 of 9 images posed" in output, "cut short.mp4 cannot be read" in errors) == (0, True, True)
    assert procrustes(centres, centres_of(tmp_path / "out"))[2] ** 0.5 < 0.03


def test_pictures_too_dark_for_a_quick_try_are_posed_by_a_thorough_one(tmp_path, cli):
    for index, image in enumerate(photograph(ARC[:5])):
        image.point(lambda value: value // 24).save(tmp_path / f"{index}.jpg", quality=100)
    status, output, errors = cli("poses", tmp_path, "--out", tmp_path / "out")
    assert (status, "thorough" in errors, "5 of 5 images posed" in output) == (0, True, True), errors
    assert [path.name for path in (tmp_path / "out/sparse").iterdir()] == ["0"]


def test_a_video_that_is_mostly_lost_is_refused_with_the_stretch_and_the_cause(tmp_path, cli):
    wall = [
        np.broadcast_to((128 + 60 * np.sin(np.arange(WIDTH) / 30 + step))[:, None], (HEIGHT, WIDTH, 3))
        for step in range(6)
    ]
    video = write_video(tmp_path / "a.mp4", [*photograph(ARC[:4]), *np.uint8(wall)])
    status, output, errors = cli("poses", video, "--out", tmp_path / "out")
    assert (status, output, (tmp_path / "out").exists()) == (2, "", False)
    assert all(words in errors for words in ("4 of 10 images", "from 0.1 s to 0.3 s of a.mp4", "too plain")), errors


@pytest.mark.parametrize(
    ("table", "cause"), [("IMG 0,0,0,0\nIMG 1,1,1,1\nIMG 2,2,2,2", "in a line"), ("IMG 0,0,0,0", "3 are needed")]
)
def test_a_useless_reference_is_refused_before_the_long_work(photos, tmp_path, cli, table, cause):
    (tmp_path / "places.csv").write_text(table)
    status, _, errors = cli("poses", photos, "--out", tmp_path / "out", "--reference", tmp_path / "places.csv")
    assert (status, cause in errors, "Finding features" in errors) == (2, True, False)


def test_without_pycolmap_the_message_says_how_to_install_it(photos, tmp_path, cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "pycolmap", None)
    status, _, errors = cli("poses", photos, "--out", tmp_path / "out")
    assert status == 2
    assert 'pip install "pycolmap>=4.2"' in errors


def test_a_broken_pycolmap_is_reported_with_its_own_words(photos, tmp_path, cli, monkeypatch):
    (tmp_path / "pycolmap.py").write_text("raise ImportError('a library is missing')")
    monkeypatch.syspath_prepend(tmp_path)
    status, _, errors = cli("poses", photos, "--out", tmp_path / "out")
    assert (status, "a library is missing" in errors, "Traceback" in errors) == (1, True, False)


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_sigterm_in_the_middle_leaves_nothing_behind(photos, tmp_path):
    command = [sys.executable, "-m", "nerfcli", "poses", photos, "--out", tmp_path / "out"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert any("Finding features" in line for line in process.stderr)
        process.send_signal(signal.SIGTERM)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 143
    assert not list(tmp_path.iterdir())

import shutil
import unicodedata

import pytest

from nerfcli.data.reading import read_capture
from nerfcli.errors import UserError
from tests.data.formats.captures import NAMES, assert_paired, frames_of, json_capture, save_json, save_pictures


@pytest.mark.parametrize(
    ("written", "stored"),
    [
        ("./images/take.1.{}", "images/take.1.{}.png"),
        ("images/{}", "images/{}.JPG"),
        ("images/{}.png", "images/{}.png.png"),
        ("other\\..\\images/.\\{}.png", "images/{}.png"),
        ("/home/a/scan/images/left/{}.png", "images/left/{}.png"),
        ("D:\\scan\\photos\\{}", "photos/{}.png"),
        ("\\\\nas\\share\\{}.png", "{}.png"),
        ("data/scan/images/{}.png", "images/{}.png"),
        ("../../scan/images/{}.png", "images/{}.png"),
        ("/home/a/DCIM/{}.png", "images/{}.png"),
        ("{}.png", "images/{}.png"),
        ("images/{}.CR2", "images/{}.jpg"),
        ("images/{}.heic", "images/{}.jpg"),
    ],
)
def test_a_path_as_users_write_it_finds_its_picture(tmp_path, written, stored):
    names = [stored.format(index) for index in range(10)]
    save_pictures(tmp_path, names)
    capture = read_capture(save_json(tmp_path, frames_of(map(written.format, range(10)))))
    assert_paired(capture)
    assert capture.names == names


def test_case_and_accents_may_be_spelled_as_on_another_system(tmp_path):
    save_pictures(tmp_path, [unicodedata.normalize("NFD", f"Été/É{name}") for name in NAMES])
    assert_paired(read_capture(save_json(tmp_path, frames_of([f"été/é{name.upper()}" for name in NAMES]))))


def test_a_guess_is_announced(tmp_path, caplog):
    caplog.set_level("INFO", "nerfcli")
    read_capture(json_capture(tmp_path, frames_of([f"images/{index:02}.jpg" for index in range(10)])))
    assert "another path or type: 10. For images/00.jpg" in caplog.text


@pytest.mark.parametrize("missing", ["images/00.jpg", "/other/camera/00.png", "right/00.png"])
def test_a_missing_picture_never_takes_another_frames(tmp_path, missing):
    frames = frames_of([f"images/{name}" for name in NAMES])
    frames[9]["file_path"] = missing
    assert_paired(read_capture(json_capture(tmp_path, frames[::-1])), range(9))


def test_two_pictures_with_the_stem_are_not_guessed_between(tmp_path):
    save_pictures(tmp_path, ["a.png", "a.bmp"])
    with pytest.raises(UserError, match=r"a\.jpg"):
        read_capture(save_json(tmp_path, frames_of(["a.jpg"])))


@pytest.mark.parametrize("absolute", [False, True])
def test_pictures_outside_the_capture_get_names_that_lead_nowhere_else(tmp_path, absolute):
    save_pictures(tmp_path / "photos")
    folder = tmp_path / "photos" if absolute else "../photos"
    capture = read_capture(save_json(tmp_path / "poses", frames_of([f"{folder}/{name}" for name in NAMES])))
    assert_paired(capture)
    assert capture.names == [f"photos/{name}" for name in NAMES]


def test_links_keep_the_captures_own_names(tmp_path):
    capture = json_capture(tmp_path / "capture")
    shutil.move(capture / "images", tmp_path / "store")
    (capture / "images").symlink_to(tmp_path / "store")
    (capture / "images/loop.png").symlink_to("loop.png")
    (tmp_path / "link").symlink_to(capture)
    assert read_capture(tmp_path / "link").names == [f"images/{name}" for name in NAMES]

"""What the page's fields make of the ways in which people type."""

import pytest

from nerfcli.errors import UserError
from nerfcli.pipeline import Catalog
from nerfcli.viewer.panels import labels, scale_option, typed_corners
from nerfcli.viewer.path_panel import typed_size
from nerfcli.viewer.text import matches


@pytest.mark.parametrize(
    "text",
    [
        "--upright-box -1 -0.5 0 1 .5 2e0",
        "--upright-box -1 -0.5 0 1 0.5 2 --up 0 -1 0",
        "--up 0 -1 0 --upright-box=-1 -0.5 0 1 0.5 2",
        " -1, -0.5, 0,\n1, 0.5, 2\n",
        "[-1,-0.5,0,1,0.5,2]",
        "\u22121 \u22120,5 0 1 0,5 2",
    ],
)
def test_a_box_is_read_however_it_is_typed(text):
    assert typed_corners(text) == (-1, -0.5, 0, 1, 0.5, 2)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "has 0"),
        ("0 0 0 1 1 1 1", "has 7"),
        ("0 0 0 1 1 nan", "'nan' is not a number"),
        ("0 0 0 1 1 1e999", "is not a number"),
        ("0 1 0 1 1 1", "Y0 must be less"),
        ("--box 0 0 0 1 1 1", "the capture's coordinates"),
    ],
)
def test_a_box_that_is_none_is_told_why(text, cause):
    with pytest.raises(UserError, match=cause):
        typed_corners(text)


@pytest.mark.parametrize("text", ["6.6", " 6,6 cm", "6.6cm", "66e-1"])
def test_a_true_length_gives_the_files_units_for_each_of_the_captures(text):
    assert scale_option(text, 0.2)[1] == "--scale 33"


@pytest.mark.parametrize("text", ["0", "-3", "long", "5 ft 3 in", "1,200", "1e99"])
def test_a_doubtful_length_gives_no_option(text):
    message, option = scale_option(text, 0.2)
    assert (bool(message), option) == (True, "")


def test_a_videos_size_is_two_sides_that_a_video_can_have():
    assert {typed_size(text) for text in ("640x360", " 640 X 360", "640\u00d7360", "640 360")} == {(640, 360)}
    for text in ("", "640", "0x360", "640x99999"):
        with pytest.raises(UserError, match="width and a height"):
            typed_size(text)


@pytest.mark.parametrize(
    ("typed", "names"),
    [
        ("r_5", ["test/r_56.png (held out)", "train/r_5.png"]),
        (" R_5.PNG", ["a/car_5.png", "b/r_5.png (held out)"]),
        ("r_5", ["r_5 (copy).png", "r_5_mask.png", "r_5.png"]),
        ("5", ["a/0015.jpg", "a/0050.jpg", "b/0005.jpg"]),
        ("a/1", ["0a/1.png", "0/a/1.png", "a/1.png"]),
        ("path", ["a path.json", "path-2.json", "path.json"]),
        ("(1", ["1.png", "(1).png"]),
    ],
)
def test_a_typed_name_finds_its_own_frame_before_any_that_only_holds_it(typed, names):
    assert matches(typed, names)[0] == len(names) - 1


def test_frames_are_listed_in_natural_order_each_with_its_own_label():
    names = ["r_10.png", "R_9.png", "r_100.png", "\udcff", "\udcfe"]
    listed = labels(Catalog(names, ["train", "train", "test", "train", "train"], ""))
    assert list(listed.values()) == ["? (frame 3)", "? (frame 4)", "R_9.png", "r_10.png", "r_100.png (held out)"]

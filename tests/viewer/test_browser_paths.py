"""Making, saving and opening camera paths, in a real browser."""

import json
import re
import shutil

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.viewer.browsing import differs_from, opened, resembles, small, until

pytestmark = pytest.mark.browser


@pytest.fixture
def paths(tab, run):
    """The folder of paths. The test leaves it empty, and the server with no keyframes."""
    yield run / "paths"
    shutil.rmtree(run / "paths", ignore_errors=True)
    expect(tab.state).to_contain_text("changed since")
    tab.press("New path")
    tab.press("Discard them")
    expect(tab.state).to_be_hidden()


def add_keyframe(tab, count):
    """From a new place, which it returns."""
    place = tab.move_on()
    tab.press("Add keyframe")
    expect(tab.state).to_contain_text(f"{count} keyframe")
    return place


def save(tab, name):
    tab.field("Name").fill(name)
    tab.press("Save path")


def saved_places(file, pipeline):
    matrices = np.array([keyframe["transform_matrix"] for keyframe in json.loads(file.read_text())["keyframes"]])
    return pipeline.frame.to_capture.inverse().points(matrices[:, :3, 3])


def test_a_saved_path_renders_what_the_page_shows_at_the_size_that_it_shows(tab, paths, cli, run, tmp_path):
    tab.tick("Draw them", False)
    before = tab.scene()
    add_keyframe(tab, 1)
    add_keyframe(tab, 2)
    expect(tab.field("Video size")).to_have_value("1280x720")
    tab.field("Video size").fill("1280 by")
    save(tab, "path")
    expect(tab.state).to_contain_text("Not saved. The video's size is")
    tab.field("Video size").fill("{}x{}".format(*tab.size()))
    tab.tick("Draw the path", False)
    tab.press("Save path")
    expect(tab.state).to_have_text(f"Saved {paths / 'path.json'}: 2 keyframes.")

    status, _, errors = cli("export", "video", run, "--path", paths / "path.json", "--out", tmp_path, "--frames", 2)
    assert status == 0, errors
    frame = Image.open(max(tmp_path.iterdir()))
    assert frame.size == tuple(tab.size())
    assert differs_from(before)(small(frame))
    tab.sees(resembles(small(frame)))

    tab.tick("Crop")
    expect(tab.state).to_have_text("2 keyframes and a crop box, changed since path.json was saved.")
    expect(tab.state).to_be_in_viewport(ratio=1)
    tab.tick("Crop", False)
    expect(tab.state).to_contain_text("Saved")


def test_no_file_is_replaced_without_asking_and_a_refusal_names_its_cause(tab, paths):
    add_keyframe(tab, 1)
    for name, cause in [("", "is empty"), ("-x", 'starts with "-"'), ("../outside", "cannot hold /")]:
        save(tab, name)
        expect(tab.state).to_contain_text(cause)
    save(tab, "रास्ता")
    expect(tab.state).to_contain_text("Saved")
    file = paths / "रास्ता.json"
    file.write_text(edited := file.read_text().replace('"fps": 30.0', '"fps": 24'))
    add_keyframe(tab, 2)
    for answer in ("Cancel", "Save as रास्ता-2.json"):
        tab.press("Save path")
        tab.press(answer)
        expect(tab.page.get_by_role("dialog")).to_be_hidden()
    expect(tab.state).to_contain_text("रास्ता-2.json: 2 keyframes")
    assert file.read_text() == edited
    save(tab, "रास्ता")
    tab.press("Replace it")
    expect(tab.state).to_contain_text("रास्ता.json: 2 keyframes")
    assert file.read_text() == (paths / "रास्ता-2.json").read_text()


def test_any_keyframe_can_be_changed_and_a_saved_path_opens_and_plays_in_another_page(
    browser, url, tab, paths, pipeline
):
    first, _, third = (add_keyframe(tab, count) for count in (1, 2, 3))
    tab.choose("Keyframe", "1")
    tab.at_rest(lambda place: np.allclose(place, first, atol=1e-3))
    tab.choose("Keyframe", "2")
    tab.at_rest(lambda place: not np.allclose(place, first, atol=1e-3))
    replacement = tab.move_on()
    tab.press("Replace")
    inserted = tab.move_on()
    for button, count in [("Insert before", 4), ("Remove", 3), ("Undo", 4)]:
        tab.press(button)
        expect(tab.state).to_contain_text(f"{count} keyframes")
    tab.field("Seconds apart").fill("0.2")
    tab.tick("Crop")
    save(tab, "edited")
    expect(tab.state).to_contain_text("Saved")
    places = [first, inserted, replacement, third]
    np.testing.assert_allclose(saved_places(paths / "edited.json", pipeline), places, atol=1e-3)

    tab.press("Remove")
    with opened(browser, url) as other:
        expect(other.state).to_contain_text("3 keyframes")
        other.choose("Open", "edited.json")
        other.press("Discard them")
        expect(other.state).to_have_text(f"Saved {paths / 'edited.json'}: 4 keyframes and a crop box.")
        expect(other.field("For export")).to_have_value(tab.field("For export").input_value())
        expect(other.field("Seconds apart")).to_have_value("0.2")
        other.press("Play")
        until(other.camera, lambda camera: np.allclose(camera[0], third, atol=1e-3))
    np.testing.assert_allclose(tab.camera()[0], inserted, atol=1e-3)


def test_a_paths_crop_box_is_saved_from_any_page_and_no_box_is_replaced_without_asking(
    browser, url, tab, paths, pipeline
):
    def saved_size(name):
        expect(tab.state).to_contain_text(f"Saved {paths / name}")
        return np.array(json.loads((paths / name).read_text())["box"]["size"]) / pipeline.frame.scale

    option, first, second = tab.field("For export"), "--upright-box -1 -1 0 1 0.5 1", "--upright-box 0 0 0 1 1 1"
    with opened(browser, url) as closed_since:
        closed_since.tick("Crop")
        expect(closed_since.field("For export")).to_have_value(re.compile("--upright-box"))
        closed_since.field("For export").fill(first)
        add_keyframe(closed_since, 1)
    save(tab, "first")
    np.testing.assert_allclose(saved_size("first.json"), (2, 1.5, 1))
    expect(option).to_have_value(first)
    with opened(browser, url) as new:
        save(new, "again")
        np.testing.assert_allclose(saved_size("again.json"), (2, 1.5, 1))

    tab.press("New path")
    option.fill(second)
    for answer, box, state in [("Cancel", second, ""), ("Keep this page's box", second, "changed since first.json")]:
        tab.choose("Open", "first.json")
        tab.press(answer)
        expect(tab.page.get_by_role("dialog")).to_be_hidden()
        expect(tab.state).to_have_text(re.compile(state or "^$"))
        expect(option).to_have_value(box)
    save(tab, "second")
    np.testing.assert_allclose(saved_size("second.json"), (1, 1, 1))
    tab.enter("Open", "first")
    tab.press("Use the path's box")
    expect(option).to_have_value(first)
    expect(tab.state).to_contain_text(f"Saved {paths / 'first.json'}")

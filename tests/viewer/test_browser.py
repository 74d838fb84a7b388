"""What one looks at, in a real browser."""

import base64
import json
import re
import shlex
import signal

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from nerfcli.checkpoint.header import read_header
from tests.viewer.browsing import (
    MARKUP,
    ORANGE,
    PATIENCE,
    ROLLED,
    differs_from,
    opened,
    resembles,
    running,
    small,
    until,
)

pytestmark = pytest.mark.browser


def near(place):
    return lambda other: other is not None and np.allclose(other, place, atol=1e-3)


def places_of(color, tab, within=40):
    """The places in the picture, from 0 to 1, that have about this colour."""
    picture = np.asarray(tab.canvas()).astype(int)
    return (np.argwhere((np.abs(picture - color) < within).all(-1)) / picture.shape[:2])[:, ::-1]


def test_each_page_has_its_own_view_and_a_reload_keeps_it(browser, url, tab):
    assert tab.page.title() == "<b>run - nerfcli"
    home, first_place = tab.sharp(), tab.camera()[0]
    with opened(browser, url) as other:
        other.drag()
        other.tick("Crop")
        other.tick("Draw them", False)
        other.choose("Show", "depth")
        expect(other.page.locator("#key")).to_contain_text(re.compile(r"^[\d.]+distance"))
        other.sees(lambda picture: picture[0, 0].max() < 20)
        moved, box = other.camera()[0], other.field("For export").input_value()
        assert np.linalg.norm(moved - first_place) > 0.5

        other.reload()
        np.testing.assert_allclose(other.camera()[0], moved, atol=1e-3)
        expect(other.field("Show")).to_have_value("depth")
        expect(other.field("For export")).to_have_value(box)
        other.choose("Show", "normals")
        expect(other.page.locator("#key")).to_contain_text("x is red")
    tab.sees(resembles(home))
    expect(tab.field("Show")).to_have_value("color")
    expect(tab.page.get_by_label("Draw them")).to_be_checked()
    expect(tab.page.get_by_label("Crop", exact=True)).not_to_be_checked()


def test_a_camera_shows_its_photograph_until_the_user_moves_on_and_then_orbiting_is_level(tab, pipeline):
    name, chosen = pipeline.catalog.names[ROLLED], tab.field("Look through")
    photograph = pipeline.render(ROLLED).color.numpy().clip(0, 1)
    photograph = small(Image.fromarray((255 * photograph).round().astype(np.uint8)))

    def framed():
        picture = tab.canvas()
        margin = (picture.height - picture.width) // 2
        return small(picture.crop((0, margin, picture.width, picture.height - margin)))

    tab.choose("Look through", name)
    until(framed, resembles(photograph, 3))
    assert abs(tab.camera()[1]) > 0.3
    tab.drag(by=(60, 0))
    expect(chosen).to_have_value("(free)")
    until(tab.camera, lambda camera: abs(camera[1]) < 1e-4)
    until(framed, differs_from(photograph))
    tab.choose("Look through", name)
    until(framed, resembles(photograph, 3))
    tab.page.mouse.move(100, 100)
    tab.page.mouse.wheel(0, 100)
    expect(chosen).to_have_value("(free)")


def test_typing_finds_any_frame_and_names_stay_text(tab):
    chosen = tab.field("Look through")
    chosen.click()
    expect(tab.page.get_by_role("option", name=MARKUP)).to_be_attached()
    tab.page.keyboard.type("5700")
    expect(tab.page.get_by_role("option")).to_have_text(["DSCF5700.JPG (held out)"])
    before = tab.camera()[0]
    tab.page.keyboard.press("Enter")
    expect(chosen).to_have_value("DSCF5700.JPG (held out)")
    until(tab.camera, lambda camera: np.linalg.norm(camera[0] - before) > 0.1)
    assert tab.page.title() != "run"
    tab.enter("Look through", "shot_5")
    expect(chosen).to_have_value("b/shot_5.png")
    tab.enter("Look through", "shot_7")
    expect(tab.state).to_contain_text("Nothing under Look through has 'shot_7'")
    expect(chosen).to_have_value("b/shot_5.png")


def test_typing_finds_a_frame_that_a_long_list_leaves_out(browser, run, pipeline):
    short_lists = "import nerfcli.viewer.link as link; link.MAX_LISTED = 3; import nerfcli.__main__"
    with running("view", run, program=("-c", short_lists)) as (_, url), opened(browser, url) as tab:
        tab.field("Look through").click()
        expect(tab.page.get_by_role("option")).to_have_count(3)
        tab.page.keyboard.type("shot_5")
        expect(tab.page.get_by_role("option")).to_have_text(["b/shot_5.png", "a/shot_56.png"])
        for key in ("ArrowDown", "ArrowDown", "Enter"):
            tab.page.keyboard.press(key)
        tab.at_rest(near(pipeline.cameras.poses[9, :, 3]))
        tab.enter("Look through", pipeline.catalog.names[ROLLED])
        tab.at_rest(near(pipeline.cameras.poses[ROLLED, :, 3]))


def test_a_pinch_magnifies_as_much_as_the_fingers_spread(browser, url):
    with opened(browser, url, has_touch=True) as tab:
        tab.tick("Measure")
        devices = tab.page.context.new_cdp_session(tab.page)

        def distance():
            return tab.page.evaluate("__viserMutable.cameraControl.distance")

        start = distance()
        for kind, gap in [("touchStart", 80), ("touchMove", 120), ("touchMove", 160), ("touchEnd", 0)]:
            fingers = [{"x": 160 + side * gap / 2, "y": 200, "id": side + 1} for side in (-1, 1) if gap]
            devices.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
        until(distance, lambda now: now == pytest.approx(start / 2))
        tab.page.mouse.move(160, 200)
        tab.page.keyboard.down("Control")  # as a trackpad's pinch comes, here to half the size
        for _ in range(4):
            tab.page.mouse.wheel(0, 25 * np.log(2))
        until(distance, lambda now: now == pytest.approx(start, rel=1e-3))
        expect(tab.page.get_by_text("Click on the first point")).to_be_visible()


def test_slow_frames_cost_the_picture_no_pixels(browser, url):
    with opened(browser, url, (640, 200), device_scale_factor=2) as tab:
        tab.page.evaluate("""async () => {
            let time = performance.now();
            performance.now = () => time;
            for (let frame = 0; frame < 24; frame++, time += 260) {
                __viserMutable.cameraControl.rotate(0.01, 0);
                await new Promise(requestAnimationFrame);
            }
            delete performance.now;
        }""")
        assert tab.canvas().width == 2 * tab.size()[0]
        tab.sharp()


def test_a_click_inside_a_cameras_outline_looks_through_it_and_reset_returns(tab, pipeline):
    home = tab.sharp()
    tab.page.mouse.move(100, 100)
    tab.page.mouse.wheel(0, 400)
    tab.sees(differs_from(home))
    trained = [index for index, split in enumerate(pipeline.catalog.splits) if split == "train"]
    poses = pipeline.cameras.poses[trained].numpy()
    until(lambda: len(places_of(ORANGE, tab)))
    places = tab.places(poses[:, :, 3] + 0.06 * poses[:, :, 2])
    highest = np.where((np.abs(places - 0.5) < 0.45).all(1), places[:, 1], 1).argmin()
    tab.click(places[highest])
    expect(tab.field("Look through")).to_have_value(pipeline.catalog.names[trained[highest]])
    tab.press("Reset view")
    expect(tab.field("Look through")).to_have_value("(free)")
    tab.sees(resembles(home))


def test_on_a_phone_the_subject_is_framed_and_clear_of_the_panel(browser, url):
    with opened(browser, url, (390, 720)) as phone:
        phone.tick("Draw them", False)
        phone.sees(lambda picture: min(picture[[0, -1]].min(), picture[:, [0, -1]].min()) > 250)
        assert (phone.scene().min(-1) < 230).any(0).mean() > 0.5
        width, height = phone.size()
        assert (width, height > 400) == (390, True)
        on_top = "places => places.map(([x, y]) => document.elementFromPoint(x, y).tagName)"
        assert phone.page.evaluate(on_top, [[5, int(height) - 5], [385, int(height) - 5]]) == ["CANVAS"] * 2


def test_the_crop_box_starts_round_the_subject_and_follows_numbers_handles_and_reset(tab):
    def corners():
        return np.array(option.input_value().split()[1:], float)

    tab.tick("Draw them", False)
    tab.tick("Crop")
    option = tab.field("For export")
    expect(option).to_have_value(re.compile("--upright-box"))
    start = corners()
    assert 0.5 < start[5] - start[2] < 1.8  # the scene's box is 2 high
    option.fill("-1 -1 0.95 1 1 1")
    tab.sees(lambda picture: picture[20:28, 12:20].mean() > 245)
    option.fill("-1 -1 0.95 1 1")
    expect(tab.page.get_by_text("six numbers")).to_be_visible()
    tab.press("Reset box")
    tab.sees(lambda picture: picture[20:28, 12:20].mean() < 230)
    np.testing.assert_array_equal(corners(), start)

    def drag_the_top(pixels):
        box = corners().reshape(2, 3)
        tab.drag(tab.places([[*box.mean(0)[:2], box[1, 2]]])[0] * tab.size() - (0, 25), (0, pixels))

    option.fill("--upright-box -0.5 -0.5 -0.4 0.5 0.5 0.3")
    start = corners()
    until(lambda: tab.handle_height(5), lambda height: height == pytest.approx(0.3))
    drag_the_top(200)  # far past the bottom
    until(corners, lambda box: box[5] == pytest.approx(start[2] + 0.01))
    until(lambda: tab.handle_height(5), lambda height: height == pytest.approx(start[2] + 0.01))
    drag_the_top(-40)
    np.testing.assert_array_equal(until(corners, lambda box: box[5] > start[2] + 0.2)[:5], start[:5])


def test_two_clicks_measure_a_distance_and_give_the_scale_for_its_true_length(tab, pipeline):
    tab.tick("Measure")
    tab.click(np.array([0.02, 0.02]))
    expect(tab.page.get_by_text("Nothing is there")).to_be_visible()
    tab.choose("Look through", pipeline.catalog.names[8])
    until(tab.camera, lambda camera: np.allclose(camera[0], pipeline.cameras.poses[8, :, 3], atol=1e-3))
    picture, pixels = pipeline.render(8, 64), np.array([[27, 34], [38, 36]])
    origin, directions = pipeline.cameras.rays(8, pipeline.cameras.poses.new_tensor((pixels + 0.5) / 64))
    ends = origin + directions * picture.depth[pixels[:, 1], pixels[:, 0], None] / pipeline.frame.scale
    for place in tab.places(ends.numpy()):
        tab.click(place)
        expect(tab.page.get_by_text(re.compile("second point|Distance"))).to_be_visible()
    distance = float((ends[0] - ends[1]).norm()) * pipeline.frame.scale
    shown = float(tab.page.get_by_text("Distance").inner_text().split()[1])
    assert shown == pytest.approx(distance, rel=0.05)
    tab.field("True length").fill("66 mm")
    assert float(tab.page.get_by_text("--scale").last.inner_text().split()[-1]) == pytest.approx(66 / shown, rel=1e-3)
    until(lambda: len(places_of((230, 30, 140), tab, 15)))

    tab.click(tab.places(ends.numpy()).mean(0))
    expect(tab.page.get_by_text("second point")).to_be_visible()
    tab.click(place)
    expect(tab.field("True length")).to_have_value("")
    expect(tab.page.get_by_text("--scale")).to_have_count(0)


def reconnect(tab, place):
    """Run the command that the page gives. The camera must never leave `place`, and the server must agree."""
    tab.page.evaluate("""() => {
        const { camera, cameraControl: controls } = __viserMutable, start = camera.position.clone();
        window.strayed = 0;
        controls.addEventListener("update", () => (strayed = Math.max(strayed, start.distanceTo(camera.position))));
        sessionStorage.clear();
    }""")
    with running(*shlex.split(tab.page.locator("#stopped").inner_text().partition("run: nerfcli")[2])):
        until(
            lambda: tab.page.evaluate("Object.values(sessionStorage).map(text => JSON.parse(text))[0]?.viewpoint?.[1]"),
            near(place),
        )
        assert tab.page.evaluate("strayed") < 1e-3


def test_when_training_ends_the_keyframes_are_saved_and_the_view_lasts(browser, demo_capture, tiny_config, tmp_path):
    endless = ("--config", tiny_config, "--max-steps", 10**7)
    with (
        running("train", demo_capture, "--out", tmp_path, *endless, "--view") as (process, url),
        opened(browser, url) as tab,
    ):
        expect(tab.page.get_by_role("status").first).to_contain_text(re.compile(r"step [\d,]+.*PSNR"))
        before = tab.scene()
        tab.press("Add keyframe")
        tab.drag()
        tab.sees(differs_from(before))
        left_at = tab.at_rest(np.any)
        tab.press("Add keyframe")
        expect(tab.state).to_contain_text("2 keyframes")
        process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE) == 130
        file = tmp_path / "paths/unsaved.json"
        said = f"Training stopped. The keyframes are saved in {file}. To go on looking, run: nerfcli view {tmp_path}"
        expect(tab.page.get_by_text(said)).to_be_visible()
        reconnect(tab, left_at)
    assert len(json.loads(file.read_text())["keyframes"]) == 2
    assert read_header(tmp_path).numbers["step"] > 0


def test_a_page_says_that_its_server_was_killed_and_keeps_a_move_that_no_server_saw(browser, run, pipeline):
    with running("view", run) as (process, url), opened(browser, url) as tab:
        expect(tab.page.locator("#stopped")).to_be_hidden()
        tab.choose("Look through", pipeline.catalog.names[8])
        tab.at_rest(near(pipeline.cameras.poses[8, :, 3]))
        process.kill()
        expect(tab.page.get_by_text("The viewer has stopped. To go on looking, run: nerfcli view")).to_be_visible()
        tab.page.add_style_tag(content="#stopped { pointer-events: none }")
        reconnect(tab, tab.move_on())


def test_the_browser_plays_an_mp4_of_an_odd_size_in_its_true_colours(browser, cli, trained_run, tmp_path):
    for out in ("video.mp4", "frames"):
        size = "63x47" if out.endswith("mp4") else "64x48"
        cli("export", "video", trained_run, "--out", tmp_path / out, "--frames", 3, "--resolution", size)
    with browser.new_page() as page:
        data = base64.b64encode((tmp_path / "video.mp4").read_bytes()).decode()
        page.set_content(f'<video muted src="data:video/mp4;base64,{data}"></video>')
        shown = page.evaluate("""async () => {
            const video = document.querySelector("video");
            await Promise.all([video.play(), new Promise(ended => video.onended = ended)]);
            const context = new OffscreenCanvas(video.videoWidth, video.videoHeight).getContext("2d");
            context.drawImage(video, 0, 0);
            return [...context.getImageData(0, 0, video.videoWidth, video.videoHeight).data];
        }""")
    expected = np.asarray(Image.open(tmp_path / "frames/render_00002.png"))
    assert np.abs(np.reshape(shown, (48, 64, 4))[..., :3] - expected).mean() < 5

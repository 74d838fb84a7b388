"""The real command, in a real browser. Tests wait for what they expect, and never for a fixed time."""

import base64
import io
import json
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from nerfcli import checkpoint

pytestmark = pytest.mark.browser

PATIENCE = 120  # seconds; only a failure waits this long
MARKUP = "<img src=x onerror=document.title='run'>.png"


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=1000 * PATIENCE)
    with sync_playwright() as playwright:
        program = shutil.which("chromium") or playwright.chromium.executable_path
        if not Path(program).exists():
            pytest.skip("needs Chromium: install it, or run `playwright install chromium`")
        yield playwright.chromium.launch(executable_path=program, args=["--enable-unsafe-swiftshader"])


@contextmanager
def running(*arguments):
    command = [sys.executable, "-m", "nerfcli", *map(str, arguments), "--port", "0", "--device", "cpu"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            found = next(filter(None, (re.search(r"http://127\.0\.0\.1:\d+", line) for line in process.stdout)))
            yield process, found[0]
        finally:
            process.kill()


@contextmanager
def opened(browser, url):
    with browser.new_page(viewport={"width": 720, "height": 760}) as page:
        page.set_default_timeout(1000 * PATIENCE)
        page.goto(url)
        page.get_by_role("button", name="Add keyframe").wait_for()
        page.add_style_tag(content="[role=alert] { display: none }")  # a note on software rendering
        page.get_by_label("Draw them").uncheck()
        yield page


def scene(page):
    """What the canvas shows, at 32x48."""
    shot = page.screenshot(clip=page.locator("canvas").first.bounding_box())
    return np.asarray(Image.open(io.BytesIO(shot)).convert("RGB").resize((32, 48), Image.Resampling.BOX)).astype(int)


def until(page, wanted):
    deadline = time.monotonic() + PATIENCE
    while not wanted(picture := scene(page)):
        assert time.monotonic() < deadline, "the page never showed what was expected"
    return picture


def first_picture(page):
    return until(page, lambda picture: picture[16:32, 8:24].mean() < 230)


def differs_from(before):
    return lambda picture: np.abs(picture - before).mean() > 4


def drag(page):
    page.mouse.move(100, 300)
    page.mouse.down()
    page.mouse.move(260, 380, steps=3)
    page.mouse.up()


def field(page, label):
    """viser does not tie a text field to its label."""
    return page.get_by_text(label, exact=True).locator("xpath=following::*[self::input or self::textarea][1]")


def choose(page, label, option):
    page.get_by_role("combobox", name=label).click()
    page.get_by_role("option", name=option).click()


@pytest.fixture(scope="module")
def run(trained_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("viewed") / "<b>run"
    folder.mkdir()
    pipeline = checkpoint.load(trained_run)
    pipeline.catalog = replace(pipeline.catalog, names=[*pipeline.catalog.names[:-2], "\udcff.png", MARKUP])
    checkpoint.save(folder / checkpoint.FILE_NAME, pipeline)
    return folder


@pytest.fixture
def page(browser, run):
    with running("view", run) as (process, url), opened(browser, url) as page:
        yield page
        process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE) == 130
        assert "Traceback" not in process.stdout.read()


def frame_of(cli, run, path, folder, *options):
    status, _, errors = cli("export", "video", run, "--path", path, "--out", folder, *options)
    assert status == 0, errors
    image = Image.open(max(folder.iterdir()))
    return np.asarray(image.resize((32, 48), Image.Resampling.BOX)).astype(int)


def test_a_drag_changes_the_picture_and_a_saved_path_renders_what_the_page_shows(page, cli, run, tmp_path):
    before = first_picture(page)
    page.get_by_role("button", name="Add keyframe").click()
    expect(page.get_by_role("status")).to_have_text("1 keyframe")
    drag(page)
    until(page, differs_from(before))
    last = [before]
    until(page, lambda picture: last.append(picture) or np.array_equal(*last[-2:]))  # the camera glides to a stop
    page.get_by_role("button", name="Add keyframe").click()
    page.get_by_role("button", name="Save path").click()
    expect(page.get_by_role("status")).to_contain_text(f"Saved {run / 'paths' / 'path.json'}")

    width = round(page.locator("canvas").first.bounding_box()["width"])  # so that both pictures shrink alike
    rendered = frame_of(cli, run, run / "paths/path.json", tmp_path, "--frames", 2, "--resolution", width)
    assert differs_from(before)(rendered)
    until(page, lambda picture: np.abs(picture - rendered).mean() < 2)


def test_names_stay_text_and_choosing_a_camera_looks_through_it(page, cli, run, demo_capture):
    before = first_picture(page)
    choose(page, "Look through", MARKUP)
    assert page.title() != "run"
    until(page, differs_from(before))
    photographed = json.loads((demo_capture / "transforms_train.json").read_text())["frames"][-1]["transform_matrix"]
    field(page, "Name").fill("../outside")
    page.get_by_role("button", name="Add keyframe").click()
    page.get_by_role("button", name="Save path").click()
    expect(page.get_by_role("status")).to_contain_text("Not saved")
    field(page, "Name").fill("through")
    page.get_by_role("button", name="Save path").click()
    expect(page.get_by_role("status")).to_contain_text("Saved")
    saved = json.loads((run / "paths/through.json").read_text())["keyframes"][0]["transform_matrix"]
    np.testing.assert_allclose(saved, photographed, atol=1e-3)


def test_a_click_on_a_drawn_camera_jumps_to_it(page):
    page.get_by_label("Draw them").check()
    page.mouse.move(100, 300)
    page.mouse.wheel(0, 1200)
    chosen, deadline = page.get_by_role("combobox", name="Look through"), time.monotonic() + PATIENCE
    while chosen.input_value() == "(free)":
        assert time.monotonic() < deadline
        top = np.asarray(Image.open(io.BytesIO(page.screenshot())).convert("RGB"))[:250, :350].astype(int)
        for y, x in np.argwhere((np.abs(top - (240, 150, 40)) < (16, 35, 40)).all(-1))[5:6]:
            page.mouse.click(int(x), int(y))
    assert "train/" in chosen.input_value()


def test_depth_normals_and_the_crop_box_change_what_is_shown(page):
    color = first_picture(page)
    choose(page, "Show", "depth")
    depth = until(page, lambda picture: picture[0, 0].max() < 20)
    choose(page, "Show", "normals")
    until(page, differs_from(depth))
    choose(page, "Show", "color")
    until(page, lambda picture: np.abs(picture - color).mean() < 4)
    page.get_by_label("Crop", exact=True).check()
    expect(field(page, "For export")).to_have_value("--upright-box -1.00 -1.00 -1.00 1.00 1.00 1.00")
    top = page.locator(".multi-slider-thumb").last.bounding_box()
    page.mouse.move(top["x"] + 3, top["y"] + 3)
    page.mouse.down()
    page.mouse.move(top["x"] - 300, top["y"] + 3, steps=2)
    page.mouse.up()
    until(page, lambda picture: picture[16:32, 8:24].mean() > 245)


def test_training_shows_its_progress_and_saves_when_interrupted(browser, demo_capture, tiny_config, tmp_path):
    endless = ("--config", tiny_config, "--max-steps", 10**7)
    with (
        running("train", demo_capture, "--out", tmp_path, *endless, "--view") as (process, url),
        opened(browser, url) as page,
    ):
        expect(page.get_by_role("status").first).to_contain_text(re.compile(r"step [\d,]+.*PSNR"))
        before = first_picture(page)
        drag(page)
        until(page, differs_from(before))
        process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE) == 130
    assert checkpoint.read_header(tmp_path).numbers["step"] > 0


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

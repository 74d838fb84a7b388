"""`view --splat`."""

import base64
import io
import re
import signal

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import nerfcli
from nerfcli.evaluation.colors import to_bytes
from nerfcli.geometry.similarity import GL_AXES
from nerfcli.splats.formats import read_splats, write_splats
from nerfcli.splats.pipeline import SplatPipeline
from nerfcli.videos.paths.path import pinholes
from tests.splats.clouds import cloud
from tests.viewer.browsing import PATIENCE, Tab, running, until

pytestmark = pytest.mark.browser

UP = 0.6, 0, 0.8
HAS_PICTURE = "__viserMutable.backgroundMaterial.uniforms.enabled.value"


def difference(tab, pipeline, splats):
    """Between the browser's splats and ours, from the browser's camera, in levels of 255."""
    data = tab.page.locator("#splats[aria-busy=false]").evaluate("canvas => canvas.toDataURL()").partition(",")[2]
    shown = Image.open(io.BytesIO(base64.b64decode(data))).convert("RGB")
    pose = pipeline.frame.upright_to_field.pose(tab._pose()[:3] * GL_AXES)
    camera = pinholes(pose[None], tab.page.evaluate("__viserMutable.camera.fov"), shown.size)
    return np.abs(to_bytes(SplatPipeline(pipeline, splats).render(camera).color).numpy() - np.array(shown, int)).mean()


def test_the_browser_draws_the_splats_and_needs_no_server_to_move(browser, tiny_run, tmp_path):
    pipeline, file = nerfcli.load(tiny_run), tmp_path / "scene.spz"
    pipeline.frame.up = UP
    write_splats(file, cloud(400, sheen=0.25).moved(pipeline.frame.to_capture))
    splats = read_splats(file)
    with (
        running("view", tiny_run, "--splat", file, "--up", *UP) as (process, url),
        browser.new_page(viewport={"width": 640, "height": 400}, reduced_motion="reduce") as page,
    ):
        page.set_default_timeout(1000 * PATIENCE)
        page.goto(url)
        page.add_style_tag(content="[role=alert] { display: none }")  # a note on software rendering
        tab = Tab(page)

        def shows(splats):
            until(lambda: difference(tab, pipeline, splats), lambda levels: levels < 1)

        shows(splats)
        assert not page.evaluate(HAS_PICTURE)
        on_screen = Image.open(io.BytesIO(page.screenshot(clip=page.locator("#splats").bounding_box())))
        assert (np.asarray(on_screen.convert("RGB")).min(-1) < 200).mean() > 0.1

        tab.choose("Show", "depth")
        page.wait_for_function(HAS_PICTURE)
        tab.choose("Show", "color")
        page.wait_for_function(f"!{HAS_PICTURE}")

        tab.tick("Crop")
        expect(tab.field("For export")).to_have_value(re.compile(r"^--upright-box( \S+){6} --up 0.6 0 0.8$"))
        tab.field("For export").fill("0 -1 -1 1 1 1")
        expect(page.locator("code")).to_have_text("--upright-box 0 -1 -1 1 1 1 --up 0.6 0 0.8")
        tab.field("For export").blur()
        places = pipeline.frame.upright_to_field.then(pipeline.frame.to_capture).inverse().points(splats.means)
        shows(splats[np.flatnonzero((places[:, 0] > 0) & (np.abs(places).max(1) < 1))])
        tab.tick("Crop", False)
        shows(splats)

        process.send_signal(signal.SIGSTOP)
        before = tab.camera()[0]
        tab.drag()
        tab.at_rest(lambda position: np.linalg.norm(position - before) > 1)
        shows(splats)


def test_a_bad_file_is_refused_before_the_viewer_opens(cli, tiny_run, tmp_path):
    (tmp_path / "scene.ply").write_text("not splats")
    status, text, errors = cli("view", tiny_run, "--splat", tmp_path / "scene.ply", "--port", 0)
    assert (status, text) == (2, "")
    assert "scene.ply cannot be read as Gaussian splats" in errors

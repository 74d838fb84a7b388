"""`export page`, and its file in a real browser that has no network."""

import io
import json
import math
import re
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import nerfcli
from nerfcli import limits
from nerfcli.geometry.similarity import GL_AXES, Similarity
from nerfcli.page.views import view_of_object, view_of_scene
from nerfcli.splats.formats import read_splats, write_splats
from nerfcli.splats.pipeline import SplatPipeline
from nerfcli.videos.paths.path import pinholes
from tests.page.browsing import SIZE, blot, drag, opened, psnr, shown, touch
from tests.splats.clouds import cloud

NAME = "<img src=x onerror=document.title=1> & $script <!--"
in_a_browser = pytest.mark.browser


def export(cli, run, out, *options):
    status, text, errors = cli("export", "page", run, "--out", out, *options, "--json")
    assert status == 0, errors
    return json.loads(text)


def scene_file(run, path, degree=3, placement=None):
    """Strong harmonics and needles, which show any slip in the shader."""
    write_splats(path, cloud(600, degree, sheen=0.25).moved(nerfcli.load(run).frame.to_capture), placement)
    return path


@pytest.fixture(scope="module")
def made(cli, tiny_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    file = scene_file(tiny_run, folder / "scene.ply")
    return export(cli, tiny_run, folder / "scene.html", "--splat", file) | {"file": file}


def ours(run, file, camera, size=SIZE, turn=0):
    """From the page's first camera, or from one that has turned about the scene's up by so many degrees."""
    pipeline, splats = nerfcli.load(run), read_splats(file)
    to_field = pipeline.frame.to_capture.inverse()
    pose = to_field.pose(np.array(camera["transform_matrix"])[:3] * GL_AXES)
    if turn:
        pivot = view_of_object(splats.moved(to_field), pose, 1.0, False).pivot
        pose = Similarity(shift=-pivot).then(Similarity((0, 0, turn), shift=pivot)).pose(pose)
    fov = 2 * math.atan(math.tan(math.radians(camera["fov"]) / 2) * size[1] / min(size))
    picture = SplatPipeline(pipeline, splats).render(pinholes(pose[None], math.degrees(fov), size))
    return picture.color.clamp(0, 1).numpy()


@in_a_browser
@pytest.mark.parametrize("degree", range(4))
def test_the_page_draws_what_we_draw_from_its_camera(browser, cli, tiny_run, tmp_path, degree):
    file = scene_file(tiny_run, tmp_path / "scene.ply", degree, Similarity((80, 10, 0), 3.0, (5, 0, 0)))
    report = export(cli, tiny_run, tmp_path / "scene.html", "--splat", file)
    with opened(browser, report["out"]) as page:
        assert psnr(shown(page), ours(tiny_run, file, report["camera"])) > 40


@in_a_browser
def test_the_mouse_orbits_pans_and_zooms_and_the_button_resets(browser, tiny_run, made):
    with opened(browser, made["out"]) as page:
        first = shown(page)
        drag(page, (150, 0))  # the shorter side is half a turn
        assert psnr(shown(page), first) < 20
        assert psnr(shown(page), ours(tiny_run, made["file"], made["camera"], turn=-150)) > 40
        page.get_by_role("button", name="Reset view").click()
        assert np.array_equal(shown(page), first)
        drag(page, (20, -6), "right")
        np.testing.assert_allclose(blot(shown(page))[0] - blot(first)[0], (20, -6), atol=3)
        page.mouse.wheel(0, 300)
        assert blot(shown(page))[1] < 0.8 * blot(first)[1]


@in_a_browser
def test_keys_orbit_pan_zoom_and_reset(browser, tiny_run, made):
    with opened(browser, made["out"]) as page:
        first = shown(page)

        def after(key):
            for pressed in ("r", key, key):
                page.keyboard.press(pressed)
            return shown(page)

        assert psnr(after("ArrowLeft"), ours(tiny_run, made["file"], made["camera"], turn=14.4)) > 40
        np.testing.assert_allclose(blot(after("Shift+ArrowRight"))[0] - blot(first)[0], (14.4, 0), atol=3)
        assert blot(after("-"))[1] < 0.85 * blot(first)[1]
        assert np.array_equal(after("Home"), first)


@in_a_browser
def test_it_fits_a_phone_and_follows_fingers(browser, tiny_run, made):
    with opened(browser, made["out"], (320, 568), is_mobile=True, has_touch=True) as page:
        first = shown(page)
        assert page.evaluate("[innerWidth, document.documentElement.scrollWidth]") == [320, 320]
        for part in ("h1", "#reset", "#help"):
            box = page.locator(part).bounding_box()
            assert 0 <= box["x"] < box["x"] + box["width"] <= 320
            assert 0 <= box["y"] < box["y"] + box["height"] <= 568
        assert "Pinch" in page.inner_text("#help")
        assert first[:, [0, -1]].mean() > 0.99  # all of the object is in view
        touch(page, [(100, 300)], [(180, 300)])
        assert psnr(shown(page), ours(tiny_run, made["file"], made["camera"], (320, 568), turn=-45)) > 40
        page.get_by_role("button", name="Reset view").tap()
        touch(page, [(60, 250), (260, 250)], [(110, 310), (210, 310)])
        centre, spread = blot(shown(page))
        assert spread == pytest.approx(blot(first)[1] / 2, rel=0.15)
        assert 25 < centre[1] - blot(first)[0][1] < 70


NO_WEBGL = "HTMLCanvasElement.prototype.getContext = () => null"


@in_a_browser
@pytest.mark.parametrize(
    ("options", "cause"), [({"before": NO_WEBGL}, "no WebGL2"), ({"java_script_enabled": False}, "JavaScript")]
)
def test_a_browser_that_cannot_draw_shows_a_still_picture_and_says_why(browser, tiny_run, made, options, cause):
    with opened(browser, made["out"], (400, 400), **options) as page:
        assert re.search(f"still picture, because .*{cause}", page.inner_text("footer"))
        assert page.get_by_role("button").count() == 0
        still = np.asarray(Image.open(io.BytesIO(page.screenshot())).convert("RGB")) / 255
    assert psnr(still[60:320], ours(tiny_run, made["file"], made["camera"], (400, 400))[60:320]) > 28


@in_a_browser
def test_losing_webgl_brings_back_the_still_picture(browser, made):
    with opened(browser, made["out"]) as page:
        shown(page)
        page.locator("#view").evaluate(
            "view => view.getContext('webgl2').getExtension('WEBGL_lose_context').loseContext()"
        )
        page.get_by_text("reload to try again").wait_for()
        assert page.locator("#still").is_visible()


@in_a_browser
def test_a_fitted_page_shows_the_run_and_its_name_stays_text(browser, cli, trained_run, tmp_path):
    run = shutil.copytree(trained_run, tmp_path / NAME)
    options = "--max-steps", 60, "--count", 1500
    report = export(cli, run, tmp_path / "demo.html", *options)
    assert cli("export", "splat", run, "--out", tmp_path / "demo.ply", *options)[0] == 0
    assert (report["steps"], report["views"]) == (60, 4)
    with opened(browser, report["out"]) as page:
        assert psnr(shown(page), ours(run, tmp_path / "demo.ply", report["camera"])) > 40
        assert page.title() == page.text_content("h1") == NAME
        assert page.locator("img").count() == 1


@in_a_browser
def test_a_page_stays_right_at_a_pixel_ratio_of_2_and_when_it_is_smaller_than_the_photographs(browser, tiny_run, made):
    for size, ratio in ((120, 90), 2), ((44, 32), 1):
        with opened(browser, made["out"], size, device_scale_factor=ratio) as page:
            pixels = size[0] * ratio, size[1] * ratio
            assert psnr(shown(page), ours(tiny_run, made["file"], made["camera"], pixels)) > 38


@in_a_browser
def test_a_file_that_was_cut_short_says_so(browser, made, tmp_path):
    whole = Path(made["out"]).read_bytes()
    with opened(browser, made["out"]) as page:
        for part in (b"data:image/jpeg", b'id="settings"', b'id="splats"', b"class Camera"):
            (tmp_path / "short.html").write_bytes(whole[: whole.index(part) + 100])
            page.goto(f"file://{tmp_path}/short.html")
            assert "cut short" in page.inner_text("footer")
            assert page.locator("#still").is_visible() == (part != b"data:image/jpeg")


@in_a_browser
def test_the_hint_hides_none_of_the_object_and_fades_after_a_move(browser, made):
    with opened(browser, made["out"], reduced_motion="reduce") as page:
        for width, height in (480, 270), (360, 360), (280, 400):
            page.set_viewport_size({"width": width, "height": height})
            picture, (x, y, across, down) = shown(page), map(round, page.locator("#help").bounding_box().values())
            assert picture[y : y + down, x : x + across].min() > 0.8 > picture.min()
        drag(page, (20, 0))
        page.locator("#help").wait_for(state="hidden")


@in_a_browser
def test_an_embedded_page_lets_its_host_scroll_until_it_is_clicked(browser, made, tmp_path):
    manual = (Path(__file__).parents[2] / "docs/page.md").read_text(encoding="utf-8")
    lines = re.search("```html\n(.*?)```", manual, re.DOTALL)[1].replace("demo.html", f"file://{made['out']}")
    (tmp_path / "host.html").write_text(f"<body style='height: 9000px; margin: 0'>{lines}")
    with opened(browser, tmp_path / "host.html", (280, 400), has_touch=True, reduced_motion="reduce") as host:
        page = host.frames[1]
        first = shown(page)

        def wheel():
            host.mouse.move(140, 100)
            host.mouse.wheel(0, 60)

        def swipe():
            touch(host, *([(140, y)] for y in (150, 120, 90)), end="touchCancel")  # with no fling

        def scrolls_host(*moves):
            before = shown(page)
            for move in moves:
                move()
                host.wait_for_function("scrollY > 0")
                host.evaluate(
                    "async () => { do { scrollTo(0, 0); await new Promise(w => setTimeout(w, 150)) } while (scrollY) }"
                )
            assert np.array_equal(shown(page), before)

        def moves_scene(*moves):
            for move in moves:
                before = shown(page)
                move()
                assert not np.array_equal(shown(page), before)
                assert host.evaluate("scrollY") == 0

        page_down = partial(host.keyboard.press, "PageDown")
        scrolls_host(wheel, swipe, page_down)
        host.touchscreen.tap(140, 100)
        assert np.array_equal(shown(page), first)
        moves_scene(swipe, wheel)
        page.get_by_role("button", name="Done").tap()
        scrolls_host(swipe)
        host.mouse.click(140, 100)
        moves_scene(partial(host.keyboard.press, "ArrowLeft"))
        host.keyboard.press("Escape")
        scrolls_host(page_down, wheel)
        page.get_by_role("button", name="Full screen").click()
        host.wait_for_function("document.fullscreenElement")


def test_the_title_and_the_front_are_the_authors(cli, tiny_run, made, tmp_path):
    pipeline, options = nerfcli.load(tiny_run), ("--splat", made["file"], "--title", "Tom & <Jerry>")
    for frame in (3, 14):
        report = export(cli, tiny_run, tmp_path / "a.html", *options, "--front", pipeline.catalog.names[frame])
        backward = pipeline.frame.to_capture.pose(pipeline.cameras.poses[frame].double().numpy())[:, 2] * -1
        assert np.array(report["camera"]["transform_matrix"])[:3, 2] @ backward > 0.99
    assert "<title>Tom &amp; &lt;Jerry&gt;</title>" in (tmp_path / "a.html").read_text(encoding="utf-8")


def test_the_first_camera_is_level_for_the_up_that_is_given(cli, tiny_run, made, tmp_path):
    camera = export(cli, tiny_run, tmp_path / "a.html", "--splat", made["file"], "--up", 0.6, 0, 0.8)["camera"]
    right, up, _ = np.array([0.6, 0, 0.8]) @ np.array(camera["transform_matrix"])[:3, :3]
    assert (abs(right) < 1e-9) and up > 0.3


def test_a_whole_scene_starts_at_a_camera_and_a_part_cut_out_of_it_fills_the_picture():
    pose = np.array([[1.0, 0, 0, 0], [0, 0, 1, -2], [0, -1, 0, 0.3]])
    assert view_of_object(cloud(2000).moved(Similarity(scale=10)), pose, 0.5, True) is None
    np.testing.assert_allclose(view_of_scene(pose[None], pose, 0.5).pose, pose, atol=1e-9)
    part = cloud(2000).moved(Similarity(scale=0.1, shift=(0.4, 0, 0)))
    close = view_of_object(part, pose, 0.5, True).pose
    x, y, z = ((part.means.numpy() - close[:, 3]) @ close[:, :3]).T
    assert np.quantile(np.maximum(abs(x), abs(y)) / z, 0.99) == pytest.approx(0.8 * 0.5, rel=0.1)


def test_a_box_crops_the_file_and_options_of_a_fit_are_named_as_unused(cli, tiny_run, made, tmp_path):
    options = "--splat", made["file"], "--upright-box", 0, -9, -9, 9, 9, 9, "--max-steps", 5, "--json"
    _, text, errors = cli("export", "page", tiny_run, "--out", tmp_path / "a.html", *options)
    inside = nerfcli.load(tiny_run).frame.points_to_field(read_splats(made["file"]).means)[:, 0] > 0
    assert json.loads(text)["splats"] == inside.sum() < made["splats"]
    assert "--max-steps will not be used" in errors


def test_mistakes_are_refused_and_write_nothing(cli, tiny_run, made, tmp_path, monkeypatch):
    write_splats(tmp_path / "none.ply", cloud(0))
    (tmp_path / "short.ply").write_bytes(made["file"].read_bytes()[:-9])
    monkeypatch.setattr(limits, "BROWSER_SPLATS", 599)
    for options, cause in [
        (["--out", tmp_path / "a.spz"], "must end in .html"),
        (["--splat", tmp_path / "none.ply"], "holds no splats"),
        (["--splat", tmp_path / "short.ply"], "too short"),
        (["--splat", made["file"], "--upright-box", 8, 8, 8, 9, 9, 9], "lies in the box"),
        (["--splat", made["file"]], "limit is 599"),
        (["--count", 600], "limit is 599"),
        (["--front", "nobody.png"], "no frame has that name"),
        (["--front", "r_000"], "2 frames have that name"),
        (["--path", tmp_path / "nowhere.json"], "nowhere.json"),
        (["--path", tmp_path / "short.ply"], "short.ply"),
    ]:
        status, _, errors = cli("export", "page", tiny_run, "--out", tmp_path / "a.html", *options)
        assert (status, cause in errors) == (2, True), errors
    assert sorted(path.name for path in tmp_path.iterdir()) == ["none.ply", "short.ply"]

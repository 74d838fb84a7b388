"""Where a page's camera goes, in scenes of flat splats whose true surfaces are known."""

import json
import math
import time

import numpy as np
import pytest
import torch

from nerfcli.geometry.cameras import Cameras
from nerfcli.geometry.similarity import GL_AXES, Similarity
from nerfcli.page.export import Staging, export_page
from nerfcli.splats.gaussians import Splats
from nerfcli.videos.paths.choosing import generate, read_path
from nerfcli.videos.paths.files import square
from nerfcli.videos.paths.generated import facing
from tests.page.browsing import drag, opened, settle, touch
from tests.solids import ball, cameras_around, pipeline_of

in_a_browser = pytest.mark.browser
WINDOW = 200, 150
ROOM, PILLAR = ((0, 0, 0), (1, 0.8, 0.35)), ((0.1, 0, 0), (0.12, 0.12, 0.35))  # middles and half sides
BLOCKS = ((0, 0, -0.25), (0.5, 0.4, 0.15)), ((0.25, 0, 0.2), (0.2, 0.2, 0.3))
# Notes the eye and the axes of each picture, as the GPU is given them, and spares it the drawing.
SPY = """
const names = new Map(), gl = WebGL2RenderingContext.prototype, locate = gl.getUniformLocation;
gl.getUniformLocation = function (program, name) {
  const place = locate.call(this, program, name);
  return names.set(place, name), place;
};
window.drawn = {};
gl.drawElements = gl.blitFramebuffer = gl.clear = () => {};
for (const setter of ["uniform3fv", "uniformMatrix3fv", "uniform1f"]) {
  const set = gl[setter];
  gl[setter] = function (place, ...rest) {
    (drawn[names.get(place)] ??= []).push(rest.at(-1));
    set.call(this, place, ...rest);
  };
}
"""


def outside(points, box):
    """The signed distance."""
    excess = np.abs(np.subtract(points, box[0])) - box[1]
    return np.linalg.norm(excess.clip(0), axis=-1) + excess.max(-1).clip(max=0)


def tiled(*boxes, step):
    means, scales = [], []
    for middle, half in boxes:
        for axis in range(3):
            ticks = [[-h, h] if i == axis else np.linspace(-h, h, 1 + round(2 * h / step)) for i, h in enumerate(half)]
            means.append(np.stack(np.meshgrid(*ticks), -1).reshape(-1, 3) + middle)
            scales.append(np.tile(np.where(np.arange(3) == axis, 0.002, 0.55 * step), (len(means[-1]), 1)))
    means, scales = torch.tensor(np.vstack(means)), torch.tensor(np.vstack(scales)).float()
    unturned, colors = torch.eye(4)[[0] * len(means)], (9 * means).sin().float()[:, None]
    return Splats(means, scales.log(), unturned, torch.full((len(means),), 5.0), colors)


def written(pipeline, splats, out, **staging):
    return export_page(pipeline, splats.moved(pipeline.frame.to_capture), out, Staging("", **staging)).facts | {
        "out": out
    }


@pytest.fixture(scope="module")
def walked():
    """Round the pillar, turning all the while."""
    turns = np.linspace(0, 1.9 * np.pi, 48)
    places = np.column_stack([0.6 * np.cos(turns), 0.45 * np.sin(turns), 0.1 + 0 * turns])
    cameras = Cameras.pinhole(torch.tensor(facing(places, 5 * turns, -0.15 + 0.2 * np.sin(7 * turns))), 70, (40, 30))
    return pipeline_of(lambda p: 0.35 - p[:, 2].abs(), "room", cameras)


@pytest.fixture(scope="module")
def room(walked, tmp_path_factory):
    return written(walked, tiled(ROOM, PILLAR, step=0.08), tmp_path_factory.mktemp("room") / "a.html")


@pytest.fixture(scope="module")
def circled():
    return pipeline_of(ball, cameras=cameras_around(16, 3, (0.2, 0.7)))


@pytest.fixture(scope="module")
def blocks(circled, tmp_path_factory):
    return written(circled, tiled(*BLOCKS, step=0.06), tmp_path_factory.mktemp("blocks") / "a.html")


def visit(browser, scene, size=WINDOW, reduced_motion="reduce", **options):
    return opened(browser, scene["out"], size, SPY, reduced_motion=reduced_motion, **options)


def pose(page):
    settle(page)
    axes, eye = page.evaluate("[drawn.axes.at(-1), drawn.eye.at(-1)]")
    return np.column_stack([np.reshape(axes, (3, 3)).T, eye])


def pixel_of(page, point):
    camera, size = pose(page), np.array([*page.viewport_size.values()])
    local = (point - camera[:, 3]) @ camera[:, :3]
    focal = page.evaluate("drawn.focal.at(-1) * innerWidth / document.querySelector('canvas').width")
    return (size / 2 + focal * local[:2] / local[2]).tolist()


def stated(pipeline, camera):
    return pipeline.frame.to_capture.inverse().pose(np.array(camera["transform_matrix"])[:3] * GL_AXES)


def wander(page, count):
    """Every eye that is drawn during seeded random moves."""
    random = np.random.default_rng(0)
    settle(page)
    for kind in random.integers(7, size=count):
        x, y = random.uniform((40, 45), (160, 105)).tolist()
        page.mouse.move(x, y)
        if kind < 2:
            drag(page, random.uniform((-30, -60), (160, 55)).tolist(), ("left", "right")[kind])
        elif kind < 4:
            for _ in range(2):
                page.mouse.wheel(0, random.uniform(-700, 300))
        elif kind == 4:
            page.mouse.dblclick(x, y)
        elif kind == 5:
            page.mouse.click(x, 105)
        else:
            page.keyboard.type(random.choice([*"wasd"]) * 8)
    settle(page)
    return np.array(page.evaluate("drawn.eye"))


@in_a_browser
def test_random_moves_never_take_a_walker_into_a_wall(browser, room):
    with visit(browser, room) as page:
        eyes = wander(page, 70)
    gaps = np.minimum(-outside(eyes, ROOM), outside(eyes, PILLAR))
    assert 0.04 < gaps.min() < 0.2
    assert np.ptp(eyes[:, :2], axis=0).min() > 0.7


@in_a_browser
def test_random_moves_never_take_an_orbit_into_the_object_or_under_it(browser, blocks):
    with visit(browser, blocks) as page:
        eyes, rises = wander(page, 70), np.array(page.evaluate("drawn.axes"))[:, 8]
    assert 0.1 < min(outside(eyes, block).min() for block in BLOCKS) < 0.3
    assert eyes[:, 2].min() > -0.4
    assert math.degrees(math.asin(rises.max())) == pytest.approx(-5, abs=4)


@in_a_browser
def test_zoom_goes_toward_the_pointer_and_a_double_tap_to_the_thing(browser, blocks):
    with visit(browser, blocks, has_touch=True) as page:
        thing = np.array([0.05, -0.1, 0.2])
        place = np.round(pixel_of(page, thing)).tolist()
        page.mouse.move(*place)
        for _ in range(8):
            page.mouse.wheel(0, -300)
        np.testing.assert_allclose(pixel_of(page, thing), place, atol=15)
        assert 0.15 < np.linalg.norm(pose(page)[:, 3] - thing) < 0.6
        page.keyboard.press("r")
        far = np.linalg.norm(pose(page)[:, 3] - thing)
        session, now = page.context.new_cdp_session(page), time.time()
        for i, fingers in enumerate([[{"x": place[0], "y": place[1]}], []] * 2):  # quickly, however slow the machine is
            kind = "touchStart" if fingers else "touchEnd"
            session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers, "timestamp": now + i / 20})
        np.testing.assert_allclose(pixel_of(page, thing), np.divide(WINDOW, 2), atol=8)
        assert np.linalg.norm(pose(page)[:, 3] - thing) < far / 2


@in_a_browser
def test_in_a_room_one_looks_round_and_walks(browser, room):
    link = "#at=-0.7,-0.4,0.1,0,3.1416,0.3,0.7"  # along a wall
    with visit(browser, room, (200, 300), link=link, has_touch=True) as page:
        start = pose(page)
        np.testing.assert_allclose(start[:, 3], (-0.7, -0.4, 0.1))
        page.touchscreen.tap(*pixel_of(page, np.array([0, -0.45, 0.3])))  # not the floor
        np.testing.assert_allclose(pose(page), start)
        page.touchscreen.tap(*pixel_of(page, np.array([0, -0.45, -0.35])))
        np.testing.assert_allclose(pose(page)[:, 3], (0, -0.45, 0.1), atol=0.1)
        there = pose(page)
        page.keyboard.down("s")
        page.wait_for_function("() => drawn.eye.at(-1)[0] < -0.5")
        page.keyboard.up("s")
        np.testing.assert_allclose(pose(page)[1:], there[1:], atol=0.01)
        back = pose(page)
        touch(page, [(80, 150)], [(120, 150)])
        np.testing.assert_array_equal(pose(page)[:, 3], back[:, 3])
        assert pose(page)[1, 2] > 0.3  # the room followed the finger, so the view turned left


@in_a_browser
def test_a_link_names_a_viewpoint_or_any_view_but_none_in_a_wall(browser, walked, room):
    with visit(browser, room, link="#view=2") as page:
        np.testing.assert_allclose(pose(page), stated(walked, room["viewpoints"][1]), atol=1e-6)
        drag(page, (40, 0))
        turned = pose(page)
        page.wait_for_url("**#at=*")
        page.reload()
        np.testing.assert_allclose(pose(page), turned, atol=1e-3)
        for link in ("#at=1,0,0.1,0,0,0,0.5", "#at=5,0,0.1,0,0,0,0.5", "#at=1,x", "#view=99", "#view=length"):
            page.keyboard.press("2")
            page.evaluate("link => new Promise(done => { onhashchange = () => done(); location.hash = link })", link)
            np.testing.assert_allclose(pose(page), stated(walked, room["camera"]), atol=1e-6)


def test_a_room_has_level_viewpoints_that_show_different_sides(walked, room):
    poses = np.array([stated(walked, camera) for camera in room["viewpoints"]])
    assert room["motion"] == "walk" and 3 <= len(poses) <= 5 and room["camera"] == room["viewpoints"][0]
    assert np.abs(poses[:, 2, 2]).max() < 1e-6
    assert np.linalg.norm(poses[:, :, 2].mean(0)) < 0.5


def test_the_video_of_a_room_is_a_level_walk(walked):
    path = generate(walked, "tour", None, (40, 30))
    assert path.frames > 30 * 25  # nearly five turns of the head
    assert path.cameras(5, (40, 30)).poses[:, 2, 2].abs().max() < 1e-6


@in_a_browser
def test_keyframes_become_viewpoints_and_a_tour(browser, circled, tmp_path):
    poses, file = cameras_around(3, 2.5, (0.1, 0.6)).poses.numpy(), tmp_path / "path.json"
    matrices = [square(each * GL_AXES) for each in circled.frame.to_capture.pose(poses)]
    file.write_text(json.dumps({"seconds": 1, "keyframes": [{"transform_matrix": m, "fov": 30} for m in matrices]}))
    scene = written(circled, tiled(*BLOCKS, step=0.1), tmp_path / "a.html", path=read_path(circled, file))
    assert [camera["fov"] for camera in scene["viewpoints"]] == pytest.approx([30] * 3)
    with visit(browser, scene, reduced_motion="no-preference") as page:
        np.testing.assert_allclose(pose(page), poses[0], atol=1e-5)
        page.get_by_role("button", name="Viewpoint 2").click()
        np.testing.assert_allclose(pose(page), poses[1], atol=1e-5)
        page.evaluate("drawn.eye = []")
        page.get_by_role("button", name="Play the tour").click()
        np.testing.assert_allclose(pose(page), poses[2], atol=1e-4)
        eyes = np.array(page.evaluate("drawn.eye"))
        assert np.linalg.norm(eyes[:, None] - poses[:, :, 3], axis=-1).min(1).max() > 0.3  # it passed between them


@pytest.mark.parametrize("kind", ["object", "unbounded", "room", "forward", "aerial"])
def test_one_camera_and_invisible_splats_still_give_a_page(kind, tmp_path):
    splats = tiled(ROOM, step=0.5).moved(Similarity(scale=9))
    splats.opacity_logits[:] = -9
    written(pipeline_of(ball, kind, cameras_around(1, 3, (0.2, 0.2))), splats, tmp_path / "a.html")
    settings = (tmp_path / "a.html").read_text(encoding="utf-8").partition('json">')[2].partition("<")[0]
    json.loads(settings, parse_constant=pytest.fail)

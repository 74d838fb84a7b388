import json

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import binary_dilation

from nerfcli.config import DataConfig
from nerfcli.data import borders
from nerfcli.data.dataset import Dataset
from nerfcli.data.images import read_photograph
from nerfcli.data.reading import read_capture
from nerfcli.data.synthetic import write_scene
from tests.data.formats.captures import PATHS, frames_of, save_json

WIDTH, HEIGHT = 320, 240
Y, X = np.mgrid[:HEIGHT, :WIDTH] + 0.5
RADIUS = np.hypot(X - WIDTH / 2, Y - HEIGHT / 2)
NAMES = [name.replace("png", "jpg") for name in PATHS]


def scene(seed):
    coarse = np.random.default_rng(seed).integers(30, 230, (12, 16, 3), np.uint8)
    return np.asarray(Image.fromarray(coarse).resize((WIDTH, HEIGHT), Image.Resampling.BILINEAR))


def painted(picture, where, color):
    return np.where(where[..., None], color, picture).astype(np.uint8)


def box(top=0, foot=0, left=0, right=0):
    """What lies outside it."""
    return (top > Y) | (HEIGHT - foot < Y) | (left > X) | (WIDTH - right < X)


def written(folder, draw, names=NAMES, **keys):
    (folder / "images").mkdir()
    for index, name in enumerate(names):
        Image.fromarray(draw(index)).save(folder / name, quality=80)
    return save_json(folder, frames_of(names), w=WIDTH, h=HEIGHT, **keys)


def left_out(folder, **config):
    used = read_photograph(read_capture(folder, DataConfig(**config)), 0, (WIDTH, HEIGHT), DataConfig()).used
    return np.zeros((HEIGHT, WIDTH), bool) if used is None else ~used.numpy()


def assert_just(found, border, margin=3):
    assert found[border].all()
    assert not found[~binary_dilation(border, np.ones((3, 3)), margin)].any()


BORDERS = {
    "three rows at the foot": (box(foot=3), 0),
    "one row at the top": (box(top=1), 0),
    "green rows": (box(foot=4), (0, 135, 0)),
    "letterbox": (box(top=30, foot=30), 0),
    "letterbox in video's black": (box(top=29, foot=27), 16),
    "portrait video": (box(left=93, right=93), 0),
    "padding on one side": (box(right=50), 0),
    "white frame": (box(12, 12, 12, 12), 255),
    "instant print": (box(12, 50, 12, 12), 245),
    "grey frame": (box(9, 9, 9, 9), 70),
    "bars all round": (box(20, 20, 27, 27), 0),
    "fisheye's corners": (RADIUS > 170, 0),
    "circle cut by the frame": (RADIUS > 130, 0),
    "corners and rows": ((RADIUS > 170) | box(foot=3), 0),
    "undistorted": (np.abs(Y - 120) > 110 + 10 * (X / 160 - 1) ** 2, 0),
}


@pytest.mark.parametrize("name", BORDERS)
def test_a_border_is_left_out_and_little_else(tmp_path, caplog, name):
    caplog.set_level("INFO", "nerfcli")
    border, color = BORDERS[name]
    assert_just(left_out(written(tmp_path, lambda index: painted(scene(index), border, color))), border)
    assert "same in every frame is left out" in caplog.text


def test_a_fisheyes_whole_circle_loses_its_flare_and_its_soft_edge(tmp_path):
    share = ((106 - np.hypot(X - 165, Y - 117)) / 4).clip(0, 1)[..., None]
    written(tmp_path, lambda index: np.uint8(share * scene(index) + (1 - share) * 3 * index), is_fisheye=True)
    assert_just(left_out(tmp_path), share[..., 0] < 0.7, margin=4)


def test_a_rim_that_breathes_with_the_focus_is_left_out_of_every_frame(tmp_path):
    rims = [box(*[4 + index % 3] * 4) for index in range(10)]
    assert_just(left_out(written(tmp_path, lambda index: painted(scene(index), rims[index], 0))), rims[2])


def test_a_bar_is_found_beside_a_backdrop_which_stays(tmp_path):
    bars = box(top=30, foot=30)
    written(tmp_path, lambda index: painted(painted(scene(index), RADIUS > 60, 255), bars, 0))
    assert_just(left_out(tmp_path), bars)


def test_a_caption_goes_with_its_bar(tmp_path):
    bars, caption = box(top=30, foot=30), ~box(220, 10, 130, 130)
    assert_just(left_out(written(tmp_path, lambda index: painted(painted(scene(index), bars, 0), caption, 255))), bars)


def test_a_transparent_border_is_not_empty_space(tmp_path):
    alpha = np.uint8(255) * (RADIUS < 170)
    dataset = Dataset(read_capture(written(tmp_path, lambda index: np.dstack([scene(index), alpha]), PATHS)))
    assert dataset.has_ignored
    assert not dataset.transparent


def test_a_large_picture_is_looked_at_reduced(tmp_path, monkeypatch):
    monkeypatch.setattr(borders, "SIDE", WIDTH // 2)
    assert_just(left_out(written(tmp_path, lambda index: painted(scene(index), box(foot=3), 0))), box(foot=3), 5)


def test_inspect_counts_a_border_as_a_mask_and_an_option_keeps_it(tmp_path, cli):
    written(tmp_path, lambda index: painted(scene(index), box(top=30, foot=30), 0))
    frames = json.loads(cli("inspect", tmp_path, "--json")[1])["frames"]
    assert [frame["used_fraction"] for frame in frames] == [pytest.approx(0.745, abs=0.005)] * 10
    assert not left_out(tmp_path, ignore_masks="none").any()


def test_held_out_frames_have_no_say(tmp_path):
    written(tmp_path, lambda index: painted(scene(index), box(foot=20 if index % 8 else 0), 0))
    assert_just(left_out(tmp_path), box(foot=20))


def test_a_capture_without_a_border_costs_one_picture(tmp_path, monkeypatch):
    read, decode = [], borders.read_color
    monkeypatch.setattr(borders, "read_color", lambda *arguments: read.append(arguments) or decode(*arguments))
    read_capture(written(tmp_path, scene))
    assert len(read) == 1


def skyline(index):
    return 20 + 9 * (index % 4) + 8 * np.sin(X / 20 + index) > Y


OUTLINES = {
    "ball": lambda _: RADIUS > 100,
    "can seen from its middle": lambda _: box(20, 20, 110, 110),
    "can cut by the foot": lambda _: box(20, 0, 110, 110),
    "vase cut by the frame": lambda _: np.abs(X - 160) > 70 + 25 * np.sin(Y / 40),
    "turning box": lambda index: box(0, 0, *[90 + 6 * index] * 2),
    "large object": lambda index: 150 + 25 * np.sin(5 * np.arctan2(Y - 120, X - 160) + index) < RADIUS,
    "far edge of a round table": lambda _: np.hypot(X - 160, Y - 230) > 235,
    "skyline": skyline,
    "sky over the sea": lambda _: box(top=60),
    "ball on a plain floor": lambda _: box(foot=130) & (RADIUS > 30),
    "horizon that comes near the top": lambda index: box(top=3 + 30 * (index % 3)),
    "bars in some frames": lambda index: box(top=30, foot=30) & (index < 5),
}


@pytest.mark.parametrize("color", [0, 255])
@pytest.mark.parametrize("name", OUTLINES)
def test_a_plain_backdrop_or_sky_keeps_its_pixels(tmp_path, name, color):
    assert not left_out(written(tmp_path, lambda index: painted(scene(index), OUTLINES[name](index), color))).any()


@pytest.mark.parametrize("kind", ["demo", "spheres"])
@pytest.mark.parametrize(("size", "cut"), [(24, 0), (48, 8), (96, 20)])
def test_a_small_or_closely_framed_object_keeps_its_empty_space(tmp_path, kind, size, cut):
    write_scene(tmp_path, kind, size=size, views=8, test_views=1)
    for path in tmp_path.rglob("*.png"):
        Image.open(path).crop((cut, cut, size - cut, size - cut)).save(path)
    assert not read_capture(tmp_path).borders


STILL = {
    "room": scene(99),
    "black table before a wall": painted(scene(99), box(foot=50), 0),
    "white wall over a table": painted(np.full_like(scene(0), 120), box(top=130), 255),
    "graded backdrop": painted(scene(0), Y > 0, Y[..., None] / 2),
    "dark corners": painted(scene(0), Y > 0, (600 - 3.5 * RADIUS[..., None]).clip(0, 200)),
}


@pytest.mark.parametrize("name", STILL)
def test_a_turntables_still_background_keeps_its_pixels(tmp_path, name):
    assert not left_out(written(tmp_path, lambda index: painted(STILL[name], RADIUS < 60, scene(index)))).any()


@pytest.mark.parametrize("lit", [np.ones_like(Y), np.exp(-((RADIUS / 110) ** 2)), np.exp(-(((Y - 120) / 50) ** 2))])
def test_the_night_keeps_its_pixels(tmp_path, lit):
    written(tmp_path, lambda index: np.uint8(255 * (scene(index) / 230) ** 6 * lit[..., None]))
    assert not left_out(tmp_path).any()

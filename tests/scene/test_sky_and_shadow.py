"""What is left to the background: a sky, and the shadow on a plain floor."""

import json

import numpy as np
import pytest
import torch
import trimesh
from PIL import Image
from scipy import ndimage

import nerfcli
from nerfcli.config import DataConfig, SceneConfig
from nerfcli.geometry.frame import SceneFrame
from nerfcli.scene.fit import fit_scene
from nerfcli.scene.matching import _exposure_step, match_corners
from nerfcli.scene.shadow import find_shadow
from nerfcli.scene.sky import Skyline, shows_sky

WIDTH, HEIGHT, FOCAL = 128, 96, 110.0
NOISE = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(48, 48, 48)), 0.8) * 1.2


def drawn(folder, eyes_and_targets, paint):
    """A capture whose pictures `paint(eye, directions)` gives. z is up."""
    (folder / "images").mkdir(parents=True)
    y, x = np.mgrid[:HEIGHT, :WIDTH] + 0.5
    local, frames = np.stack([x - WIDTH / 2, HEIGHT / 2 - y, np.full_like(x, -FOCAL)], -1), []
    for number, (eye, target) in enumerate(eyes_and_targets):
        back = np.subtract(eye, target) / np.linalg.norm(np.subtract(eye, target))
        right = np.cross([0, 0, 1], back) / np.hypot(*back[:2])
        pose = np.vstack([np.column_stack([right, np.cross(back, right), back, eye]), [0, 0, 0, 1]])
        directions = local @ pose[:3, :3].T / np.linalg.norm(local, axis=-1, keepdims=True) + 1e-12
        picture = (paint(np.array(eye), directions).clip(0, 1) * 255).round().astype(np.uint8)
        Image.fromarray(picture).save(folder / f"images/{number:02}.png")
        frames.append({"file_path": f"images/{number:02}.png", "transform_matrix": pose.tolist()})
    (folder / "transforms.json").write_text(json.dumps({"fl_x": FOCAL, "w": WIDTH, "h": HEIGHT, "frames": frames}))
    return nerfcli.read_capture(folder)


def ring(radius, height, count=32):
    turns = np.arange(count) * 2 * np.pi / count
    return [(radius * np.cos(turn), radius * np.sin(turn), height(number)) for number, turn in enumerate(turns)]


def enclosure(folder, reach, top, above, white_wall=False, aim=1.7, views=None):
    """Mottled ground, and walls `reach` away and `top` high, with one colour above them. The eye is at 1.5."""

    def paint(eye, directions):
        ends = np.where(directions > 0, [reach, reach, top], [-reach, -reach, 0])
        steps = (ends - eye) / directions
        points, side = eye + directions * steps.min(-1, keepdims=True), steps.argmin(-1)
        grey = 0.35 + ndimage.map_coordinates(NOISE, np.moveaxis(points * 20 / reach + 24, -1, 0), order=1, mode="wrap")
        color = grey[..., None] * [1, 0.9, 0.6]
        color[(side == 0) & (directions[..., 0] > 0) & white_wall] = 0.8
        color[(side == 2) & (directions[..., 2] > 0)] = above
        return color

    capture = drawn(folder, views or [(eye, (0, 0, aim)) for eye in ring(1.5, lambda _: 1.5)], paint)
    dataset = nerfcli.Dataset(capture)
    return capture, dataset, SceneFrame(fit_scene(capture, dataset, SceneConfig()))


@pytest.mark.parametrize("above", [(0.95, 0.95, 0.95), (0.6, 0.75, 0.95)], ids=["white", "blue"])
@pytest.mark.parametrize(("reach", "top", "is_sky"), [(3, 2.4, False), (20, 6, True)], ids=["room", "square"])
def test_a_colour_overhead_is_sky_only_where_things_are_far(tmp_path, reach, top, is_sky, above):
    capture, dataset, frame = enclosure(tmp_path, reach, top, above)
    assert shows_sky(capture, dataset, match_corners(capture, dataset, 48), frame) == is_sky


def test_a_ceiling_is_no_sky_although_no_picture_shows_the_floor(tmp_path):
    capture, dataset, frame = enclosure(tmp_path, 3, 3.5, (0.95, 0.95, 0.95), aim=2.3)
    assert not shows_sky(capture, dataset, match_corners(capture, dataset, 48), frame)


@pytest.mark.parametrize("box", [(-2.7, -2.7, -2, 2.7, 2.7, 3.1), (0, 0, 1.8, 2.7, 2.7, 3.1)], ids=["whole", "corner"])
def test_a_box_in_a_room_keeps_its_plain_ceiling(cli, room_with_a_plain_ceiling, box):
    run = room_with_a_plain_ceiling
    assert cli("export", "points", run, "--out", run / "a.ply", "--resolution", 48, "--box", *box)[0] == 0
    points = trimesh.load(run / "a.ply").vertices
    ceiling = points[abs(points[:, 2] - 2.4) < 0.4]
    assert (np.histogram2d(*ceiling[:, :2].T, 5, [[0.2, 1.6]] * 2)[0] > 0).mean() > 0.9


def test_a_room_has_a_likely_colour_where_a_view_meets_nothing(room_with_a_plain_ceiling):
    pipeline = nerfcli.load(room_with_a_plain_ceiling)
    up, level = pipeline.backdrop(torch.tensor([[0.6, 0, 0.8], [1, 0, 0]]))
    assert pipeline.config.train.open_sky is False
    assert up.tolist() == pytest.approx([0.95] * 3, abs=0.05) and level[2] < 0.75 * level[0]


@pytest.fixture(scope="module")
def room_with_a_plain_ceiling(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ceiling")
    eyes, turns = np.array(ring(1, lambda number: 0.8 + 0.2 * (number % 3), 48)), 2.4 * np.arange(48)
    ways = np.column_stack([np.cos(turns), np.sin(turns), 0.4 + 0.4 * np.sin(turns / 1.4)])
    enclosure(folder / "capture", 2, 2.4, (0.95, 0.95, 0.95), views=list(zip(eyes, eyes + ways, strict=True)))
    nerfcli.train(folder / "capture", {"max_steps": 800}, out=folder / "run", device="cpu")
    return folder / "run"


def test_a_white_wall_under_a_white_sky_is_no_sky(tmp_path):
    capture, dataset, frame = enclosure(tmp_path, 12, 7, (0.95, 0.95, 0.95), white_wall=True)
    directions = torch.nn.functional.normalize(torch.tensor([[1, 0, 0.1], [1, 0, 0.5]]), dim=1)
    skyline = Skyline(capture, dataset, frame, torch.device("cpu"))
    assert skyline.may_be_sky(torch.ones(2, 3), frame.directions_to_field(directions).float()).tolist() == [False, True]


def ball_on_a_floor(folder, floor, soft=0.1, mat=(0.6, 0.6, 0.6)):
    """A ball of radius 0.25 at the origin. `mat` multiplies the floor's colour in a disc beside and under it."""

    def paint(eye, directions):
        along = directions @ eye
        inside = along**2 - eye @ eye + 0.25**2
        normals = (eye + directions * (-along - np.sqrt(inside.clip(0)))[..., None]) / 0.25
        ball = (0.6 + 0.35 * normals @ [-0.5, -0.3, 0.8])[..., None] * [0.9, 0.5, 0.2]
        place = eye[:2] + directions[..., :2] * ((-0.25 - eye[2]) / directions[..., 2:])
        lit = ((np.linalg.norm(place - [0.2, 0.1], axis=-1, keepdims=True) - 0.28) / soft).clip(0, 1)
        return np.where(inside[..., None] > 0, ball, np.multiply(floor, mat + lit * np.subtract(1, mat)))

    return drawn(folder, [(eye, (0, 0, 0)) for eye in ring(1.3, lambda number: 0.7 + 0.3 * (number % 3))], paint)


@pytest.mark.parametrize(("floor", "soft"), [((0.85, 0.83, 0.8), 0.1), ((0.45, 0.7, 0.5), 0.005)], ids=["soft", "hard"])
def test_a_shadow_is_in_the_pictures_and_not_in_the_mesh(tmp_path, cli, floor, soft):
    ball_on_a_floor(tmp_path / "capture", floor, soft)
    nerfcli.train(tmp_path / "capture", {"max_steps": 300}, out=tmp_path / "run", device="cpu")
    assert nerfcli.evaluate(tmp_path / "run")["psnr"] > 30
    assert cli("export", "mesh", tmp_path / "run", "--out", tmp_path / "a.ply", "--resolution", 48)[0] == 0
    assert trimesh.load(tmp_path / "a.ply").extents[:2] == pytest.approx([0.5, 0.5], rel=0.06)


@pytest.mark.parametrize("mat", [(0.9, 0.6, 0.3), (1, 1, 1)], ids=["a coloured mat", "nothing"])
def test_only_what_is_grey_is_a_shadow(tmp_path, mat):
    capture = ball_on_a_floor(tmp_path, (0.85, 0.83, 0.8), 0.005, mat)
    assert find_shadow(capture, nerfcli.Dataset(capture, config=DataConfig(backdrop=True))) is None


def test_gloss_on_a_few_matches_is_no_change_of_exposure():
    own, gloss = torch.full((9, 3), 0.4), torch.tensor([1.3, 1.2, 1.2, 1.2, 1.15, 1.0, 1.0, 0.9, 0.8])[:, None]
    assert _exposure_step(own, own * gloss) == 0
    assert _exposure_step(own, own * 1.2) == pytest.approx(np.log(1.2), rel=0.05)

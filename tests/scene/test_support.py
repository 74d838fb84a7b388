import json

import numpy as np
import pytest
import torch
from PIL import Image

from nerfcli.errors import UserError
from nerfcli.geometry.contraction import contract
from tests.analytic import along_the_wire


def supported(frame, support, points):
    """Whether each point [P, 3] of the capture lies in a cell of the support."""
    cube = frame.points_to_field(torch.as_tensor(points))
    cube = contract(cube) if frame.contracted else cube
    cells = ((cube + 1) / 2 * len(support)).long().clamp(0, len(support) - 1)
    return support[cells.unbind(-1)] & (cube.abs().amax(-1) <= 1)


def cell_centres(frame, support):
    return frame.points_to_capture((2 * support.nonzero() + 1) / len(support) - 1).numpy()


@pytest.mark.parametrize("size", [32, 64, 200])
def test_the_hull_holds_the_whole_object_even_where_it_is_thinner_than_a_pixel(shoot, size):
    shot = shoot("demo", size=size)
    frame, support = shot.carve()
    assert supported(frame, support, along_the_wire(1000)).all()
    assert supported(frame, support, shot.truth.seen_points()).all()


def test_the_hull_keeps_close_to_the_object(shoot):
    shot = shoot("spheres", size=128)
    assert np.quantile(shot.truth.distance(cell_centres(*shot.carve())), 0.99) < 0.15


def edit_alphas(folder, change):
    for number, path in enumerate(sorted(folder.glob("train/*.png"))):
        pixels = np.array(Image.open(path))
        change(number, pixels[..., 3])
        Image.fromarray(pixels).save(path)


def one_matte_misses_half(folder):
    edit_alphas(folder, lambda number, alpha: alpha[:, : 24 * (number == 5)].fill(0))


def hazy_mattes(folder):
    random = np.random.default_rng(0)
    edit_alphas(folder, lambda _, alpha: np.maximum(alpha, random.integers(0, 9, alpha.shape, np.uint8), out=alpha))


@pytest.mark.parametrize(
    "fault",
    [{"edit": one_matte_misses_half}, {"edit": hazy_mattes}, {"pose_error": 0.5}, {"intruder": True}, {"views": 3}],
    ids=["wrong matte", "haze", "wrong poses", "masked intruder", "three views"],
)
def test_an_imperfect_capture_loses_nothing_and_is_still_carved(shoot, fault):
    shot = shoot("spheres", **fault)
    frame, support = shot.carve()
    assert not frame.contracted
    assert supported(frame, support, shot.truth.seen_points()).all()
    assert support.float().mean() * frame.scale**3 < 0.5  # the balls fill 0.09 of the cube [-1, 1]


def zoomed_in(folder):
    for path in folder.glob("*/*.png"):
        Image.open(path).crop((8, 8, 40, 40)).save(path)
    for path in folder.glob("*.json"):
        content = json.loads(path.read_text())
        content["camera_angle_x"] = 2 * np.arctan(np.tan(content["camera_angle_x"] / 2) * 32 / 48)
        path.write_text(json.dumps(content))


def test_parts_that_many_pictures_cut_off_stay_in_the_hull(shoot):
    shot = shoot("demo", zoomed_in)
    frame, support = shot.carve()
    assert not frame.contracted
    assert supported(frame, support, shot.truth.seen_points()).all()


@pytest.mark.parametrize(
    ("name", "lens"),
    [(name, "pinhole") for name in ("room", "aerial", "forward", "unbounded")]
    + [("room", "fisheye"), ("room", "equirectangular")],
)
def test_everything_that_photographs_show_is_supported(shoot, name, lens):
    shot = shoot(name, lens=lens, points=500)
    assert supported(*shot.carve(), shot.truth.seen_points()).all()


def test_nothing_is_supported_where_no_camera_looks(shoot):
    frame, support = shoot("forward").carve()
    ahead, behind, beside = supported(frame, support, [[0, 4, 0], [0, -2, 0], [6, 1, 0]])
    assert ahead
    assert not behind
    assert not beside


def test_sparse_points_clear_the_space_at_each_camera(shoot):
    for points, expected in ((0, True), (500, False)):
        shot = shoot("aerial", points=points)
        poses = shot.capture.cameras.poses[shot.capture.indices("train")]
        assert (supported(*shot.carve(), poses[..., 3] + 0.5 * poses[..., 2]) == expected).all()


def test_a_box_that_misses_the_object_is_refused(shoot):
    with pytest.raises(UserError, match=r"--scene\.center"):
        shoot("spheres").carve(kind="object", center=(0, 0, 2.5), radius=0.3)

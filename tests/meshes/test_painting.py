import numpy as np
import pytest
from scipy import ndimage

from nerfcli.meshes.kernels import kernels_for
from nerfcli.meshes.painting import Painter
from tests.meshes.photographed import GRID, ball, meshed, pattern, photos_of

MESH = meshed(ball)


def errors_of(photos):
    painter = Painter(kernels_for("auto"), photos, MESH, GRID, np.array([0, 0, 1.0]))
    return np.abs(painter.colors(MESH.vertices, MESH.normals()) / 255 - pattern(MESH.vertices)).max(1)


def exposed(view, colors):
    return colors + 0.08 * (-1) ** view


def passer_by(view, colors):
    if view % 5 == 0:
        colors[20:45, 28:48] = 1, 0, 1
    return colors


def highlight(view, colors):
    return colors + 0.6 * np.exp(-np.square(np.indices(colors.shape[:2]) - 33).sum(0) / 12)[..., None]


def shaken(view, colors):
    return ndimage.gaussian_filter(colors, (2.5, 2.5, 0)) if view % 2 else colors


def aside(view, colors):
    return np.roll(colors, (-1) ** view, view // 2 % 2)


@pytest.mark.parametrize(
    ("spoil", "mean", "most"),
    [(exposed, 0.02, 0.07), (passer_by, 0.02, 0.1), (highlight, 0.02, 0.1), (shaken, 0.035, 0.15), (aside, 0.04, 0.15)],
)
def test_spoiled_photographs_give_the_true_colours(spoil, mean, most):
    errors = errors_of(photos_of(ball, pattern, spoil=spoil))
    assert errors.mean() < mean and np.quantile(errors, 0.995) < most, (errors.mean(), np.quantile(errors, 0.995))


def test_masked_pixels_leave_no_trace():
    photos = photos_of(ball, pattern)
    for view in range(len(photos)):
        photos.picture(photos.pixels, view)[26:46, 26:46] = 0
    assert np.quantile(errors_of(photos), 0.995) < 0.08

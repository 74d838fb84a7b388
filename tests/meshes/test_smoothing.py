import numpy as np
import pytest

from nerfcli.meshes.isosurface import trace
from nerfcli.meshes.smoothing import without_relief
from nerfcli.meshes.triangles import Mesh

CELLS, RELIEF = 72, 0.012


def cylinder(p):
    return np.maximum(np.hypot(p[:, 0], p[:, 1]) - 0.4, np.abs(p[:, 2]) - 0.8)


def lying(p):
    return cylinder(p[:, ::-1])


def cube(p):
    return (np.abs(p) - 0.6).max(1)


def ball(p):
    return np.linalg.norm(p, axis=1) - 0.7


def octagon(p):
    turns = np.arange(8) * np.pi / 4
    return np.maximum((p[:, :2] @ [np.cos(turns), np.sin(turns)]).max(1) - 0.4, np.abs(p[:, 2]) - 0.8)


def printed(shape):
    return lambda p: shape(p) + RELIEF * np.tanh(4 * np.sin(37 * p + 1).prod(1))


def meshed(shape):
    seeds = np.random.default_rng(0).random((20_000, 3))
    shares, faces = trace(lambda shares: shape(2 * shares - 1) * 10, np.full(3, CELLS), seeds)
    return Mesh(2 * shares - 1, faces)


def smoothed(mesh, tolerance=2.5 * RELIEF):
    return without_relief(mesh, tolerance, np.zeros(mesh.vertices.shape, bool))


@pytest.mark.parametrize(("shape", "gain"), [(cylinder, 3), (lying, 3), (ball, 3), (cube, 2)])
def test_print_is_flattened_and_the_volume_stays(shape, gain):
    rough = meshed(printed(shape))
    mesh = smoothed(rough)
    assert np.abs(shape(mesh.vertices)).mean() < np.abs(shape(rough.vertices)).mean() / gain
    assert mesh.volume() == pytest.approx(rough.volume(), rel=0.005)


def test_the_edges_and_corners_of_a_cube_stay_sharp():
    true = meshed(cube)
    assert np.abs(cube(smoothed(true).vertices)).max() < 0.3 * 2 / CELLS


def test_a_prism_is_not_taken_for_a_can():
    assert np.abs(octagon(smoothed(meshed(octagon), 1.5 * RELIEF).vertices)).mean() < 0.003


def test_a_handle_and_a_thin_rod_stay():
    def mug(p):
        handle = np.hypot(np.hypot(p[:, 0] - 0.4, p[:, 2]) - 0.35, p[:, 1]) - 0.06
        rod = np.maximum(np.hypot(p[:, 1], p[:, 2]) - 0.035, np.abs(p[:, 0] + 0.6) - 0.3)
        return np.min([cylinder(p), handle, rod], 0)

    true = meshed(mug)
    apart = cylinder(true.vertices) > 0.1
    errors = np.abs(mug(smoothed(true).vertices[apart])) / (2 / CELLS)
    assert apart.sum() > 500 and errors.mean() < 0.15 and errors.max() < 1


def test_an_oval_that_leans_keeps_its_widths_its_lean_and_its_tab():
    def bottle(p):
        body = cylinder((p - 0.02 * p[:, 2:] * [1, 0, 0]) * [1, 68 / 64, 1])
        return np.minimum(body, (np.abs(p - [0, 0.4, -0.72]) - [0.1, 0.1, 0.08]).max(1))

    x, y, z = smoothed(meshed(bottle)).vertices.T
    upper, lower = (x[np.abs(z - height) < 0.03].max() for height in (0.5, -0.5))
    assert np.ptp(y[z > 0]) / np.ptp(x[np.abs(z) < 0.05]) == pytest.approx(64 / 68, abs=0.01)
    assert upper - lower == pytest.approx(0.02, abs=0.006) and y.max() > 0.48

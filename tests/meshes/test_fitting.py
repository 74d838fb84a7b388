import numpy as np
import pytest

from nerfcli.meshes.fitting import fitted, smoothed
from nerfcli.meshes.kernels import kernels_for
from nerfcli.meshes.remeshing import remeshed
from nerfcli.meshes.triangles import Mesh
from tests.meshes.photographed import GRID, MIDDLE, SIDE, ball, cube, meshed, pattern, photos_of, plain

KERNELS = kernels_for("auto")


def embossed(shape, height=0.8):
    return lambda points: shape(points) + height * np.sin(0.7 * points + 1).prod(1)


def fit(start, photos, smooth=1.0, noise=0.03):
    mesh = fitted(KERNELS, meshed(start), GRID, photos, smooth, noise)
    assert mesh.is_watertight() and len(set(mesh.pieces())) == 1
    return mesh


def test_paint_has_no_relief():
    errors = np.abs(ball(fit(embossed(ball, 1.5), photos_of(ball, pattern)).vertices))
    assert errors.mean() < 0.06 and errors.max() < 0.25


def test_a_plain_ball_touches_its_outlines_and_loses_a_deep_pit():
    def pitted(points):
        return np.maximum(embossed(ball)(points) + 1, -ball(points - [11, 0, 0], 5))

    errors = np.abs(ball(fit(pitted, photos_of(ball, plain)).vertices))
    assert errors.mean() < 0.15 and errors.max() < 0.6


def test_edges_and_a_hollow_that_the_field_missed_come_back():
    def true(points):
        return np.maximum(cube(points), -ball(points - [0, 0, 13], 6))

    def rounded(points):
        return np.linalg.norm((np.abs(points - MIDDLE) - 7).clip(min=0), axis=1) - 3

    mesh = fit(rounded, photos_of(true, pattern))
    assert np.abs(true(mesh.vertices)).mean() < 0.12
    over = np.linalg.norm(mesh.vertices[:, :2] - MIDDLE, axis=1) < 1.5
    assert mesh.vertices[over, 2].max() - MIDDLE == pytest.approx(7.1, abs=0.5)
    assert np.sort(np.abs(mesh.vertices - MIDDLE))[:, 1].max() > 9.6  # the start's edges reach 9.1


def test_an_oval_that_leans_keeps_its_widths_its_lean_and_its_tab():
    def bottle(points):
        p = points - MIDDLE
        side = np.hypot(p[:, 0] - 0.04 * p[:, 2], p[:, 1] * 68 / 64) - 10
        return np.minimum(np.maximum(0.9 * side, np.abs(p[:, 2]) - 14), (np.abs(p - [0, 10, -10]) - 3).max(1))

    x, y, z = (fit(embossed(bottle, 0.4), photos_of(bottle, pattern)).vertices - MIDDLE).T
    upper, lower = (x[np.abs(z - height) < 1].max() for height in (8, -8))
    assert np.ptp(y[np.abs(z) < 2]) / np.ptp(x[np.abs(z) < 2]) == pytest.approx(64 / 68, abs=0.012)
    assert upper - lower == pytest.approx(0.64, abs=0.15) and y.max() == pytest.approx(13, abs=0.4)


def test_a_wire_thinner_than_a_pixel_stays():
    def ringed(points, thickness=0.25):
        ring = np.hypot(np.linalg.norm(points[:, :2] - MIDDLE, axis=1) - 16.5, points[:, 2] - MIDDLE - 0.4) - thickness
        return np.minimum(ball(points, 7), ring)

    start = meshed(lambda points: ringed(points, 1.1))
    mesh = fitted(KERNELS, start, GRID, photos_of(ringed, pattern), 1, noise=0.3)
    ring = mesh.select(ball(mesh.vertices[mesh.faces[:, 0]], 12) > 0)
    assert (
        ring.is_watertight() and len(ring.faces) == 2 * len(ring.vertices) and np.abs(ringed(ring.vertices)).max() < 1.2
    )


def test_cameras_that_are_pixels_off_are_moved_back():
    photos = photos_of(ball, pattern)
    true = photos.projections.copy()
    photos.projections[::6, 0] += np.array([2.5, -2.5, 2.5, -2.5])[:, None] / SIDE * true[::6, 2]
    mesh = fit(embossed(ball), photos)
    # The mesh and all the cameras are free to move together. Each is judged on the point that faces it.
    facing = MIDDLE + 0.13 * (photos.eyes - MIDDLE)
    ours, theirs = (
        np.einsum("vij,vj->vi", projections, np.c_[points, np.ones(len(points))])
        for projections, points in ((photos.projections, facing + mesh.vertices.mean(0) - MIDDLE), (true, facing))
    )
    assert np.abs(ours[:, :2] / ours[:, 2:] - theirs[:, :2] / theirs[:, 2:]).max() * SIDE < 0.7


def test_without_photographs_smooth_sets_how_much_relief_goes():
    rough = meshed(embossed(ball, 0.5))
    results = [smoothed(rough, GRID, smooth, noise=1) for smooth in (0, 0.5, 2)]
    none, some, usual = (np.abs(ball(mesh.vertices)).mean() for mesh in results)
    assert none == pytest.approx(np.abs(ball(rough.vertices)).mean(), rel=0.1) and usual < some < none
    assert usual < none / 2 and results[2].volume() == pytest.approx(rough.volume(), rel=0.01)


def test_a_cut_stays_flat_and_its_rim_smooth():
    def post(points):
        return np.maximum(np.linalg.norm(points[:, :2] - MIDDLE, axis=1) - 9, points[:, 2] - 25)

    mesh = smoothed(meshed(post), GRID, 1, noise=0.3)
    radii = np.linalg.norm(mesh.vertices[:, :2] - MIDDLE, axis=1)
    sides = mesh.faces[(mesh.vertices[mesh.faces, 2] > 0).any(1) & (mesh.vertices[mesh.faces, 2] == 0).any(1)]
    assert mesh.is_watertight() and mesh.vertices[:, 2].min() == 0 and np.abs(radii[sides] - 9).max() < 0.15


@pytest.mark.parametrize("room", [False, True])
def test_remeshing_keeps_a_surface_and_joins_what_overlaps(room):
    one = meshed(lambda points: ball(points, 9))
    faces = np.vstack([one.faces, one.faces + len(one.vertices)])
    both = Mesh(np.vstack([one.vertices - 4.3, one.vertices + 4.1]), faces[:, ::-1] if room else faces)
    mesh = remeshed(both, GRID.size)
    assert mesh.is_watertight() and len(set(mesh.pieces())) == 1 and (mesh.volume() < 0) == room
    errors = np.abs(np.minimum(ball(mesh.vertices + 4.3, 9), ball(mesh.vertices - 4.1, 9)))
    assert np.quantile(errors, 0.98) < 0.06

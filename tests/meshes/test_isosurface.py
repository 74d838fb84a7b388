import numpy as np
import pytest
import trimesh
from scipy import ndimage
from scipy.spatial import KDTree
from skimage.measure import marching_cubes

from nerfcli.meshes.isosurface import LEAST, TILE, trace
from nerfcli.meshes.triangles import Mesh

ON_THE_BALL = np.array([[0.8, 0.5, 0.5]])


def ball(shares):
    return ((np.linalg.norm(shares - 0.5, axis=-1) - 0.3) * 10).clip(-1, 1)


def test_following_a_surface_finds_the_vertices_of_marching_the_whole_volume():
    cells = np.array([30, 23, 17])
    values = ball((np.moveaxis(np.indices(cells), 0, -1) + 0.5) / cells)
    values = np.where(values < 0, values.clip(max=-LEAST), values.clip(min=LEAST))
    expected, expected_faces, _, _ = marching_cubes(values, 0, method="lorensen")
    vertices, faces = trace(ball, cells, ON_THE_BALL)
    assert (len(vertices), len(faces)) == (len(expected), len(expected_faces))
    assert KDTree((expected + 0.5) / cells).query(vertices)[0].max() < 1e-5


@pytest.mark.parametrize("blur", [0, 1])
def test_even_noise_gives_a_closed_mesh_that_faces_outward(blur):
    cells = np.array([13, 14, 15])
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=cells), blur)
    seeds = (np.indices(cells).reshape(3, -1).T + 0.5) / cells
    vertices, faces = trace(lambda shares: noise[tuple((shares * cells).astype(int).T)], cells, seeds)
    mesh = trimesh.Trimesh(vertices, faces, process=False)
    assert mesh.is_watertight and mesh.is_winding_consistent and Mesh(vertices, faces).is_watertight()
    assert mesh.volume == pytest.approx((noise < 0).mean(), abs=0.1)


def test_work_grows_with_the_area_and_no_cell_is_asked_twice():
    def asked(side):
        places = []
        trace(lambda shares: places.append(shares) or ball(shares), np.full(3, side), ON_THE_BALL)
        return np.concatenate(places)

    coarse, fine = asked(40), asked(80)
    assert len(fine) < 4.5 * len(coarse)
    assert len(np.unique(fine, axis=0)) == len(fine)


def test_the_walls_close_what_they_cut():
    vertices, faces = trace(lambda shares: shares[:, 2] - 0.4, np.full(3, 20), np.array([[0.5, 0.5, 0.4]]))
    mesh = trimesh.Trimesh(vertices, faces)
    assert mesh.is_watertight
    np.testing.assert_allclose(mesh.bounds, [[0, 0, 0], [1, 1, 0.4]], atol=1e-5)


def test_reach_ends_the_mesh_near_its_seeds():
    vertices, faces = trace(ball, np.full(3, 60), ON_THE_BALL, reach=6)
    assert np.abs(vertices - ON_THE_BALL).max() * 60 == pytest.approx(6, abs=TILE)
    assert not Mesh(vertices, faces).is_watertight()

import numpy as np
import pytest
import trimesh
from scipy import ndimage

from nerfcli.meshes.cleaning import without_floaters, without_guesses, without_islands
from nerfcli.meshes.isosurface import trace
from nerfcli.meshes.simplifying import simplified
from nerfcli.meshes.triangles import Mesh


def sphere(radius=1.0, x=0.0, inverted=False):
    shape = trimesh.creation.icosphere(3, radius).apply_translation([x, 0, 0])
    return trimesh.Trimesh(shape.vertices, shape.faces[:, ::-1] if inverted else shape.faces, process=False)


def ours(*shapes):
    whole = trimesh.util.concatenate(shapes)
    return Mesh(whole.vertices.astype(np.float32), whole.faces.astype(np.int32))


def everywhere(mesh):
    return np.ones(len(mesh.vertices), bool)


def test_measures_agree_with_trimesh():
    torus = trimesh.creation.torus(1, 0.3).apply_translation([5, 0, 0])
    mesh = ours(torus)
    assert mesh.volume() == pytest.approx(torus.volume, rel=1e-5)
    np.testing.assert_allclose(mesh.areas(), torus.area_faces, rtol=1e-4)
    np.testing.assert_allclose(mesh.normals(), torus.vertex_normals, atol=0.05)


def test_a_missing_or_a_flipped_face_is_not_watertight():
    mesh = ours(sphere())
    holed = Mesh(mesh.vertices, mesh.faces[1:])
    assert mesh.is_watertight() and not holed.is_watertight()
    assert not Mesh(mesh.vertices, np.vstack([mesh.faces[:1, ::-1], mesh.faces[1:]])).is_watertight()
    assert set(np.flatnonzero(holed.border())) == set(mesh.faces[0])


def test_specks_and_bubbles_go_and_a_second_object_stays():
    mesh = ours(sphere(), sphere(0.03, x=2), sphere(0.5, inverted=True), sphere(0.2, x=-2))
    kept = without_islands(mesh, everywhere(mesh))
    assert kept.volume() == pytest.approx(sphere().volume + sphere(0.2).volume, rel=1e-5)


@pytest.mark.parametrize(("of_the_subject", "of_the_other", "pieces"), [(10, 4, 1), (40, 7, 2), (3, 2, 2)])
def test_a_piece_goes_if_few_views_see_it_and_far_more_see_the_subject(of_the_subject, of_the_other, pieces):
    mesh = ours(sphere().subdivide(), sphere(0.5, x=3))
    kept = without_floaters(mesh, lambda points: np.where(points[:, 0] < 2, of_the_subject, of_the_other))
    assert len(set(kept.pieces())) == pieces and kept.vertices[:, 0].min() == -1


def test_a_room_is_no_bubble():
    mesh = ours(sphere(inverted=True), sphere(0.3))
    assert len(without_islands(mesh, everywhere(mesh)).faces) == len(mesh.faces)


def test_an_unseen_rim_is_trimmed_and_an_unseen_gap_stays_shut():
    mesh = ours(sphere())
    bowl = mesh.select(mesh.vertices[mesh.faces][..., 2].min(1) > -0.6)
    height = bowl.vertices[:, 2]
    trimmed = without_guesses(bowl, seen=(height > 0) & (height < 0.8))
    assert trimmed.vertices[:, 2].min() > 0
    assert trimmed.vertices[trimmed.border(), 2].max() < 0.3


@pytest.mark.parametrize("faces", [4000, 1000, 300])
def test_simplifying_a_tangle_keeps_it_watertight(faces):
    cells = np.full(3, 24)
    noise = ndimage.gaussian_filter(np.random.default_rng(1).normal(size=cells), 2) * 20
    seeds = np.random.default_rng(2).random((500, 3))
    mesh = Mesh(*trace(lambda shares: noise[tuple((shares * cells).astype(int).T)], cells, seeds))
    fewer = simplified(mesh, faces)
    assert faces / 2 < len(fewer.faces) <= faces < len(mesh.faces)
    merged = trimesh.Trimesh(fewer.vertices, fewer.faces)
    assert merged.is_watertight and len(set(fewer.pieces())) == len(set(mesh.pieces()))
    assert merged.volume == pytest.approx(mesh.volume(), rel=0.1)


def test_simplifying_keeps_a_thin_neck_and_an_open_rim():
    def dumbbell(shares):
        points = 2 * shares - 1
        neck = np.maximum(np.linalg.norm(points[:, :2], axis=1) - 0.03, np.abs(points[:, 2]) - 0.5)
        return 10 * np.minimum(np.linalg.norm(np.abs(points) - [0, 0, 0.6], axis=1) - 0.3, neck)

    mesh = Mesh(*trace(dumbbell, np.full(3, 49), np.random.default_rng(0).random((5000, 3))))
    fewer = simplified(mesh, 120)
    assert len(fewer.faces) <= 120 and fewer.is_watertight() and len(set(fewer.pieces())) == 1
    bowl = mesh.select(mesh.vertices[mesh.faces, 2].min(1) > 0.8)
    fewer = simplified(bowl, 100)
    assert len(fewer.faces) <= 100 and fewer.areas().sum() == pytest.approx(bowl.areas().sum(), rel=0.04)

"""The C++ kernels against their twins, on every instruction set."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from nerfcli.meshes import fitting, painting
from nerfcli.meshes.kernels import native, reference
from nerfcli.meshes.kernels.structures import FAR, OFFSET, SHIFT, TRUST
from nerfcli.meshes.plate import Plate
from nerfcli.meshes.triangles import Mesh
from nerfcli.ops.cpu import modules
from tests.meshes.photographed import GRID, MIDDLE, ball, meshed, pattern, photos_of

pytestmark = pytest.mark.skipif(bool(modules.why_unavailable()), reason="needs the C++ kernels")


def dumbbell(points):
    return np.minimum(ball(points + 6, 9), ball(points - 6, 8))


@pytest.fixture(params=modules.instruction_sets(), autouse=True)
def instruction_set(request):
    with modules.using(request.param):
        yield


@pytest.fixture(scope="module")
def scene():
    photos, plate = photos_of(dumbbell, pattern, 7), Plate(meshed(lambda points: dumbbell(points) - 0.4), GRID)
    photos.picture(photos.pixels, 2)[20:40, 30:45] = 0
    reference.find_depths(photos, plate.skin)
    return photos, plate


def assert_alike(ours, theirs, share=0.995):
    """A point on the very edge of a pixel or a threshold may fall either way."""
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    assert np.isclose(ours, theirs, rtol=5e-3, atol=2e-4 * np.abs(theirs).max()).mean() >= share


def test_rasterize(scene):
    (photos, plate), ours, theirs = scene, replace(scene[0]), replace(scene[0])
    (shown, blend), expected = native.rasterize(ours, plate.skin), reference.rasterize(theirs, plate.skin)
    assert 0.1 < (shown >= 0).mean() < 0.5 and ((ours.depths == FAR) == (shown < 0)).all()
    assert (shown == expected[0]).mean() > 0.999 and np.isclose(ours.depths, theirs.depths, rtol=1e-5).mean() > 0.999
    assert_alike(blend, expected[1])
    pixel = np.flatnonzero(photos.picture(shown, 0) >= 0)
    points = np.einsum("pk,pkc->pc", blend[pixel], plate.skin.vertices[plate.skin.faces[shown[pixel]]])
    placed = np.c_[points, np.ones(len(points))] @ photos.cameras()[0, :3].T
    np.testing.assert_allclose(placed[:, 1] / placed[:, 2], pixel // photos.sizes[0, 0] + 0.5, atol=0.01)


@pytest.mark.parametrize("rules", [fitting.RULES, painting.RULES, painting.RULES._replace(squarings=2)])
def test_agree(scene, rules):
    (photos, plate), random = scene, np.random.default_rng(0)
    corrections = photos.no_corrections(3)
    for part, size in ((OFFSET, 0.05), (TRUST, 0.4), (SHIFT, 0.01)):
        corrections[..., part] += random.uniform(-size, size, corrections[..., part].shape)
    given = photos, plate.skin.vertices, plate.normals, corrections, rules
    (ours, our_tallies), (theirs, their_tallies) = native.agree(*given), reference.agree(*given)
    assert np.median(theirs.views) >= 2 and theirs.stiffness.any() != bool(rules.squarings)
    for first, second in zip(ours, theirs, strict=True):
        assert_alike(first, second)
    for column in range(15):
        assert_alike(our_tallies.values[..., column], their_tallies.values[..., column], 0.9)


def test_outlines(scene):
    photos, plate = scene
    given = photos, plate.skin.vertices, plate.normals, plate.edges, np.linspace(0.5, 1, len(plate.edges)), 6, 0.8, 3
    (ours, our_tallies), (theirs, their_tallies) = native.outlines(*given), reference.outlines(*given)
    assert ours[:, 1].sum() / ours[:, 0].sum() == pytest.approx(-0.4, abs=0.12)
    crossed = theirs[:, 0] > 0
    assert_alike(ours[crossed], theirs[crossed], 0.98)
    assert_alike(our_tallies.values, their_tallies.values, 0.95)


def test_threads_change_no_bit(scene):
    (photos, plate), before, found = scene, torch.get_num_threads(), []
    for count in (1, 3):
        torch.set_num_threads(count)
        found.append(native.agree(photos, plate.skin.vertices, plate.normals, photos.no_corrections(3), fitting.RULES))
    torch.set_num_threads(before)
    assert np.array_equal(found[0][1].values, found[1][1].values)


def test_a_wrong_index_is_refused_and_wild_points_harm_nothing(scene):
    photos, plate = replace(scene[0]), scene[1]
    with pytest.raises(ValueError, match="no vertex"):
        native.find_depths(photos, Mesh(plate.skin.vertices[:10], plate.skin.faces))
    wild = np.array([[np.nan, 0, 0], [np.inf, 1e30, 0], photos.eyes[0], [MIDDLE] * 3, [-1e9, 0, 0]], np.float32)
    native.find_depths(photos, Mesh(wild, np.array([[0, 1, 2], [2, 3, 4], [4, 3, 2]])))
    found = native.agree(photos, wild, np.eye(3)[[2] * 5], photos.no_corrections(2), painting.RULES)[0]
    assert not found.views[:2].any()

from itertools import product

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from nerfcli.errors import UserError
from nerfcli.subject.placement import placement, transformed
from nerfcli.subject.settings import Length

CORNERS = np.array([[-1.0] * 3, [1] * 3])


def turn_from_the_capture(tilt, suffix):
    """For a scene whose box has a heading of its own, and whose up is z turned about x by `tilt` degrees."""
    to_capture = np.eye(4)
    to_capture[:3, :3] = 3 * Rotation.from_euler("zx", [25, tilt], degrees=True).as_matrix()
    return (placement(CORNERS, to_capture, suffix, True, None) @ np.linalg.inv(to_capture))[:3, :3]


@pytest.mark.parametrize(("tilt", "suffix"), [(0, ".stl"), (-90, ".glb")])
def test_upright_does_not_turn_a_capture_that_has_the_formats_up_already(tilt, suffix):
    np.testing.assert_allclose(turn_from_the_capture(tilt, suffix), np.eye(3), atol=1e-9)


def test_upright_turns_over_a_capture_that_is_upside_down():
    turn = turn_from_the_capture(180, ".stl")
    np.testing.assert_allclose(turn @ [0, 0, -1], [0, 0, 1], atol=1e-9)
    assert np.linalg.det(turn) == pytest.approx(1)


@pytest.mark.parametrize(("suffix", "order"), [(".stl", [0, 1, 2]), (".glb", [0, 2, 1])])
@pytest.mark.parametrize("length", [Length("size", 50), Length("width", 30), Length("height", 50), Length("scale", 5)])
def test_each_length_scales_a_subject_as_a_ruler_would_measure_it(length, suffix, order):
    brick = Rotation.from_euler("z", 30, degrees=True).apply(list(product([0, 2], [0, 3], [0, 5])))
    matrix = placement(brick, np.diag([2.0, 2, 2, 1]), suffix, True, length, square=True)
    np.testing.assert_allclose(np.ptp(transformed(brick, matrix), axis=0)[order], [20, 30, 50], rtol=1e-6)


def test_a_flat_thing_cannot_be_given_a_height():
    with pytest.raises(UserError, match="--height"):
        placement(CORNERS * [1, 1, 0], np.eye(4), ".ply", True, Length("height", 5))

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from nerfcli.export.meshing.placement import placement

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

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from nerfcli.geometry.similarity import Similarity
from nerfcli.poses.alignment import Anchors, Unalignable, align, gps_anchors
from nerfcli.poses.pictures import Picture

CENTRES = np.random.default_rng(0).normal(size=(20, 3))
TURN = Rotation.from_rotvec([0.4, -2, 1])
SURVEYED = 7 * TURN.apply(CENTRES) + [500_000, 5_400_000, 300]


def aligned(centres, positions):
    poses = (np.column_stack([np.eye(3), centre]) for centre in centres)
    return align(dict(enumerate(poses)), Anchors("reference", "", dict(enumerate(positions))))


@pytest.mark.parametrize("count", [3, 20])
def test_a_similarity_is_recovered_far_from_the_origin(count):
    alignment = aligned(CENTRES, SURVEYED[:count])
    assert alignment.similarity.scale == pytest.approx(7)
    np.testing.assert_allclose(alignment.similarity.rotation, TURN.as_matrix(), atol=1e-8)
    assert alignment.error < 1e-6
    assert not alignment.doubts


def test_mistyped_positions_are_outvoted_and_reported():
    positions = SURVEYED + np.random.default_rng(1).normal(0, 0.02, SURVEYED.shape)
    positions[[4, 11]] += [[900, 0, 0], [0, 0, -9]]
    alignment = aligned(CENTRES, positions)
    assert alignment.similarity.scale == pytest.approx(7, rel=0.005)
    assert "Ignored 2" in alignment.doubts[0]


@pytest.mark.parametrize(
    ("centres", "positions", "cause"),
    [
        (CENTRES[:2], SURVEYED, "only 2"),
        (CENTRES, SURVEYED[:, [1, 0, 2]], "mirror image"),
        (CENTRES * [1, 0, 0], CENTRES * [5, 0, 0], "in a line"),
        (CENTRES, SURVEYED[[0] * 20], "one spot"),
        (CENTRES, 0.3 * CENTRES + np.random.default_rng(2).normal(0, 4, CENTRES.shape), "too much"),
    ],
)
def test_positions_that_settle_nothing_are_not_used(centres, positions, cause):
    with pytest.raises(Unalignable, match=cause):
        aligned(centres, positions)


def test_gps_becomes_metres_east_north_and_up_even_across_the_date_line():
    places = [(45, 180, 10), (45.001, 180, 10), (45, -179.999, 10), (45, 180, 30)]
    anchors = gps_anchors([Picture(str(index), "", (8, 8), gps=place) for index, place in enumerate(places)])
    metres = np.stack(list(anchors.positions.values()))
    # At 45 degrees, a degree of latitude is 111,132 m long and one of longitude 78,847 m.
    np.testing.assert_allclose(metres[1:] - metres[0], [[0, 111.132, 0], [78.847, 0, 0], [0, 0, 20]], atol=0.01)


def looking(eyes, forwards):
    """Level cameras [N, 3, 4]."""
    right = np.cross(forwards, [0, 0, 1])
    axes = np.stack([right, np.cross(forwards, right), forwards], axis=-1)
    return np.concatenate([axes / np.linalg.norm(axes, axis=1, keepdims=True), eyes[..., None]], axis=-1)


STEPS = np.arange(12.0)
RING = np.column_stack([11 * np.cos(STEPS / 4), 11 * np.sin(STEPS / 4), 0 * STEPS])
HILL = 4 * RING + RING[:, :1] * [0, 0, 1]
STREET = STEPS[:, None] * [3, 4, 0]
FLIGHT = np.column_stack([40 * (STEPS % 4), 40 * (STEPS // 4), 0 * STEPS])


@pytest.mark.parametrize("altitudes", ["drifting", "absent"])
@pytest.mark.parametrize(
    ("eyes", "forwards"),
    [(RING, [0, 0, -5] - RING), (HILL, -HILL), (STREET, [[4, -3, 0]] * 12), (FLIGHT, [[1e-3, 0, -1]] * 12)],
    ids=["round a thing", "on a hill", "along a street", "straight down"],
)
def test_gps_gives_scale_and_north_and_the_cameras_give_up(eyes, forwards, altitudes):
    heights = 100 + eyes[:, 2] + 0.5 * STEPS if altitudes == "drifting" else [None] * 12
    places = zip(45 + eyes[:, 1] / 111_132, 10 + eyes[:, 0] / 78_847, heights, strict=True)
    anchors = gps_anchors([Picture(index, "", (8, 8), gps=place) for index, place in enumerate(places)])
    arbitrary = Similarity(TURN.as_matrix(), 0.1, (1, 2, 3))
    found = align(dict(enumerate(arbitrary.pose(looking(eyes, np.array(forwards))))), anchors).similarity
    whole = arbitrary.then(found)
    assert whole.scale == pytest.approx(1, abs=0.01)
    assert np.degrees(Rotation.from_matrix(whole.rotation).magnitude()) < 3
    assert (anchors.gps_origin[2] is None) == (altitudes == "absent")

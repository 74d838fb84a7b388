import numpy as np
import pytest
from scipy import ndimage

from nerfcli.poses.frames import pick, survey
from tests.poses.scenery import mottle

WALL = mottle((96, 600))


def views(offsets, shaken=lambda index: False):
    random = np.random.default_rng(0)
    for index, offset in enumerate(offsets):
        view = WALL[:, offset : offset + 128]
        view = ndimage.uniform_filter1d(view, 5, axis=index % 2) if shaken(index) else view
        yield np.clip(view + random.normal(0, 1, view.shape), 0, 255).astype(np.uint8)


def test_shaken_frames_are_passed_over():
    picked = pick(survey(views(range(0, 400, 2), shaken=lambda index: index % 5 != 2)), 20)
    assert len(picked) == 20
    assert all(index % 5 == 2 for index in picked)


def test_a_pause_takes_no_more_than_its_share():
    offsets = np.array([*range(0, 200, 2), *[200] * 300, *range(200, 400, 2)])
    gaps = np.diff(offsets[pick(survey(views(offsets)), 20)])
    assert gaps.min() >= 10
    assert gaps.max() <= 30


@pytest.mark.parametrize("count", [9, 10, 50])
def test_no_frame_is_picked_twice_however_many_are_asked_for(count):
    picked = pick(survey(views([0, 2, 4, 6, 100, 200, 300, 302, 304, 306])), count)
    assert picked == sorted(set(picked))
    assert len(picked) == min(count, 10)

import numpy as np

from nerfcli.poses.pairs import alike_pairs, following_pairs, measure_likeness


def test_the_number_of_pairs_grows_in_step_with_the_pictures():
    following = following_pairs(1000)
    alike = alike_pairs(np.random.default_rng(0).random((1000, 1000)), [], following)
    assert {(index, index + 1) for index in range(999)} <= following
    assert not alike & following
    assert len(following | alike) <= 15 * 1000


def test_pictures_that_share_features_find_each_other():
    random = np.random.default_rng(0)
    shared = random.integers(256, size=(20, 100, 128), dtype=np.uint8)
    own = random.integers(256, size=(40, 200, 128), dtype=np.uint8)
    likeness = measure_likeness(lambda index: np.concatenate([shared[index % 20], own[index]]), 40)
    assert (likeness - np.eye(40)).argmax(1).tolist() == [(index + 20) % 40 for index in range(40)]

"""The mapper on made-up features, which need no pictures."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

pycolmap = pytest.importorskip("pycolmap")

from nerfcli.poses import mapping  # noqa: E402
from nerfcli.poses.matching import Features, find_features, nearest_matches, thinned  # noqa: E402
from nerfcli.poses.pairs import following_pairs  # noqa: E402
from nerfcli.poses.pictures import Picture  # noqa: E402
from tests.poses.scenery import mottle  # noqa: E402

COUNT = 36
ANGLES = np.arange(COUNT) * 2 * np.pi / COUNT
OUTWARD = np.column_stack([np.cos(ANGLES), np.sin(ANGLES), 0 * ANGLES])


def walk(eyes, forwards, points, focal=500.0, noise=0.7):
    """Each picture is matched with the next three, and the lens is guessed at 500."""
    random, features = np.random.default_rng(0), []
    descriptors = (255 * random.random((len(points), 128)) ** 3).astype(np.uint8)
    for eye, forward in zip(eyes, forwards, strict=True):
        local = (points - eye) @ np.column_stack([np.cross(forward, [0, 0, 1]), [0, 0, -1], forward])
        places = focal * local[:, :2] / local[:, 2:] + 300 + random.normal(0, noise, (len(points), 2))
        seen = (local[:, 2] > 0) & (np.abs(places - 300) < 300).all(1)
        features.append(Features(places[seen], descriptors[seen], 1.0))
    matches = {(a, b): nearest_matches(features[a], features[b]) for a, b in sorted(following_pairs(len(eyes)))}
    lens = pycolmap.Camera.create_from_model_name(1, "SIMPLE_RADIAL", 500, 600, 600)
    names = list(map(str, range(len(eyes))))
    return mapping.Graph(names, features, [lens] * len(eyes), {pair: m for pair, m in matches.items() if len(m) >= 15})


def room(count=1500):
    turn, reach, height = np.random.default_rng(1).uniform((0, 5, -2), (2 * np.pi, 9, 2), (count, 3)).T
    return np.column_stack([reach * np.cos(turn), reach * np.sin(turn), height])


@pytest.fixture(scope="module")
def open_ring():
    graph = walk(2 * OUTWARD, OUTWARD, room())
    return graph, mapping.place(graph, lambda _: None)[0]


def test_a_walk_that_comes_round_to_its_start_is_closed(open_ring):
    graph, model, ends = open_ring[0], pycolmap.Reconstruction(open_ring[1]), (0, COUNT - 1)
    truth = nearest_matches(graph.features[0], graph.features[-1])
    seams = mapping.seams(model, COUNT)
    assert ends in seams and all(second - first > COUNT / 2 for first, second in seams)
    before = np.median(mapping.epipolar_errors(model, graph, ends, truth))
    matches = graph.matches | {pair: mapping.guided_matches(model, graph, pair) for pair in seams}
    mapping.adjust(model, graph, thinned(graph.features, matches), mapping.WIDEST_DRIFT)
    mapping.adjust(model, graph, matches)
    assert np.median(mapping.epipolar_errors(model, graph, ends, truth)) < 1 < before / 1.5
    assert not mapping.seams(model, COUNT)


def test_a_pattern_that_repeats_elsewhere_closes_nothing(open_ring):
    graph, model = open_ring
    lower = replace(graph.features[-1], places=graph.features[-1].places + np.array([0, 120]))
    assert not len(
        mapping.guided_matches(model, replace(graph, features=[*graph.features[:-1], lower]), (0, COUNT - 1))
    )


def test_a_turn_on_the_spot_is_told_from_a_slow_move_and_from_a_flat_wall():
    assert mapping.only_turns(walk(0 * OUTWARD[:8], OUTWARD[:8], room(), focal=380, noise=0.3))
    sideways, ahead = np.arange(40)[:, None] * [0, 1, 0], OUTWARD[[0] * 40]
    assert not mapping.only_turns(walk(0.02 * sideways, ahead, room(), noise=0.3))
    assert not mapping.only_turns(walk(0.1 * sideways, ahead, room(400) * [0, 1, 1] + [7, 0, 0], noise=0.3))


def test_what_alpha_hides_has_no_features(tmp_path):
    pixels = np.dstack([mottle((96, 128))] * 3 + [np.tile(255 * (np.arange(128) >= 64), (96, 1))])
    (tmp_path / "images").mkdir()
    Image.fromarray(pixels.astype(np.uint8)).save(tmp_path / "images/a.png")
    places = find_features(tmp_path, Picture("a.png", "", (128, 96)), 1e6, thorough=False).places
    assert len(places) > 50 and places[:, 0].min() >= 64

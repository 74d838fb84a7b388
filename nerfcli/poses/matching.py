"""Features, and the matches between pictures. Only the worker imports this, since it loads pycolmap."""

import math
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pycolmap
from PIL import Image
from scipy import ndimage, sparse

from nerfcli.poses.pairs import Pair
from nerfcli.poses.pictures import MASKS, Picture

Matches = dict[Pair, np.ndarray]
"""For each pair of pictures, [M, 2] indices of their features."""

_FEATURES, _THOROUGH_FEATURES = 3000, 5000
# A third of COLMAP's default, to find something on plain floors and walls.
_FAINTEST_FEATURE = 0.0022
_MAX_ENLARGEMENT, _ENLARGED_UP_TO_PIXELS = 2, 1e6
_MAX_ANGLE = 0.7  # between descriptors, as in COLMAP
_ROWS_IN_CACHE = 128
MIN_MATCHES = 15
TOLERANCE = 3.0  # pixels
_CELLS, _MATCHES_OF_A_WEAK_PAIR = 14, 100


@dataclass(frozen=True)
class Features:
    places: np.ndarray
    """[N, 2], in the picture's pixels times `scale`."""
    descriptors: np.ndarray
    scale: float
    """Posing works at the size where features were found, so its tolerances suit a picture of any size."""


def find_features(folder: Path, picture: Picture, pixels: float, thorough: bool) -> Features:
    """SIFT (Lowe 2004), on the picture resized to about so many `pixels`. What a mask or alpha hides has none."""
    own = math.prod(picture.size)
    pixels = pixels if thorough else min(pixels, max(own, _ENLARGED_UP_TO_PIXELS))
    zoom = min(math.sqrt(pixels / own), _MAX_ENLARGEMENT)
    size = (max(round(zoom * picture.size[0]), 1), max(round(zoom * picture.size[1]), 1))
    with Image.open(folder / "images" / picture.name) as image:
        image.draft("L", picture.size)
        grey, masks = image.convert("L"), [image.getchannel("A")] if image.mode == "RGBA" else []
    if masks:  # or the colours under alpha 0 would have a say in the descriptors next to them
        grey = Image.composite(grey, Image.new("L", grey.size), masks[0])
    if (mask := folder / MASKS / f"{picture.name}.png").exists():
        masks.append(Image.open(mask))
    values = np.array(grey.resize(size, Image.Resampling.LANCZOS))
    if thorough:
        values = _with_even_contrast(values)
    places, descriptors = _sift(values, _THOROUGH_FEATURES if thorough else _FEATURES, folder)
    places = places * np.divide(picture.size, size)
    x, y = np.clip(places.astype(int), 0, np.subtract(picture.size, 1)).T
    shown = np.ones(len(places), bool)
    for used in masks:
        shown &= np.asarray(used)[y, x] > 127
    return Features(min(zoom, 1) * places[shown], descriptors[shown], min(zoom, 1))


def _sift(grey: np.ndarray, count: int, folder: Path) -> tuple[np.ndarray, np.ndarray]:
    """By way of files, since pycolmap's extractor for arrays holds Python's lock, and would use one core."""
    sift = {"max_num_features": count, "peak_threshold": _FAINTEST_FEATURE, "first_octave": 0}
    with TemporaryDirectory(dir=folder) as name:
        scratch = folder / Path(name).name
        Image.fromarray(grey).save(scratch / "grey.pgm")
        options = pycolmap.FeatureExtractionOptions(num_threads=1, max_image_size=max(grey.shape), sift=sift)
        pycolmap.extract_features(
            scratch / "db", scratch, ["grey.pgm"], extraction_options=options, device=pycolmap.Device.cpu
        )
        with pycolmap.Database.open(scratch / "db") as database:
            places, descriptors = database.read_keypoints(1), np.array(database.read_descriptors(1).data)
    return places[:, :2].reshape(-1, 2), descriptors.reshape(-1, 128)


def _with_even_contrast(grey: np.ndarray) -> np.ndarray:
    """Wallis's filter: each part gets one mean and about one spread, so that dark and plain parts have features too."""
    values, reach = grey.astype(np.float32), max(grey.shape) // 12 + 1
    values -= ndimage.uniform_filter(values, reach)
    spread = np.sqrt(ndimage.uniform_filter(values**2, reach).clip(0))
    return (128 + 45 * values / (spread + 4)).clip(0, 255).astype(np.uint8)


def _unit(descriptors: np.ndarray) -> np.ndarray:
    values = descriptors.astype(np.float32)
    return values / np.sqrt(np.einsum("nd,nd->n", values, values) + 1e-9)[:, None]


def nearest_matches(first: Features, second: Features, ratio: float = 0.8) -> np.ndarray:
    """[M, 2]: the features that are each other's nearest, and nearer by this `ratio` than the next (Lowe's test).

    At some thousands of features, a matrix product is several times as fast as COLMAP's index.
    """
    if min(len(first.places), len(second.places)) < MIN_MATCHES:
        return np.zeros((0, 2), np.uint32)
    ours, theirs = _unit(first.descriptors), _unit(second.descriptors)
    found = []
    for start in range(0, len(ours), _ROWS_IN_CACHE):
        cosines = ours[start : start + _ROWS_IN_CACHE] @ theirs.T
        rows, columns = np.arange(len(cosines)), cosines.argmax(1)
        best = np.arccos(cosines[rows, columns].clip(0, 1))
        cosines[rows, columns] = 0
        passes = best < np.minimum(_MAX_ANGLE, ratio * np.arccos(cosines.max(1).clip(0, 1)))
        found.append(np.column_stack([start + rows, columns])[passes])
    matches = np.concatenate(found).astype(np.uint32)
    return matches[(theirs[matches[:, 1]] @ ours.T).argmax(1) == matches[:, 0]]


def verified(first: Features, second: Features, matches: np.ndarray, lenses: list[pycolmap.Camera]) -> np.ndarray:
    """Those that agree on one epipolar geometry, or none."""
    # Under a lower ratio, a table that fills the picture would have the matches on everything else thrown out.
    ransac = {"max_error": TOLERANCE, "max_num_trials": 1000, "random_seed": 0}
    options = pycolmap.TwoViewGeometryOptions(max_H_inlier_ratio=1, detect_watermark=False, ransac=ransac)
    found = pycolmap.estimate_two_view_geometry(lenses[0], first.places, lenses[1], second.places, matches, options)
    return np.array(found.inlier_matches)


def track_labels(features: list[Features], matches: Matches) -> list[np.ndarray]:
    """For each picture, a number for each feature. Features that a chain of matches joins have the same."""
    starts = np.cumsum([0, *(len(one.places) for one in features)])
    links = np.concatenate([np.zeros((0, 2), int), *(found + starts[list(pair)] for pair, found in matches.items())])
    graph = sparse.coo_array((np.ones(len(links), bool), links.T), shape=(starts[-1], starts[-1]))
    return np.split(sparse.csgraph.connected_components(graph, directed=False)[1], starts[1:-1])


def thinned(features: list[Features], matches: Matches) -> Matches:
    """The longest track in each part of each picture. These fix the cameras nearly as well as all, and far sooner."""
    labels = track_labels(features, matches)
    lengths = np.bincount(np.concatenate(labels))
    kept = np.zeros(len(lengths), bool)
    for one, tracks in zip(features, labels, strict=True):
        order = np.argsort(-lengths[tracks], kind="stable")
        order = order[lengths[tracks[order]] > 1]
        if len(order):
            places = one.places[order] - one.places[order].min(0)
            cells = (_CELLS * places / (places.max(0) + 1)).astype(int) @ [1, _CELLS]
            kept[tracks[order[np.unique(cells, return_index=True)[1]]]] = True
    for (first, _), found in matches.items():
        tracks = labels[first][found[:, 0]]
        if kept[tracks].sum() < _MATCHES_OF_A_WEAK_PAIR:
            kept[tracks[np.argsort(-lengths[tracks], kind="stable")[:_MATCHES_OF_A_WEAK_PAIR]]] = True
    return {pair: found[kept[labels[pair[0]][found[:, 0]]]] for pair, found in matches.items()}

"""Which pictures are worth matching. All pairs would cost the square of their number."""

from collections.abc import Callable

import numpy as np

Pair = tuple[int, int]
# The unit viewing directions of some pictures, all in one model's axes.
Directions = dict[int, list[float]]

_FOLLOWING = 3
_ALIKE_IF_POSED, _ALIKE_IN_A_SMALLER_MODEL, _ALIKE_IF_LEFT_OUT = 2, 4, 12
_WIDEST_DEGREES = 50
_WORDS = 32
_VOCABULARY_SAMPLE = 20_000


def following_pairs(count: int, effort: int = 1) -> set[Pair]:
    return {(first, first + step) for step in range(1, effort * _FOLLOWING + 1) for first in range(count - step)}


def alike_pairs(likeness: np.ndarray, models: list[Directions], known: set[Pair], effort: int = 1) -> set[Pair]:
    """New pairs that look alike, which close loops and join what is apart.

    Two pictures that one of `models` shows facing different ways are no pair, however alike: a tin with its label on
    both sides would otherwise have its back taken for its front, and the orbit folded in half.
    """
    allowed = ~np.eye(len(likeness), dtype=bool)
    for first, second in known:
        allowed[first, second] = allowed[second, first] = False
    for model in models:
        directions = np.array(list(model.values()))
        allowed[np.ix_(list(model), list(model))] &= directions @ directions.T >= np.cos(np.radians(_WIDEST_DEGREES))
    counts = np.full(len(likeness), _ALIKE_IF_LEFT_OUT * effort**2)
    for rank, model in enumerate(sorted(models, key=len, reverse=True)):
        counts[list(model)] = effort * (_ALIKE_IN_A_SMALLER_MODEL if rank else _ALIKE_IF_POSED)
        if rank:  # what a smaller model needs is a way out of itself
            allowed[np.ix_(list(model), list(model))] = False
    return best_pairs(likeness, allowed, counts)


def best_pairs(scores: np.ndarray, allowed: np.ndarray, counts: np.ndarray) -> set[Pair]:
    """Each picture with as many of its `allowed` partners as `counts` says, by their `scores`."""
    pairs: set[Pair] = set()
    for picture, row in enumerate(scores):
        ranked = np.argsort(-row, kind="stable")
        best = ranked[allowed[picture, ranked]][: counts[picture]]
        pairs.update((min(picture, other), max(picture, other)) for other in best.tolist())
    return pairs


def measure_likeness(descriptors_of: Callable[[int], np.ndarray], count: int) -> np.ndarray:
    """[count, count]: the cosine between pictures' VLAD vectors, on a vocabulary drawn from the pictures themselves."""
    random = np.random.default_rng(0)
    share = _VOCABULARY_SAMPLE // count + 1
    sample = np.concatenate([random.permutation(descriptors_of(index))[:share] for index in range(count)])
    if len(sample) < _WORDS:
        return np.zeros((count, count), np.float32)
    sample = sample.astype(np.float32)
    words = random.permutation(sample)[:_WORDS]
    for _ in range(10):
        residuals, members = _residuals(sample, words)
        words += residuals / np.maximum(members, 1)
    per_word = (_unit(_residuals(descriptors_of(index).astype(np.float32), words)[0]) for index in range(count))
    vectors = _unit(np.stack([vector.ravel() for vector in per_word]))
    return vectors @ vectors.T


def _residuals(descriptors: np.ndarray, words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each word, the summed offsets [W, D] and the number [W, 1] of the descriptors that are nearest to it."""
    nearest = np.argmax(descriptors @ words.T - np.square(words).sum(1) / 2, axis=1)
    belongs = (nearest == np.arange(len(words))[:, None]).astype(np.float32)
    members = belongs.sum(1, keepdims=True)
    return belongs @ descriptors - members * words, members


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9)

"""Which pictures are worth matching. All pairs would cost the square of their number."""

from collections.abc import Callable, Iterable

import numpy as np

Pair = tuple[int, int]

_FOLLOWING = 4
_ALIKE = 4
_WORDS = 32
_VOCABULARY_SAMPLE = 20_000


def neighbor_pairs(likeness: np.ndarray) -> set[Pair]:
    """Each picture with the next few, and with those elsewhere that look most like it, which closes loops."""
    count = len(likeness)
    pairs = {
        (first, second) for first in range(count) for second in range(first + 1, min(first + _FOLLOWING + 1, count))
    }
    return pairs | alike_pairs(likeness, range(count), _ALIKE, pairs)


def alike_pairs(likeness: np.ndarray, pictures: Iterable[int], each: int, known: set[Pair]) -> set[Pair]:
    """For each of `pictures`, the best `each` pairs that are not yet `known`."""
    pairs: set[Pair] = set()
    for picture in pictures:
        ranked = (other for other in np.argsort(-likeness[picture], kind="stable").tolist() if other != picture)
        candidates = ((min(picture, other), max(picture, other)) for other in ranked)
        pairs.update(
            pair for _, pair in zip(range(each), (new for new in candidates if new not in known), strict=False)
        )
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

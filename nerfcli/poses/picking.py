"""Choosing a video's frames: evenly along the camera's travel, and the sharpest of each stretch."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from PIL import Image
from scipy import ndimage

_THUMBNAIL = (64, 64)
_FRAMES_A_SECOND = 3
_USUAL_COUNTS = (40, 200)
# In pixels of the thumbnail. Less may be noise; more is a cut or a flash, which the estimate cannot measure.
_SMALLEST_MOVE, _LARGEST_MOVE = 0.3, 4.0


@dataclass(frozen=True)
class Survey:
    sharpness: np.ndarray
    travel: np.ndarray
    """How far the picture has moved by each frame. It stands still while the camera does."""


def survey(previews: Iterable[np.ndarray]) -> Survey:
    sharpness, travel = [], []
    anchor, anchor_travel = None, 0.0
    for preview in previews:
        sharpness.append(_sharpness(preview))
        thumbnail = _thumbnail(preview)
        move = 0.0 if anchor is None else min(_move(anchor, thumbnail), _LARGEST_MOVE)
        if anchor is None or move >= _SMALLEST_MOVE:
            anchor, anchor_travel = thumbnail, anchor_travel + move
        travel.append(anchor_travel)
    return Survey(np.array(sharpness), np.array(travel))


def default_count(seconds: float) -> int:
    return int(np.clip(round(_FRAMES_A_SECOND * seconds), *_USUAL_COUNTS))


def pick(frames: Survey, count: int) -> list[int]:
    """The numbers of `count` frames, ascending; fewer if the video has fewer distinct views."""
    _, view = np.unique(frames.travel, return_inverse=True)
    starts = np.flatnonzero(np.diff(view, prepend=-1))
    count = min(count, len(starts))
    if count == 0:
        return []
    # Travel understates a quick move past a plain background, so the number of views counts as much.
    along = (frames.travel[starts] / (frames.travel[-1] or 1) + np.linspace(0, 1, len(starts))) / 2
    # Each stretch gets an equal share of that, and at least one view.
    order = np.arange(count)
    firsts = np.searchsorted(along, order / count)
    firsts = np.minimum(np.maximum.accumulate(firsts - order), len(starts) - count) + order
    picked = []
    for stretch in np.split(np.arange(len(view)), starts[firsts[1:]]):
        place = view[stretch] - view[stretch[0]]
        off_centre = 2 * (place + 0.5) / (place[-1] + 1) - 1
        # Preferring the middle keeps the picks of two stretches from meeting at their border.
        picked.append(int(stretch[np.argmax(frames.sharpness[stretch] * (1 - off_centre**2 / 2))]))
    return picked


def _sharpness(preview: np.ndarray) -> float:
    """Of the less sharp direction, since shake blurs along one and leaves the other alone."""
    grey = preview.astype(np.float32)
    return min(float(np.square(np.diff(grey, n=2, axis=axis)).sum()) for axis in (0, 1))


def _thumbnail(preview: np.ndarray) -> np.ndarray:
    """Scaled to one brightness, so that a change of exposure is no move."""
    small = np.asarray(Image.fromarray(preview).resize(_THUMBNAIL, Image.Resampling.BOX), np.float32)
    return ndimage.gaussian_filter(small, 1.5) / (small.mean() + 1)


def _move(before: np.ndarray, after: np.ndarray) -> float:
    """A small shift changes each pixel by the shift times the slope there."""
    slope = np.hypot(*np.gradient((before + after) / 2))
    return float(np.abs(after - before).mean() / (slope.mean() + 1e-3))

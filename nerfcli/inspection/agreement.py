"""Holding the points and the depth against the poses. A wrong convention for a camera shows nowhere else."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
import scipy  # its parts load on first use, which is after training
import torch
from torch import Tensor

from nerfcli.config import DataConfig
from nerfcli.data.capture import Capture
from nerfcli.data.dataset import scaled_size
from nerfcli.data.depth_agreement import neighbours, values_at
from nerfcli.data.images import read_compact
from nerfcli.scene.layout import evenly

ANCHORS = 6  # frames, each of which is compared with up to three others
SIDE = 160  # pixels: pictures are compared small, so that a point a pixel or two out still has its colour
DETAIL = 15  # of those pixels
MAX_POINTS, MIN_POINTS = 5000, 30
PLAIN = 3  # of 255: colours that vary less say nothing
MIN_IN_VIEW, MIN_LIKENESS = 0.9, 0.15


@dataclass(frozen=True)
class Agreement:
    """Each is from 0 to 1, or None where the capture has too little to tell."""

    depth: float | None
    """Of the places that two frames both see, the share whose depths agree."""
    points_in_view: float | None
    """Of the sightings of points, the share that lie in the picture that is said to see them."""
    point_colors: float | None
    """How the colours that neighbouring frames show at the points correlate."""

    def summary(self) -> str:
        parts = (
            (self.depth, "{:.0%} of depths agree between frames"),
            (self.points_in_view, "{:.0%} of sightings are in view"),
            (self.point_colors, "the points' colours correlate by {:.2f} between frames"),
        )
        return "; ".join(text.format(value) for value, text in parts if value is not None)

    def warnings(self) -> Iterator[str]:
        """Depth is not among them, since reading a capture warns of that."""
        remedy = "Check that the pictures are those that were posed, at that size, and the converter's axes and units."
        if self.points_in_view is not None and self.points_in_view < MIN_IN_VIEW:
            outside = 1 - self.points_in_view
            yield f"The points do not fit the poses: {outside:.0%} lie outside the pictures that saw them. {remedy}"
        elif self.point_colors is not None and self.point_colors < MIN_LIKENESS:
            yield f"The points do not fit the poses: neighbouring frames show unrelated colours at them. {remedy}"


def measure_agreement(capture: Capture, config: DataConfig) -> Agreement:
    return Agreement(capture.depth_agreement, _in_view(capture), _likeness(capture, config))


def _in_view(capture: Capture) -> float | None:
    if capture.points is None or len(capture.points.observations) < MIN_POINTS:
        return None
    point, frame = capture.points.observations[evenly(len(capture.points.observations), MAX_POINTS)].T
    return float(capture.cameras.project(frame, capture.points.positions[point])[1].double().mean())


def _likeness(capture: Capture, config: DataConfig) -> float | None:
    if (points := capture.points) is None:
        return None

    @cache
    def picture(frame: int) -> Tensor:
        size = capture.cameras.size(frame)
        color = read_compact(capture, frame, scaled_size(size, max(1, max(size) // SIDE)), config).color
        # Only detail counts. Sky above and ground below would correlate under almost any poses.
        colors = color[..., :3].astype(np.float64)
        return torch.from_numpy(colors - scipy.ndimage.uniform_filter(colors, (DETAIL, DETAIL, 1)))

    correlations = []
    for pair in neighbours(capture.cameras.poses, ANCHORS):
        first, second = (points.observations[points.observations[:, 1] == frame, 0] for frame in pair)
        shared = points.positions[first[torch.isin(first, second)]] if len(points.observations) else points.positions
        places = [capture.cameras.project(frame, shared[evenly(len(shared), MAX_POINTS)]) for frame in pair]
        if (both := places[0][1] & places[1][1]).sum() >= MIN_POINTS:
            colors = torch.stack(
                [values_at(picture(frame), uv[both]) for frame, (uv, _) in zip(pair, places, strict=True)]
            )
            varying = (colors - colors.mean(1, keepdim=True)).flatten(1)
            if varying.std(1).min() > PLAIN:
                correlations.append(float(varying.corrcoef()[0, 1]))
    return max(0.0, float(np.median(correlations))) if correlations else None

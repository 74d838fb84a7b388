"""The points of Bundler and NVM files, each with the places where cameras saw it."""

from array import array
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from nerfcli.data.formats.listing import Points, Shot, require_point_count

MAX_COMPARED = 5000  # sightings


class Tracks:
    def __init__(self, source: Path, count: int, cameras: int) -> None:
        require_point_count(count, source)
        self._cameras = cameras
        self._positions, self._lengths, self._sightings = array("d"), array("q"), array("d")

    def __len__(self) -> int:
        return len(self._lengths)

    def add(self, position: list[float], sightings: list[float]) -> None:
        """sightings: a count, and then the camera, feature, x and y of each."""
        if len(position) != 3 or not sightings or len(sightings) != 1 + 4 * sightings[0]:
            raise ValueError(sightings)
        self._positions.extend(position)
        self._lengths.append(int(sightings[0]))
        self._sightings.extend(sightings[1:])

    def points(self) -> Points:
        viewers = np.array(self._sightings)[::4]
        viewers = np.where((viewers >= 0) & (viewers < self._cameras), viewers, self._cameras).astype(np.int64)
        return Points(np.array(self._positions).reshape(-1, 3), np.array(self._lengths), viewers)

    def misfit(self, shots: Sequence[Shot], y_up: bool = False) -> float:
        """The median pixels by which these cameras miss the sightings, or NaN.

        A common shift does not count: some programs measure from the middle, and others from a corner.
        """
        positions, lengths, viewers = self.points()
        chosen = np.flatnonzero(viewers < self._cameras)[:: len(viewers) // MAX_COMPARED + 1]
        points = positions[np.cumsum(lengths).searchsorted(chosen, "right")]
        errors = []
        for viewer, point, seen in zip(
            viewers[chosen], points, np.reshape(self._sightings, (-1, 4))[chosen, 2:], strict=True
        ):
            pose, optics = shots[viewer].pose, shots[viewer].optics
            local, terms = (point - pose[:, 3]) @ pose[:, :3], optics.distortion
            plane = local[:2] / local[2]
            powers = (plane @ plane) ** np.arange(1, 4)
            factor = (1 + powers @ terms[:3]) / (1 + powers @ terms[6:])
            errors.append((optics.fx or np.nan) * factor * plane - seen * [1, -1 if y_up else 1])
        finite = np.reshape([error for error in errors if np.isfinite(error).all()], (-1, 2))
        return float(np.median(np.hypot(*(finite - np.median(finite, axis=0)).T))) if len(finite) >= 10 else np.nan

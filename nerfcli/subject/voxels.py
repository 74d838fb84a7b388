"""A quick look at a region from the training cameras, gathered into the cells where their rays end."""

from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np
import torch
from scipy import ndimage
from tqdm import tqdm

from nerfcli.geometry.cameras import Cameras
from nerfcli.pipeline import Pipeline
from nerfcli.subject.region import Region, even_shares
from nerfcli.subject.views import cast, training_windows

VIEWS = 32
MAX_CELLS = 128  # along a side
CELL = 1.5  # pixels of a view that a cell covers at least, so that a surface has no gaps
WITNESSES = 0.08  # the share of the views that must see a cell; a floater suits only one or two
GAZE = 0.15  # how far from a picture's middle its subject usually is, as a share of each side
CONTRAST = 0.04  # a pixel that differs so much from those round it has a depth that can be trusted
PLAIN = 0.02  # the trust in a pixel that does not differ at all


@dataclass(frozen=True)
class Voxels:
    """The cells in which several views see a surface."""

    region: Region
    cameras: Cameras  # those that looked
    cell: float
    index: np.ndarray  # [N, 3] among the region's cells
    points: np.ndarray  # [N, 3] in field space
    trust: np.ndarray  # [N] from 0 to 1. A plain surface looks the same at any depth, so the field may put it anywhere.
    gaze: np.ndarray  # [N]: the cell's share of what the middles of the pictures show

    def framing(self, points: np.ndarray) -> np.ndarray:
        """The share of the cameras that have each point in frame."""
        places = self.cameras.poses.new_tensor(points)
        framed = sum(self.cameras.project(camera, places)[1].float() for camera in range(len(self.cameras)))
        return torch.as_tensor(framed).cpu().numpy() / len(self.cameras)

    @cached_property
    def framed(self) -> np.ndarray:
        return self.framing(self.points)

    @cached_property
    def weight(self) -> np.ndarray:
        """How far each cell is evidence of a true surface. What few cameras frame is often fog."""
        return self.trust * self.framed

    @cached_property
    def attention(self) -> np.ndarray:
        """Gaze, less for plain surfaces: a bare floor fills much of the middle of a picture too."""
        return self.gaze * np.sqrt(self.trust)

    @cached_property
    def focus(self) -> np.ndarray:
        """The place that the cameras look at."""
        weights = self.gaze * self.trust
        return np.quantile(self.points, 0.5, axis=0, weights=weights, method="inverted_cdf")

    def _volume_of(self, chosen: np.ndarray) -> np.ndarray:
        full = np.zeros(self.index.max(0) + 1, bool)
        full[tuple(self.index[chosen].T)] = True
        return full

    def pieces(self, chosen: np.ndarray) -> np.ndarray:
        """A label for each cell: the same for `chosen` ones that touch, and 0 for the rest."""
        return ndimage.label(self._volume_of(chosen), np.ones((3, 3, 3)))[0][tuple(self.index.T)]

    def near(self, chosen: np.ndarray, cells: int) -> np.ndarray:
        """Whether each cell is within so many of a `chosen` one."""
        return ndimage.maximum_filter(self._volume_of(chosen), 2 * cells + 1)[tuple(self.index.T)]


def look(pipeline: Pipeline, region: Region, side: int, exact: bool = False) -> Voxels | None:
    """Look at `region` through views that are `side` pixels each way. None if they agree on no surface there."""
    windows = list(islice(training_windows(pipeline, region), VIEWS))
    grid, hits = even_shares([side, side], region.low).flip(-1), []
    for view, window in enumerate(tqdm(windows, "Finding the subject", unit="view", disable=None, leave=False)):
        directions, (depth, _), color = cast(pipeline, window, region, side, side, exact)
        points = pipeline.cameras.poses[window.camera, :, 3] + directions * depth[..., None]
        # Against the median, a line or a speck stands out, but the background beside an outline does not.
        picture = color.float().cpu().numpy()
        contrast = depth.new_tensor(np.abs(picture - ndimage.median_filter(picture, (3, 3, 1))).max(-1))
        trust = (contrast / CONTRAST).square().clamp(PLAIN, 1)
        gaze = torch.exp(-(window.low + window.span * grid - 0.5).square().sum(-1) / (2 * GAZE**2)) * window.span.prod()
        columns = [*points.unbind(-1), trust, gaze, depth * window.angles.max() / side, torch.full_like(depth, view)]
        hits.append(torch.stack(columns, -1)[region.contains(points)])
    if not sum(map(len, hits)):
        return None
    found = torch.cat(hits)
    trust, gaze, pixels, views = found[:, 3:].double().cpu().numpy().T
    pixel = np.quantile(pixels, 0.5, weights=gaze, method="inverted_cdf")
    cell = max(region.longest / MAX_CELLS, CELL * float(pixel))
    places = ((found[:, :3] @ region.axes.T - region.low) / cell).clamp(min=0).long().cpu().numpy()
    _, first, which = np.unique(places @ [1 << 20, 1 << 10, 1], return_index=True, return_inverse=True)
    witnesses = np.bincount(np.unique(which * VIEWS + views.astype(np.int64)) // VIEWS)
    if not (kept := witnesses >= max(round(WITNESSES * len(windows)), 1)).any():
        return None
    total = np.bincount(which, trust)
    middles = np.stack([np.bincount(which, trust * along) / total for along in found[:, :3].cpu().numpy().T], 1)
    return Voxels(
        region,
        pipeline.cameras[[window.camera for window in windows]],
        cell,
        places[first[kept]],
        middles[kept],
        (total / np.bincount(which))[kept],
        np.bincount(which, gaze)[kept] / gaze.sum(),
    )

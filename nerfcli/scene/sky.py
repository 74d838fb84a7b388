"""Whether the photographs show a sky, and in which directions.

One picture cannot tell an overcast sky from a white ceiling or wall, and a plain colour fits any depth. But a wall
goes on down past the horizon, and under a ceiling nothing is far away.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import max_pool2d

from nerfcli.data.capture import Capture
from nerfcli.data.dataset import Dataset
from nerfcli.geometry.frame import SceneFrame
from nerfcli.scene.frustums import directions_through, picture_grid
from nerfcli.scene.layout import evenly
from nerfcli.scene.matching import Matches

VIEWS, SAMPLES = 128, 48  # along each side of a picture
CELLS = 48  # along each side of the map of directions
HORIZON_SLACK = 0.06  # radians: up is only estimated, and from a height the sky reaches lower
EDGE = 0.05  # a larger step of colour between two samples parts their regions
HIGHEST, OPEN_SHARE = 0.25, 0.45  # of the highest share of all that is above the horizon, so much must be sky
FAR = 6  # times the cameras' height above the ground, which is about 9 m for a camera in the hand


def sky_places(directions: Tensor) -> Tensor:
    """Lambert's equal-area map of unit directions [..., 3] to [-1, 1]². Its only seam is straight down."""
    x, y, z = directions.unbind(-1)
    shrink = (2 + 2 * z).clamp_(min=1e-6).rsqrt_()
    return torch.stack([x * shrink, y * shrink]).movedim(0, -1)


def sky_cells(directions: Tensor, side: int) -> Tensor:
    """Each direction's place in a flattened map of that side."""
    column, row = sky_places(directions).add_(1).mul_(side / 2).clamp_(0, side - 1).floor_().unbind(-1)
    return column.add(row, alpha=side).long()


def _has_sky_color(color: Tensor) -> Tensor:
    red, green, blue = color.unbind(-1)
    is_blue = (blue > 0.45) & (blue > red + 0.03) & (blue > green - 0.01)
    return is_blue | (red.minimum(green).minimum(blue) > 0.75)


def _glimpses(capture: Capture, dataset: Dataset, frame: SceneFrame) -> tuple[Tensor, Tensor]:
    """Directions [P, 3] all over the pictures, and which are in a smooth region of sky's colour above the horizon."""
    from scipy import ndimage  # slow to import

    slots, uv = dataset.indices.argsort()[evenly(len(dataset.indices), VIEWS)], picture_grid(SAMPLES, SAMPLES)
    directions = directions_through(frame.cameras_to_field(capture.cameras[dataset.indices[slots]]).float(), uv)
    shown = dataset.store.read_at(slots[:, None, None], uv)
    used = torch.ones_like(directions[..., 0], dtype=torch.bool) if shown.used is None else shown.used
    colored = _has_sky_color(shown.color) & used
    colored[:, 1:] &= shown.color.diff(dim=1).abs().amax(-1) < EDGE
    colored[:, :, 1:] &= shown.color.diff(dim=2).abs().amax(-1) < EDGE
    within_a_picture = np.pad(ndimage.generate_binary_structure(2, 1)[None], ((1, 1), (0, 0), (0, 0)))
    regions = torch.from_numpy(ndimage.label(colored.numpy(), within_a_picture)[0])[used].long()
    below = (directions[used][:, 2] < -HORIZON_SLACK).double()
    stays_above = regions.bincount(below) <= 0.02 * regions.bincount()
    return directions[used], stays_above[regions] & (regions > 0)


def _sees_far(capture: Capture, matches: Matches, frame: SceneFrame) -> bool:
    if len(matches.frames) < 50:  # nothing speaks against it
        return True
    distances = matches.nearest
    drops = -frame.directions_to_field(matches.directions)[:, 2] * distances
    # Where no ground is seen, the nearest things or the cameras' own spread stand in for the height.
    spread = capture.cameras.poses[capture.indices("train"), :, 3].std(0).norm()
    height = drops.quantile(0.95).maximum(distances.quantile(0.05).minimum(spread))
    return bool(distances.quantile(0.98) > FAR * height)


def shows_sky(capture: Capture, dataset: Dataset, matches: Matches, frame: SceneFrame) -> bool:
    directions, is_open = _glimpses(capture, dataset, frame)
    heights = directions[:, 2]
    if not (heights > 0).any():
        return False
    highest = heights >= heights[heights > 0].quantile(1 - HIGHEST)
    reaches_the_horizon = is_open[heights.abs() < HORIZON_SLACK / 2].float().mean() > OPEN_SHARE
    is_far = reaches_the_horizon or _sees_far(capture, matches, frame)
    return bool(is_far and is_open[highest].float().mean() > OPEN_SHARE)


class Skyline:
    """The directions in which some photograph shows sky."""

    def __init__(self, capture: Capture, dataset: Dataset, frame: SceneFrame, device: torch.device) -> None:
        directions, is_open = _glimpses(capture, dataset, frame)
        seen = sky_cells(directions[is_open], CELLS).bincount(minlength=CELLS**2).view(1, CELLS, CELLS)
        self._open = (max_pool2d(seen.float(), 3, 1, 1) > 0).to(device)

    def may_be_sky(self, color: Tensor, directions: Tensor) -> Tensor:
        """For pixels [..., 3] along directions of the field's space. Only those may stay transparent."""
        above = self._open.take(sky_cells(directions, CELLS)) & (directions[..., 2] > -HORIZON_SLACK)
        return above & _has_sky_color(color)

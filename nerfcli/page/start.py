"""The view that a page opens on, in the upright space: the scene's box is from -1 to 1, and z is up."""

import math
from dataclasses import dataclass

import numpy as np

from nerfcli.splats.gaussians import Splats
from nerfcli.videos.paths.generated import focus, unit, usual_pose

STRAYS = 0.005  # the share of splats that may lie outside the picture of an object


@dataclass(frozen=True)
class Start:
    """A level camera that looks at `pivot`, from the direction that the two angles give in radians."""

    pivot: list[float]
    distance: float
    azimuth: float
    elevation: float
    half_view: float  # the tangent of half the field of view, along the picture's shorter side

    @property
    def pose(self) -> np.ndarray:
        x, y = math.cos(self.azimuth), math.sin(self.azimuth)
        level, rise = math.cos(self.elevation), math.sin(self.elevation)
        right, forward = np.array([-y, x, 0]), -np.array([level * x, level * y, rise])
        return np.column_stack([right, np.cross(forward, right), forward, self.pivot - self.distance * forward])


def starting_view(splats: Splats, poses: np.ndarray, half_view: float, has_surroundings: bool) -> Start:
    """From a typical one of `poses`. An object, or a part that was cut out, is centred and fills the picture."""
    right, _, forward, position = usual_pose(poses).T
    distance = max((focus(poses) - position) @ forward, 0.25)
    pivot = position + distance * forward

    solid = splats.means[splats.opacity_logits > splats.opacity_logits.median() - 1].numpy()
    centre = np.quantile(solid, [STRAYS, 1 - STRAYS], axis=0).mean(0)
    radius = np.quantile(np.linalg.norm(solid - centre, axis=1), 1 - STRAYS) + splats.log_scales.median().exp().item()
    is_whole_scene = has_surroundings and radius > np.linalg.norm(centre - position) * min(2 * half_view, 1)
    if not is_whole_scene:
        pivot, forward = centre, unit(centre - position)
        distance = radius / math.sin(math.atan(half_view))

    steep = abs(forward[2]) > 0.95  # then the heading is that of the photograph's top edge
    azimuth = math.atan2(-right[0], right[1]) if steep else math.atan2(-forward[1], -forward[0])
    return Start(pivot.tolist(), float(distance), azimuth, -math.asin(np.clip(forward[2], -1, 1)), half_view)

"""Lines in one page's scene, and the outlines of cameras that a click can pick."""

import numpy as np
import torch
import viser
from scipy.spatial import ConvexHull

from nerfcli.geometry.cameras import Cameras
from nerfcli.viewer.viewpoint import Sight

Color = tuple[int, int, int]

# An outline's points: the eye, the picture's corners, and the tip and the feet of a roof that shows its top.
_POINTS = np.array(
    [[0, 0, 0], [-1, -1, 1], [1, -1, 1], [1, 1, 1], [-1, 1, 1], [0, -1.5, 1], [-0.5, -1, 1], [0.5, -1, 1]]
)
_EDGES = np.array([(0, 1), (0, 2), (0, 3), (0, 4), (1, 2), (2, 3), (3, 4), (4, 1), (5, 6), (5, 7)])
_NEAREST = 12  # times its own size. An outline that is nearer than this to the eye would be in the way.
_SLACK = 4  # pixels by which a click may miss


class Lines:
    """Sends the page only what differs from what it has."""

    def __init__(self, scene: viser.SceneApi, name: str, color: Color, thickness: float = 2) -> None:
        self._handle = scene.add_line_segments(
            name, np.zeros((1, 2, 3)), color, thickness=thickness, thickness_units="screen", visible=False
        )

    def show(self, segments: np.ndarray) -> None:
        """segments: [N, 2, 3]."""
        if len(segments):
            self._handle.points = segments.astype(np.float32)
        self._handle.visible = len(segments) > 0


class Outlines:
    """Cameras, drawn with `lines`."""

    def __init__(self, lines: Lines, size: float) -> None:
        self._lines, self._size = lines, size
        self._drawn: dict[int, np.ndarray] = {}  # the points of each, by its number

    def show(self, cameras: Cameras | None, sight: Sight) -> None:
        self._drawn = {}
        if cameras is not None:
            poses, half_views = cameras.poses.numpy(), 0.5 / cameras.intrinsics[:, :2].numpy()
            corner = np.column_stack([half_views.clip(max=2), np.ones(len(poses))])
            local = _POINTS * (self._size * corner / np.linalg.norm(corner, axis=1, keepdims=True))[:, None]
            points = local @ poses[:, :, :3].transpose(0, 2, 1) + poses[:, None, :, 3]
            clear = np.linalg.norm(poses[:, :, 3] - sight.viewpoint.position, axis=1) > _NEAREST * self._size
            self._drawn = {int(number): points[number] for number in np.flatnonzero(clear)}
        self._lines.show(np.reshape([points[_EDGES] for points in self._drawn.values()], (-1, 2, 3)))

    def pick(self, sight: Sight, place: tuple[float, float], surface: np.ndarray | None) -> int | None:
        """The drawn outline that has `place` inside it, unless it is hidden behind `surface`."""
        numbers, points = np.array([*self._drawn]), np.reshape([*self._drawn.values()], (-1, len(_POINTS), 3))
        places, seen = (part.numpy() for part in sight.camera.project(0, torch.from_numpy(points)))
        reach = np.inf if surface is None else np.linalg.norm(surface - sight.viewpoint.position)
        visible = seen.any(1) & (np.linalg.norm(points[:, 0] - sight.viewpoint.position, axis=1) < reach)
        numbers, offsets = numbers[visible], (places[visible] - place) * sight.size
        for which in np.linalg.norm(offsets.mean(1), axis=1).argsort():
            if ConvexHull(offsets[which], qhull_options="QJ").equations[:, 2].max() < _SLACK:
                return int(numbers[which])
        return None

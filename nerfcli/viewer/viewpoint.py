"""Where a page looks. The browser's camera and ours are both in the viewer's space, with OpenCV's axes."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import torch
import viser
from scipy.spatial.transform import Rotation
from viser import _messages as messages

from nerfcli.geometry.cameras import Cameras
from nerfcli.geometry.rays import Size
from nerfcli.videos.paths.path import pinholes
from nerfcli.viewer.link import Link

LONGEST_SIDE = 1920
Framing = Callable[[float], "Viewpoint"]  # from the window's width over its height


class Viewpoint(NamedTuple):
    wxyz: tuple[float, ...]
    position: tuple[float, ...]
    fov: float  # vertical, in degrees
    reach: float  # the distance to the point that a drag turns about

    @classmethod
    def at(cls, pose: np.ndarray, fov: float, pivot: np.ndarray) -> Self:
        """It turns about the point of its axis that is nearest to `pivot`."""
        wxyz = np.roll(Rotation.from_matrix(pose[:, :3]).as_quat(), 1)
        reach = max(float((pivot - pose[:, 3]) @ pose[:, 2]), 0.25)
        return cls(tuple(wxyz.tolist()), tuple(pose[:, 3].tolist()), float(fov), reach)

    @classmethod
    def checked(cls, wxyz: Any, position: Any, fov: float, reach: float) -> Self | None:
        """None for what no camera can be."""
        wxyz, position = np.array(wxyz, float).reshape(4), np.array(position, float).reshape(3)
        if 0.5 < np.linalg.norm(wxyz) < 2 and np.abs(position).max() < 1e6 and 0.01 < fov < 178 and 0 < reach < 1e6:
            return cls(tuple(wxyz.tolist()), tuple(position.tolist()), fov, reach)
        return None

    @classmethod
    def of(cls, camera: viser.CameraHandle) -> Self | None:
        reach = float(np.linalg.norm(camera.look_at - camera.position))
        return cls.checked(camera.wxyz, camera.position, math.degrees(camera.fov), reach)

    @property
    def pose(self) -> np.ndarray:
        return np.column_stack([Rotation.from_quat(np.roll(self.wxyz, -1)).as_matrix(), self.position])


@dataclass(frozen=True)
class Sight:
    """What a page's picture is taken with."""

    viewpoint: Viewpoint
    size: Size
    photograph: Cameras | None = None  # whose lens it has, with the whole photograph in view

    @cached_property
    def camera(self) -> Cameras:
        pose = self.viewpoint.pose[None]
        if self.photograph is None:
            return pinholes(pose, self.viewpoint.fov, self.size)
        photograph, share = self.photograph, torch.tensor(fitted(self.photograph.size(0), self.size[0] / self.size[1]))
        focal, center = photograph.intrinsics.split(2, 1)
        intrinsics = torch.cat([focal * share, 0.5 + (center - 0.5) * share], 1)
        return Cameras(
            torch.tensor(pose), intrinsics, torch.tensor([self.size]), photograph.distortion, photograph.lens
        )


def fitted(size: Size, aspect: float) -> tuple[float, float]:
    """The shares of a window's width and height that a picture takes when it just fits."""
    wider = size[0] / size[1] / aspect
    return min(wider, 1.0), min(1 / wider, 1.0)


def field_of_view(half_height: Any) -> Any:
    """In degrees, of a picture that reaches `half_height` above its middle at a distance of 1."""
    return np.degrees(2 * np.arctan(half_height))


def shrunk(size: Size, factor: float) -> Size:
    """`size` times `factor`, but no larger than it was."""
    width, height = (max(1, round(side * min(factor, 1))) for side in size)
    return width, height


class Navigator:
    """The view stays where it is put until the user moves on. It starts at the page's camera, wherever that is."""

    def __init__(self, link: Link, home: Framing) -> None:
        self._link, self._home, camera = link, home, link.client.camera
        link.listen(camera.on_update, self._heard, lambda _: (Viewpoint.of(camera), _size_of(camera)))
        link.on_report("moved", self._let_go)
        self._size, self.viewpoint = _size_of(camera), Viewpoint.of(camera) or home(1)
        self._framing: Framing | None = None
        self._photograph: Cameras | None = None
        self.holder: object = None

    @property
    def sight(self) -> Sight:
        return Sight(self.viewpoint, self._size, self._photograph)

    def go_home(self) -> None:
        self.hold(self._home, self)

    def go_to(self, viewpoint: Viewpoint, holder: object = None) -> None:
        self.hold(lambda _: viewpoint, holder)

    def hold(self, framing: Framing, holder: object, photograph: Cameras | None = None) -> None:
        """Keep this framing, in a window of any shape. `holder` can tell from `self.holder` whether it lasts."""
        self._framing, self.holder, self._photograph = framing, holder, photograph
        self.viewpoint = view = framing(self._size[0] / self._size[1])
        _, down, forward, position = view.pose.T
        # viser's setters send nothing if the page last reported the same values, though it may have moved since.
        with self._link.client.atomic():
            self._link.send(messages.SetCameraPositionMessage(tuple(position.tolist())))
            self._link.send(messages.SetCameraLookAtMessage(tuple((position + view.reach * forward).tolist())))
            self._link.send(messages.SetCameraUpDirectionMessage(tuple((-down).tolist())))  # page.js undoes the roll
            self._link.send(messages.SetCameraFovMessage(math.radians(view.fov)))

    def _let_go(self, _: object) -> None:
        self._framing = self.holder = self._photograph = None

    def _heard(self, viewpoint: Viewpoint | None, size: Size) -> None:
        """While the view is held, what the page says of it may be out of date."""
        resized, self._size = size != self._size, size
        if self._framing is None:
            self.viewpoint = viewpoint or self.viewpoint
        elif resized:
            self.hold(self._framing, self.holder, self._photograph)


def _size_of(camera: viser.CameraHandle) -> Size:
    size = max(camera.image_width, 1), max(camera.image_height, 1)
    return shrunk(size, LONGEST_SIDE / max(size))

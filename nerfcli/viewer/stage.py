"""The run as every page sees it: its cameras, its subject and its surface."""

import numpy as np
import torch

from nerfcli.geometry.cameras import Cameras
from nerfcli.geometry.lenses import PANORAMAS
from nerfcli.geometry.rays import Crop
from nerfcli.pipeline import Pipeline
from nerfcli.subject.finding import NoSubjectError, find_subject
from nerfcli.videos.paths.choosing import training_poses, usual_picture
from nerfcli.videos.paths.generated import focus, looking, usual_pose
from nerfcli.videos.paths.path import CropBox
from nerfcli.videos.pictures import Look, Shown
from nerfcli.viewer.viewpoint import Sight, Viewpoint, field_of_view, fitted

WIDEST_VIEW = 110.0  # degrees
Corners = tuple[float, ...]  # of an upright box: the low one's x, y and z, and then the high one's
SCENE_BOX: Corners = (-1.0, -1.0, -1.0, 1.0, 1.0, 1.0)
DECIMALS = 3  # of a box's corners
_CLOSEST = 0.7  # the first view shows at least this share of a photograph's width
_CLICK_SIDE = 4096  # a click's ray goes through a pixel of a picture this large


def box_between(corners: Corners) -> CropBox:
    return CropBox.between(*np.reshape(corners, (2, 3)))


class Stage:
    """The viewer's space is that of --upright-box: the field's, turned so that z is up."""

    def __init__(self, pipeline: Pipeline, weights_change: bool = False) -> None:
        self.pipeline, self.weights_change = pipeline, weights_change
        self._to_field = pipeline.frame.upright_to_field
        self.to_capture = self._to_field.then(pipeline.frame.to_capture)
        self.cameras = pipeline.cameras[:].to("cpu", torch.float64).moved(self._to_field.inverse())
        trained = self._to_field.inverse().pose(training_poses(pipeline))
        self.pivot, self._usual_pose = focus(trained), usual_pose(trained)
        self.camera_distance = max(float(np.median(np.linalg.norm(trained[:, :, 3], axis=1))), 1.0)
        self._usual_half_view = np.tan(np.radians(usual_picture(pipeline)[1]) / 2)
        self._subject = None if weights_change else self._find_subject(coarse=True)
        self._close_look: Corners | None = None

    def subject_box(self) -> Corners:
        """Round the subject as it is now, or the scene's own box if there is no clear one."""
        if self.weights_change or not self._close_look:  # which finds thin parts, but would hold training up
            self._close_look = self._find_subject(coarse=self.weights_change) or SCENE_BOX
        return self._close_look

    def _find_subject(self, coarse: bool) -> Corners | None:
        try:
            return tuple(round(value, DECIMALS) for value in find_subject(self.pipeline, coarse=coarse).upright_box)
        except NoSubjectError:
            return None

    def home(self, aspect: float) -> Viewpoint:
        """The first view. It stays among the cameras, since the field is known only from there, and zooms to fit."""
        pose, pivot, half_view = self._usual_pose, self.pivot, self._usual_half_view / min(aspect, 1)
        if self._subject:
            box = box_between(self._subject)
            pivot = box.pose[:, 3]
            pose = looking(pose[:, 3], pivot - pose[:, 3])
            x, y, z = ((box.corners() - pose[:, 3]) @ pose[:, :3]).T
            half_view = max(*(np.maximum(abs(x) / aspect, abs(y)) / z.clip(1e-3)), _CLOSEST * half_view)
        return Viewpoint.at(pose, min(field_of_view(half_view), WIDEST_VIEW), pivot)

    def through(self, index: int, aspect: float) -> Viewpoint:
        """From a camera, with all of its photograph in view."""
        share = fitted(self.cameras.size(index), aspect)[1]
        fov = field_of_view(0.5 / float(self.cameras.intrinsics[index, 1]) / share)
        return Viewpoint.at(self.cameras.poses[index].numpy(), min(fov, WIDEST_VIEW), self.pivot)

    def lens(self, index: int) -> Cameras | None:
        """None for a panorama, which is seen through a pinhole."""
        return None if int(self.cameras.lens[index]) in PANORAMAS else self.cameras[index]

    def look(self, show: Shown, crop: Corners | None) -> Look:
        return Look(show, box_between(crop).moved(self._to_field) if crop else None, antialias=False)

    def in_field(self, sight: Sight) -> Cameras:
        return sight.camera.moved(self._to_field)

    def surface_under(self, sight: Sight, look: Look, place: tuple[float, float]) -> np.ndarray | None:
        """The point that the picture shows at a place, which runs from 0 to 1 across it."""
        x, y = (min(max(int(share * _CLICK_SIDE), 0), _CLICK_SIDE - 1) for share in place)
        depth = float(look.paint(self.pipeline, self.in_field(sight), (_CLICK_SIDE, _CLICK_SIDE), Crop(x, y, 1, 1))[1])
        origin, direction = sight.camera.rays(0, (torch.tensor([x, y]) + 0.5) / _CLICK_SIDE)
        return (origin + direction * depth / self.pipeline.frame.scale).numpy() if depth > 0 else None

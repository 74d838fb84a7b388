"""Where a mesh stands in its file."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from nerfcli.config import Vector
from nerfcli.errors import UserError
from nerfcli.geometry.frame import SceneFrame
from nerfcli.pipeline import Pipeline
from nerfcli.scene.layout import tightest_turn
from nerfcli.subject.outline import Subject
from nerfcli.subject.settings import Length, PlacementSettings, up_axis

_Z_UP_TO_Y_UP = np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]])


def transformed(points: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return points @ matrix[:3, :3].T + matrix[:3, 3]


def _squared(points: np.ndarray) -> np.ndarray:
    """The turn about z after which a box fits points most tightly, unless it gains little, as with a round thing."""
    plan = points[:: len(points) // 5000 + 1, :2].astype(np.float64)
    turn = Rotation.from_euler("z", -tightest_turn(torch.from_numpy(plan))).as_matrix()
    return turn if np.ptp(plan @ turn[:2, :2].T, axis=0).prod() < 0.98 * np.ptp(plan, axis=0).prod() else np.eye(3)


def placement(
    vertices: np.ndarray,
    to_capture: np.ndarray,
    suffix: str,
    upright: bool,
    length: Length | None,
    scene_up: Vector | None = None,
    square: bool = False,
    front: np.ndarray | None = None,
) -> np.ndarray:
    """The 4x4 similarity from field space into the file: `to_capture` unless the mesh is to be stood up or resized.

    `scene_up` is in the capture's coordinates, and by default the field's z. With `square`, an upright mesh is also
    turned so that its sides lie along the axes, where a ruler would measure them. The side that is nearest to
    `front`, a direction of the field's space, then faces -y where z is up, and so +z where y is.
    """
    if not (upright or length):
        return to_capture
    matrix, up = np.eye(4), up_axis(suffix)
    matrix[:3, :3] = to_capture[:3, :3]
    if upright:
        # The least turn that stands the mesh up, so that a capture which is level already keeps its heading.
        standing = Rotation.align_vectors([0, 0, 1], scene_up or to_capture[:3, 2])[0].as_matrix() @ to_capture[:3, :3]
        if front is not None:
            x, y, _ = standing @ front
            standing = Rotation.from_euler("z", -math.atan2(x, -y)).as_matrix() @ standing
        if square or front is not None:
            standing = _squared(vertices @ standing.T) @ standing
        matrix[:3, :3] = _Z_UP_TO_Y_UP @ standing if up == 1 else standing
    turned = transformed(vertices, matrix)
    low, high = turned.min(0), turned.max(0)
    matrix[:3, 3] = -(low + high) / 2
    if upright:
        matrix[up, 3] = -low[up]
    if length:
        sides = high - low
        measured = {"size": sides.max(), "width": np.delete(sides, up).max(), "height": sides[up], "scale": 1.0}
        if not measured[length.option] > 1e-6 * sides.max():
            raise UserError(f"The result is flat, so --{length.option} cannot scale it. Give --size or --scale.")
        matrix[:3] *= length.value / measured[length.option]
    return matrix


def frame_named(pipeline: Pipeline, name: str) -> int:
    """For --front. The name may lack its folders or its suffix, or have the capture's folder in front."""
    names, typed = pipeline.catalog.names, "/" + name.replace("\\", "/")
    found = [frame for frame, own in enumerate(names) if typed.endswith(f"/{own}")] or [
        frame
        for frame, own in enumerate(names)
        if any(f"/{each}".endswith(typed) for each in (own, own.rpartition(".")[0]))
    ]
    if len(found) != 1:
        cause = f"{len(found)} frames have" if found else "no frame has"
        raise UserError(
            f"--front is {name}, but {cause} that name. Give one such as {names[found[0] if found else 0]}; "
            "`nerfcli inspect` lists them."
        )
    return found[0]


def front_of(pipeline: Pipeline, name: str | None) -> np.ndarray:
    """Toward the side that a frame shows, by default the first. From straight above, that is the picture's bottom."""
    pose = pipeline.cameras.poses[0 if name is None else frame_named(pipeline, name)].double().cpu().numpy()
    return pose[:, 1] / 2 - pose[:, 2]


def standing_up(frame: SceneFrame, subject: Subject | None) -> np.ndarray:
    """Up in the field's space: away from the subject's floor, or else the scene's."""
    return subject.up if subject and subject.floor else frame.upright_to_field.rotation[:, 2]


@dataclass(frozen=True)
class Placed:
    """Where some points of the field's space go in a file."""

    matrix: np.ndarray  # [4, 4], from the field's space to the file's coordinates
    to_capture: np.ndarray  # [4, 4], from the file's coordinates
    box: list[float]  # the corners that --box takes to keep the points

    @classmethod
    def of(
        cls,
        points: np.ndarray,
        frame: SceneFrame,
        settings: PlacementSettings,
        suffix: str,
        subject: Subject | None,
        margin: float = 0,
        front: np.ndarray | None = None,
    ) -> Self:
        """`margin` is the room, in the field's units, that `box` leaves round the points."""
        to_capture = frame.to_capture.matrix
        up = tuple(to_capture[:3, :3] @ standing_up(frame, subject))
        matrix = placement(points, to_capture, suffix, settings.upright, settings.length, up, settings.subject, front)
        back = np.eye(4) if matrix is to_capture else to_capture @ np.linalg.inv(matrix)
        captured, room = transformed(points, to_capture), margin * frame.scale
        return cls(matrix, back, [*(captured.min(0) - room).tolist(), *(captured.max(0) + room).tolist()])

    @property
    def scale(self) -> float:
        """The file's units in one of the field's."""
        return float(np.linalg.norm(self.matrix[:3, 0]))


def float32_offset(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """What to take from coordinates in these bounds before they become float32: round numbers, or 0 if that does."""
    size = (high - low).max()
    if np.abs([low, high]).max() < 16 * size:
        return np.zeros(3)
    return np.round((low + high) / 2, -math.floor(math.log10(size))) + 0.0

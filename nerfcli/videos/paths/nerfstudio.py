"""nerfstudio's camera_path.json. Its cameras are in the space into which that program turns and scales a capture."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from nerfcli.data.formats.json_text import Keys, read_keys
from nerfcli.data.formats.transforms import split_files
from nerfcli.errors import UserError, log
from nerfcli.geometry.cameras import Cameras
from nerfcli.geometry.lenses import WHOLE_SPHERE, Lens
from nerfcli.geometry.similarity import Similarity
from nerfcli.videos.paths import values
from nerfcli.videos.paths.path import FPS, GL_AXES, CameraPath, CropBox, pinholes

TRANSFORMS_FILE = "dataparser_transforms.json"
LENSES = {"perspective": Lens.PERSPECTIVE, "fisheye": Lens.FISHEYE, "equirectangular": Lens.EQUIRECTANGULAR}
_COLMAP_TO_Z_UP = Similarity(np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]]), 1.0, np.zeros(3))


def read_nerfstudio(top: Keys, default_size: tuple[int, int]) -> CameraPath:
    """The path in nerfstudio's space."""
    frames = values.entries(top, "camera_path")
    poses = np.stack([values.pose(frame, "camera_to_world") for frame in frames]) * GL_AXES
    lens = LENSES.get(top.text("camera_type").lower() if "camera_type" in top else "perspective")
    if lens is None:
        raise top.mistake("camera_type", "perspective, fisheye or equirectangular")
    size = values.size(top, "render_width", "render_height", default_size)
    if lens == Lens.EQUIRECTANGULAR:
        cameras = pinholes(poses, 90, size)
        cameras.intrinsics[:] = cameras.intrinsics.new_tensor(WHOLE_SPHERE)
    else:  # It finds a fisheye's focal length by the pinhole's formula too.
        cameras = pinholes(poses, np.array([values.field_of_view(frame) for frame in frames]), size)
    cameras = Cameras(cameras.poses, cameras.intrinsics, cameras.sizes, lens=torch.full((len(frames),), lens))
    fps = len(frames) / top.number("seconds", 0) if "seconds" in top else FPS
    path = CameraPath(cameras, len(frames), fps, "linear")
    return _cropped(path, Keys(top.values["crop"], f"{top.place}, `crop`")) if "crop" in top else path


def _cropped(path: CameraPath, crop: Keys) -> CameraPath:
    rotation = Rotation.from_euler("xyz", values.vector(crop, "crop_rot") if "crop_rot" in crop else np.zeros(3))
    pose = np.column_stack([rotation.as_matrix(), values.vector(crop, "crop_center")])
    path = replace(path, box=CropBox(pose, values.lengths(crop, "crop_scale")))
    if "crop_bg_color" not in crop:
        return path
    color = Keys(crop.values["crop_bg_color"], f"{crop.place}, `crop_bg_color`")
    return replace(path, background=tuple(color.number(channel, -1, 256) / 255 for channel in "rgb"))


def recorded_normalization(file: Path, extras: Keys) -> Similarity:
    """From the capture's coordinates into nerfstudio's space, as one of its runs wrote it down."""
    top = read_keys(file)
    # The record starts from the coordinates before the capture's own conversion, so that is undone first.
    applied = Similarity()
    if "applied_transform" in extras:
        matrix = values.vector(extras, "applied_transform", 12).reshape(3, 4)
        if not np.allclose(matrix[:, :3] @ matrix[:, :3].T, np.eye(3), atol=0.01):
            raise extras.mistake("applied_transform", "a rotation and a shift")
        applied = Similarity.rigid(matrix)
    scale = top.number("scale", 1e-15, 1e15) / (extras.number("applied_scale", 0) if "applied_scale" in extras else 1)
    return applied.inverse().then(Similarity.rigid(values.pose(top, "transform"))).then(Similarity(scale=scale))


def default_normalization(poses: np.ndarray, source: Path, extras: Keys) -> Similarity:
    """What nerfstudio does with no options to the cameras `poses` of the pose file `source`."""
    if None not in split_files(source):  # It reads Blender's scenes as they are.
        return Similarity()
    log.info(f"There is no {TRANSFORMS_FILE} beside the path, so nerfstudio's default normalisation is assumed.")
    method = extras.text("orientation_override") if "orientation_override" in extras else "up"
    if method not in ("up", "none"):
        raise UserError(
            f"The capture has the `orientation_override` {method:.20}, so the path cannot be placed from its cameras. "
            f"Name the {TRANSFORMS_FILE} of nerfstudio's run with --dataparser-transforms."
        )
    converted = Similarity() if source.suffix == ".json" else _COLMAP_TO_Z_UP
    poses = converted.pose(poses)
    up, center = -poses[:, :, 1].mean(0), poses[:, :, 3].mean(0)
    rotation = np.eye(3)
    if method == "up" and np.linalg.norm(up) > 1e-9:
        rotation = Rotation.align_vectors([0.0, 0, 1], up)[0].as_matrix()
    scale = 1 / max(np.abs((poses[:, :, 3] - center) @ rotation.T).max(), 1e-12)
    return converted.then(Similarity(rotation, scale, -scale * rotation @ center))

"""A transforms.json as a path: each frame through its own lens, in the file's order. No image is needed."""

import numpy as np
import torch

from nerfcli.data.formats.json_text import Keys
from nerfcli.data.formats.transforms_camera import read_optics
from nerfcli.errors import UserError
from nerfcli.export.paths import values
from nerfcli.export.paths.path import GL_AXES, CameraPath
from nerfcli.geometry.cameras import Cameras


def read_pose_file(top: Keys, default_size: tuple[int, int]) -> CameraPath:
    frames = values.entries(top, "frames")
    poses = np.stack([values.pose(frame, "transform_matrix") for frame in frames]) * GL_AXES
    optics = [read_optics(top, frame) for frame in frames]
    for frame, own in zip(frames, optics, strict=True):
        if fault := own.fault(default_size):
            raise UserError(f"{frame.place} has a {fault} that no camera has. Correct it, or remove the frame.")
    cameras = Cameras(
        torch.from_numpy(poses),
        torch.tensor([own.intrinsics(default_size) for own in optics], dtype=torch.float64),
        torch.tensor([own.stated_size(default_size) for own in optics]).round().clamp(min=1),
        torch.tensor([own.distortion for own in optics], dtype=torch.float64),
        torch.tensor([own.lens for own in optics]),
    )
    return CameraPath(cameras, len(frames))

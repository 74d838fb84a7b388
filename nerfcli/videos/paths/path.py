"""A camera path."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch

from nerfcli.geometry.cameras import Cameras
from nerfcli.geometry.lenses import PANORAMAS
from nerfcli.geometry.similarity import Similarity
from nerfcli.videos.paths.crop_box import CropBox
from nerfcli.videos.paths.splines import Keyframes, Spline, interpolate

FPS = 30.0
GL_AXES = np.array([1.0, -1.0, -1.0, 1.0])  # a pose times this changes between OpenGL's camera axes and OpenCV's


@dataclass(frozen=True)
class CameraPath:
    keyframes: Cameras  # float64, in host memory
    frames: int  # in the video, unless the user asks for another number
    fps: float = FPS
    spline: Spline = "catmull-rom"
    loop: bool = False
    times: np.ndarray | None = None  # when each keyframe is passed, and a loop's end; evenly by default
    box: CropBox | None = None
    background: tuple[float, ...] | None = None  # red, green and blue from 0 to 1

    def moved(self, similarity: Similarity) -> Self:
        poses = torch.from_numpy(similarity.pose(self.keyframes.poses.numpy()))
        return replace(self, keyframes=self.keyframes.with_poses(poses), box=self.box and self.box.moved(similarity))

    def cameras(self, frames: int, size: tuple[int, int]) -> Cameras:
        """A camera of that size for each frame. It has the nearest keyframe's lens, zoomed smoothly."""
        keyframes, count = self.keyframes, len(self.keyframes)
        times = np.arange(count + self.loop) if self.times is None else self.times
        moments = np.linspace(times[0], times[-1], frames, endpoint=not self.loop)
        places = np.interp(moments, times, np.arange(len(times)))
        intrinsics = _fitted(keyframes, size)
        half_angles = np.arctan(0.5 / intrinsics[:, 1])
        between = interpolate(Keyframes(keyframes.poses.numpy(), half_angles), places, self.spline, self.loop)
        nearest = np.floor(places + 0.5).astype(int) % count
        intrinsics = intrinsics[nearest]
        intrinsics[:, :2] *= (np.tan(half_angles[nearest]) / np.tan(between.angles))[:, None]
        poses, sizes = torch.from_numpy(between.poses), torch.tensor(size).expand(frames, 2)
        return Cameras(
            poses, torch.from_numpy(intrinsics), sizes, keyframes.distortion[nearest], keyframes.lens[nearest]
        )


def pinholes(poses: np.ndarray, vertical_fov: np.ndarray | float, size: tuple[int, int]) -> Cameras:
    """Cameras with square pixels and a centred axis. The fields of view are in degrees."""
    focal = np.broadcast_to(0.5 / np.tan(np.radians(vertical_fov) / 2), len(poses))
    middle = np.full(len(poses), 0.5)
    intrinsics = np.stack([focal * size[1] / size[0], focal, middle, middle], -1)
    return Cameras(torch.tensor(poses), torch.from_numpy(intrinsics), torch.tensor(size).expand(len(poses), 2))


def _fitted(cameras: Cameras, size: tuple[int, int]) -> np.ndarray:
    """Intrinsics for a picture of another shape, which shows more or less at the sides and is not stretched."""
    intrinsics, (widths, heights) = cameras.intrinsics.numpy().copy(), cameras.sizes.numpy().T
    natural_heights = heights * size[0] / widths
    reshaped = (np.abs(natural_heights - size[1]) > 0.5) & ~np.isin(cameras.lens.numpy(), PANORAMAS)
    shrink = np.where(reshaped, size[1] / natural_heights, 1)
    intrinsics[:, 0] *= shrink
    intrinsics[:, 2] = 0.5 + (intrinsics[:, 2] - 0.5) * shrink
    return intrinsics

"""A camera path: smooth motion through keyframes, and perhaps a crop box. Poses are float64 arrays [N, 3, 4]."""

from dataclasses import dataclass, replace
from itertools import product
from typing import Literal, NamedTuple, Self

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from nerfcli.geometry.cameras import Cameras
from nerfcli.geometry.lenses import PANORAMAS
from nerfcli.geometry.rays import Rays
from nerfcli.geometry.similarity import Similarity

Spline = Literal["nearest", "linear", "quadratic", "cubic", "catmull-rom"]

# Row n holds the weights that t**n gives to the keyframes i - 1, i, i + 1 and i + 2.
# The quadratic and the cubic are B-splines, which pass near their keyframes and not through them.
_BASES = {
    "linear": np.array([[0, 1, 0, 0], [0, -1, 1, 0]]),
    "quadratic": np.array([[1, 1, 0, 0], [-2, 2, 0, 0], [1, -2, 1, 0]]) / 2,
    "cubic": np.array([[1, 4, 1, 0], [-3, 0, 3, 0], [3, -6, 3, 0], [-1, 3, -3, 1]]) / 6,
    "catmull-rom": np.array([[0, 2, 0, 0], [-1, 0, 1, 0], [2, -5, 4, -1], [-1, 3, -3, 1]]) / 2,
}
FPS = 30.0


@dataclass(frozen=True)
class CropBox:
    pose: np.ndarray  # [3, 4]: its axes and its centre, as columns
    size: np.ndarray  # [3]

    @classmethod
    def between(cls, low: np.ndarray, high: np.ndarray) -> Self:
        return cls(np.column_stack([np.eye(3), (low + high) / 2]), high - low)

    def moved(self, similarity: Similarity) -> "CropBox":
        return CropBox(similarity.pose(self.pose), self.size * similarity.scale)

    def corners(self) -> np.ndarray:
        """[8, 3]. The bits of a corner's number say on which side of x, y and z it is."""
        return (np.array(list(product([-0.5, 0.5], repeat=3))) * self.size) @ self.pose[:, :3].T + self.pose[:, 3]

    def clip(self, rays: Rays) -> Rays:
        pose, half = rays.origins.new_tensor(self.pose), rays.origins.new_tensor(self.size / 2)
        start, along = (rays.origins - pose[:, 3]) @ pose[:, :3], rays.directions @ pose[:, :3]
        inverse = 1 / torch.where(along.abs() < 1e-9, 1e-9, along)
        middle, reach = -start * inverse, half * inverse.abs()
        near, far = (middle - reach).amax(-1).clamp(min=0), (middle + reach).amin(-1)
        misses = far <= near
        return replace(rays, near=near.masked_fill(misses, 0), far=far.masked_fill(misses, 0))


class Keyframes(NamedTuple):
    poses: np.ndarray  # [K, 3, 4]
    angles: np.ndarray  # [K], of the view


def interpolate(keyframes: Keyframes, places: np.ndarray, spline: Spline, loop: bool) -> Keyframes:
    """The motion at `places`, which are counted in keyframes."""
    count = len(keyframes.poses)
    if spline == "nearest":
        places, spline = np.floor(places + 0.5), "linear"
    segment = np.minimum(places.astype(int), count - 1 if loop else max(count - 2, 0))
    basis = _BASES[spline]
    weights = (places - segment)[:, None] ** np.arange(len(basis)) @ basis
    neighbours = segment[:, None] + np.arange(-1, 3)
    neighbours = neighbours % count if loop else neighbours.clip(0, count - 1)

    turns = Rotation.from_matrix(keyframes.poses[:, :, :3]).as_quat()[neighbours]
    for i in range(1, 4):  # q and -q are the same rotation; take the one that turns the short way
        turns[:, i] *= np.where((turns[:, i] * turns[:, i - 1]).sum(-1, keepdims=True) < 0, -1, 1)
    rotations = Rotation.from_quat(np.einsum("nk,nkq->nq", weights, turns)).as_matrix()
    positions = np.einsum("nk,nkp->np", weights, keyframes.poses[neighbours, :, 3])
    angles = (weights * keyframes.angles[neighbours]).sum(-1).clip(keyframes.angles.min(), keyframes.angles.max())
    return Keyframes(np.concatenate([rotations, positions[..., None]], -1), angles)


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
        return replace(self, keyframes=self.keyframes.moved(similarity), box=self.box and self.box.moved(similarity))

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

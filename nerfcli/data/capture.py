"""A capture as its pose file describes it: names, cameras and the paths of its files, but no pixels."""

import hashlib
import math
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nerfcli.data.formats.listing import MILLIMETRE
from nerfcli.geometry.cameras import Cameras
from nerfcli.signature import ends


@dataclass(frozen=True)
class SparsePoints:
    """Points on the scene's surfaces, in the capture's coordinates."""

    positions: Tensor
    """float64 [P, 3]."""
    observations: Tensor
    """int64 [O, 2]: a point and a frame that sees it. Empty where the file does not say."""


@dataclass(frozen=True)
class FrameFiles:
    """Where one frame's pixels are."""

    image: Path
    ignore_mask: Path | None = None
    """Black pixels are left out of training and scoring."""
    dynamic_mask: Path | None = None
    """Pixels that are not black are left out."""
    empty_mask: Path | None = None
    """Black pixels show empty space."""
    alpha: Path | None = None
    """Its first channel is the image's alpha."""
    depth: Path | None = None
    """Depth along the camera's axis, as an image or a .npy array. 0 is unknown."""
    confidence: Path | None = None
    """Where it is 0, the depth is unknown."""
    depth_window: tuple[float, float, float, float] | None = None
    """For depth from another lens: the scales and then the shifts that take a place in the image to its place there."""
    apply_exif: bool = False
    """Whether the camera describes the image as its EXIF tag turns it, rather than as it is stored."""


@dataclass(frozen=True, kw_only=True)
class Capture:
    """The usable frames of a capture, sorted by name."""

    source: Path
    """The pose file, or the zip that holds it. Of a format with a file for each frame, it is one of those."""
    unpacked: Path | None = None
    """Of a zip: the pose file in its temporary copy, where its pictures are too."""
    format: str
    names: list[str]
    splits: list[str]
    """train, val or test for each frame."""
    cameras: Cameras
    """float64, in the capture's coordinates."""
    files: list[FrameFiles]
    skipped: list[FrameFiles] = field(default_factory=list)
    """Of the frames that --data.skip leaves out."""
    unposed: list[FrameFiles] = field(default_factory=list)
    """Of the frames that are listed, but have no usable pose."""
    other_files: frozenset[Path] = frozenset()
    """Its pose files, calibrations and points, and what they name but nothing uses."""
    borders: dict[tuple[int, int], np.ndarray] = field(default_factory=dict)
    """For a width and height: bool [H, W], the bars or corners that all such pictures have. They are left out."""
    depth_scale: float = MILLIMETRE
    """The capture's units in one step of a depth image."""
    max_depth: float = math.inf
    """Depth past this counts as unknown."""
    depth_agreement: float | None = None
    """Of the places that two frames both see, the share whose depths agree."""
    transparent_colors: tuple[int, ...] = ()
    """Greys, from 0 to 255, whose pixels count as transparent."""
    points: SparsePoints | None = None
    depth_bounds: Tensor | None = None
    """float64 [N, 2]: the nearest and farthest depth that each frame sees."""
    box_hint: Tensor | None = None
    """float64 [2, 3]: the low and high corner of the box that the pose file puts round the scene."""
    up_hint: Tensor | None = None
    """float64 [3]: the direction that the pose file calls up."""
    extras: dict[str, Any] = field(default_factory=dict)
    """The pose file's keys that place another tool's camera paths, as JSON values."""
    doubts: tuple[str, ...] = ()
    """What looked wrong when it was read, and was warned of."""

    def __len__(self) -> int:
        return len(self.names)

    @property
    def image_paths(self) -> list[Path]:
        return [files.image for files in self.files]

    @property
    def all_paths(self) -> set[Path]:
        """Every file that it was read from, also those of skipped frames."""
        frames = self.files + self.skipped + self.unposed
        own = {value for files in frames for value in vars(files).values() if isinstance(value, Path)}
        return own | self.other_files

    @cached_property
    def folded(self) -> dict[int, float]:
        """The frames that have pixels on which no ray lands, each with its camera's `image_circles`."""
        focal, centre = self.cameras.intrinsics.split(2, 1)
        corners = (torch.maximum(centre, 1 - centre) - 0.5 / self.cameras.sizes) / focal
        circles = self.cameras.image_circles()
        return {index: float(circles[index]) for index in (corners.norm(dim=1) > circles).nonzero()[:, 0].tolist()}

    def without_rays(self, index: int, size: tuple[int, int]) -> np.ndarray:
        """bool [H, W]: the pixels of one of the `folded` frames on which no ray lands."""
        fx, fy, cx, cy = self.cameras.intrinsics[index].tolist()
        u, v = ((np.arange(side, dtype=np.float32) + 0.5) / side for side in size)
        return np.hypot((u - cx) / fx, (v[:, None] - cy) / fy) > self.folded[index]

    def fingerprint(self) -> str:
        """The same for the same frames wherever they have moved. Only the start of some of the files is read."""
        digest = hashlib.sha256(ascii(self.names).encode())
        for values in (self.cameras.poses, self.cameras.intrinsics):
            digest.update(values.float().numpy().tobytes())
        for number, files in enumerate(self.files):
            for path in (value for value in vars(files).values() if isinstance(value, Path) and value.is_file()):
                digest.update(b"%d " % path.stat().st_size)
                if number % (1 + len(self) // 64) == 0:
                    digest.update(ends(path))
        return digest.hexdigest()

    def indices(self, split: str) -> list[int]:
        return [index for index, name in enumerate(self.splits) if name == split]

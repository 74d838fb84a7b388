"""Rendering a camera path into a video. All that can be refused is refused before the first frame."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.spatial import KDTree
from tqdm import tqdm

from nerfcli import limits
from nerfcli.errors import UserError, log
from nerfcli.evaluation.selection import spread
from nerfcli.geometry.cameras import Cameras, nearest_views
from nerfcli.pipeline import Pipeline
from nerfcli.rendering.image import Resolution, picture_size
from nerfcli.scene.layout import evenly
from nerfcli.subject.settings import Corners, check_boxes
from nerfcli.videos.files import encodable_size, fitting_size, playable_fps, video_format, write_frames
from nerfcli.videos.paths.choosing import GENERATED, default_path, generate, read_path, usual_picture
from nerfcli.videos.paths.path import CameraPath, CropBox
from nerfcli.videos.pictures import Look, Shown

_FRAMES_FOR_THE_DEPTH_SCALE = 12
_MAX_CAMERAS = 400
_NEIGHBOURS = 3  # their median outvotes a camera that has painted its photograph onto fog
_GLANCE = 12  # rays along a side of a picture
_SHARE = 0.6  # of the distance to the nearest surface
_STEADYING = 0.01  # of the path's length


@dataclass(frozen=True, kw_only=True)
class VideoSettings:
    out: Path
    path: str | None = None
    frames: int | None = None
    resolution: Resolution | None = None
    fps: float | None = None
    show: Shown = "color"
    box: Corners | None = None
    upright_box: Corners | None = None
    draft: bool = False
    dataparser_transforms: Path | None = None

    def __post_init__(self) -> None:
        if self.frames is not None and not 1 <= self.frames <= limits.VIDEO_FRAMES:
            raise UserError(f"--frames is {self.frames}, but must be from 1 to {limits.VIDEO_FRAMES:,}.")
        if self.fps is not None and not 0.1 <= self.fps <= 240:
            raise UserError(f"--fps is {self.fps:g}, but must be from 0.1 to 240.")
        check_boxes(self.box, self.upright_box)
        if self.path not in (None, *GENERATED) and not Path(self.path or "").is_file():
            raise UserError(f"--path is {self.path}, which is not orbit, spiral or tour, and no file has that name.")
        if self.dataparser_transforms and self.path in (None, *GENERATED):
            raise UserError("--dataparser-transforms places a path from nerfstudio. Name that path with --path FILE.")


@dataclass(frozen=True)
class VideoReport:
    out: Path
    path: str
    show: Shown
    frames: int
    width: int
    height: int
    fps: float


def export_video(pipeline: Pipeline, settings: VideoSettings) -> VideoReport:
    name, kind = settings.path or default_path(pipeline), video_format(settings.out)
    path = _path(pipeline, name, settings)
    frames, fps = settings.frames or path.frames, playable_fps(kind, settings.fps or path.fps)
    if frames > limits.VIDEO_FRAMES:
        raise UserError(f"{name} lasts {frames:,} frames, past the limit of {limits.VIDEO_FRAMES:,}. Give --frames.")
    native = path.keyframes.size(0)
    size = encodable_size(kind, picture_size(native, settings.resolution or fitting_size(kind, native)), frames)
    cameras = path.cameras(frames, size)

    box = path.box
    if settings.upright_box:
        box = CropBox.between(*np.reshape(settings.upright_box, (2, 3))).moved(pipeline.frame.upright_to_field)
    if settings.box:
        box = CropBox.between(*np.reshape(settings.box, (2, 3))).moved(pipeline.frame.to_capture.inverse())
    look = Look(settings.show, box, path.background, antialias=not settings.draft)
    look = look.scaled_to(pipeline, cameras[spread(list(range(frames)), _FRAMES_FOR_THE_DEPTH_SCALE)])
    nears = _fog_ends(pipeline, cameras) if name in GENERATED else np.zeros(frames)
    log.info(f"Rendering {frames:,} frame{'s' * (frames != 1)} of {size[0]}x{size[1]} along {name}")
    with tqdm(range(frames), "Rendering", unit="frame", disable=None, leave=False) as numbers:
        pictures = (replace(look, near=nears[n]).paint(pipeline, cameras[n], size)[0].numpy() for n in numbers)
        write_frames(settings.out, kind, pictures, size, fps)
    return VideoReport(settings.out, name, settings.show, frames, *size, fps)


def _path(pipeline: Pipeline, name: str, settings: VideoSettings) -> CameraPath:
    if name not in GENERATED:
        return read_path(pipeline, Path(name), settings.dataparser_transforms)
    usual = usual_picture(pipeline)[0]
    return generate(pipeline, name, settings.frames, picture_size(usual, settings.resolution or usual))


def _fog_ends(pipeline: Pipeline, path: Cameras) -> np.ndarray:
    """For each camera of a path, a distance well short of all that the photographs taken next to it show.

    Whatever is nearer can only be fog.
    """
    if not (trained := pipeline.catalog.indices("train")):
        return np.zeros(len(path))
    cameras = pipeline.cameras[[trained[place] for place in evenly(len(trained), _MAX_CAMERAS)]]
    neighbours = nearest_views(cameras.poses.cpu().double(), _NEIGHBOURS, path.poses)[0].numpy()
    nearest = np.zeros(neighbours.shape)
    for camera in np.unique(neighbours).tolist():
        rays = pipeline.ray_sampler.grid(cameras, camera, (_GLANCE, _GLANCE))
        depth = pipeline.render_rays(rays).surface
        hits = (rays.origins + depth[:, None] * rays.directions)[depth > 0].cpu().numpy()
        frames, columns = (neighbours == camera).nonzero()
        if len(hits):
            nearest[frames, columns] = KDTree(hits).query(path.poses[frames, :, 3].numpy())[0]
    return _SHARE * gaussian_filter1d(np.median(nearest, 1), _STEADYING * len(path) + 0.1, mode="nearest")

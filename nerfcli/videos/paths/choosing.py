"""From `--path` to a camera path in the field's space."""

from pathlib import Path

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from nerfcli.data.dataset import scaled_size
from nerfcli.data.formats.json_text import Keys, read_keys
from nerfcli.data.formats.transforms import assumed_extras
from nerfcli.data.formats.transforms_camera import read_optics
from nerfcli.errors import UserError, log
from nerfcli.evaluation.selection import spread
from nerfcli.geometry.cameras import Cameras, rolled
from nerfcli.geometry.lenses import PANORAMAS
from nerfcli.geometry.similarity import GL_AXES
from nerfcli.pipeline import Pipeline
from nerfcli.videos.paths import files, generated
from nerfcli.videos.paths.path import FPS, CameraPath, pinholes

GENERATED = ("orbit", "spiral", "tour")
SUITED = {"object": "orbit", "unbounded": "orbit", "forward": "spiral", "room": "tour", "aerial": "tour"}
SECONDS = {"orbit": 5, "spiral": 6}
TOUR_SECONDS = 5, 20  # the least and the most
TOUR_PACE = 1.2  # field units, or radians, in a second
LONGEST_WALK = 120  # seconds
GLANCES, GLANCE = 32, 16  # pictures, and pixels along their sides
WIDEST_VIEW, VIEW_OF_A_PANORAMA = 100.0, 65.0  # degrees
CLEAR_ROLL = 0.2  # by this much one side of a picture must point more upward than the next, to be its top


def default_path(pipeline: Pipeline) -> str:
    return SUITED[pipeline.config.scene.kind or "object"]


def _rolls(pipeline: Pipeline) -> Tensor:
    """The quarter turns that stand each camera upright. One that looks steeply down or up takes the commonest."""
    poses = pipeline.cameras.poses.cpu().double()
    rise = torch.from_numpy(pipeline.frame.upright_to_field.rotation[:, 2]) @ poses[..., :2]
    lead, turns = torch.stack([-rise[:, 1], rise[:, 0], rise[:, 1], -rise[:, 0]], 1).topk(2)
    clear = lead[:, 0] - lead[:, 1] > CLEAR_ROLL
    return torch.where(clear, turns[:, 0], turns[clear, 0].mode().values if clear.double().mean() > 0.25 else 0)


def frame_poses(pipeline: Pipeline) -> np.ndarray:
    """In the field's space, and upright even where the photographs are stored on their side."""
    return rolled(pipeline.cameras.poses.cpu().double(), _rolls(pipeline)).numpy()


def training_poses(pipeline: Pipeline) -> np.ndarray:
    return frame_poses(pipeline)[pipeline.catalog.indices("train") or slice(None)]


def near_distance(pipeline: Pipeline) -> float:
    """In the field's units: a quarter of what the photographs show is nearer than this."""
    frames = spread(pipeline.catalog.indices("train") or [0], GLANCES)
    depths = torch.stack([pipeline.render(frame, (GLANCE, GLANCE), antialias=False).depth for frame in frames])
    return float(depths[depths > 0].quantile(0.25)) / pipeline.frame.scale if depths.any() else 1.0


def usual_picture(pipeline: Pipeline) -> tuple[tuple[int, int], float]:
    """The commonest upright size that was trained on, and its field of view along the shorter side, in degrees."""
    cameras = pipeline.cameras
    shapes = torch.column_stack([cameras.sizes.cpu(), _rolls(pipeline) % 2])
    shapes, which, counts = shapes.unique(dim=0, return_inverse=True, return_counts=True)
    usual, sideways = cameras[(which == counts.argmax()).nonzero()[:, 0].tolist()], shapes[counts.argmax(), 2]
    size = scaled_size(usual.size(0), pipeline.config.downscale or 1)
    if int(usual.lens[0]) in PANORAMAS:
        return (max(1, size[1] * 4 // 3), max(1, size[1] * 3 // 4)), VIEW_OF_A_PANORAMA
    # With the longer of the two focal lengths, one ray for each pixel is enough at this size.
    focal = (usual.intrinsics[:, :2].cpu().numpy().astype(float) * size).max(1)
    view = min(float(np.degrees(2 * np.arctan(min(size) / 2 / np.median(focal)))), WIDEST_VIEW)
    return size[::-1] if sideways else size, view


def generate(pipeline: Pipeline, name: str, frames: int | None, size: tuple[int, int]) -> CameraPath:
    to_field = pipeline.frame.upright_to_field
    cameras = to_field.inverse().pose(training_poses(pipeline))
    if name == "tour" and pipeline.config.scene.kind == "room":
        poses = generated.walk(cameras, near_distance(pipeline), FPS)
        if len(poses) > FPS * LONGEST_WALK:
            log.info(f"The tour ends after {LONGEST_WALK} s of a walk of {len(poses) / FPS:.0f} s.")
        poses = poses[: files.frames_in(LONGEST_WALK)]
        frames = frames or max(len(poses), files.frames_in(TOUR_SECONDS[0]))
    elif name == "tour":
        seconds = float(np.clip(generated.tour_length(cameras) / TOUR_PACE, *TOUR_SECONDS))
        poses = generated.tour(cameras, frames or files.frames_in(seconds))
    else:
        make = generated.orbit if name == "orbit" else generated.spiral
        poses = make(cameras, frames or files.frames_in(SECONDS[name]))
    return CameraPath(pinholes(to_field.pose(poses), _vertical_view(pipeline, size), size), frames or len(poses))


def _vertical_view(pipeline: Pipeline, size: tuple[int, int]) -> float:
    """In degrees: the least at which a picture of this size holds all of a photograph, so the subject is not cut."""
    usual, view = usual_picture(pipeline)
    half_short = np.tan(np.radians(view) / 2) / min(usual) * max(np.divide(usual, size)) * min(size)
    return float(np.degrees(2 * np.arctan(min(half_short, np.tan(np.radians(WIDEST_VIEW) / 2)) * size[1] / min(size))))


def read_path(pipeline: Pipeline, file: Path, dataparser_transforms: Path | None = None) -> CameraPath:
    """The keys say which program wrote the file."""
    top, source = read_keys(file), pipeline.catalog.source
    extras = Keys(assumed_extras(Path(source)) | pipeline.catalog.extras, source)  # older runs did not keep those
    size, to_capture = usual_picture(pipeline)[0], pipeline.frame.to_capture
    if dataparser_transforms and "camera_path" not in top:
        raise UserError(f"--dataparser-transforms places a path from nerfstudio, and {file} is not one. Leave it out.")
    if "camera_path" in top:
        path = files.read_nerfstudio(top, size)
        record = dataparser_transforms or file.with_name(files.TRANSFORMS_FILE)
        if dataparser_transforms or record.is_file():
            normalization = files.recorded_normalization(record, extras)
        else:
            poses = to_capture.pose(pipeline.cameras.poses.cpu().double().numpy())
            normalization = files.default_normalization(poses, Path(source), extras)
        path = path.moved(normalization.inverse())
    elif "path" in top:
        path = files.read_instant_ngp(top, extras, size)
    elif "keyframes" in top:
        path = files.read_keyframes(top, size)
    elif "frames" in top:
        path = read_pose_file(top, size)
    else:
        raise UserError(
            f"{file} is not a camera path: it has no `keyframes`, `frames`, `camera_path` or `path`. "
            "Give a file from the viewer, from `nerfcli export cameras`, from nerfstudio or from instant-ngp."
        )
    path = path.moved(to_capture.inverse())
    _warn_if_far_away(file, path, training_poses(pipeline)[:, :, 3])
    return path


def _warn_if_far_away(file: Path, path: CameraPath, cameras: np.ndarray) -> None:
    reach = max(float(np.linalg.norm(cameras, axis=1).max()), 1)
    if KDTree(cameras).query(path.keyframes.poses[:, :, 3].numpy())[0].min() > 3 * reach:
        log.warning(f"{file} stays far from all the run's cameras. Was it made for another capture?")


def read_pose_file(top: Keys, default_size: tuple[int, int]) -> CameraPath:
    """A transforms.json as a path: each frame through its own lens, in the file's order. No image is needed."""
    frames = files.read_entries(top, "frames")
    poses = np.stack([files.read_pose(frame, "transform_matrix") for frame in frames]) * GL_AXES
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

"""Which frames are scored, and at what size. All that can be refused is refused here, before any rendering."""

import os
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from nerfcli.config import DataConfig
from nerfcli.data.capture import Capture
from nerfcli.data.dataset import default_downscale, scaled_size
from nerfcli.data.reading import read_capture
from nerfcli.errors import UserError, log
from nerfcli.geometry.rays import Crop
from nerfcli.pipeline import Catalog, Pipeline
from nerfcli.rendering.image import Resolution, picture_size

_SAME_PLACE = 0.1  # in field units; well above what refining a pose changes


@dataclass(frozen=True)
class View:
    name: str
    camera: int  # in the run
    photograph: int  # in the capture, which may have gained or lost frames since
    size: tuple[int, int]
    crop: Crop | None


@dataclass(frozen=True)
class Exam:
    """What a run is scored against."""

    capture: Capture
    data: DataConfig
    split: str
    views: list[View]


def find_capture(
    catalog: Catalog, config: DataConfig, file: Path | None, data: str | os.PathLike[str] | None = None
) -> Capture:
    """`data`, or the capture where it was in training. file: the checkpoint, beside which a run keeps what it posed."""
    source = Path(catalog.source if data is None else data)
    if data is None and not source.exists():
        if not (file and (file.parent / "capture").is_dir()):
            raise UserError(f"This needs the photographs, and {source} is gone. Say where they are with --data DATA.")
        source = file.parent / "capture"
    return read_capture(source, config)


def capture_if_found(pipeline: Pipeline, data: Path | None, otherwise: str) -> Capture | None:
    """For an export, which can do without. `otherwise` tells the user what that costs."""
    try:
        return find_capture(pipeline.catalog, pipeline.config.data, pipeline.file, data)
    except UserError as error:
        if data:
            raise
        source = pipeline.catalog.source
        cause = str(error) if Path(source).exists() else f"{source} is gone."
        log.warning(
            f"{cause} Without the photographs, {otherwise}. If the capture has moved, give it with --data DATA."
        )
        return None


def spread(items: list[int], count: int) -> list[int]:
    """At most `count` of the items, evenly spaced from the first."""
    count = min(count, len(items))
    return [items[i * len(items) // count] for i in range(count)]


def select_views(
    pipeline: Pipeline,
    capture: Capture,
    split: str = "test",
    count: int | None = None,
    resolution: Resolution | None = None,
    crop: Crop | None = None,
    among: set[int] | None = None,
    trained_downscale: float | None = None,
) -> list[View]:
    """Frames of the split that the run saved, found in the capture by name.

    The last two are for scoring runs alike: the cameras to choose from, and a downscale in place of the run's.
    """
    cameras = [camera for camera in frames_of_split(pipeline.catalog.splits, split) if not among or camera in among]
    if count is not None and count < 1:
        raise UserError(f"--views is {count}, but must be at least 1.")
    if count is not None and count > len(cameras):
        log.info(f"--views is {count}, but the {split} split has only {len(cameras)}. Each is scored once.")
    cameras = spread(cameras, count or len(cameras))
    names = [pipeline.catalog.names[camera] for camera in cameras]
    photographs = _find(names, capture)
    _warn_of_other_poses(pipeline, cameras, capture, photographs)

    sizes = [capture.cameras.size(photograph) for photograph in photographs]
    downscale = min(default_downscale(capture.cameras), trained_downscale or pipeline.config.downscale or 1)
    if resolution is None and downscale > 1:
        log.info(f"The photographs are large, so they are scored {downscale:g} times smaller. --resolution chooses.")
        sizes = [scaled_size(size, downscale) for size in sizes]
    sizes = [picture_size(size, resolution or size, crop) for size in sizes]
    return [View(*view, crop) for view in zip(names, cameras, photographs, sizes, strict=True)]


def frames_of_split(splits: list[str], split: str) -> list[int]:
    frames = [index for index, name in enumerate(splits) if name == split]
    if not frames:
        others = " or ".join(f"--split {name}" for name in sorted(set(splits)))
        raise UserError(f"This run has no {split} frames. Use {others}.")
    return frames


def _find(names: list[str], capture: Capture) -> list[int]:
    index = {name: position for position, name in enumerate(capture.names)}
    if missing := [name for name in names if name not in index]:
        raise UserError(
            f"{capture.source} lacks {len(missing)} of the {len(names)} frames to score, such as {missing[0]}. "
            "Restore them, or give the capture that the run was trained on with --data."
        )
    return [index[name] for name in names]


def _pose_differences(pipeline: Pipeline, cameras: list[int], capture: Capture, photographs: list[int]) -> Tensor:
    found = pipeline.frame.cameras_to_field(capture.cameras[photographs]).poses
    return pipeline.cameras.poses[cameras].cpu().double() - found.cpu()


def are_moved(pipeline: Pipeline, exam: Exam) -> bool:
    """Whether the run has these views' cameras elsewhere than the capture does, by more than rounding."""
    cameras, photographs = [view.camera for view in exam.views], [view.photograph for view in exam.views]
    return bool(_pose_differences(pipeline, cameras, exam.capture, photographs).abs().max() > 1e-5)


def _warn_of_other_poses(pipeline: Pipeline, cameras: list[int], capture: Capture, photographs: list[int]) -> None:
    """Captures often share their file names, so a wrong one would otherwise show only as a low score."""
    if _pose_differences(pipeline, cameras, capture, photographs)[..., 3].norm(dim=-1).median() > _SAME_PLACE:
        log.warning(
            f"The cameras of {capture.source} are not where the run has them. Is it another capture? "
            "The run's own cameras are used."
        )

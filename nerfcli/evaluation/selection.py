"""Which frames are scored, and at what size. All that can be refused is refused here, before any rendering."""

import logging
from dataclasses import dataclass

from nerfcli import limits
from nerfcli.data.capture import Capture
from nerfcli.data.dataset import default_downscale, scaled_size
from nerfcli.errors import UserError
from nerfcli.geometry.rays import Crop
from nerfcli.pipeline import Pipeline

log = logging.getLogger("nerfcli")

Resolution = tuple[int, int | None]  # without a height, the aspect ratio is kept
_SAME_PLACE = 0.1  # in field units; well above what refining a pose changes


@dataclass(frozen=True)
class View:
    name: str
    camera: int  # in the run
    photograph: int  # in the capture, which may have gained or lost frames since
    size: tuple[int, int]
    crop: Crop | None


def picture_size(native: tuple[int, int], resolution: Resolution) -> tuple[int, int]:
    """The width and height that `resolution` asks of a camera of size `native`."""
    width, height = resolution
    if height is None:
        height = max((2 * width * native[1] + native[0]) // (2 * native[0]), 1)
    if min(width, height) < 1:
        raise UserError(f"--resolution gives {width}x{height}, but each side must be at least 1 pixel.")
    if max(width, height) > limits.RENDER_SIDE or width * height > limits.RENDER_PIXELS:
        raise UserError(
            f"--resolution gives {width}x{height}, but a picture may have at most {limits.RENDER_SIDE:,} pixels "
            f"on a side and {limits.RENDER_PIXELS:,} in all. Choose a smaller one."
        )
    return width, height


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
) -> list[View]:
    """Frames of the split that the run saved, found in the capture by name."""
    cameras = _frames_of_split(pipeline.catalog.splits, split, count)
    names = [pipeline.catalog.names[camera] for camera in cameras]
    photographs = _find(names, capture)
    _warn_of_other_poses(pipeline, cameras, capture, photographs)

    sizes = [capture.cameras.size(photograph) for photograph in photographs]
    if resolution is not None:
        sizes = [picture_size(size, resolution) for size in sizes]
    elif (downscale := min(default_downscale(capture), pipeline.config.downscale or 1)) > 1:
        log.info(f"The photographs are large, so they are scored {downscale:g} times smaller. --resolution chooses.")
        sizes = [scaled_size(size, downscale) for size in sizes]

    views = [View(*view, crop) for view in zip(names, cameras, photographs, sizes, strict=True)]
    for view in views:
        _check_crop(view)
    return views


def _frames_of_split(splits: list[str], split: str, count: int | None) -> list[int]:
    if count is not None and count < 1:
        raise UserError(f"--views is {count}, but must be at least 1.")
    frames = [index for index, name in enumerate(splits) if name == split]
    if not frames:
        others = " or ".join(f"--split {name}" for name in sorted(set(splits)))
        raise UserError(f"This run has no {split} frames. Use {others}.")
    if count is not None and count > len(frames):
        log.info(f"--views is {count}, but the {split} split has only {len(frames)}. Each is scored once.")
    return spread(frames, count or len(frames))


def _find(names: list[str], capture: Capture) -> list[int]:
    index = {name: position for position, name in enumerate(capture.names)}
    if missing := [name for name in names if name not in index]:
        raise UserError(
            f"{capture.source} lacks {len(missing)} of the {len(names)} frames to score, such as {missing[0]}. "
            "Restore them, or give the capture that the run was trained on with --data."
        )
    return [index[name] for name in names]


def _warn_of_other_poses(pipeline: Pipeline, cameras: list[int], capture: Capture, photographs: list[int]) -> None:
    """Captures often share their file names, so a wrong one would otherwise show only as a low score."""
    saved = pipeline.cameras.poses[cameras, :, 3].cpu().double()
    found = pipeline.frame.cameras_to_field(capture.cameras[photographs]).poses[:, :, 3].cpu()
    if (saved - found).norm(dim=-1).median() > _SAME_PLACE:
        log.warning(
            f"The cameras of {capture.source} are not where the run has them. Is it another capture? "
            "The run's own cameras are used."
        )


def _check_crop(view: View) -> None:
    if view.crop is None:
        return
    (x, y, width, height), (right, bottom) = view.crop, view.size
    if min(width, height) < 1:
        raise UserError(f"--crop is {width}x{height} pixels, but its width and height must be at least 1.")
    if min(x, y) < 0 or x + width > right or y + height > bottom:
        raise UserError(
            f"--crop {x} {y} {width} {height} reaches outside {view.name}, which is rendered at {right}x{bottom}. "
            "Give X Y W H in pixels of that size, from the top left."
        )
